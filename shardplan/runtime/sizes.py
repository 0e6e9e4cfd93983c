"""Fails a smaller job that skips or lacks a test which a full-size job would run.

A skip becomes a failure in pytest's own reports too, so that no report of this job can pass for a full-size one's.
"""

from __future__ import annotations

import inspect
import mmap
import os
import sys
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import pytest

from .collection import Names, Test, words_of
from .definitions import FileOfTests
from .job import JobError, gpus_if_smaller, write
from .ownership import (
    ANY_CASE,
    DIGEST_OPENING,
    OwnedUnit,
    Owners,
    digested_case,
    function_in,
    function_of,
    longest_ending,
    plain_path,
    word_for_case,
)
from .selection import Part
from .session import Feature, Session

_MOST_NAMED = 5
_LONGEST_REASON = 500
_IN_A_CHILD = "Skipped in a forked child"
_file_of_tests = cache(FileOfTests)


def _lines_for(function: str, words: list[str]) -> Iterator[str]:
    """One for each id, and one for each number up to that of its cases."""
    yield from (f"{function}\t{word}" for word in words if word != ANY_CASE)
    yield from (f"{function}\tcase {number}" for number in range(len(words)))


class SkippedFiles(Feature):
    """A file that skips itself has no tests, so only this tells a later plan that it does so at full size."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._files: set[str] = set()

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped and report.nodeid.endswith(".py"):
            self._files.add(Names(self.config).of_file(self.config.rootpath / report.nodeid))

    def add_to_manifest(self, manifest: dict[str, Any]) -> None:
        if self._files and not manifest["gpus"]:
            manifest["skipped_files"] = sorted(self._files)


class ForkedSkips(Feature):
    """vLLM runs a test in a forked child, which exits with 0 when it skips. This reports the skip, and not a pass.

    Full-size jobs do so too, or no run could show that the test skips at every size.
    """

    @staticmethod
    def is_needed(session: Session) -> bool:
        return not session.job.combines and bool(session.job.plan.get("smaller"))

    def start(self) -> None:
        self._reason = mmap.mmap(-1, _LONGEST_REASON)  # Children share this memory.
        os.register_at_fork(after_in_child=self._listen_for_skips)

    def _listen_for_skips(self) -> None:
        skipped: Any = pytest.skip.Exception
        original = skipped.__init__

        def noting_the_reason(error: Any, *arguments: Any, **options: Any) -> None:
            original(error, *arguments, **options)
            self._write(f"{_IN_A_CHILD}: {error.msg}")

        skipped.__init__ = noting_the_reason

    def _write(self, reason: str) -> None:
        self._reason[:] = reason.encode(errors="replace")[:_LONGEST_REASON].ljust(_LONGEST_REASON)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        reason = self._reason[:].decode(errors="replace").strip("\0 ")
        self._write("")
        if reason and report.passed and report.when == "call":
            report.outcome = "skipped"
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, reason)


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
        self._as_skipped: dict[str, list[str]] = command.get("as_skipped", {})
        self._cases: dict[str, str] = command.get("cases", {})
        known = [name.partition("::")[0] for name in (*self._skips, *self._cases)]
        self._files: dict[str, str] = {plain_path(file): file for file in known}
        self._tests: dict[int, Test] = {}  # By id() of the item.
        self._here = f"on this {self._gpus}-GPU job"
        setting = f"`steps.{self.job.plan['step']}.needs_gpus`"
        self._remedy = (
            f"If it needs more GPUs, correct {setting}. If it is the same at full size, import a whole full-size "
            "run of this code. Then run `shardplan balance --write`."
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
            file = self._as_planned(test.path)
            excuses = self._skips.intersection(f"{file}::{name}" for name in names)
            if not any(self._still_holds(excuse, test.path) for excuse in excuses):
                self._fail(report, has_changed=bool(excuses))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.skipped and self._has_tests_in(collector.path):
            file = self._as_planned(collector.path)
            if file not in self._skips or not self._still_holds(file, collector.path):
                self._fail(report, has_changed=file in self._skips)

    def _still_holds(self, skip: str, path: Path) -> bool:
        """A test that was switched on again may now skip for want of GPUs."""
        function = function_in(skip)
        _, digest = self._as_skipped.get(function, ("", ""))
        return digest in ("", _file_of_tests(path).digest_of_skips(function))

    def _fail(self, report: Any, *, has_changed: bool) -> None:
        reason = f" ({report.longrepr[2]})" if isinstance(report.longrepr, tuple) else ""
        doubt = "it was edited since a full-size run skipped it" if has_changed else "no full-size run shows that skip"
        why = f"{report.nodeid} was skipped {self._here}{reason}, and {doubt}. {self._remedy}"
        if report.when == "collect":
            why += " A file that skips itself shows in a JUnit report, and not in pytest's own output."
        if _IN_A_CHILD in reason:
            why += " Outside these jobs such a skip shows as a pass, so make it a `skipif` mark first."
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
        items = {(self._as_planned(test.path), test.inside.partition("::")[0]): test.item for test in collected}
        for function, text in self._cases.items():
            file, _, inside = function.partition("::")
            words = text.split()
            cases = [inside if word == ANY_CASE else f"{inside}{DIGEST_OPENING}{word}]" for word in words]
            is_due = any(self._may_run(self._owners.unit_of(file, case)) for case in cases)
            if is_due and not self._was_deleted(file, inside.split("::") if inside else [], items):
                yield from _lines_for(function, words)

    def _was_deleted(self, file: str, scopes: list[str], items: dict[tuple[str, str], Any]) -> bool:
        """Whether the source no longer has it. `items` has a collected test of each class and function."""
        starts = (self.config.invocation_params.dir, self.config.rootpath, Path(self.job.facts["directory"]))
        path = next((start / file for start in starts if (start / file).is_file()), None)
        if path is None:
            return any((start / file).parent.is_dir() for start in starts)
        if not scopes or _may_define(path, scopes, set()):
            return False
        # A class that is there may inherit it.
        if len(scopes) > 1 and _may_define(path, scopes[:1], set()):
            own = getattr(items.get((file, scopes[0])), "cls", None)
            return own is not None and not any(_may_hand_down(base, scopes[-1]) for base in own.__mro__[1:])
        return True


def _may_define(path: Path, scopes: list[str], seen: set[Path]) -> bool:
    """By itself, or through `import *`."""
    seen.add(path)
    source = _file_of_tests(path)
    for name in source.star_imports():
        own = next((each for each in list(sys.modules.values()) if _file_of_module(each) == path), None)
        package = getattr(own, "__package__", "")
        other = _file_of_module(sys.modules.get(resolve_name(name, package) if package else name))
        if other is None or (other not in seen and _may_define(other, scopes, seen)):
            return True
    return source.may_define(scopes)


def _may_hand_down(base: type, name: str) -> bool:
    path = _file_of_module(inspect.getmodule(base))
    return path is not None and name in words_of(str(path)) and _file_of_tests(path).may_define([base.__name__, name])


def _file_of_module(module: object) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")  # A lazy module would load on any other look.
    return Path(file) if isinstance(file, str) else None


def _spellings(test: Test) -> set[str]:
    """A manifest and a report name a case differently where a library has put its parameters in the function's name."""
    return {test.inside, digested_case(test.nodeid.partition("::")[2])}
