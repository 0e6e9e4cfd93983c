"""What the benchmarks that run whole processes share."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SHARDPLAN = (sys.executable, "-m", "shardplan")
_RSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Measured:
    status: int
    output: str
    wall_s: float
    cpu_s: float
    megabytes: float


def measure(folder: Path, *command: object, statuses: tuple[int, ...] = (0,), **env: object) -> Measured:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    given = {**os.environ, "PATH": path, **{name: str(value) for name, value in env.items()}}
    began = time.monotonic()
    with (folder / "stdout.txt").open("w") as output, (folder / "stderr.txt").open("w") as errors:
        child = subprocess.Popen(list(map(str, command)), cwd=folder, env=given, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)  # Unlike `wait`, this tells the peak memory of one child.
        child.returncode = os.waitstatus_to_exitcode(status)
    wall_s, printed = time.monotonic() - began, (folder / "stdout.txt").read_text(errors="replace")
    if child.returncode not in statuses:
        sys.exit(f"{command} exited {child.returncode}: {printed[-1500:]}{(folder / 'stderr.txt').read_text()[-1500:]}")
    return Measured(
        child.returncode, printed, wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_BYTES / 1e6
    )
