"""A progress bar on stderr, for work that turns out to take a while. Only a terminal sees it."""

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")

_QUIET_S = 0.5  # Work that ends sooner shows nothing.
_one_bar = threading.Lock()  # Work within other work has no bar of its own.


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes how many are done, and of how many."""
    if not sys.stderr.isatty() or not _one_bar.acquire(blocking=False):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (description, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=None)
    timer = threading.Timer(_QUIET_S, bar.start)
    timer.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
        _one_bar.release()


def track(items: Collection[Item], description: str) -> Iterator[Item]:
    with progress_bar(description) as update:
        for done, item in enumerate(items):
            update(done, len(items))
            yield item
