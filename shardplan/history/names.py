"""Finds the recorded files of the names to split, where the two start at different roots.

A report's names start at the runner's own root: jest's rootDir, Playwright's testDir, a Go module, a Java package, or
the agent's `/`. A pair of names that end alike suggests a pair of roots, and the roots that explain most names win.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

from shardplan.history.paths import is_a_class
from shardplan.quantities import plural

_Parts = tuple[str, ...]  # Folders and then a file, or packages and then classes. An absolute path's first is "".
_ByName = dict[_Parts, list[_Parts]]

_SUFFIX_THAT_REPORTS_OMIT = re.compile(r"\.(py|java|kt|scala|groovy|cs|class)$")
_HOST = re.compile(r"\w[\w-]*(\.[\w-]+)+")  # A Go module's path starts with one.


class Matches(NamedTuple):
    files: dict[str, list[str]]  # The recorded files whose times add up to each name's.
    ambiguous: dict[str, list[str]]  # The recorded files that a name could be, where nothing shows which.

    @property
    def warning(self) -> str:
        if not self.ambiguous:
            return ""
        name = min(self.ambiguous)
        first, *others = self.ambiguous[name]
        doubt = f"{name} could be {first} or {others[0]}" if others else f"{first} could be {name} or another name"
        count = plural(len(self.ambiguous), "ambiguous name")
        return f"{count} got no time: {doubt}. Have the names and the report start at the same folder"


class _Pair(NamedTuple):
    name: _Parts
    recorded: _Parts
    roots: tuple[_Parts, _Parts]  # What comes before their common ending.


class _Index:
    def __init__(self, paths: Iterable[_Parts]) -> None:
        self.whole = set(paths)

    @cached_property
    def by_ending(self) -> _ByName:
        paths: _ByName = defaultdict(list)
        for path in sorted(self.whole):
            for ending in _endings(path):
                paths[ending].append(path)
        return paths

    def has_the_like_of(self, path: _Parts) -> bool:
        return path in self.by_ending or not self.whole.isdisjoint(_endings(path))


def match_files(names: Collection[str], builds_of: Mapping[str, set[str]]) -> Matches:
    """`builds_of` has the builds that timed each recorded file. The order of either changes nothing."""
    if builds_of.keys() == set(names):
        return Matches({name: [name] for name in names}, {})  # This is the usual case, and is many times faster.
    parts_of = {name: _parts(name) for name in names}
    given = _Index(parts_of.values())
    files_of: dict[_Parts, list[str]] = defaultdict(list)
    for file in sorted(builds_of):
        files_of[_nearest_given_class(file, given)].append(file)

    builds_at: dict[_Parts, set[str]] = defaultdict(set)
    for path, files in files_of.items():
        for file in files:
            builds_at[path] |= builds_of[file]
    found, in_doubt = _choose(_likeliest_first(given, _Index(files_of)), builds_at)

    matches = Matches({}, {})
    for spelled, name in parts_of.items():
        matches.files[spelled] = []
        for path in found[name]:
            matches.files[spelled] += files_of[path]
        if name in in_doubt:
            matches.ambiguous[spelled] = [files_of[path][0] for path in in_doubt[name]]
    return matches


def _choose(groups: Iterable[Iterable[_Pair]], builds_at: Mapping[_Parts, set[str]]) -> tuple[_ByName, _ByName]:
    """What each name is, and what each name in doubt could be. No recorded file goes to two names."""
    found: _ByName = defaultdict(list)
    in_doubt: _ByName = {}
    taken: set[_Parts] = set()
    timed_in: dict[_Parts, set[str]] = defaultdict(set)
    for equally_likely in groups:
        candidates: _ByName = defaultdict(list)
        for name, path, _ in equally_likely:
            # Absolute paths are of one file in several checkouts, unless one build has both.
            are_absolute = all(map(_is_absolute, [path, *found[name][:1]]))
            is_elsewhere = are_absolute and timed_in[name].isdisjoint(builds_at[path])
            if path in taken or name in in_doubt:
                continue
            if is_elsewhere or not found[name]:
                candidates[name].append(path)
        wanted = Counter(chain.from_iterable(candidates.values()))
        taken.update(wanted)
        for name, paths in candidates.items():
            builds: Counter[str] = Counter()
            for path in paths:
                builds.update(builds_at[path])
            never_met = all(count == 1 for count in builds.values())
            are_one_file = len(paths) == 1 or (never_met and all(map(_is_absolute, paths)))
            if are_one_file and all(wanted[path] == 1 for path in paths):
                found[name] += paths
                timed_in[name].update(builds)
            elif not found[name]:
                in_doubt[name] = paths
    return found, in_doubt


def _likeliest_first(given: _Index, recorded: _Index) -> Iterator[Iterable[_Pair]]:
    """Names that are the same come first. The other pairs are grouped by how many names their roots explain."""
    yield [_Pair(name, name, ((), ())) for name in given.whole & recorded.whole]
    in_modules = _Index(path for path in recorded.whole if len(path) > 1 and _HOST.fullmatch(path[0]))
    pairs = []
    for name in sorted(given.whole - recorded.whole):
        pairs += _pairs_of(name, recorded, in_modules)
    # A module's own package has the roots themselves as its names.
    for name, path in sorted({pair.roots for pair in pairs}):
        if name in given.whole and path in recorded.whole:
            pairs.append(_Pair(name, path, (name, path)))

    votes = Counter(pair.roots for pair in pairs)
    pairs.sort(key=lambda pair: -votes[pair.roots])
    for _, group in groupby(pairs, key=lambda pair: votes[pair.roots]):
        yield group


def _pairs_of(name: _Parts, recorded: _Index, in_modules: _Index) -> list[_Pair]:
    """One must be the other's ending, unless a Go module's path stands in the place of the module's folder."""
    pairs = []
    for path in recorded.by_ending.get(name, []):
        root = path[: -len(name)]
        pairs.append(_Pair(name, path, ((), root)))
    for start in range(1, len(name)):
        ending = name[start:]
        if ending in recorded.whole:
            pairs.append(_Pair(name, ending, (name[:start], ())))
        elif not pairs:
            for path in in_modules.by_ending.get(ending, []):
                module = path[: -len(ending)]
                pairs.append(_Pair(name, path, (name[:start], module)))
    return pairs


def _nearest_given_class(file: str, given: _Index) -> _Parts:
    """A nested class counts towards the class around it, unless it is itself among the names."""
    parts = outer = _parts(file)
    if not is_a_class(file):
        return parts
    while len(outer) > 1 and not given.has_the_like_of(outer):
        is_in_a_package = outer[-2][:1].islower()
        if is_in_a_package:
            break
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
