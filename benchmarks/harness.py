"""What the benchmarks that run whole processes share."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SHARDPLAN = (sys.executable, "-m", "shardplan")
PLAN_STATUSES = (0, 1)  # `balance` exits 1 for a step that is over budget, but still prints its plan.

_RSS_BYTES = 1 if sys.platform == "darwin" else 1024  # The unit in which the system reports peak memory.
_OUTPUT_QUOTED = 1500  # How many characters of a failed command's output are shown.


@dataclass(frozen=True)
class Measured:
    status: int
    output: str
    wall_s: float
    cpu_s: float
    megabytes: float


def measure(folder: Path, *command: object, statuses: tuple[int, ...] = (0,), **env: object) -> Measured:
    """Runs a command in the folder, and ends the benchmark unless it exits with one of `statuses`."""
    stdout = folder / "stdout.txt"
    stderr = folder / "stderr.txt"
    arguments = [str(word) for word in command]
    began = time.monotonic()
    with stdout.open("w") as stdout_file, stderr.open("w") as stderr_file:
        child = subprocess.Popen(arguments, cwd=folder, env=_environment(env), stdout=stdout_file, stderr=stderr_file)
        _, status, usage = os.wait4(child.pid, 0)  # Unlike `wait`, this tells the peak memory of one child.
        child.returncode = os.waitstatus_to_exitcode(status)
    wall_s = time.monotonic() - began

    output = stdout.read_text(errors="replace")
    if child.returncode not in statuses:
        errors = stderr.read_text(errors="replace")
        sys.exit(f"{command} exited {child.returncode}: {output[-_OUTPUT_QUOTED:]}{errors[-_OUTPUT_QUOTED:]}")
    return Measured(
        status=child.returncode,
        output=output,
        wall_s=wall_s,
        cpu_s=usage.ru_utime + usage.ru_stime,
        megabytes=usage.ru_maxrss * _RSS_BYTES / 1e6,
    )


def _environment(extra: dict[str, object]) -> dict[str, str]:
    """This Python's own commands, such as pytest, come first on the PATH."""
    environment = dict(os.environ)
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for name, value in extra.items():
        environment[name] = str(value)
    return environment
