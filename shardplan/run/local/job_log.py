"""Copies a job's output to its log, with a timestamp on each line, and notes what the job is running."""

import os
import re
import select
import threading
from collections import deque
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path

from shardplan.history import MARKER_START, plain
from shardplan.pipeline import command_headers
from shardplan.runtime.manifest import LOG_GROUP, LOG_PREFIX

_READ_BYTES = 1 << 16  # What a pipe holds on Linux.
_QUIET_MS = 100  # How soon the copying ends after it is told to, if some process still holds the pipe open.
_KEPT_LINE_BYTES = 2000  # Of a longer line, only the log has the rest.
_TAIL_LINES = 25  # Enough for pytest's summary and the end of a traceback.
_MARKER = re.compile(re.escape(MARKER_START) + r"(\w+)")
_FOR_THE_AUDIT = (LOG_GROUP, LOG_PREFIX, "shardplan claim ")


class JobLog:
    """A thread does the copying, so that a slow terminal delays neither a test nor a timestamp."""

    def __init__(self, path: Path, announced: Mapping[str | int, str]) -> None:
        self.path = path
        self.commands: list[str] = []  # Those that the job has started, as far as its output shows.
        self.fault: OSError | None = None  # Why the log is not whole.
        self._announced = announced
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._unfinished = b""
        self._is_closing = False
        self._thread: threading.Thread | None = None

    @property
    def tail(self) -> list[str]:
        return list(self._tail)

    @property
    def last_line(self) -> str:
        """`pytest -v` prints a test's name when it starts, and ends the line only when the test does."""
        unfinished = _as_shown(self._unfinished)
        if unfinished and not unfinished.startswith(_FOR_THE_AUDIT):
            return unfinished
        return self._tail[-1] if self._tail else ""

    def open(self) -> int:
        """Returns the descriptor for the job to write to, which the caller closes."""
        self._file = self.path.open("wb", buffering=0)
        self._write(_stamp() + b"~~~ Running commands\n")
        source, sink = os.pipe()
        self._thread = threading.Thread(target=self._copy, args=[source], daemon=True)
        self._thread.start()
        return sink

    def close(self, last_lines: list[str]) -> None:
        assert self._thread
        self._is_closing = True
        self._thread.join()
        if self._unfinished:
            self._add(b"\n")
        for line in last_lines:
            self._write(_stamp() + line.encode() + b"\n")
        self._file.close()

    def _copy(self, source: int) -> None:
        waiter = select.poll()
        waiter.register(source, select.POLLIN)
        while True:
            # What the job wrote before it ended is in the pipe by now, so one more read gets all of it.
            is_last_read = self._is_closing
            if waiter.poll(_QUIET_MS):
                chunk = os.read(source, _READ_BYTES)
                if not chunk:
                    break
                self._add(chunk)
            if is_last_read:
                break
        os.close(source)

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
            command = " ".join(self._announced[name].split())
            self.commands.append(command)
            self._tail.append(f"$ {command}")
        elif line and not name and not line.startswith(_FOR_THE_AUDIT):
            self._tail.append(line)

    def _write(self, data: bytes) -> None:
        """After a failure, such as a full disk, the output is still read, or the job would block."""
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self.fault = error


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
