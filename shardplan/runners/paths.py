"""Matches recorded test paths to a command's targets, whatever directory they were recorded from."""

import posixpath
from collections.abc import Iterable

from shardplan.runners.ids import file_of
from shardplan.runners.pytest import TestCall


def same_path(one: str, other: str) -> bool:
    return one == other or one.endswith("/" + other) or other.endswith("/" + one)


def respell(recorded: Iterable[str], call: TestCall, folder: str = ".") -> dict[str, str]:
    """Each recorded file that the command, run in `folder`, reaches, and the command's own spelling of it."""
    files = {name: posixpath.normpath(name.replace("\\", "/")) for name in recorded}
    if not call.targets or "." in call.targets:
        from_above = {name: path[len(folder) + 1 :] for name, path in files.items() if path.startswith(folder + "/")}
        files = from_above or files
        return {name: path for name, path in files.items() if not call.leaves_out(path)}
    spelled: dict[str, str] = {}
    for target in dict.fromkeys(map(file_of, call.targets)):
        spelled |= _under(target, files)
    return {name: path for name, path in spelled.items() if path in call.targets or not call.leaves_out(path)}


def is_selected(name: str, call: TestCall) -> bool:
    """Whether a file or id in the command's spelling is run, where targets name single tests."""
    own = [target for target in call.targets if file_of(target) == file_of(name)]
    return not own or any(name == target or name.startswith((target + "::", target + "[")) for target in own)


def _under(target: str, files: dict[str, str]) -> dict[str, str]:
    """Tries the closest reading first: as spelled, recorded from above, recorded from below."""
    exact = {name: path for name, path in files.items() if path == target or path.startswith(target + "/")}
    if exact:
        return exact
    bare = "/".join(part for part in target.split("/") if part not in ("", ".."))
    by_prefix: dict[str, dict[str, str]] = {}
    for name, path in files.items():
        prefix, found, _ = f"/{path}/".partition(f"/{bare}/")
        if found:
            by_prefix.setdefault(prefix, {})[name] = target + path[len(prefix) + len(bare) :]
    if by_prefix:
        depths = sorted((prefix.count("/"), prefix) for prefix in by_prefix)
        return by_prefix[depths[0][1]] if len(depths) == 1 or depths[0][0] < depths[1][0] else {}
    parts = target.split("/")
    for dropped in range(1, len(parts)):
        head, tail = "/".join(parts[:dropped]), "/".join(parts[dropped:])
        below = {name: f"{head}/{path}" for name, path in files.items() if path == tail or path.startswith(tail + "/")}
        if below:
            return below
    return {}
