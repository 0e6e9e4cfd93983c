"""Times that a test's frozen or patched clock does not change."""

from __future__ import annotations

import os
import time
from pathlib import Path

# A process that is older than this when it loads pytest did other work first, which is no part of start-up.
_MAX_START_S = 60


class _Real:
    """freezegun replaces these functions in every module's globals, but not in a class."""

    monotonic = staticmethod(time.monotonic)
    epoch = time.time() - time.monotonic()
    is_first_session = True


def now() -> float:
    return _Real.monotonic()


class Stopwatch:
    """Runs from the start of the process for its first session, and from now for a later one."""

    def __init__(self) -> None:
        self._start = _Real.monotonic()
        self.began = round(_Real.epoch + self._start, 3)
        if _Real.is_first_session:
            _Real.is_first_session = False
            self._start -= _process_age()

    def seconds(self) -> float:
        return round(_Real.monotonic() - self._start, 3)


def _process_age() -> float:
    """The time that the interpreter's start and pytest's imports took, where Linux tells."""
    try:
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
        age = float(Path("/proc/uptime").read_text().split()[0]) - ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, ValueError, IndexError):
        return 0.0
    return age if 0 <= age <= _MAX_START_S else 0.0
