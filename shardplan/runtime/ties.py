"""Gives each test its narrowest unit, and one unit to all that cannot be parted, such as those that marks tie."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from .collection import Test, fewest_names, sizes_of_scopes
from .ownership import Owners, function_in, function_of
from .selection import Part
from .session import Feature

_ORDER_MARKS = ("order", "run")
_WIDE_SCOPES = ("session", "package")

_Marks = list[tuple[Test, Any]]  # Marks of one kind, each with its test.


class Ties(Feature):
    def before_pick(self, part: Part) -> None:
        owners = Owners(self.job.shards_for_new_files, self.job.command.get("units", {}))
        part.units = {test: owners.unit_of(test.path.as_posix(), test.inside) for test in part.collected}
        parted = [test for test in part.collected if owners.first_case_of(test.path.as_posix(), test.function)]
        for group in self._groups(part.collected, parted):
            # Cases' ids and their order may differ between shards, so the choice rests on neither.
            first = min(group, key=lambda test: (test.path.parts, test.function))
            path = first.path.as_posix()
            leader = owners.first_case_of(path, first.function) or first.function
            part.units.update(dict.fromkeys(group, owners.unit_of(path, leader)))

    def after_pick(self, part: Part, found: dict[str, Any]) -> None:
        """The manifest lists all that no plan could part, for the next plan to know."""
        sizes = sizes_of_scopes(found["functions"])
        for group in self._groups(part.mine, part.mine):
            if len(group) > 1:
                found["ties"].append(fewest_names((function_in(part.names[test]) for test in group), sizes))

    def _groups(self, tests: list[Test], parted: list[Test]) -> list[list[Test]]:
        """Every feature's ties, with those joined that have a test in common."""
        group_of: dict[Test, list[Test]] = {}
        for find_ties in (feature.ties for feature in self.session.features if hasattr(feature, "ties")):
            for tie in filter(None, find_ties(tests, parted)):
                groups = {id(group): group for group in (group_of.setdefault(test, [test]) for test in tie)}
                largest, *rest = sorted(groups.values(), key=len, reverse=True)
                for group in rest:
                    largest.extend(group)
                    group_of.update(dict.fromkeys(group, largest))
        return list({id(group): group for group in group_of.values()}.values())

    def ties(self, tests: list[Test], parted: list[Test]) -> Iterator[list[Test]]:
        """The sets of tests that must run on one shard. The cases among `parted` may have several."""
        marks: dict[str, _Marks] = defaultdict(list)
        for test in tests:
            for mark in test.item.iter_markers():
                marks["order" if mark.name in _ORDER_MARKS else mark.name].append((test, mark))
        yield from _xdist_groups(marks["xdist_group"])
        yield from _orders(marks["order"], tests)
        yield from _dependencies(marks["dependency"], tests)


def has_order_marks(test: Test) -> bool:
    return any(mark.name in _ORDER_MARKS for mark in test.item.iter_markers())


def may_tie_files(test: Test) -> bool:
    for mark in test.item.iter_markers():
        is_a_wide_dependency = mark.name == "dependency" and mark.kwargs.get("scope") in _WIDE_SCOPES
        if is_a_wide_dependency or mark.name in ("xdist_group", *_ORDER_MARKS):
            return True
    return _calls_depends(test)


def _xdist_groups(marks: _Marks) -> Iterable[list[Test]]:
    groups = defaultdict(list)
    for test, mark in marks:
        name = mark.args[0] if mark.args else mark.kwargs.get("name", "default")
        groups[str(name)].append(test)
    return groups.values()


def _orders(marks: _Marks, tests: list[Test]) -> Iterator[list[Test]]:
    if not marks:
        return
    by_word = defaultdict(list)
    for test in tests:
        for word in {test.path.name, *test.own_name.split("::")}:
            by_word[word].append(test)
    with_ordinal = []
    with_label = defaultdict(list)
    for test, mark in marks:
        if mark.args or "index" in mark.kwargs or "order" in mark.kwargs:
            with_ordinal.append(test)
        for label in _labels(mark, "before") + _labels(mark, "after"):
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


def _dependencies(marks: _Marks, tests: list[Test]) -> Iterator[list[Test]]:
    """Follows pytest-dependency. Its `automark_dependency` lets a test with no mark be a target."""
    callers_files = {test.path for test in tests if _calls_depends(test)}
    if not marks and not callers_files:
        return
    by_name = defaultdict(list)
    for test in tests:
        file = test.nodeid.partition("::")[0]
        for name in {f"{file}::{test.own_name}", test.own_name, test.own_name.rpartition("::")[2]}:
            by_name[name].append(test)
    # Each name is looked up once, since both ends may have thousands of cases.
    dependents = defaultdict(list)
    for test, mark in marks:
        by_name[function_of(str(mark.kwargs.get("name")))].append(test)
        only_in = None if mark.kwargs.get("scope") in _WIDE_SCOPES else test.path
        for name in _labels(mark, "depends"):
            dependents[function_of(name), only_in].append(test)
    for (name, only_in), tied in dependents.items():
        yield tied + [target for target in by_name.get(name, []) if only_in in (None, target.path)]
    if callers_files:
        yield [test for test, _ in marks] + [test for test in tests if test.path in callers_files]


def _calls_depends(test: Test) -> bool:
    """`pytest_dependency.depends()` names its targets only as the test runs."""
    if "pytest_dependency" not in sys.modules or not isinstance(test.item, pytest.Function):
        return False
    functions = [test.item.function]
    for definitions in test.item._fixtureinfo.name2fixturedefs.values():
        functions.extend(definition.func for definition in definitions)
    return any("depends" in function.__code__.co_names for function in functions if hasattr(function, "__code__"))


def _labels(mark: Any, keyword: str) -> list[str]:
    value = mark.kwargs.get(keyword)
    if isinstance(value, str):
        return [value]
    return [str(name) for name in value or ()]
