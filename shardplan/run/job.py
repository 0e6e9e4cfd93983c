"""One job of `run --all`, from its start until its last process is gone.

Each job has a thread, which also writes its log, so that a slow terminal delays neither a test nor a timestamp.
"""

import math
import os
import re
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

import psutil

from shardplan.history import MARKER_START, plain
from shardplan.model import LOCAL_RUN, STEP_KEY
from shardplan.pipeline import LocalJob, command_headers
from shardplan.quantities import show_time
from shardplan.run.processes import Signals, as_a_shell_reports, shell_for
from shardplan.run.slots import Slot
from shardplan.runtime.manifest import LOG_GROUP, LOG_PREFIX

State = Literal["waiting", "running", "stopping", "passed", "failed", "stopped", "not_run"]

JOB_ID = "BUILDKITE_JOB_ID"
# The time that a process has to end by itself before it is killed. It is the Buildkite agent's default.
GRACE_S = 10.0
# What outlives the job's shell gets this long to end unasked. A `tee` may still be writing the last lines.
_LINGER_S = 1.0
# SIGKILL does not end a process that is stuck in a driver, so it is waited for only this long.
_KILL_WAIT_S = 5.0
_TICK_MS = 50  # Short enough that a key press or the end of a job seems to be noticed at once.
_LOOK_EVERY_S = 1.0  # Each look lists every process of the machine.
# bash would go on to the next command if the one that was interrupted handled the signal and `-e` did not apply.
_ENDS_ON_A_SIGNAL = "trap 'exit 130' INT; trap 'exit 143' TERM; "
_ERROR = "\N{POLICE CARS REVOLVING LIGHT} Error:"

_READ_BYTES = 1 << 16  # What a pipe holds on Linux.
_KEPT_LINE_BYTES = 2000  # Of a longer line, only the log has the rest.
_TAIL_LINES = 25  # Enough for pytest's summary and the end of a traceback.
_UUID_CHARACTERS = 12  # Its kind and its first group of digits, which tell one machine's GPUs apart.
_MARKER = re.compile(re.escape(MARKER_START) + r"(\w+)")
_FOR_THE_AUDIT = (LOG_GROUP, LOG_PREFIX, "shardplan claim ")


class RunningJob:
    """`job.env` is its whole environment. `announced` has each command by the marker or header that shows its start."""

    def __init__(self, name: str, job: LocalJob, log: Path, announced: Mapping[str | int, str]) -> None:
        self.name = name
        self.log = log
        self.state: State = "waiting"
        self.slot = Slot()
        self.exit_status: int | None = None
        self.command = ""  # The last that it started, as far as its output shows.
        self.tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self.events: deque[str] = deque()  # Those that have not been shown yet.
        self.warnings: set[str] = set()
        self._job = job
        self._announced = announced
        self._began: float | None = None
        self._ended: float | None = None
        self._unfinished = b""  # The line that it is printing.

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "stopping")

    @property
    def seconds(self) -> float | None:
        if self._began is None:
            return None
        return (self._ended or time.monotonic()) - self._began

    @property
    def gpus(self) -> str:
        if not self.slot.gpus:
            return ""
        noun = "GPU" if len(self.slot.gpus) == 1 else "GPUs"
        return f"{noun} {','.join(name[:_UUID_CHARACTERS] for name in self.slot.gpus)}"

    @property
    def last_line(self) -> str:
        """`pytest -v` prints a test's name when it starts, and ends the line only when the test does."""
        unfinished = _as_shown(self._unfinished)
        if unfinished and not unfinished.startswith(_FOR_THE_AUDIT):
            return unfinished
        return self.tail[-1] if self.tail else ""

    def run(self, slot: Slot, signals: Signals) -> None:
        """Returns only when its last process is gone, since that may hold the GPUs of the next job."""
        if signals.received:
            self.state = "not_run"
            self.events.append("not run")
            return
        source, sink = os.pipe()
        self._output = select.poll()
        self._output.register(source, select.POLLIN)
        with self.log.open("wb", buffering=0) as self._file, os.fdopen(source, "rb"):
            self._write_line(LOCAL_RUN + self._job.env[STEP_KEY])
            self._write_line("~~~ Running commands")
            self._start(slot, sink)
            self._copy_until(lambda: self._has_ended() or bool(signals.received))
            was_stopped = not self._has_ended()
            self._stop(signals, was_stopped)
            self._finish(was_stopped)

    def _start(self, slot: Slot, sink: int) -> None:
        self._tree = _ProcessTree(self._job.env[JOB_ID])
        try:
            # In a session of its own, the job gets a signal only from us, and so only once.
            self._shell = subprocess.Popen(
                shell_for(_ENDS_ON_A_SIGNAL + self._job.script),
                cwd=self._job.folder,
                env=slot.confine(self._job.env),
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        finally:
            os.close(sink)
        self._tree.session = self._shell.pid
        self._began = time.monotonic()
        self.slot = slot
        self.state = "running"
        self.events.append(f"started on {self.gpus}" if slot.gpus else "started")

    def _has_ended(self) -> bool:
        if self.exit_status is None and self._shell.poll() is not None:
            self.exit_status = as_a_shell_reports(self._shell.returncode)
            self._ended = time.monotonic()
        return self.exit_status is not None

    def _stop(self, signals: Signals, was_stopped: bool) -> None:
        """Asks its processes to end, ever less politely."""
        self.state = "stopping"
        kill_at = time.monotonic() + GRACE_S + (0 if was_stopped else _LINGER_S)

        def is_overdue() -> bool:
            # Only Ctrl-C hurries it. `timeout`, and a terminal that closes, send their one signal twice.
            return time.monotonic() >= kill_at or signal.SIGINT in signals.received[1:]

        def is_over() -> bool:
            return is_overdue() or not self._tree.send(0)

        if was_stopped:
            # After SIGINT, pytest still tears its fixtures down and reports.
            self._tree.send(signal.SIGINT if signals.received[0] == signal.SIGINT else signal.SIGTERM)
            self._copy_until(lambda: self._has_ended() or is_overdue())
        self._copy_until(is_over, _LINGER_S)
        # This also reaches what the shell started with `&`, which ignores SIGINT.
        if self._tree.send(signal.SIGTERM) and not was_stopped:
            self.warnings.add(f"{self.name} left processes running, which were stopped")
        self._copy_until(is_over)
        if not self._copy_until(lambda: not self._tree.send(signal.SIGKILL) and self._has_ended(), _KILL_WAIT_S):
            self.warnings.add(f"{self.name} left processes that could not be killed, and that may still hold its GPUs")

    def _finish(self, was_stopped: bool) -> None:
        """The log ends as the agent ends one, so that `audit` and `import` can tell the state from it."""
        self._copy()  # What the job wrote before it ended is in the pipe by now, so one more read gets all of it.
        if self._unfinished:
            self._add(b"\n")
        self._ended = self._ended or time.monotonic()
        if was_stopped:
            self.state = "stopped"
            self._write_line(f"{_ERROR} The command was interrupted by a signal")
        elif self.exit_status:
            self.state = "failed"
            self._write_line(f"{_ERROR} The command exited with status {self.exit_status}")
        else:
            self.state = "passed"
            self._write_line("The command exited with status 0")
        status = f" with status {self.exit_status}" if self.state == "failed" else ""
        self.events.append(f"{self.state}{status} after {show_time(self.seconds)}")

    def _copy_until(self, is_done: Callable[[], bool], limit_s: float = math.inf) -> bool:
        """Returns False if the time ran out first."""
        deadline = time.monotonic() + limit_s
        while not is_done():
            if time.monotonic() >= deadline:
                return False
            self._copy()
            if time.monotonic() - self._tree.looked_at >= _LOOK_EVERY_S:
                self._tree.look()
        return True

    def _copy(self) -> None:
        for source, _ in self._output.poll(_TICK_MS):
            if chunk := os.read(source, _READ_BYTES):
                self._add(chunk)
            else:
                self._output.unregister(source)

    def _add(self, chunk: bytes) -> None:
        stamp = _stamp()
        stamped = chunk[:-1].replace(b"\n", b"\n" + stamp) + chunk[-1:]
        self._write(stamped if self._unfinished else stamp + stamped)
        *lines, rest = (self._unfinished + chunk).split(b"\n")
        for line in lines:
            self._note(_as_shown(line))
        self._unfinished = _kept_part(rest)

    def _note(self, line: str) -> None:
        """The tail has no headers, since those of the commands that a guard skips would read as if they ran."""
        name = _name_announced_by(line)
        if name in self._announced:
            self.command = " ".join(self._announced[name].split())
            self.events.append(f"runs {self.command}")
            self.tail.append(f"$ {self.command}")
        elif line and not name and not line.startswith(_FOR_THE_AUDIT):
            self.tail.append(line)

    def _write_line(self, line: str) -> None:
        self._write(_stamp() + line.encode() + b"\n")

    def _write(self, data: bytes) -> None:
        """After a failure, such as a full disk, the output is still read, or the job would block."""
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self.warnings.add(f"{self.log} is not whole: {error.strerror}")


class _ProcessTree:
    """Every process of one job, including those that left its session or lost their parent.

    It is made before the job starts. It remembers each process, since one may later lose every sign of its job.
    """

    def __init__(self, job_id: str) -> None:
        self.session: int | None = None
        self.looked_at = time.monotonic()
        self._job_id = job_id
        self._seen = set(psutil.pids())
        self._own: set[psutil.Process] = set()

    def look(self) -> None:
        # The dead go first, so that a child which one of them started at its last moment is in the list.
        self._own = set(filter(_is_alive, self._own))
        pids = set(psutil.pids())
        for pid in pids - self._seen:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if _is_alive(process) and self._is_own(process):
                    self._own.add(process)
        self._seen = pids
        self.looked_at = time.monotonic()

    def send(self, number: int) -> bool:
        """Signals each process once, and returns whether any was reached. Signal 0 only looks."""
        self.look()
        reached = False
        for process in self._own:
            with suppress(psutil.Error):
                process.send_signal(number)
                reached = True
        return reached

    def _is_own(self, process: psutil.Process | None) -> bool:
        if process is None or process.pid in self._seen:
            return process in self._own
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == self.session or self._is_own(process.parent()):
                return True
            return process.environ().get(JOB_ID) == self._job_id
        return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _name_announced_by(line: str) -> str | int:
    """A marker's id, or a header's number. It is empty for any other line."""
    if marker := _MARKER.search(line):
        return marker[1]
    for header in command_headers():
        if found := header.pattern.search(line):
            return int(found[1])
    return ""


def _kept_part(line: bytes) -> bytes:
    """A progress bar draws itself anew after each carriage return, so only its last state is kept."""
    start = line.rfind(b"\r", 0, -1) + 1
    return line[start : start + _KEPT_LINE_BYTES]


def _as_shown(line: bytes) -> str:
    return plain(_kept_part(line)).expandtabs().rstrip()


def _stamp() -> bytes:
    """The form that Buildkite's agent writes for people, which `audit` and `import` read."""
    now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
    return f"[{now.removesuffix('+00:00')}Z] ".encode()
