"""Which shard runs which test."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# How the name of a unit starts that stands for a share of files which the planner could not see.
HASHED_PART = "files by hash, part"


def function_of(inside: str) -> str:
    return inside.partition("[")[0]


def function_in(test: str) -> str:
    """A test's id, with its file and without its case."""
    file, _, inside = test.partition("::")
    return f"{file}::{function_of(inside)}"


def by_function(tests: Iterable[str], others: Iterable[str]) -> Counter[str]:
    """Counts tests by function, since cases' ids may differ from run to run. One that `others` share goes by id."""
    shared_functions = set(map(function_in, others))
    counts: Counter[str] = Counter()
    for test in sorted(tests):
        function = function_in(test)
        counts[test if function in shared_functions else function] += 1
    return counts


def has_positional_ids(cases: Iterable[str]) -> bool:
    """Ids such as `arg0` and `arg1` name a place in a list, which another process may fill in another order."""
    words = {word for case in cases for word in re.split(r"[-\[\]]", case.partition("[")[2])}
    return any(
        word.endswith("0") and word[:-1] + "1" in words and re.search(r"\D0$", word)
        for word in words
        if "." not in word
    )


class OwnedUnit(NamedTuple):
    name: str
    owner: int
    is_planned: bool


class Owners:
    """Which shard runs what, for one command."""

    def __init__(self, shards: Sequence[int], units: dict[str, int]) -> None:
        hashed_parts = [shard for unit, shard in units.items() if unit.startswith(HASHED_PART)]
        self._shards_for_new_files = sorted(hashed_parts or shards)
        self._files: dict[str, dict[str, int]] = defaultdict(dict)
        self._units: dict[tuple[str, str], str] = {}  # As the plan spells them.
        self._planned_files: dict[str, str] = {}
        for unit, shard in sorted(units.items()):
            spelt_file, _, inside = unit.partition("::")
            file = re.sub(r"^(\.\./|/)+", "", spelt_file)
            self._files[file][inside] = shard
            self._units[file, inside] = unit

    def parts_of(self, path: str) -> dict[str, int]:
        """The file's parts and their shards; the part "" is all of it. Any working directory gives the same answer."""
        file = self._planned_file(path)
        if file:
            return self._files[file]
        return {"": _by_hash(path.rpartition("/")[2], self._shards_for_new_files)}

    def of_test(self, path: str, inside: str) -> int:
        return self.within(self.parts_of(path), inside)

    def unit_of(self, path: str, inside: str) -> OwnedUnit:
        """The narrowest unit that holds the test. A new file or function gets the same name on every agent."""
        owner = self.of_test(path, inside)
        file = self._planned_file(path)
        if not file:
            return OwnedUnit(f"new {path.rpartition('/')[2]}", owner, is_planned=False)
        part = _narrowest(self._files[file], inside)
        if part is None:
            return OwnedUnit(f"new {file}::{function_of(inside)}", owner, is_planned=False)
        return OwnedUnit(self._units[file, part], owner, is_planned=True)

    @staticmethod
    def within(parts: dict[str, int], inside: str) -> int:
        part = _narrowest(parts, inside)
        if part is None:
            return _by_hash(function_of(inside), sorted(set(parts.values())))
        return parts[part]

    def _planned_file(self, path: str) -> str:
        """The longest ending of the path that the plan names, or "" if there is none."""
        if path not in self._planned_files:
            names = path.split("/")
            endings = ("/".join(names[at:]) for at in range(len(names)))
            self._planned_files[path] = next((ending for ending in endings if ending in self._files), "")
        return self._planned_files[path]


def _narrowest(parts: dict[str, int], inside: str) -> str | None:
    if inside in parts:
        return inside
    scope = function_of(inside)
    while scope not in parts and scope:
        scope = scope.rpartition("::")[0]
    return scope if scope in parts else None


def _by_hash(name: str, shards: Sequence[int]) -> int:
    return shards[int(hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8], 16) % len(shards)]
