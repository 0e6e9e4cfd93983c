"""Runs the benchmarks that need no more than the data: `python benchmarks [--data FOLDER]`.

Each gets a process of its own. docs/internals/benchmarks.md also lists the fuzzers, and those that need other programs.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from harness import DEFAULT_DATA

NEED_DATA = (
    "calibration",
    "stability",
    "scale",
    "two_machines",
    "own_sharding",
    "reach",
    "packing",
    "fleet",
    "logs",
    "slowdowns",
)
NEED_NO_DATA = ("suites", "sizes", "shared_fixtures", "same_as_unsharded")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder with the public data")
    data = parser.parse_args().data

    failed = []
    for name in NEED_DATA + NEED_NO_DATA:
        print(f"\n#### {name}", flush=True)
        command = [sys.executable, str(Path(__file__).with_name(f"{name}.py"))]
        if name in NEED_DATA:
            command += ["--data", str(data)]
        if subprocess.run(command).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
