"""Finds the recorded paths that a command now runs under other names."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain

from shardplan.commands import checkout, function_names, same_path, selections
from shardplan.history.command_times import CommandTimes
from shardplan.history.git_renames import GitRenames
from shardplan.model import Command, Run, file_of, function_name

# A name that more of the lost files share, such as `test_init`, says nothing about any one of them.
_MOST_FILES_WITH_A_NAME = 20
_LIKE_A_PATH = re.compile(r"\S+")  # A report may list a command in the place of a test.


def find_renames(
    command: Command, times: CommandTimes, unused_files: dict[str, Run], former_targets: Collection[str]
) -> dict[str, str]:
    """Today's spelling for each of the unused files, and of former commands' targets, that was renamed."""
    is_timed_as_a_whole = bool(times.measured) and not times.tests
    if is_timed_as_a_whole or not (unused_files or former_targets):
        return {}
    files = _files_in_checkout(command)
    untimed = files - _timed_files(times, times.tests)
    new = untimed
    if times.deleted:
        # A file that has been timed since it was renamed still has more samples under its old name.
        builds = sorted(times.tests)
        new = files - _timed_files(times, builds[:1])
    if not new:
        return {}
    lost = [path for path in sorted({*unused_files, *former_targets}) if _is_gone(path, command)]
    if not lost:
        return {}

    renamed = _by_git(command, untimed, lost) if untimed else {}
    still_lost = {path: unused_files[path] for path in lost if path in unused_files and path not in renamed}
    return renamed | _by_names(command, new - set(renamed.values()), still_lost)


def _files_in_checkout(command: Command) -> set[str]:
    files: set[str] = set()
    for call in command.calls or selections(command.text):
        files.update(checkout.possible_files(command.folder, call) or checkout.selected_files(command.folder, call))
    return files


def _timed_files(times: CommandTimes, builds: Iterable[int]) -> set[str]:
    names: set[str] = set()
    for build in builds:
        names.update(times.tests[build])
    return set(map(file_of, names))


def _is_gone(path: str, command: Command) -> bool:
    """It may have been recorded from the command's folder or from the checkout's."""
    if not _LIKE_A_PATH.fullmatch(path):
        return False
    return not os.path.lexists(path) and not os.path.lexists(command.folder.locate(path))


def _by_git(command: Command, untimed: set[str], lost: list[str]) -> dict[str, str]:
    git = GitRenames()
    former: dict[str, list[str]] = {}
    for file in sorted(untimed):
        former[file] = git.former_names(command.folder.locate(file).as_posix())
    for call in command.calls:
        for target in call.targets:
            place = command.folder.locate(target)
            if os.path.isdir(place):  # noqa: PTH112, since it never raises
                former[target] = git.former_folders(place.as_posix())[:1]

    by_bare_name = _by_bare_name(lost)
    renamed = {}
    for today, old_paths in former.items():
        for old in old_paths:
            for path in by_bare_name[posixpath.basename(old)]:
                if same_path(path, old) or command.folder.locate(path).as_posix() == old:
                    renamed[path] = today
    return renamed


def _by_names(command: Command, new: set[str], lost: dict[str, Run]) -> dict[str, str]:
    """Pairs a lost file with the one new file that has most of its tests' names, and few others."""
    if not new or not lost:
        return {}
    recorded = _recorded_functions(lost)
    lost_with: dict[str, list[str]] = defaultdict(list)
    for path, functions in recorded.items():
        for function in functions:
            lost_with[function].append(path)
    by_bare_name = _by_bare_name(lost)

    heirs = defaultdict(list)
    for file in sorted(new):
        functions = function_names(command.folder.locate(file))
        # A file that has moved keeps its own name, which settles it where no test's name says otherwise.
        moved = [path for path in by_bare_name[posixpath.basename(file)] if _agree(recorded[path], functions)]
        candidates = moved or [path for path in _sharing(functions, lost_with) if _agree(recorded[path], functions)]
        if len(candidates) == 1:
            heirs[candidates[0]].append(file)
    return {path: files[0] for path, files in heirs.items() if len(files) == 1}


def _by_bare_name(paths: Iterable[str]) -> dict[str, list[str]]:
    by_bare_name = defaultdict(list)
    for path in paths:
        by_bare_name[posixpath.basename(path)].append(path)
    return by_bare_name


def _recorded_functions(lost: dict[str, Run]) -> dict[str, set[str]]:
    functions: dict[str, set[str]] = {path: set() for path in lost}
    for run in {id(run): run for run in lost.values()}.values():
        for name in chain(run.tests, run.skipped):
            file = file_of(name)
            if file != name and lost.get(file) is run:
                functions[file].add(function_name(name))
    return functions


def _sharing(functions: set[str], lost_with: dict[str, list[str]]) -> set[str]:
    paths: set[str] = set()
    for function in functions:
        if len(lost_with[function]) <= _MOST_FILES_WITH_A_NAME:
            paths.update(lost_with[function])
    return paths


def _agree(recorded: set[str], today: set[str]) -> bool:
    """Whether most of all the names are in both. A file that was timed only as a whole has none to differ."""
    return not recorded or 2 * len(recorded & today) > len(recorded | today)
