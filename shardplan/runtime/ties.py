"""Finds each test's owner, and keeps together the tests that cannot be parted."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from . import case_ids
from .ownership import OwnedUnit, Owners, digested_case, function_of

_ORDER_MARKS = ("order", "run")
_WIDE_SCOPES = ("session", "package")


class Test:
    def __init__(self, item: Any, nodeid: str) -> None:
        self.item = item
        self.nodeid = nodeid
        self.path: Path = item.path
        inside = nodeid.partition("::")[2]
        self.own_name = function_of(digested_case(inside))  # As a mark would name it.
        self.function = case_ids.written_part(item, self.own_name)
        self.inside = digested_case(inside, self.function)

    @cached_property
    def marks(self) -> list[Any]:
        return list(self.item.iter_markers())

    def marked(self, *names: str) -> list[Any]:
        return [mark for mark in self.marks if mark.name in names]


def units_of(tests: list[Test], owners: Owners) -> list[OwnedUnit]:
    """The unit that each test goes with. Those that cannot be parted have the same one."""
    unit = {test: owners.unit_of(test.path.as_posix(), test.inside) for test in tests}
    cut = [test for test in tests if owners.first_case_of(test.path.as_posix(), test.function)]
    for group in _merged([*_whole_functions(cut), *_other_ties(tests)]):
        # Cases' ids and their order may differ between shards, so the choice rests on neither.
        first = min(group, key=lambda test: (test.path.parts, test.function))
        path = first.path.as_posix()
        leader = owners.first_case_of(path, first.function) or first.function
        unit.update(dict.fromkeys(group, owners.unit_of(path, leader)))
    return list(unit.values())


def tied_groups(tests: list[Test]) -> list[list[Test]]:
    """All that no plan could part, for the next plan to know."""
    return [group for group in _merged([*_whole_functions(tests), *_other_ties(tests)]) if len(group) > 1]


def _other_ties(tests: list[Test]) -> list[list[Test]]:
    return [*_whole_files(tests), *_groups(tests), *_orders(tests), *_dependencies(tests)]


def has_order_marks(test: Test) -> bool:
    return bool(test.marked(*_ORDER_MARKS))


def ties_across_files(test: Test) -> bool:
    if test.marked("xdist_group", *_ORDER_MARKS) or _calls_depends(test):
        return True
    return any(mark.kwargs.get("scope") in _WIDE_SCOPES for mark in test.marked("dependency"))


def _merged(ties: Iterable[list[Test]]) -> list[list[Test]]:
    """Joins the ties that share a test."""
    group_of: dict[Test, list[Test]] = {}
    for tie in filter(None, ties):
        groups = {id(group): group for group in (group_of.setdefault(test, [test]) for test in tie)}
        largest, *rest = sorted(groups.values(), key=len, reverse=True)
        for group in rest:
            largest.extend(group)
            group_of.update(dict.fromkeys(group, largest))
    return list({id(group): group for group in group_of.values()}.values())


def _whole_files(tests: list[Test]) -> Iterable[list[Test]]:
    """The parts of a file that is no Python module, such as a notebook's cells, may share state."""
    files = defaultdict(list)
    for test in tests:
        if test.path.suffix != ".py" or not test.item.getparent(pytest.Module):
            files[test.path].append(test)
    return files.values()


def _whole_functions(tests: list[Test]) -> list[list[Test]]:
    functions = defaultdict(list)
    for test in tests:
        if test.inside != test.function:
            functions[test.path, test.function].append(test)
    return [cases for cases in functions.values() if case_ids.may_differ([case.item for case in cases])]


def _groups(tests: list[Test]) -> Iterable[list[Test]]:
    groups = defaultdict(list)
    for test in tests:
        for mark in test.marked("xdist_group"):
            name = mark.args[0] if mark.args else mark.kwargs.get("name", "default")
            groups[str(name)].append(test)
    return groups.values()


def _orders(tests: list[Test]) -> Iterator[list[Test]]:
    marked = [test for test in tests if test.marked(*_ORDER_MARKS)]
    if not marked:
        return
    by_word = defaultdict(list)
    for test in tests:
        for word in {test.path.name, *test.own_name.split("::")}:
            by_word[word].append(test)
    with_ordinal = []
    with_label = defaultdict(list)
    for test in marked:
        for mark in test.marked(*_ORDER_MARKS):
            if mark.args or "index" in mark.kwargs or "order" in mark.kwargs:
                with_ordinal.append(test)
            for label in _names(mark.kwargs.get("before")) + _names(mark.kwargs.get("after")):
                with_label[label, test.path].append(test)
    for (label, path), tied in with_label.items():
        yield tied + _order_targets(label, path, by_word)
    yield with_ordinal


def _order_targets(label: str, own_path: Path, by_word: dict[str, list[Test]]) -> list[Test]:
    """A label is the end of the id of a test, a class or a file. With no file in it, the test's own comes first."""
    words = function_of(label).rpartition("/")[2].split("::")
    targets = by_word.get(words[-1], [])
    file = words[0] if words[0].endswith(".py") else None
    if file:
        return [target for target in targets if target.path.name == file]
    return [target for target in targets if target.path == own_path] or targets


def _dependencies(tests: list[Test]) -> Iterator[list[Test]]:
    """Follows pytest-dependency. Its `automark_dependency` lets a test with no mark be a target."""
    marked = [test for test in tests if test.marked("dependency")]
    callers = [test for test in tests if _calls_depends(test)]
    if not marked and not callers:
        return
    by_name = defaultdict(list)
    for test in tests:
        file = test.nodeid.partition("::")[0]
        names = {f"{file}::{test.own_name}", test.own_name, test.own_name.rpartition("::")[2]}
        names.update(function_of(str(mark.kwargs.get("name"))) for mark in test.marked("dependency"))
        for name in names:
            by_name[name].append(test)
    # Each name is looked up once, since both ends may have thousands of cases.
    dependents = defaultdict(list)
    for test in marked:
        for mark in test.marked("dependency"):
            only_in = None if mark.kwargs.get("scope") in _WIDE_SCOPES else test.path
            for name in _names(mark.kwargs.get("depends")):
                dependents[function_of(name), only_in].append(test)
    for (name, only_in), tied in dependents.items():
        yield tied + [target for target in by_name.get(name, []) if only_in in (None, target.path)]
    if callers:
        files = {test.path for test in callers}
        yield marked + [test for test in tests if test.path in files]


def _calls_depends(test: Test) -> bool:
    """`pytest_dependency.depends()` names its targets only as the test runs."""
    if "pytest_dependency" not in sys.modules or not isinstance(test.item, pytest.Function):
        return False
    functions = [test.item.function]
    for definitions in test.item._fixtureinfo.name2fixturedefs.values():
        functions.extend(definition.func for definition in definitions)
    return any("depends" in function.__code__.co_names for function in functions if hasattr(function, "__code__"))


def _names(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    return [str(name) for name in value or ()]
