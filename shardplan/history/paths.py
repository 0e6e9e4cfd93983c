"""Spells recorded files as a command does, whatever folder they were recorded from."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from shardplan.commands import checkout, remembered
from shardplan.model import Command, Folder, Run, TestCall, file_of, normal_target

_Paths = dict[str, str]  # A path for each name, as the name was recorded.

# `com.shop.CartTest`, and nested within it `CartTest$Empty` on the JVM or `CartTest+Empty` in .NET.
_CLASS = re.compile(r"(?P<outermost>(?:\w+\.)*[A-Z]\w*)(?:[$+]\w+)*")
_MARKS_OF_A_ROOTDIR = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")


class Speller:
    """Spells files for one command, and keeps track of those that it has no use for."""

    def __init__(self, command: Command, renamed: dict[str, str]) -> None:
        self._command = command
        self._renamed = renamed
        self._spelled: _Paths = {}
        self._a_run_of: dict[str, Run] = {}  # For every recorded file.
        self._known: dict[tuple[TestCall, frozenset[str]], _Paths] = {}  # Most builds have the same files.

    def spell(self, files: frozenset[str], call: TestCall, run: Run, *, is_own: bool) -> _Paths:
        """The call's spelling of each of the run's files that it selects."""
        if (call, files) not in self._known:
            self._known[call, files] = self._respell(files, call)
            self._a_run_of.update(dict.fromkeys(files, run))
        spellings = self._known[call, files]
        if is_own and not spellings and len(call.targets) == 1 and not is_test_file(call.targets[0]):
            # A runner that is given one folder may name the files in it without that folder.
            spellings = _within(call.targets[0], (file for file in files if "/" not in file))
        self._spelled.update(spellings)
        return spellings

    def deleted_files(self) -> set[str] | None:
        """The files, as the command spells them, that the checkout lacks. None if the checkout cannot tell."""
        # If all are missing, they were more likely recorded from another folder than deleted.
        return None if self._missing == set(self._spelled.values()) else self._missing

    def unused_files(self) -> dict[str, Run]:
        """The recorded files that the command does not select, or that are gone, each with a run that has it."""
        used = {file for file, spelling in self._spelled.items() if spelling not in (self._missing or ())}
        return {file: run for file, run in self._a_run_of.items() if file not in used}

    @cached_property
    def _missing(self) -> set[str] | None:
        calls = self._command.calls
        folder = self._command.folder
        if not self._spelled or len(calls) != 1 or not checkout.is_visible(folder, calls[0]):
            return None
        return {file for file in self._spelled.values() if not checkout.exists(folder, file)}

    def _respell(self, files: frozenset[str], call: TestCall) -> _Paths:
        folder = self._command.folder
        spellings = respell(files, call, folder.path.as_posix())
        if self._command.calls:
            spellings |= _from_the_rootdir(files, call, folder)
        elif not spellings:
            spellings = _from_a_target(files, call, folder)
        for file in files.intersection(self._renamed):
            spellings[file] = self._renamed[file]
        return spellings


def is_test_file(target: str) -> bool:
    return target.endswith(".py")


def is_a_class(name: str) -> bool:
    return bool(_CLASS.fullmatch(name))


def outermost_class(name: str) -> str:
    """Any name that is no nested class's is left as it is."""
    found = _CLASS.fullmatch(name)
    return found["outermost"] if found else name


def same_path(one: str, other: str) -> bool:
    return one == other or one.endswith("/" + other) or other.endswith("/" + one)


def respell(recorded: Iterable[str], call: TestCall, folder: str = ".") -> _Paths:
    """Each recorded file that the call, run in `folder`, reaches, and the call's spelling of it. No file is read."""
    files = _as_paths(recorded)
    if not call.targets or "." in call.targets:
        prefix = folder + "/"
        in_folder = {name: path.removeprefix(prefix) for name, path in files.items() if path.startswith(prefix)}
        return {name: path for name, path in (in_folder or files).items() if not call.leaves_out(path)}
    spelled: _Paths = {}
    for target in dict.fromkeys(map(file_of, call.targets)):
        for name, path in _under(target, files).items():
            if path in call.targets or not call.leaves_out(path):
                spelled[name] = path
    return spelled


def rivals(recorded: Iterable[str], target: str) -> list[str]:
    """The recorded paths that could each be the target, where that keeps `respell` from taking any."""
    files = _as_paths(recorded)
    if _under(target, files):
        return []
    return sorted(f"{prefix}/{target}".lstrip("/") for prefix in _recorded_from_above(target, files))


def _as_paths(recorded: Iterable[str]) -> _Paths:
    return {name: posixpath.normpath(name.replace("\\", "/")) for name in recorded}


def _under(target: str, files: _Paths) -> _Paths:
    """The files under the target, by the closest reading that finds any."""
    if as_spelled := _starting_with(target, files):
        return as_spelled
    if by_prefix := _recorded_from_above(target, files):
        least_depth = min(prefix.count("/") for prefix in by_prefix)
        shortest, *others = [prefix for prefix in by_prefix if prefix.count("/") == least_depth]
        # Two prefixes of the same depth could each be the right one, so neither is taken.
        return {} if others else by_prefix[shortest]

    # They may have been recorded from below, as `lora/test_a.py` for the target `tests/lora`.
    parts = target.split("/")
    for dropped in range(1, len(parts)):
        head = "/".join(parts[:dropped])
        if found := _starting_with("/".join(parts[dropped:]), files):
            return {name: f"{head}/{path}" for name, path in found.items()}
    return {}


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


def _from_the_rootdir(recorded: Iterable[str], call: TestCall, folder: Folder) -> _Paths:
    """pytest's reports name files from its rootdir, which need not be the folder that it runs in."""
    targets = {target: folder.locate(target) for target in map(file_of, call.targets or ["."])}
    rootdir = _rootdir(call, folder, list(targets.values()))
    if rootdir is None:
        return {}
    spelled = {}
    for name in recorded:
        path = Path(os.path.normpath(rootdir / name))
        for target, place in targets.items():
            if path.is_relative_to(place) and _is_file(path):
                spelled[name] = posixpath.normpath(f"{target}/{path.relative_to(place).as_posix()}")
    return {name: path for name, path in spelled.items() if not call.leaves_out(path)}


def _rootdir(call: TestCall, folder: Folder, targets: list[Path]) -> Path | None:
    """The rootdir, unless it is the call's own folder or the checkout's. Paths from those are matched as text."""
    if call.rootdir:
        return folder.locate(call.rootdir)
    return _rootdir_above(folder.path, *targets)


@remembered
def _rootdir_above(start: Path, *targets: Path) -> Path | None:
    if any(target.is_absolute() for target in targets):
        return None
    common = Path(os.path.commonpath(targets))
    for place in (common, *common.parents):
        if _may_be_a_rootdir(place):
            return None if place in (Path(), start) else place
    return None


@remembered
def _may_be_a_rootdir(place: Path) -> bool:
    return any(_is_file(f"{place}/{name}") for name in _MARKS_OF_A_ROOTDIR)


def _from_a_target(files: frozenset[str], call: TestCall, folder: Folder) -> _Paths:
    """Other runners may name files from a folder that they are given. The checkout shows whether most are there."""
    for target in call.targets:
        found = {}
        for file, path in _within(target, files).items():
            if _is_file(folder.locate(path)):
                found[file] = path
        if 2 * len(found) > len(files):
            return found
    return {}


def _within(folder: str, files: Iterable[str]) -> _Paths:
    return {file: normal_target(f"{folder}/{file}") for file in files}


def _is_file(path: Path | str) -> bool:
    """A recorded name may be too long for a path, where `Path.is_file` would raise."""
    return os.path.isfile(path)  # noqa: PTH113
