"""Fails a smaller job that skips or lacks a test which a full-size job would run.

A skip becomes a failure in pytest's own reports too, so that no report of this job can pass for a full-size one's.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pytest

from .collection import Test, words_of
from .job import JobError, gpus_if_smaller, write
from .ownership import (
    ANY_CASE,
    DIGEST_OPENING,
    OwnedUnit,
    Owners,
    digested_case,
    function_of,
    longest_ending,
    plain_path,
    word_for_case,
)
from .selection import Part
from .session import Feature, Session

_MOST_NAMED = 5


def _lines_for(function: str, words: list[str]) -> Iterator[str]:
    """One for each id, and one for each number up to that of its cases."""
    yield from (f"{function}\t{word}" for word in words if word != ANY_CASE)
    yield from (f"{function}\tcase {number}" for number in range(len(words)))


class SmallerJob(Feature):
    @staticmethod
    def is_needed(session: Session) -> bool:
        job = session.job
        return not job.combines and bool(gpus_if_smaller(job.facts, job.plan))

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        command = self.job.command
        self._gpus = gpus_if_smaller(self.job.facts, self.job.plan)
        self._owners = Owners(self.job.shards_for_new_files, command.get("units", {}))
        self._skips = set(command.get("skips", ()))
        self._cases: dict[str, str] = command.get("cases", {})
        known = [name.partition("::")[0] for name in (*self._skips, *self._cases)]
        self._files: dict[str, str] = {plain_path(file): file for file in known}
        self._tests: dict[int, Test] = {}  # By id() of the item.
        self._here = f"on this {self._gpus}-GPU job"
        setting = f"`steps.{self.job.plan['step']}.needs_gpus`"
        self._remedy = (
            f"If it needs more GPUs, correct {setting}. If not, import a full-size run that shows the same. "
            "Then run `shardplan balance --write`."
        )

    def before_pick(self, part: Part) -> None:
        self._tests = {id(test.item): test for test in part.collected}
        fitting = [f"*/{glob}" for glob, gpus in self.job.command.get("needs", {}).items() if gpus <= self._gpus]
        for path in sorted({test.path for test in part.selected if self._may_run(part.units[test])}):
            if not any(fnmatchcase(path.as_posix(), glob) for glob in fitting):
                raise JobError(f"{path.name} would run {self._here}, but is not known to fit it. {self._remedy}")

        collected = set(self._lines_of_collected(part.selected))
        lacking = sorted(set(self._lines_of_expected(part.collected)) - collected)
        why = f"had cases on a full-size job that were not collected {self._here}. {self._remedy}"
        if lacking and not self.job.command.get("script"):
            functions = list(dict.fromkeys(line.partition("\t")[0] for line in lacking))
            raise JobError(f"{', '.join(functions[:_MOST_NAMED])} {why}")
        # finish.sh compares these. The first line is for a grep that takes an empty list to match all.
        write(self.session.file(".cases"), "".join(f"{line}\n" for line in ["cases", *collected]))
        write(self.session.file(".lacking"), "".join(f"{line}\n" for line in lacking))
        self.job.note("lacks", why)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.skipped and not hasattr(report, "wasxfail"):
            test = self._tests.get(id(item)) or Test(item)
            names = [name for inside in _spellings(test) for name in (inside, function_of(inside))]
            if self._skips.isdisjoint(f"{self._as_planned(test.path)}::{name}" for name in names):
                self._fail(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if (
            report.skipped
            and self._as_planned(collector.path) not in self._skips
            and self._has_tests_in(collector.path)
        ):
            self._fail(report)

    def _fail(self, report: Any) -> None:
        reason = f" ({report.longrepr[2]})" if isinstance(report.longrepr, tuple) else ""
        why = f"{report.nodeid} was skipped {self._here}{reason}, and no full-size run shows that skip. {self._remedy}"
        report.outcome = "failed"
        report.longrepr = f"shardplan: {why}"
        self.job.fail(why)

    def _may_run(self, unit: OwnedUnit) -> bool:
        job = self.job
        if job.claims_tests and unit.is_planned:
            return job.shard in job.command.get("only", {}).get(unit.name, job.command["takers"])
        return not job.runs_a_part or unit.owner == job.shard

    def _has_tests_in(self, path: Path) -> bool:
        """Every shard collects the files that need more GPUs too, and those may well skip here."""
        folder = path.parent if path.name == "__init__.py" else path
        for file in [file.as_posix() for file in folder.rglob("*.py")] or [path.as_posix()]:
            if any(self._may_run(self._owners.unit_of(file, inside)) for inside in self._owners.parts_of(file)):
                return True
        return False

    def _as_planned(self, path: Path) -> str:
        return self._files.get(longest_ending(path.as_posix(), self._files), "")

    def _lines_of_collected(self, tests: Iterable[Test]) -> Iterator[str]:
        words: dict[str, Counter[str]] = {}
        for test in tests:
            words[self._as_planned(test.path)] = Counter([ANY_CASE])  # A plan may know only that a file has tests.
            for inside in _spellings(test):
                function = f"{self._as_planned(test.path)}::{function_of(inside)}"
                words.setdefault(function, Counter())[word_for_case(inside)] += 1
        for function, own in words.items():
            yield from _lines_for(function, list(own.elements()))

    def _lines_of_expected(self, collected: list[Test]) -> Iterator[str]:
        classes = {(self._as_planned(test.path), test.inside.partition("::")[0]) for test in collected}
        for function, text in self._cases.items():
            file, _, inside = function.partition("::")
            words = text.split()
            cases = [inside if word == ANY_CASE else f"{inside}{DIGEST_OPENING}{word}]" for word in words]
            is_due = any(self._may_run(self._owners.unit_of(file, case)) for case in cases)
            if is_due and not self._was_deleted(file, inside.split("::") if inside else [], classes):
                yield from _lines_for(function, words)

    def _was_deleted(self, file: str, scopes: list[str], classes: set[tuple[str, str]]) -> bool:
        """Whether the source no longer has it. A class that is there may inherit it, unless that was collected."""
        starts = (self.config.invocation_params.dir, self.config.rootpath, Path(self.job.facts["directory"]))
        path = next((start / file for start in starts if (start / file).is_file()), None)
        if path is None:
            return any((start / file).parent.is_dir() for start in starts)
        words = words_of(str(path))
        if words.issuperset(scopes) or re.search(rb"import +\*", path.read_bytes()):
            return False
        return scopes[0] not in words or (file, scopes[0]) in classes


def _spellings(test: Test) -> set[str]:
    """A manifest and a report name a case differently where a library has put its parameters in the function's name."""
    return {test.inside, digested_case(test.nodeid.partition("::")[2])}
