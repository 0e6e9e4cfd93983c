"""Matches recorded test paths to a command's targets, whatever directory they were recorded from."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from shardplan.model import TestCall, file_of

_Paths = dict[str, str]  # A path for each name, as the name was recorded.

# `com.shop.CartTest`, and nested within it `CartTest$Empty` on the JVM or `CartTest+Empty` in .NET.
_CLASS = re.compile(r"(?P<outermost>(?:\w+\.)*[A-Z]\w*)(?:[$+]\w+)*")


def is_a_class(name: str) -> bool:
    return bool(_CLASS.fullmatch(name))


def outermost_class(name: str) -> str:
    """Any name that is no nested class's is left as it is."""
    found = _CLASS.fullmatch(name)
    return found["outermost"] if found else name


def same_path(one: str, other: str) -> bool:
    return one == other or one.endswith("/" + other) or other.endswith("/" + one)


def respell(recorded: Iterable[str], call: TestCall, folder: str = ".") -> dict[str, str]:
    """Each recorded file that the command, run in `folder`, reaches, and the command's own spelling of it."""
    files = _as_paths(recorded)
    if not call.targets or "." in call.targets:
        files = _relative_to(folder, files) or files
        return {name: path for name, path in files.items() if not call.leaves_out(path)}
    spelled: _Paths = {}
    for target in dict.fromkeys(map(file_of, call.targets)):
        spelled.update(_under(target, files))
    return {name: path for name, path in spelled.items() if path in call.targets or not call.leaves_out(path)}


def rivals(recorded: Iterable[str], target: str) -> list[str]:
    """The recorded paths that could each be the target, where that keeps `respell` from taking any."""
    files = _as_paths(recorded)
    if _under(target, files):
        return []
    return sorted(f"{prefix}/{target}".lstrip("/") for prefix in _recorded_from_above(target, files))


def _as_paths(recorded: Iterable[str]) -> _Paths:
    return {name: posixpath.normpath(name.replace("\\", "/")) for name in recorded}


def _relative_to(folder: str, files: _Paths) -> _Paths:
    prefix = folder + "/"
    return {name: path.removeprefix(prefix) for name, path in files.items() if path.startswith(prefix)}


def _under(target: str, files: _Paths) -> _Paths:
    """The files under the target, by the closest reading that finds any."""
    if as_spelled := _starting_with(target, files):
        return as_spelled
    if by_prefix := _recorded_from_above(target, files):
        return _with_shortest_prefix(by_prefix)
    return _recorded_from_below(target, files)


def _starting_with(target: str, files: _Paths) -> _Paths:
    return {name: path for name, path in files.items() if path == target or path.startswith(target + "/")}


def _recorded_from_above(target: str, files: _Paths) -> dict[str, _Paths]:
    """Finds `tests/lora/test_a.py` for the target `lora`. The files are grouped by what precedes the target."""
    bare_target = "/".join(part for part in target.split("/") if part not in ("", ".."))
    by_prefix: dict[str, _Paths] = defaultdict(dict)
    for name, path in files.items():
        prefix, found, _ = f"/{path}/".partition(f"/{bare_target}/")
        if found:
            by_prefix[prefix][name] = target + path[len(prefix) + len(bare_target) :]
    return by_prefix


def _with_shortest_prefix(by_prefix: dict[str, _Paths]) -> _Paths:
    """Two prefixes of the same depth could each be the right one, so neither is taken."""
    least_depth = min(prefix.count("/") for prefix in by_prefix)
    shortest = [prefix for prefix in by_prefix if prefix.count("/") == least_depth]
    if len(shortest) > 1:
        return {}
    return by_prefix[shortest[0]]


def _recorded_from_below(target: str, files: _Paths) -> _Paths:
    """Finds `lora/test_a.py` for the target `tests/lora`."""
    parts = target.split("/")
    for dropped in range(1, len(parts)):
        head = "/".join(parts[:dropped])
        tail = "/".join(parts[dropped:])
        if found := _starting_with(tail, files):
            return {name: f"{head}/{path}" for name, path in found.items()}
    return {}
