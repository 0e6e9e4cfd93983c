"""Claims a session's tests as it reaches them. Under xdist, this runs in each worker.

Invariant: every shard collects all the tests and finds the same claim for each. A test that is not this shard's is
passed over without a report.
"""

from __future__ import annotations

import json
import os
import traceback
from collections import defaultdict
from collections.abc import Generator
from itertools import groupby
from typing import Any

import pytest

from .. import ranks
from ..clock import now
from ..job import Job, Session
from ..ownership import Owners
from ..ties import Test, has_order_marks, units_of
from . import gate
from .claims import Claims, Decision
from .planned import SharedCommand, Work
from .shard import Shard


class _Within:
    """Stands for a next test that has only these collectors in common with the last one."""

    def __init__(self, collectors: list[Any]) -> None:
        self._collectors = collectors

    def listchain(self) -> list[Any]:
        return self._collectors


class Taker:
    def __init__(self, config: Any, job: Job, session: Session) -> None:
        self._config = config
        self._job = job
        shard = Shard.of_session(job)
        config.add_cleanup(shard.close)
        self._command = SharedCommand(job.plan, job.command)
        self._claims = Claims(shard, self._command, takes_others=ranks.of_this_process(job).of == 1)
        # A session that repeats an earlier one may exist on this shard alone, so the two have the same claims.
        self._selection = session.key.partition("-")[0] if self._command.is_script else ""
        self._work_of: dict[int, Work] = {}  # By id() of the item.
        self._forced: set[int] = set()
        self._decisions: dict[str, Decision] = {}
        self._encode = json.JSONEncoder().encode
        self._journal = session.file(".decisions").open("ab", buffering=0)
        self._process = os.getpid()
        self._current: Any = None
        self._place: dict[int, int] = {}
        self._claiming_s = 0.0  # The part of the current teardown that went on claims.
        config.add_cleanup(self._journal.close)

    def arrange(self, session: Any, tests: dict[int, Test], owners: Owners, forced: list[Any]) -> dict[str, Any]:
        """Puts the items in the order of claiming. Returns, for each claim, its tests and its units."""
        self._work_of = dict(zip(tests, self._find_work(list(tests.values()), owners)))  # noqa: B905
        self._forced = set(map(id, forced))
        if _may_be_reordered(session.items, tests):
            place_of = self._command.place_of
            session.items.sort(key=lambda item: place_of(self._work_of[id(item)].name))
        self._place = {id(item): at for at, item in enumerate(session.items)}
        self._session = session
        self._items = session.items  # During a teardown, the session shows them in their first order.
        self._tear_down = session._setupstate.teardown_exact
        session._setupstate.teardown_exact = self._tear_down_for_the_next_claim
        gate.put_before_each_test(self._config, self._admits)
        works = dict.fromkeys(self._work_of[id(item)] for item in session.items)
        self._claims.expect(list(works), self._selection)
        self._claims.connect()

        items_of = defaultdict(list)
        for item in session.items:
            items_of[self._work_of[id(item)].name].append(item)
        found: dict[str, dict[str, Any]] = {}
        for name, items in items_of.items():
            units = self._command.units_in(self._work_of[id(items[0])])
            found[name] = {"tests": [item.nodeid for item in items], "units": units}
        return found

    def _find_work(self, tests: list[Test], owners: Owners) -> list[Work]:
        command = self._command
        takers_of_new_tests = command.takers_of_new_tests()
        works = []
        for unit in units_of(tests, owners):
            if unit.is_planned:
                works.append(command.of_unit(unit.name))
            else:
                works.append(Work(unit.name, unit.owner, takers_of_new_tests | {unit.owner}, is_planned=False))
        return works

    def _admits(self, item: Any, nextitem: Any) -> bool:
        if self._runs(item):
            self._current = item
            return True
        if not hasattr(self._config, "workerinput"):
            self._config.hook.pytest_deselected(items=[item])
        elif nextitem is None:
            self._tear_down_the_session()
        return False

    def _runs(self, item: Any) -> bool:
        work = self._work_of.get(id(item))
        # A test that a plugin adds after collection exists on this shard alone.
        if work is None or id(item) in self._forced:
            return True
        if work.name not in self._decisions:
            decision = self._decisions[work.name] = self._claims.decide(work, self._selection)
            self._journal.write(self._encode([work.name, *decision]).encode() + b"\n")
        return self._decisions[work.name].runs

    def _tear_down_for_the_next_claim(self, nextitem: Any) -> None:
        """pytest keeps the fixtures that the next test shares. Which test that is, only a claim can tell.

        The claim waits until the test has run, so that a busy shard holds nothing that a free one could take.
        """
        is_usual = nextitem is not None and id(nextitem) in self._place and os.getpid() == self._process
        if not is_usual or self._current is None:
            self._tear_down(nextitem)
            return
        # The test's own fixtures go first, since they may have patched what a claim needs. So do those of a file
        # that has ended, since they may fail.
        kept = self._current.listchain()[:-1]
        if nextitem.path != self._current.path:
            kept = [collector for collector in kept if collector.path != self._current.path]
        try:
            self._tear_down(_Within(kept))
        except BaseException:
            self._claims.note_failure()
            raise
        finally:
            began = now()
            next_to_run = self._next_to_run(nextitem)
            self._claiming_s = now() - began
            self._tear_down(next_to_run)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        """Claims are made within a teardown, but a slow store must not pass for a slow test."""
        call.duration -= min(self._claiming_s, max(call.duration, 0.0))
        self._claiming_s = 0.0
        outcome = yield
        # A plugin that reruns tests holds their reports back until after the teardown.
        self.pytest_runtest_logreport(outcome.get_result())

    def pytest_runtest_logreport(self, report: Any) -> None:
        """xdist's controller hears of a worker that died in this way too."""
        if report.failed:
            self._claims.note_failure()

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            self._claims.note_failure()

    def _next_to_run(self, nextitem: Any) -> Any:
        session = self._session
        if session.shouldfail or session.shouldstop:
            return None
        if hasattr(self._config, "workerinput"):
            # A worker learns of its tests one by one.
            return nextitem if self._runs(nextitem) else _Within([session])
        for at in range(self._place[id(nextitem)], len(self._items)):
            if self._runs(self._items[at]):
                return self._items[at]
        return None

    def _tear_down_the_session(self) -> None:
        """No test of this worker is left to report an error."""
        try:
            self._tear_down(None)
        except (Exception, pytest.fail.Exception):
            self._job.note("fault", f"a session fixture failed in its teardown.\n{traceback.format_exc()}")


def _may_be_reordered(items: list[Any], tests: dict[int, Test]) -> bool:
    """The files must stand as they were collected, which is the order of `tests`.

    pytest interleaves them to set up a costly parameter once, and a hook or a mark may say what comes first or last.
    """
    selected = {id(item): item.path for item in items}
    collected_files = list(dict.fromkeys(selected[key] for key in tests if key in selected))
    if [path for path, _ in groupby(item.path for item in items)] != collected_files:
        return False
    return not any(has_order_marks(tests[id(item)]) for item in items)
