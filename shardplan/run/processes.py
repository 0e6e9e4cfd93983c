"""Runs a child as a shell would, and hears the signals that ask this process to stop."""

import os
import shutil
import signal
import subprocess
from typing import Any

from shardplan.model import COUNT, INDEX

_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_SIGNALLED = 128  # A shell reports death by signal N as this plus N.


def shell_for(script: str) -> list[str]:
    """As the agent runs a step's command."""
    return [shutil.which("bash") or "/bin/sh", "-e", "-c", script]


def as_a_shell_reports(returncode: int) -> int:
    return returncode if returncode >= 0 else _SIGNALLED - returncode


def unsharded_environment() -> dict[str, str]:
    """A child that saw this job's index and count could shard a second time."""
    return {name: value for name, value in os.environ.items() if name not in (INDEX, COUNT)}


class Signals:
    """Within its `with` block, a signal does not end this process, so that it can still clean up and report."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._child: subprocess.Popen[bytes] | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        for name in _STOP_SIGNALS:
            number = signal.Signals[name]
            if signal.getsignal(number) != signal.SIG_IGN:  # What `nohup` ignores stays ignored, in a child too.
                self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @property
    def exit_status(self) -> int:
        """That of a process which the first signal had ended. It is 0 if none came."""
        return _SIGNALLED + self.received[0] if self.received else 0

    def run(self, arguments: list[str], stdout: int | None) -> int:
        """Runs a child in the foreground, and passes each signal on to it. The status is negative if one killed it."""
        self._child = None
        # The child stays in our process group, so that the agent's last SIGKILL reaches it too. It keeps
        # the descriptors that the step opened, such as those of `<(...)`.
        self._child = subprocess.Popen(arguments, env=unsharded_environment(), stdout=stdout, close_fds=False)
        if self.received:  # It came while the child was starting.
            self._child.send_signal(self.received[0])
        return self._child.wait()

    def _receive(self, number: int, _frame: object) -> None:
        self.received.append(number)
        if self._child:
            self._child.send_signal(number)
