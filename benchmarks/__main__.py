"""Runs every benchmark: `python benchmarks [--data FOLDER]`. Each gets a process of its own."""

import subprocess
import sys
from pathlib import Path

failed = []
for name in ("calibration", "stability", "packing", "scale", "logs", "suites", "fleet"):
    print(f"\n#### {name}", flush=True)
    options = [] if name == "suites" else sys.argv[1:]
    failed += (
        [name] if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *options]).returncode else []
    )
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
