"""Cuts a session's tests down to this shard's part. Under xdist, this runs in each worker.

Invariant: a test's owner depends only on the plan and on the collected tests. It never depends on their order, on the
working directory, or on which sessions came before, so every shard finds the same owner.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from . import collection, own_part, reruns, snapshots
from .job import Job
from .ownership import Owners
from .ties import Test, tied_groups, ties_across_files, units_of

if TYPE_CHECKING:
    from .share.taker import Taker


class Selector:
    def __init__(self, config: Any, job: Job, collection_file: Path, taker: Taker | None) -> None:
        """With a taker, the shard's part is not known until it has run."""
        self.taker = taker
        self.config = config
        self.job = job
        self.collection_file = collection_file
        self.owners = Owners(job.shards, job.command.get("units", {}))
        self.must_run_here = reruns.must_run_here(job, config)
        self.collects_own = job.command.get("collect") == "own" and not taker and not reruns.is_rerun(config)
        self.tests: dict[int, Test] = {}  # By id() of the item, from before filters drop or plugins rename any.
        self.own_files: set[str] = set()  # These three are filled only under `collect: own`.
        self.left_files: set[str] = set()
        self.neighbours_files: set[str] = set()
        # Each shard names the tests of the one before it, so that an audit can name those that were lost.
        self.neighbour = max((shard for shard in job.shards if shard < job.shard), default=job.shards[-1])
        self.skipped_files: list[Any] = []
        self.is_peeking = False
        self.names = collection.Names(config)
        # pytest must find a test that the command names, so such a file is imported on each shard.
        self.named_modules: set[str] = set()
        for argument in config.args:
            file, separator, _ = str(argument).partition("::")
            if separator:
                self.named_modules.update([Path(file).stem, file.rpartition(".")[2]])
        own_part.pick_last(config, self._pick)
        self.runs_a_part = bool(taker) or len(job.shards) > 1
        if self.runs_a_part:
            snapshots.spare_those_of_other_shards(config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        is_a_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if not self.collects_own or self.is_peeking or not is_a_file:
            return None
        owners = self.owners.parts_of(collector.path.as_posix()).values()
        name = self.names.of_file(collector.path)
        is_own = self.job.shard in owners
        (self.own_files if is_own else self.left_files).add(name)
        if not is_own and self.neighbour in owners:
            self.neighbours_files.add(name)
        if not is_own and collector.path.stem not in self.named_modules:
            self.skipped_files.append(collector)
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    def pytest_itemcollected(self, item: Any) -> None:
        self.tests.setdefault(id(item), Test(item, item.nodeid))

    def _pick(self, session: Any) -> None:
        """By now every filter has run and every mark is set, and nothing has yet counted the tests."""
        for item in session.items:
            self.pytest_itemcollected(item)
        if self.runs_a_part:
            self._prepare_for_a_part(session)
        if self.taker:
            self._hand_to(self.taker, session)
        else:
            self._keep_own_part(session)

    def _prepare_for_a_part(self, session: Any) -> None:
        if fault := own_part.unknown_judge(self.job, self.config):
            self._refuse(fault)
        self.config.pluginmanager.register(own_part.WholeCollection(self.job, session))

    def _refuse(self, fault: str) -> NoReturn:
        self.job.note("fault", fault)
        raise pytest.UsageError(f"shardplan: {fault}")

    def _hand_to(self, taker: Taker, session: Any) -> None:
        forced = list(filter(self._failed_here, session.items))
        claims = taker.arrange(session, self.tests, self.owners, forced)
        self._save(session, session.items, [], claims=claims, forced=[item.nodeid for item in forced])

    def _keep_own_part(self, session: Any) -> None:
        tests = list(self.tests.values())
        if self.collects_own and len(self.job.shards) > 1:
            self._refuse_ties_across_files(tests)
        units = dict(zip(self.tests, units_of(tests, self.owners)))  # noqa: B905

        mine, others = [], []
        for item in session.items:
            if units[id(item)].owner == self.job.shard or self._failed_here(item):
                mine.append(item)
            else:
                others.append(item)
        session.items[:] = mine
        if others:
            self.config.hook.pytest_deselected(items=others)
        self._save(session, mine, others)

    def _failed_here(self, item: Any) -> bool:
        return bool(self.must_run_here) and reruns.key_of(self.config, item.nodeid) in self.must_run_here

    def _refuse_ties_across_files(self, tests: list[Test]) -> None:
        for test in tests:
            if ties_across_files(test):
                why = f"{test.nodeid} may be tied to tests in files that were not imported"
                self._refuse(f"{why}. Remove `collect: own`.")

    def _save(self, session: Any, mine: list[Any], others: list[Any], **more: Any) -> None:
        selected = [self.tests[id(item)] for item in mine + others]
        own_tests = selected[: len(mine)]
        collection.save(
            self.collection_file,
            self.names,
            selected,
            own_tests,
            tied_groups(own_tests),
            [test for test in selected if self.owners.of_test(test.path.as_posix(), test.inside) == self.neighbour],
            own_files=sorted(self.own_files),
            left_files=sorted(self.left_files),
            neighbours_files=sorted(self.neighbours_files),
            others_have_tests=bool(mine or others) or self._skipped_files_have_tests(session),
            **more,
        )

    def _skipped_files_have_tests(self, session: Any) -> bool:
        if not self.skipped_files:
            return False
        self.is_peeking = True
        items = []
        for collector in self.skipped_files:
            items.extend(session.genitems(collector))
        self.config.hook.pytest_collection_modifyitems(session=session, config=self.config, items=items)
        return bool(items)
