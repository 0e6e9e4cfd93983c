"""Runs jobs side by side, each on a slot of GPUs, and stops them all on a signal."""

import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shardplan.run.local.devices import Gpus
from shardplan.run.local.job import RunningJob
from shardplan.run.local.processes import running_processes
from shardplan.run.local.progress import Progress

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_TICK_S = 0.05  # Short enough that a key press or the end of a job seems to be noticed at once.
_FOLLOW_EVERY_S = 1.0  # Each look reads a file for every process of the machine.


class Signals:
    """The signals that have asked the run to stop, in order."""

    def __init__(self) -> None:
        self.received: list[int] = []

    @property
    def first(self) -> int | None:
        return self.received[0] if self.received else None

    @contextmanager
    def listening(self) -> Iterator[None]:
        previous = {}
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # What `nohup` ignores stays ignored.
                previous[number] = signal.signal(number, self._note)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, number: int, _frame: object) -> None:
        self.received.append(number)


class Scheduler:
    def __init__(self, jobs: Sequence[RunningJob], gpus: Gpus, signals: Signals) -> None:
        self._jobs = jobs
        self._gpus = gpus
        self._signals = signals
        self._free = deque(gpus.slots)
        self._followed_at = time.monotonic()

    def run(self, progress: Progress) -> None:
        try:
            with progress.showing():
                while any(job.is_active or job.state == "waiting" for job in self._jobs):
                    self._tick()
                    progress.update(is_stopping=bool(self._signals.received))
        finally:
            # An error of our own, such as a closed terminal, must not leave tests on the GPUs.
            for job in self._jobs:
                job.stop(signal.SIGTERM)
            while self._active:
                self._tick()

    @property
    def _active(self) -> list[RunningJob]:
        return [job for job in self._jobs if job.is_active]

    def _tick(self) -> None:
        self._pass_on_signals()
        for job in self._jobs:
            if job.state == "waiting" and self._free:
                job.start(self._gpus, self._free.popleft())
        time.sleep(_TICK_S)
        self._follow_processes()
        for job in self._active:
            job.poll()
            if not job.is_active:
                self._free.append(job.slot)

    def _pass_on_signals(self) -> None:
        received = self._signals.received
        if not received:
            return
        # After SIGINT, pytest still tears its fixtures down and reports.
        number = signal.SIGINT if received[0] == signal.SIGINT else signal.SIGTERM
        for job in self._jobs:
            job.stop(number)
            # Only Ctrl-C hurries it. `timeout`, and a terminal that closes, send their one signal twice.
            if signal.SIGINT in received[1:]:
                job.kill()

    def _follow_processes(self) -> None:
        if time.monotonic() - self._followed_at < _FOLLOW_EVERY_S:
            return
        processes = running_processes()
        for job in self._active:
            job.follow(processes)
        self._followed_at = time.monotonic()
