"""Runs jobs side by side, and shows how they get on: a live table on a terminal, and a line an event elsewhere."""

import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from shardplan.run.job import GRACE_S, RunningJob, State
from shardplan.run.processes import Signals
from shardplan.run.slots import Slot, Slots
from shardplan.text import inform, shortened, visible, without_token

_SHOW_EVERY_S = 0.25
_NARROWEST_COMMAND = 20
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


def run_side_by_side(jobs: Mapping[RunningJob, int], slots: Slots, signals: Signals) -> None:
    """Each job in turn takes its number of GPUs, if so many are free."""
    waiting = dict(jobs)
    running: dict[Future[None], Slot] = {}
    told_of_stopping = False
    with _progress(list(jobs)) as show, ThreadPoolExecutor(len(jobs)) as pool:
        try:
            while waiting or running:
                for job, gpus in list(waiting.items()):
                    if slot := slots.take(gpus):
                        del waiting[job]
                        running[pool.submit(job.run, slot, signals)] = slot
                for ended in wait(running, _SHOW_EVERY_S, FIRST_COMPLETED).done:
                    ended.result()
                    slots.give_back(running.pop(ended))
                if signals.received and not told_of_stopping:
                    told_of_stopping = True
                    inform(f"Stopping. What is left in {GRACE_S:g}s, or on a second Ctrl-C, is killed.")
                show()
        except BaseException:
            # An error of our own, such as a closed terminal, must not leave tests on the GPUs.
            signals.received.append(signal.SIGTERM)
            raise


@contextmanager
def _progress(jobs: Sequence[RunningJob]) -> Iterator[Callable[[], None]]:
    """Gives the function that brings stderr up to date."""
    console = Console(file=sys.stderr)
    # FORCE_COLOR makes rich take a pipe for a terminal, but a CI log is no place to redraw in.
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield lambda: _print_events(jobs)
        return
    with Live(console=console, auto_refresh=False, get_renderable=lambda: _table(jobs, console)) as live:
        yield live.refresh


def _print_events(jobs: Sequence[RunningJob]) -> None:
    for job in jobs:
        while job.events:
            inform(f"{job.name}: {job.events.popleft()}")


def _table(jobs: Sequence[RunningJob], console: Console) -> Group:
    active = sum(job.is_active for job in jobs)
    room = max(console.height - 2, 1)  # The footer and the cursor each take a line.
    has_room = len(jobs) + active <= room
    footer = [_counts(jobs)] if active else []
    if active and len(jobs) > room:
        jobs = sorted(jobs, key=lambda job: list(_STYLES).index(job.state))[:room]
    name_width = max(len(job.name) for job in jobs)
    gpus_width = max(len(job.gpus) for job in jobs)
    rows = []
    for job in jobs:
        # A row that wrapped would make the table jump.
        row = Text(no_wrap=True, overflow="crop")
        row.append(f"{job.name:{name_width}}  ", "bold")
        row.append(f"{job.state.replace('_', ' '):8}", _STYLES[job.state])
        row.append(f"{_clock(job.seconds):>8}  ")
        if gpus_width:
            row.append(f"{job.gpus:{gpus_width}}  ")
        if job.state == "failed":
            row.append(f"exit status {job.exit_status}")
        elif job.is_active:
            row.append(shortened(visible(job.command), max(console.width - len(row), _NARROWEST_COMMAND)))
        row.rstrip()
        if has_room and job.is_active:
            row.append(f"\n  {visible(without_token(job.last_line))}", "dim")
        rows.append(row)
    return Group(*rows, *footer)


def _counts(jobs: Sequence[RunningJob]) -> Text:
    counts = Counter(job.state.replace("_", " ") for job in jobs)
    listed = ", ".join(f"{count} {state}" for state, count in counts.items())
    return Text(f"{listed}. Ctrl-C stops all.", "dim", no_wrap=True, overflow="crop")


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}:{seconds:02}"
