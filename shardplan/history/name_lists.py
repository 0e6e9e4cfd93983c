"""Packs a mapping from names to times, so that a step's builds share one copy of each test's name.

A list of names is a file that is named after its digest, and that is never changed or removed. So a build that one
branch adds can still be read, whatever another branch has added or pruned.

A packed mapping is a list of pieces such as `"3fe74e96 +0 120 4.5 +2 61000"`. A piece starts with a list's digest.
`+N` passes over N of its names, and each other number is the next name's time in milliseconds.

Names with no times are packed as slices of the lists, such as `"3fe74e96 0:20 45:48"`.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.history.store_text import RESTORE_HINT, SUFFIX, header_line, names_in, read_lines

_PREFIX = "names-"
# Each build repeats the digests. With this many digits, two of a step's 1,000 lists clash once in two million steps.
_DIGEST_LENGTH = 10


class _Place(NamedTuple):
    digest: str
    position: int


class NameLists:
    """The lists in one step's folder. Each is read when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lists: dict[str, list[str]] = {}

    def paths(self) -> list[Path]:
        return [self._folder / name for name in names_in(self._folder) if name.startswith(_PREFIX)]

    def add(self, step: str, names: Iterable[str]) -> dict[Path, str]:
        """Lists the names that no list has. Returns the file to write for them, if there are any."""
        new = [name for name in dict.fromkeys(names) if name not in self._places]
        if not new:
            return {}
        digest = _digest(new)
        for position, name in enumerate(new):
            self._places[name] = _Place(digest, position)
        lines = [json.dumps(name, ensure_ascii=False) + "\n" for name in new]
        return {self._path(digest): header_line(step) + "".join(lines)}

    def pack(self, times: Mapping[str, float]) -> list[str]:
        """The first name stays first, as that test warmed the job up. The rest take the lists' order."""
        first, *rest = times
        by_list: dict[str, dict[int, float]] = defaultdict(dict)
        for name in rest:
            digest, position = self._places[name]
            by_list[digest][position] = times[name]

        digest, position = self._places[first]
        leading = {position: times[first]}
        if position < min(by_list.get(digest, [0])):
            leading |= by_list.pop(digest)
        return [_piece(digest, leading), *(_piece(other, by_position) for other, by_position in by_list.items())]

    def unpack(self, pieces: list[str]) -> dict[str, float]:
        """Raises ValueError or TypeError for what `pack` would not write."""
        times: dict[str, float] = {}
        for piece in pieces:
            digest, *stretches = str.split(piece, " +")
            names = self._list(digest)
            end = 0
            for stretch in stretches:
                skipped, *numbers = stretch.split()
                start = end + int(skipped)
                end = start + len(numbers)
                # Dividing by 1,000 would not always give back the number that was stored.
                seconds = [float(number + "e-3") for number in numbers]
                times.update(zip(names[start:end], seconds, strict=True))
        return times

    def pack_names(self, names: list[str]) -> list[str]:
        """Their order is kept."""
        pieces = []
        for digest, places in groupby((self._places[name] for name in names), key=lambda place: place.digest):
            slices: list[range] = []
            for _, position in places:
                start = position
                if slices and slices[-1].stop == position:
                    start = slices.pop().start
                slices.append(range(start, position + 1))
            pieces.append(" ".join([digest, *(f"{part.start}:{part.stop}" for part in slices)]))
        return pieces

    def unpack_names(self, pieces: list[str]) -> list[str]:
        """Raises ValueError or TypeError for what `pack_names` would not write."""
        names = []
        for piece in pieces:
            digest, *slices = str.split(piece)
            listed = self._list(digest)
            for part in slices:
                start, stop = map(int, part.split(":"))
                if not 0 <= start < stop <= len(listed):
                    raise ValueError("not a slice of the list")
                names += listed[start:stop]
        return names

    @cached_property
    def _places(self) -> dict[str, _Place]:
        """Two branches may each have listed a name. Either place serves."""
        places = {}
        for path in self.paths():
            digest = path.stem.removeprefix(_PREFIX)
            for position, name in enumerate(self._list(digest)):
                places[name] = _Place(digest, position)
        return places

    def _list(self, digest: str) -> list[str]:
        if digest not in self._lists:
            if not digest.isalnum():
                raise ValueError("not a digest")
            self._lists[digest] = _read_list(self._path(digest), digest)
        return self._lists[digest]

    def _path(self, digest: str) -> Path:
        return self._folder / f"{_PREFIX}{digest}{SUFFIX}"


def milliseconds(seconds: float) -> str:
    """Rounds to a whole millisecond. A time under 0.1 s keeps three digits, down to a microsecond."""
    value = seconds * 1000
    if abs(value) >= 100:
        return str(round(value))
    if abs(value) >= 1:
        return f"{value:.3g}"
    return f"{round(value, 3):g}"


def _piece(digest: str, by_position: dict[int, float]) -> str:
    words = [digest]
    end = 0
    for position in sorted(by_position):
        if position > end or end == 0:
            words.append(f"+{position - end}")
        words.append(milliseconds(by_position[position]))
        end = position + 1
    return " ".join(words)


def _digest(names: list[str]) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:_DIGEST_LENGTH]


def _read_list(path: Path, digest: str) -> list[str]:
    """An edited list would give tests each other's times, so it is refused."""
    if not path.exists():
        raise InputError("is missing, and it names the tests of the builds beside it", place=path, hint=RESTORE_HINT)
    _, *lines = read_lines(path)
    try:
        names: list[str] = json.loads("[" + ",".join(filter(str.strip, lines)) + "]")
    except (ValueError, RecursionError):
        names = []
    if _digest(names) != digest:
        raise InputError("was edited, so its names no longer match their times", place=path, hint=RESTORE_HINT)
    return names
