"""`collect: own`: a shard imports only the files of which it owns some. A rerun still collects everything."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from .collection import Names
from .job import JobError
from .ownership import Owners
from .selection import Part, neighbour_of
from .session import Feature, Session
from .ties import may_tie_files


class OwnFiles(Feature):
    @staticmethod
    def is_needed(session: Session) -> bool:
        job = session.job
        return job.command.get("collect") == "own" and not job.combines and not job.claims_tests

    def start(self) -> None:
        self._is_on = not self.session.is_rerun()
        self._owners = Owners(self.job.shards_for_new_files, self.job.command.get("units", {}))
        self._names = Names(self.config)
        self._owners_of: dict[str, set[int]] = {}  # Each file that pytest came to.
        self._skipped: list[Any] = []
        # pytest must find a test that the command names, so such a file is imported on each shard.
        self._named_modules: set[str] = set()
        for argument in self.config.args:
            file, separator, _ = str(argument).partition("::")
            if separator:
                self._named_modules.update([Path(file).stem, file.rpartition(".")[2]])

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        is_a_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if not self._is_on or not is_a_file:
            return None
        owners = set(self._owners.parts_of(collector.path.as_posix()).values())
        self._owners_of[self._names.of_file(collector.path)] = owners
        if self.job.shard in owners or collector.path.stem in self._named_modules:
            return None
        self._skipped.append(collector)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def before_pick(self, part: Part) -> None:
        if not self._is_on or not self.job.runs_a_part:
            return
        for test in filter(may_tie_files, part.collected):
            why = f"{test.nodeid} may be tied to tests in files that were not imported"
            raise JobError(f"{why}. Remove `collect: own`.")

    def after_pick(self, part: Part, found: dict[str, Any]) -> None:
        for file, owners in sorted(self._owners_of.items()):
            found["own_files" if self.job.shard in owners else "left_files"].append(file)
        neighbour = neighbour_of(self.job.shard, self.job.shards)
        found["neighbours_files"] = [file for file in found["left_files"] if neighbour in self._owners_of[file]]
        if self._skipped and not found["selects_some"]:
            found["selects_some"] = self._skipped_files_have_tests(part.pytest_session)

    def _skipped_files_have_tests(self, session: Any) -> bool:
        self._is_on = False
        items = []
        for collector in self._skipped:
            items.extend(session.genitems(collector))
        self.config.hook.pytest_collection_modifyitems(session=session, config=self.config, items=items)
        return bool(items)
