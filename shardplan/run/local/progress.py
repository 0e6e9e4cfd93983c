"""Shows on stderr how the jobs are getting on: a live table on a terminal, and a line for each event elsewhere."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from shardplan.quantities import show_time
from shardplan.run.local.devices import Slot
from shardplan.run.local.job import GRACE_S, RunningJob, State
from shardplan.text import inform, shortened, visible, without_token

_REDRAW_EVERY_S = 0.25
_UUID_CHARACTERS = 12  # Its kind and its first group of digits, which tell one machine's GPUs apart.
_NARROWEST_COMMAND = 20
_STOPPING = f"Stopping. What is left in {GRACE_S:g}s, or on a second Ctrl-C, is killed."
# In the order in which jobs get the rows of a terminal that is too short for all.
_STYLES: dict[State, str] = {
    "failed": "bold red",
    "stopping": "yellow",
    "running": "cyan",
    "stopped": "yellow",
    "waiting": "dim",
    "passed": "green",
    "not_run": "dim",
}


class Progress(Protocol):
    def showing(self) -> AbstractContextManager[None]: ...

    def update(self, *, is_stopping: bool) -> None: ...


def progress_of(jobs: Sequence[RunningJob]) -> Progress:
    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
    # FORCE_COLOR makes rich take a pipe for a terminal, but a CI log is no place to redraw in.
    if sys.stderr.isatty() and not console.is_dumb_terminal:
        return _LiveTable(jobs, console)
    return _Lines(jobs)


class _Lines:
    def __init__(self, jobs: Sequence[RunningJob]) -> None:
        self._jobs = jobs
        self._told: dict[RunningJob, int] = {}  # How many of each job's events have been printed.
        self._told_of_stopping = False

    def showing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def update(self, *, is_stopping: bool) -> None:
        if is_stopping and not self._told_of_stopping:
            self._told_of_stopping = True
            inform(_STOPPING)
        for job in self._jobs:
            events = _events(job)
            for event in events[self._told.get(job, 0) :]:
                inform(f"{job.name}: {event}")
            self._told[job] = len(events)


def _events(job: RunningJob) -> list[str]:
    """All that has happened to the job so far, in order."""
    if job.state == "waiting":
        return []
    if job.state == "not_run":
        return ["not run"]
    events = [f"started on {_gpus(job.slot)}" if job.slot else "started"]
    events += [f"runs {command}" for command in job.log.commands]
    if job.state == "failed":
        events.append(f"failed with status {job.exit_status} after {show_time(job.seconds)}")
    elif not job.is_active:
        events.append(f"{job.state} after {show_time(job.seconds)}")
    return events


class _LiveTable:
    def __init__(self, jobs: Sequence[RunningJob], console: Console) -> None:
        self._jobs = jobs
        self._console = console
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        self._drawn_at = 0.0

    @contextmanager
    def showing(self) -> Iterator[None]:
        with self._live:
            yield
            self._live.update(Group(*self._rows(self._jobs, with_output=False)))

    def update(self, *, is_stopping: bool) -> None:
        if time.monotonic() - self._drawn_at < _REDRAW_EVERY_S:
            return
        self._drawn_at = time.monotonic()
        footer = _line((_STOPPING, "yellow") if is_stopping else (self._counts(), "dim"))
        room = max(self._console.height - 2, 1)  # The footer and the cursor each take a line.
        with_output = len(self._jobs) + sum(job.is_active for job in self._jobs) <= room
        by_interest = sorted(self._jobs, key=lambda job: list(_STYLES).index(job.state))
        shown = [job for job in self._jobs if job in by_interest[:room]]
        self._live.update(Group(*self._rows(shown, with_output=with_output), footer), refresh=True)

    def _counts(self) -> str:
        counts = Counter(job.state for job in self._jobs)
        return ", ".join(f"{counts[state]} {state}" for state in _STYLES if counts[state]) + ". Ctrl-C stops all."

    def _rows(self, jobs: Sequence[RunningJob], *, with_output: bool) -> Iterator[Text]:
        name_width = max(len(job.name) for job in self._jobs)
        gpus_width = max(len(_gpus(job.slot)) for job in self._jobs)
        for job in jobs:
            state = job.state.replace("_", " ")
            row = _line((f"{job.name:{name_width}}  ", "bold"), (f"{state:8}", _STYLES[job.state]))
            row.append(f"{_clock(job.seconds):>8}  ")
            if gpus_width:
                row.append(f"{_gpus(job.slot):{gpus_width}}  ")
            width = max(self._console.width - len(row), _NARROWEST_COMMAND)
            row.append(shortened(_activity(job), width))
            row.rstrip()
            yield row
            if with_output and job.is_active:
                yield _line((f"  {visible(without_token(job.log.last_line))}", "dim"))


def _activity(job: RunningJob) -> str:
    if job.state == "failed":
        return f"exit status {job.exit_status}"
    if job.is_active and job.log.commands:
        return visible(job.log.commands[-1])
    return ""


def _line(*parts: tuple[str, str]) -> Text:
    """A line that wrapped would make the table jump."""
    return Text.assemble(*parts, no_wrap=True, overflow="crop")


def _gpus(slot: Slot) -> str:
    if not slot:
        return ""
    noun = "GPU" if len(slot) == 1 else "GPUs"
    return f"{noun} {','.join(name[:_UUID_CHARACTERS] for name in slot)}"


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}:{seconds:02}"
