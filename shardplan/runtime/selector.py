"""Cuts a session's tests down to this shard's part. Under xdist, this runs in each worker.

Invariant: a test's owner depends only on the plan and on the collected tests. It never depends on their order, on the
working directory, or on which sessions came before, so every shard finds the same owner.
"""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from . import reruns
from .job import Job, write
from .ownership import Owners, by_function, function_in
from .ties import Test, owners_of, ties_across_files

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
        self.own_files: set[str] = set()
        self.skipped_files: list[Any] = []
        self.is_peeking = False
        self.file_names: dict[Path, str] = {}
        # pytest must find a test that the command names, so such a file is imported on each shard.
        self.named_modules: set[str] = set()
        for argument in config.args:
            file, separator, _ = str(argument).partition("::")
            if separator:
                self.named_modules.update([Path(file).stem, file.rpartition(".")[2]])

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if self.is_peeking or not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        if self.job.shard in self.owners.parts_of(collector.path.as_posix()).values():
            self.own_files.add(self._file_name(collector.path))
        elif self.collects_own and collector.path.stem not in self.named_modules:
            self.skipped_files.append(collector)
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    def pytest_itemcollected(self, item: Any) -> None:
        self.tests.setdefault(id(item), Test(item, item.nodeid))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> Generator[None, Any, None]:
        """By now every filter has run and every mark is set, and nothing has yet counted the tests."""
        for item in session.items:
            self.pytest_itemcollected(item)
        if self.taker:
            self._hand_to(self.taker, session)
        else:
            self._keep_own_part(session)
        yield

    def _hand_to(self, taker: Taker, session: Any) -> None:
        forced = list(filter(self._failed_here, session.items))
        claims = taker.arrange(session, self.tests, self.owners, forced)
        found = self._summary(session, session.items, [])
        self._save({**found, "claims": claims, "forced": list(map(self._name, forced))})

    def _keep_own_part(self, session: Any) -> None:
        tests = list(self.tests.values())
        if self.collects_own and len(self.job.shards) > 1:
            self._refuse_ties_across_files(tests)
        owners = dict(zip(self.tests, owners_of(tests, self.owners)))  # noqa: B905

        mine, others = [], []
        for item in session.items:
            if owners[id(item)] == self.job.shard or self._failed_here(item):
                mine.append(item)
            else:
                others.append(item)
        session.items[:] = mine
        if others:
            self.config.hook.pytest_deselected(items=others)
        self._save(self._summary(session, mine, others))

    def _failed_here(self, item: Any) -> bool:
        return bool(self.must_run_here) and reruns.key_of(self.config, item.nodeid) in self.must_run_here

    def _refuse_ties_across_files(self, tests: list[Test]) -> None:
        for test in tests:
            if ties_across_files(test):
                message = f"{test.nodeid} may be tied to tests in files that were not imported. Remove `collect: own`."
                self.job.note("fault", message)
                raise pytest.UsageError(f"shardplan: {message}")

    def _summary(self, session: Any, mine: list[Any], others: list[Any]) -> dict[str, Any]:
        names = {item.nodeid: self._name(item) for item in mine}
        own_names = {self._name(item) for item in mine}
        left_names = {self._name(item) for item in others}
        return {
            "names": names,
            "collection": Counter(sorted(map(function_in, own_names | left_names))),
            "own_files": sorted(self.own_files),
            "left_files": sorted({self._file_name(collector.path) for collector in self.skipped_files}),
            "left_tests": by_function(left_names, own_names),
            "others_have_tests": bool(mine or others) or self._skipped_files_have_tests(session),
        }

    def _save(self, found: dict[str, Any]) -> None:
        write(self.collection_file, json.dumps(found))

    def _skipped_files_have_tests(self, session: Any) -> bool:
        if not self.skipped_files:
            return False
        self.is_peeking = True
        items = []
        for collector in self.skipped_files:
            items.extend(session.genitems(collector))
        self.config.hook.pytest_collection_modifyitems(session=session, config=self.config, items=items)
        return bool(items)

    def _name(self, item: Any) -> str:
        return f"{self._file_name(item.path)}::{self.tests[id(item)].inside}"

    def _file_name(self, path: Path) -> str:
        if path not in self.file_names:
            self.file_names[path] = Path(os.path.relpath(path, self._base_of(path))).as_posix()
        return self.file_names[path]

    def _base_of(self, path: Path) -> Path:
        base: Path = self.config.invocation_params.dir
        if not self.config.getoption("pyargs"):
            return base
        roots = [Path(root) for root in sys.path if root]
        above = [root for root in roots if root in path.parents and not (root / "__init__.py").exists()]
        return max(above, key=lambda root: len(root.parts), default=base)
