"""How a job names a test, and which shard runs it."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

# How the name of a unit starts that stands for a fraction of the files which the planner could not see.
HASHED_PART = "files by hash, part"

DIGEST_OPENING = "[~"
ANY_CASE = "-"  # In a plan's list of cases, it stands for one that has no id, or none that lasts.
_DIGEST = re.compile(r"\[~[0-9a-f]{10}\]")


def digested_case(inside: str, function: str | None = None) -> str:
    """A name within a file, with a digest in place of all that follows its function, since that may hold a secret."""
    if function is None:
        function = re.split(r"[^\w.:-]", inside, maxsplit=1)[0]
    if inside == function or _DIGEST.fullmatch(inside, len(function)):
        return inside
    return function + digest_of_case(inside)


def digest_of_case(inside: str) -> str:
    return f"{DIGEST_OPENING}{_sha256(inside)[:10]}]"


def digested(test: str) -> str:
    """The id that a manifest gives the test."""
    file, separator, inside = test.partition("::")
    return file + separator + digested_case(inside)


def word_for_case(test: str) -> str:
    """The digest in a manifest's id."""
    return test.partition(DIGEST_OPENING)[2].removesuffix("]") or ANY_CASE


def function_of(inside: str) -> str:
    return inside.partition("[")[0]


def function_in(test: str) -> str:
    """A test's id, with its file and without its case."""
    file, _, inside = test.partition("::")
    return f"{file}::{function_of(inside)}"


class OwnedUnit(NamedTuple):
    name: str
    owner: int
    is_planned: bool


class FileOwners:
    """Which shard runs each file of one command. Any working directory gives the same answer."""

    def __init__(self, shards: Sequence[int], units: dict[str, int]) -> None:
        hashed_parts = [shard for unit, shard in units.items() if unit.startswith(HASHED_PART)]
        self._shards_for_new_files = sorted(hashed_parts or shards)
        self._owners = units
        self._spellings = {plain_path(unit): unit for unit in sorted(units)}

    def unit_of_file(self, path: str) -> OwnedUnit:
        """A new file gets the same name and owner on every agent."""
        if file := longest_ending(path, self._spellings):
            return OwnedUnit(self._spellings[file], self._owners[self._spellings[file]], is_planned=True)
        name = path.rpartition("/")[2]
        return OwnedUnit(f"new {name}", _by_hash(name, self._shards_for_new_files), is_planned=False)


class Owners(FileOwners):
    """Which shard runs each test, where a plan may part a file."""

    def __init__(self, shards: Sequence[int], units: dict[str, int]) -> None:
        super().__init__(shards, units)
        self._files: dict[str, dict[str, int]] = defaultdict(dict)
        self._units: dict[tuple[str, str], str] = {}  # As the plan spells them.
        self._planned_files: dict[str, str] = {}
        self._first_cases: dict[tuple[str, str], str] = {}  # Of each function that is cut.
        for unit, shard in sorted(units.items()):
            file, _, inside = plain_path(digested(unit)).partition("::")
            self._files[file][inside] = shard
            self._units[file, inside] = unit
            if inside != function_of(inside):
                self._first_cases.setdefault((file, function_of(inside)), inside)

    def first_case_of(self, path: str, function: str) -> str | None:
        """None unless the plan cuts the function into cases."""
        return self._first_cases.get((self._planned_file(path), function))

    def parts_of(self, path: str) -> dict[str, int]:
        """The file's parts and their shards; the part "" is all of it."""
        file = self._planned_file(path)
        return self._files[file] if file else {"": self.unit_of_file(path).owner}

    def of_test(self, path: str, inside: str) -> int:
        return self.unit_of(path, inside).owner

    def unit_of(self, path: str, inside: str) -> OwnedUnit:
        """The narrowest unit that holds the test. A new function gets the same name on every agent."""
        file = self._planned_file(path)
        if not file:
            return self.unit_of_file(path)
        parts = self._files[file]
        part = _narrowest(parts, inside)
        if part is None:
            owner = _by_hash(function_of(inside), sorted(set(parts.values())))
            return OwnedUnit(f"new {file}::{function_of(inside)}", owner, is_planned=False)
        return OwnedUnit(self._units[file, part], parts[part], is_planned=True)

    def _planned_file(self, path: str) -> str:
        if path not in self._planned_files:
            self._planned_files[path] = longest_ending(path, self._files)
        return self._planned_files[path]


def plain_path(unit: str) -> str:
    return re.sub(r"^(\.\./|/)+", "", unit)


def longest_ending(path: str, planned: Container[str]) -> str:
    """The longest ending of the path that the plan names, or "" if there is none."""
    names = path.split("/")
    endings = ("/".join(names[at:]) for at in range(len(names)))
    return next((ending for ending in endings if ending in planned), "")


def _narrowest(parts: dict[str, int], inside: str) -> str | None:
    inside = digested_case(inside)
    if inside in parts:
        return inside
    scope = function_of(inside)
    while scope not in parts and scope:
        scope = scope.rpartition("::")[0]
    return scope if scope in parts else None


def _by_hash(name: str, shards: Sequence[int]) -> int:
    return shards[int(_sha256(name)[:8], 16) % len(shards)]


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
