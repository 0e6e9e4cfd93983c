"""Runs every benchmark: `python benchmarks [--data FOLDER]`. Each gets a process of its own."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = ("calibration", "stability", "packing", "scale", "logs", "suites", "fleet", "reach", "own_sharding")
NEED_NO_DATA = ("suites",)


def main() -> None:
    failed = []
    for name in BENCHMARKS:
        print(f"\n#### {name}", flush=True)
        command = [sys.executable, str(Path(__file__).with_name(f"{name}.py"))]
        if name not in NEED_NO_DATA:
            command += sys.argv[1:]
        if subprocess.run(command).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
