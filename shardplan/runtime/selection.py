"""Cuts a session's tests down to this shard's part. Under xdist, this runs in each worker.

Invariants:
- A test's unit and owner depend only on the plan and on the collected tests. They never depend on their order, on the
  working directory, or on which sessions came before, so every shard finds the same ones.
- Tests and the checkout's hooks see the whole collection, while pytest's loop sees the part.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest

from .collection import Names, Test
from .job import Job, JobError, write
from .ownership import FileOwners, function_in
from .session import Session, file_of_hook

PLUGIN_PREFIX = "shardplan-runtime-"


class Part:
    """A shard's part of the collected tests, as it is being picked."""

    def __init__(self, session: Session, pytest_session: Any, tests: dict[int, Test]) -> None:
        job = session.job
        self.pytest_session = pytest_session
        self.collected = list(tests.values())  # In the order of collection, with those that filters dropped.
        self.selected = [tests[id(item)] for item in pytest_session.items]
        names = Names(session.config)
        self.names = {test: names.of_test(test) for test in self.selected}
        owners = FileOwners(job.shards_for_new_files, job.command.get("units", {}))
        self.units = {test: owners.unit_of_file(test.path.as_posix()) for test in self.collected}
        self.forced: set[Test] = set()  # These run here, whoever owns them.
        self.mine: list[Test] = []  # Where shards share work, these are all that it may come to run.


def neighbour_of(index: int, shards: list[int]) -> int:
    return max((shard for shard in shards if shard < index), default=shards[-1])


class Selector:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tests: dict[int, Test] = {}  # By id() of the item, from before filters drop or plugins rename any.
        intercept(session.config.hook.pytest_collection_finish, self._pick_last)

    def pytest_itemcollected(self, item: Any) -> None:
        if id(item) not in self._tests:
            self._tests[id(item)] = Test(item)

    def _pick_last(self, call_plugins: Callable[[], Any], session: Any) -> Any:
        """Picks after every `pytest_collection_finish`, but for those that count the tests or send them to workers.

        No hook of our own could be sure to come last, since a conftest may ask for the same.
        """
        hooks = self._session.config.hook.pytest_collection_finish.get_hookimpls()
        late = {hook: hook.function for hook in reversed(hooks) if _needs_the_part(hook)}
        for hook in late:
            hook.function = lambda *_: None
        try:
            results = call_plugins()
        finally:
            for hook, function in late.items():
                hook.function = function
        for item in session.items:
            self.pytest_itemcollected(item)
        try:
            self._pick(Part(self._session, session, self._tests))
        except JobError as error:
            self._session.job.fail(str(error))
            raise pytest.UsageError(f"shardplan: {error}") from None
        for hook in late:
            hook.function(*(session for _ in hook.argnames))
        return results

    def _pick(self, part: Part) -> None:
        """By now every filter has run and every mark is set, and nothing has yet counted the tests."""
        session = self._session
        job = session.job
        for feature in session.features:
            feature.before_pick(part)
        if job.runs_a_part:
            session.config.pluginmanager.register(WholeCollection(session, part.pytest_session))

        others = []
        for test in part.selected:
            if job.claims_tests or test in part.forced or part.units[test].owner == job.shard:
                part.mine.append(test)
            else:
                others.append(test.item)
        part.pytest_session.items[:] = [test.item for test in part.mine]
        if others:
            session.config.hook.pytest_deselected(items=others)

        found = _found_in(part, job)
        for feature in session.features:
            feature.after_pick(part, found)
        write(session.file(".collection"), json.dumps(found))


def _found_in(part: Part, job: Job) -> dict[str, Any]:
    """What the recorder needs, which may be in another process. Features fill the lists that are empty."""
    # Each shard names the tests of the one before it, so that an audit can name those that were lost.
    neighbour = neighbour_of(job.shard, job.shards)
    neighbours = [test for test in part.selected if part.units[test].owner == neighbour]
    return {
        "names": {test.item.nodeid: part.names[test] for test in part.mine},
        "functions": Counter(map(function_in, set(part.names.values()))),
        "neighbours_functions": sorted({function_in(part.names[test]) for test in neighbours}),
        "selects_some": bool(part.selected),
        "ties": [],
        "own_files": [],
        "left_files": [],
    }


def intercept(hook: Any, around: Callable[..., Any]) -> None:
    """Calls `around(call_plugins, **arguments)` in place of one of pytest's hooks, outside even its wrappers."""
    call = type(hook).__call__

    def intercepted(self: Any, **arguments: Any) -> Any:
        return around(partial(call, self, **arguments), **arguments)

    hook.__class__ = type("InterceptedHook", (type(hook),), {"__slots__": (), "__call__": intercepted})


def _needs_the_part(hook: Any) -> bool:
    is_an_xdist_worker = type(hook.plugin).__name__ == "WorkerInteractor"
    is_a_reporter = hook.plugin_name.startswith(("terminalreporter", PLUGIN_PREFIX))
    return (is_an_xdist_worker or is_a_reporter) and not _is_a_wrapper(hook)


def _is_a_wrapper(hook: Any) -> bool:
    return bool(hook.hookwrapper or getattr(hook, "wrapper", False))


class WholeCollection:
    """Shows the whole collection to tests and to the checkout's hooks. It is made before the part is picked."""

    def __init__(self, session: Session, pytest_session: Any) -> None:
        self._job = session.job
        self._session = pytest_session
        self._items = list(pytest_session.items)
        self._count = len(self._items)
        # xdist and the terminal look at the part between a test's phases, so it is shown there.
        for name in ("pytest_runtest_logreport", "pytest_sessionfinish", "pytest_terminal_summary"):
            for hook in getattr(session.config.hook, name).get_hookimpls():
                if not _is_a_wrapper(hook) and session.checkout_of(file_of_hook(hook)):
                    hook.function = self._shown()(hook.function)

    @contextmanager
    def _shown(self) -> Iterator[None]:
        session = self._session
        part = session.items
        part_count = session.testscollected
        known = len(self._items)
        session.items = self._items
        session.testscollected = self._count
        try:
            yield
        finally:
            self._items = session.items
            session.items = part
            session.testscollected = part_count
            if len(self._items) != known:
                fault = "a test or a fixture changed `session.items`, which other shards cannot know."
                self._job.fail(f"{fault} List the command under `never_split`.")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        with self._shown():
            yield

    pytest_runtest_call = pytest_runtest_setup
    pytest_runtest_teardown = pytest_runtest_setup
