"""Claims a session's tests as it reaches them. Under xdist, each worker does.

Invariant: every shard collects all the tests and finds the same claim for each. A test that is not this shard's is
passed over without a report.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Generator
from contextlib import suppress
from itertools import groupby
from typing import Any

import pytest

from ..job import Clock
from ..ownership import digested
from ..plans import digest_of, reading_a_plan
from ..recorder import counted
from ..selection import PLUGIN_PREFIX, Part, intercept
from ..session import Feature, Session
from ..ties import has_order_marks
from .claims import Claims, Decision, SharedCommand, Work
from .holdings import Journal, add_holdings
from .stores import StoreClient

# What a shard holds is saved as it grows, in case the job is killed. That takes this fraction of the session's time.
_SAVING_FRACTION = 0.01


class _Within:
    """Stands for a next test that has only these collectors in common with the last one."""

    def __init__(self, collectors: list[Any]) -> None:
        self._collectors = collectors

    def listchain(self) -> list[Any]:
        return self._collectors


class SharedSession(Feature):
    @staticmethod
    def is_needed(session: Session) -> bool:
        return session.job.claims_tests

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        with reading_a_plan():
            self._command = SharedCommand(self.job.plan, self.job.command)
        self._work_of: dict[int, Work] = {}  # By id() of the item.
        self._decisions: dict[str, Decision] = {}
        self._process = os.getpid()
        self._current: Any = None
        self._claiming_s = 0.0  # The part of the current teardown that went on claims.
        self._warning = ""
        self._next_save = 0.0

    def start(self) -> None:
        job = self.job
        store = StoreClient(job.folder.parent.parent, job.facts, digest_of(job.plan), in_the_shell=False)
        self.config.add_cleanup(store.close)
        self._claims = Claims(store, self._command, takes_others=self.session.rank_count == 1)
        # A session that repeats an earlier one may exist on this shard alone, so the two have the same claims.
        self._selection = self.session.key.partition("-")[0] if self._command.is_script else ""
        self._journal = Journal(self.session.file(".decisions"), self.config)

    def after_pick(self, part: Part, found: dict[str, Any]) -> None:
        """Puts the items in the order of claiming, and saves each claim's tests and units."""
        command = self._command
        session = self._pytest_session = part.pytest_session
        self._find_work(part)
        self._forced = {id(test.item) for test in part.forced}
        if _may_be_reordered(part):
            session.items.sort(key=lambda item: command.place_of(self._work_of[id(item)].name))
        self._items = session.items  # During a teardown, the session shows them in their first order.
        self._place = {id(item): at for at, item in enumerate(self._items)}
        self._tear_down = session._setupstate.teardown_exact
        session._setupstate.teardown_exact = self._tear_down_for_the_next_claim
        # A hook of our own could stop a test, but not the wrappers round it, and a reporter would record it.
        intercept(self.config.hook.pytest_runtest_protocol, self._run_if_held)
        works = list(dict.fromkeys(self._work_of[id(item)] for item in self._items))
        self._claims.expect(works, self._selection)
        self._claims.connect()

        found["forced"] = [part.names[test] for test in part.forced]
        found["claims"] = {}
        for work in works:
            units = {digested(unit): work.owner for unit in command.units_in(work)}
            found["claims"].setdefault(work.name, {"tests": [], "units": units})
        for test in part.mine:
            found["claims"][self._work_of[id(test.item)].name]["tests"].append(part.names[test])

    def _find_work(self, part: Part) -> None:
        may_run_new_tests = self._command.may_run_new_tests()
        for test, unit in part.units.items():
            if unit.is_planned:
                work = self._command.of_unit(unit.name)
            else:
                work = Work(unit.name, unit.owner, may_run_new_tests | {unit.owner}, is_planned=False)
            self._work_of[id(test.item)] = work

    def _run_if_held(self, call_plugins: Callable[[], Any], item: Any, nextitem: Any) -> Any:
        if self._runs(item):
            self._current = item
            return call_plugins()
        if not self.session.is_worker:
            self.config.hook.pytest_deselected(items=[item])
        elif nextitem is None:
            self._tear_down_the_session()
        return True

    def _runs(self, item: Any) -> bool:
        work = self._work_of.get(id(item))
        # A test that a plugin adds after collection exists on this shard alone.
        if work is None or id(item) in self._forced:
            return True
        if work.name not in self._decisions:
            decision = self._decisions[work.name] = self._claims.decide(work, self._selection)
            self._journal.add(work.name, *decision)
        return self._decisions[work.name].runs

    def _tear_down_for_the_next_claim(self, nextitem: Any) -> None:
        """pytest keeps the fixtures that the next test needs too. Which test that is, only a claim can tell.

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
            began = Clock.now()
            next_to_run = self._next_to_run(nextitem)
            self._claiming_s = Clock.now() - began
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

    def pytest_runtest_logfinish(self) -> None:
        began = Clock.now()
        if self.session.is_worker or began < self._next_save:
            return
        with suppress(Exception):  # A fixture that outlives the test may have patched what saving needs.
            self.config.pluginmanager.get_plugin(f"{PLUGIN_PREFIX}Recorder").save()
        self._next_save = began + (Clock.now() - began) / _SAVING_FRACTION

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            self._claims.note_failure()

    def _next_to_run(self, nextitem: Any) -> Any:
        session = self._pytest_session
        if session.shouldfail or session.shouldstop:
            return None
        if self.session.is_worker:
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
            self.job.fail(f"a session fixture failed in its teardown.\n{traceback.format_exc()}")

    def add_to_manifest(self, manifest: dict[str, Any]) -> None:
        if not self.session.found:
            return
        if unclaimed := add_holdings(manifest, self.session.file(""), self.session.found):
            cause = "A plugin that runs tests in a loop of its own cannot share work. Set `share: false`."
            self.job.fail(f"{unclaimed[0]} ran with no claim, so other shards may have run it too. {cause}")
        if manifest["store_fault"]:
            units = counted(len(manifest["unclaimed"]), "unit")
            self._warning = f"{manifest['store_fault']}. {units} ran with no claim, perhaps on two shards."

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._warning:
            terminalreporter.write_line(f"shardplan: warning: {self._warning}")


def _may_be_reordered(part: Part) -> bool:
    """The files must stand as they were collected.

    pytest interleaves them to set up a costly parameter once, and a hook or a mark may say what comes first or last.
    """
    selected = set(part.selected)
    collected_files = list(dict.fromkeys(test.path for test in part.collected if test in selected))
    if [path for path, _ in groupby(test.path for test in part.selected)] != collected_files:
        return False
    return not any(map(has_order_marks, part.selected))
