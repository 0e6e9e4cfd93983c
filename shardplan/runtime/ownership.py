"""Which shard runs which test."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

# How the name of a unit starts that stands for a share of files which the planner could not see.
HASHED_PART = "files by hash, part"


def function_of(inside: str) -> str:
    return inside.partition("[")[0]


def has_positional_ids(cases: Iterable[str]) -> bool:
    """Ids such as `arg0` and `arg1` name a place in a list, which another process may fill in another order."""
    words = {word for case in cases for word in re.split(r"[-\[\]]", case.partition("[")[2])}
    return any(
        word.endswith("0") and word[:-1] + "1" in words and re.search(r"\D0$", word)
        for word in words
        if "." not in word
    )


class Owners:
    """Which shard runs what, for one command."""

    def __init__(self, shards: Sequence[int], units: dict[str, int]) -> None:
        hashed_parts = [shard for unit, shard in units.items() if unit.startswith(HASHED_PART)]
        self._shards_for_new_files = sorted(hashed_parts or shards)
        self._files: dict[str, dict[str, int]] = defaultdict(dict)
        for unit, shard in sorted(units.items()):
            file, _, inside = unit.partition("::")
            self._files[re.sub(r"^(\.\./|/)+", "", file)][inside] = shard

    def parts_of(self, path: str) -> dict[str, int]:
        """The file's parts and their shards; the part "" is all of it. Any working directory gives the same answer."""
        names = path.split("/")
        known = next(filter(None, (self._files.get("/".join(names[at:])) for at in range(len(names)))), None)
        return known or {"": _by_hash(names[-1], self._shards_for_new_files)}

    def of_test(self, path: str, inside: str) -> int:
        return self.within(self.parts_of(path), inside)

    @staticmethod
    def within(parts: dict[str, int], inside: str) -> int:
        if inside in parts:
            return parts[inside]
        scope = function_of(inside)
        while scope not in parts and scope:
            scope = scope.rpartition("::")[0]
        return parts[scope] if scope in parts else _by_hash(function_of(inside), sorted(set(parts.values())))


def _by_hash(name: str, shards: Sequence[int]) -> int:
    return shards[int(hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8], 16) % len(shards)]
