"""Finds the recorded files of the names to split, where the two start at different roots.

A report's names start at the runner's own root: jest's rootDir, Playwright's testDir, a Go module, a Java package, or
the agent's `/`. A pair of names that end alike suggests a pair of roots, and the roots that explain most names win.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from shardplan.runners.paths import is_a_class

_Parts = tuple[str, ...]  # Folders and then a file, or packages and then classes. An absolute path's first is "".

_SUFFIX_THAT_REPORTS_OMIT = re.compile(r"\.(py|java|kt|scala|groovy|cs|class)$")
_HOST = re.compile(r"\w[\w-]*(\.[\w-]+)+")  # A Go module's path starts with one.


class Matches(NamedTuple):
    files: dict[str, list[str]]  # The recorded files whose times add up to each name's.
    ambiguous: dict[str, list[str]]  # The recorded files that a name could be, where nothing shows which.


class _Pair(NamedTuple):
    name: _Parts
    recorded: _Parts
    roots: tuple[_Parts, _Parts]  # What comes before the ending that they share.


class _Index:
    def __init__(self, paths: Iterable[_Parts]) -> None:
        self.whole = set(paths)
        self.by_ending: dict[_Parts, list[_Parts]] = defaultdict(list)
        for path in sorted(self.whole):
            for ending in _endings(path):
                self.by_ending[ending].append(path)

    def has_the_like_of(self, path: _Parts) -> bool:
        return path in self.by_ending or not self.whole.isdisjoint(_endings(path))


def match_files(names: Iterable[str], builds_of: Mapping[str, set[str]]) -> Matches:
    """`builds_of` has the builds that timed each recorded file. The order of either changes nothing."""
    parts_of = {name: _parts(name) for name in names}
    given = _Index(parts_of.values())
    files_of: dict[_Parts, list[str]] = defaultdict(list)
    for file in sorted(builds_of):
        files_of[_nearest_given_class(file, given)].append(file)

    def are_one_file(paths: list[_Parts]) -> bool:
        """Each build may have run in a checkout of its own."""
        builds = [set().union(*(builds_of[file] for file in files_of[path])) for path in paths]
        return all(map(_is_absolute, paths)) and sum(map(len, builds)) == len(set().union(*builds))

    found: dict[_Parts, list[_Parts]] = defaultdict(list)
    in_doubt: dict[_Parts, list[_Parts]] = {}
    taken: set[_Parts] = set()
    for equally_likely in _likeliest_first(given, _Index(files_of)):
        offered: dict[_Parts, list[_Parts]] = defaultdict(list)
        for name, path, _ in equally_likely:
            is_open = name not in in_doubt and (not found[name] or are_one_file([*found[name], path]))
            if is_open and path not in taken:
                offered[name].append(path)
        wanted = Counter(path for paths in offered.values() for path in paths)
        for name, paths in offered.items():
            if all(wanted[path] == 1 for path in paths) and (len(paths) == 1 or are_one_file(paths)):
                found[name] += paths
            elif not found[name]:
                in_doubt[name] = paths
        taken.update(wanted)

    matches = Matches({}, {})
    for spelled, name in parts_of.items():
        matches.files[spelled] = [file for path in found[name] for file in files_of[path]]
        if name in in_doubt:
            matches.ambiguous[spelled] = [files_of[path][0] for path in in_doubt[name]]
    return matches


def _likeliest_first(given: _Index, recorded: _Index) -> Iterator[Iterable[_Pair]]:
    """Names that are the same come first. The other pairs are grouped by how many names their roots explain."""
    yield [_Pair(name, name, ((), ())) for name in given.whole & recorded.whole]
    in_modules = _Index(path for path in recorded.whole if len(path) > 1 and _HOST.fullmatch(path[0]))
    pairs = []
    for name in sorted(given.whole - recorded.whole):
        pairs += _pairs_of(name, recorded, in_modules)
    # A module's own package has the roots themselves as its names.
    roots = {pair.roots for pair in pairs}
    pairs += [_Pair(*both, both) for both in sorted(roots) if both[0] in given.whole and both[1] in recorded.whole]

    votes = Counter(pair.roots for pair in pairs)
    pairs.sort(key=lambda pair: -votes[pair.roots])
    for _, group in groupby(pairs, key=lambda pair: votes[pair.roots]):
        yield group


def _pairs_of(name: _Parts, recorded: _Index, in_modules: _Index) -> list[_Pair]:
    """One must be the other's ending, unless a Go module's path stands in the place of the module's folder."""
    pairs = [_Pair(name, path, ((), path[: -len(name)])) for path in recorded.by_ending.get(name, [])]
    for start in range(1, len(name)):
        ending = name[start:]
        if ending in recorded.whole:
            pairs.append(_Pair(name, ending, (name[:start], ())))
        elif not pairs:
            for path in in_modules.by_ending.get(ending, []):
                pairs.append(_Pair(name, path, (name[:start], path[: -len(ending)])))
    return pairs


def _nearest_given_class(file: str, given: _Index) -> _Parts:
    """A nested class counts towards the class around it, unless it is itself among the names."""
    parts = outer = _parts(file)
    if is_a_class(file):
        while len(outer) > 1 and not given.has_the_like_of(outer) and not outer[-2][:1].islower():
            outer = outer[:-1]
    return outer if given.has_the_like_of(outer) else parts


def _parts(name: str) -> _Parts:
    path = _SUFFIX_THAT_REPORTS_OMIT.sub("", name).replace("\\", "/")
    parts = re.split(r"[.$+]", path) if is_a_class(path) else path.rstrip("/").split("/")
    return tuple(part for part in parts if part != ".")


def _endings(path: _Parts) -> list[_Parts]:
    return [path[start:] for start in range(len(path))]


def _is_absolute(path: _Parts) -> bool:
    return bool(path) and (path[0] == "" or path[0].endswith(":"))
