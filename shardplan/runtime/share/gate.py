"""Keeps pytest's loop, and xdist's, from offering a test to any plugin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def put_before_each_test(config: Any, admits: Callable[[Any, Any], bool]) -> None:
    """`admits(item, nextitem)` says whether the test runs.

    A hook of our own could stop the test, but not the wrappers round it, and a reporter would record it.
    """
    hook = config.hook.pytest_runtest_protocol
    run = type(hook).__call__

    def run_if_admitted(self: Any, *, item: Any, nextitem: Any) -> Any:
        if admits(item, nextitem):
            return run(self, item=item, nextitem=nextitem)
        return True

    hook.__class__ = type("GatedHook", (type(hook),), {"__slots__": (), "__call__": run_if_admitted})
