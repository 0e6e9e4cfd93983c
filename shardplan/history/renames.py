"""Finds the recorded paths that a command now runs under other names: by git, or else by their tests' names."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import chain
from pathlib import Path

from shardplan.commands import checkout, selections
from shardplan.git import GitError, git
from shardplan.history.paths import same_path
from shardplan.history.times import CommandTimes
from shardplan.model import Command, Run, file_of, function_name

# These bound the time that git can take. A rename further back has had builds since, which timed it anew.
_MOST_COMMITS = 500
_TIME_LIMIT_S = 10
_ONLY_RENAMES = ("-M", "--diff-filter=R", "--name-status", "--relative", "--no-ext-diff", "-z")
# A name that more of the lost files have, such as `test_init`, says nothing about any one of them.
_MOST_FILES_WITH_A_NAME = 20
_LIKE_A_PATH = re.compile(r"\S+")  # A report may list a command in the place of a test.


def find_renames(
    command: Command, times: CommandTimes, unused_files: dict[str, Run], former_targets: Collection[str]
) -> dict[str, str]:
    """Today's spelling for each of the unused files, and of former commands' targets, that was renamed."""
    is_timed_as_a_whole = bool(times.measured) and not times.tests
    if is_timed_as_a_whole or not (unused_files or former_targets):
        return {}
    files: set[str] = set()
    for call in command.calls or selections(command.text):
        files.update(checkout.possible_files(command.folder, call) or checkout.selected_files(command.folder, call))
    untimed = files.difference(map(file_of, set().union(*times.tests.values())))
    new = untimed
    if times.deleted:
        # A file that has been timed since it was renamed still has more samples under its old name.
        new = files.difference(map(file_of, times.tests[min(times.tests)]))
    if not new:
        return {}

    lost = [path for path in sorted({*unused_files, *former_targets}) if _is_gone(path, command)]
    renamed = _by_git(command, untimed, lost) if untimed and lost else {}
    still_lost = {path: unused_files[path] for path in lost if path in unused_files and path not in renamed}
    if still_lost:
        renamed |= _by_names(command, new - set(renamed.values()), still_lost)
    return renamed


def _is_gone(path: str, command: Command) -> bool:
    """It may have been recorded from the command's folder or from the checkout's."""
    if not _LIKE_A_PATH.fullmatch(path):
        return False
    return not os.path.lexists(path) and not os.path.lexists(command.folder.locate(path))


def _by_bare_name(paths: Iterable[str]) -> dict[str, list[str]]:
    by_bare_name = defaultdict(list)
    for path in paths:
        by_bare_name[posixpath.basename(path)].append(path)
    return by_bare_name


def _by_git(command: Command, untimed: set[str], lost: list[str]) -> dict[str, str]:
    head = _git("rev-parse", "--verify", "--quiet", "HEAD").strip()
    if not head:
        return {}
    previous = _committed_renames(Path.cwd(), head) | _renames_in(_git("diff", "--cached", *_ONLY_RENAMES))

    former = {file: _former_names(command.folder.locate(file).as_posix(), previous) for file in sorted(untimed)}
    for call in command.calls:
        for target in call.targets:
            place = command.folder.locate(target)
            if os.path.isdir(place):  # noqa: PTH112, since it never raises
                former[target] = _former_folder(place.as_posix(), previous)

    by_bare_name = _by_bare_name(lost)
    renamed = {}
    for today, old_paths in former.items():
        for old in old_paths:
            for path in by_bare_name[posixpath.basename(old)]:
                if same_path(path, old) or command.folder.locate(path).as_posix() == old:
                    renamed[path] = today
    return renamed


def _former_names(file: str, previous: dict[str, str]) -> list[str]:
    """The latest comes first."""
    names = [file]
    while names[-1] in previous and previous[names[-1]] not in names:
        names.append(previous[names[-1]])
    return names[1:]


def _former_folder(folder: str, previous: dict[str, str]) -> list[str]:
    """The one, if any, that most of its files came from under the same names."""
    sources: Counter[str] = Counter()
    for file in previous:
        if file.startswith(folder + "/"):
            within = file.removeprefix(folder)
            sources.update(old.removesuffix(within) for old in _former_names(file, previous) if old.endswith(within))
    return [source for source, _ in sources.most_common(1)]


@lru_cache(maxsize=4)
def _committed_renames(_folder: Path, head: bytes) -> dict[str, str]:
    """The folder only keeps one checkout's answer from another."""
    commits = _git("rev-list", "--reverse", f"--max-count={_MOST_COMMITS}", head.decode(), "--")
    return _renames_in(_git("diff-tree", "--stdin", "-r", "--no-commit-id", *_ONLY_RENAMES, stdin=commits))


def _renames_in(listing: bytes) -> dict[str, str]:
    """Each new path's old one, from the working directory. git lists a status, the old path and the new path."""
    fields = [os.fsdecode(field) for field in listing.split(b"\0")]
    return dict(zip(fields[2::3], fields[1::3], strict=False))


def _git(*arguments: str, stdin: bytes = b"") -> bytes:
    """With no git, or no repository, nothing was renamed."""
    try:
        return git(*arguments, stdin=stdin, timeout_s=_TIME_LIMIT_S, offline=True)
    except GitError:
        return b""


def _by_names(command: Command, new: set[str], lost: dict[str, Run]) -> dict[str, str]:
    """Pairs a lost file with the one new file that has most of its tests' names, and few others."""
    recorded = _recorded_functions(lost)
    lost_with: dict[str, list[str]] = defaultdict(list)
    for path, functions in recorded.items():
        for function in functions:
            lost_with[function].append(path)
    by_bare_name = _by_bare_name(lost)

    new_names = defaultdict(list)
    for file in sorted(new):
        functions = checkout.function_names(command.folder.locate(file))
        # A file that has moved keeps its own name, which settles it where no test's name says otherwise.
        candidates = [path for path in by_bare_name[posixpath.basename(file)] if _agree(recorded[path], functions)]
        if not candidates:
            telling = [lost_with[name] for name in functions if len(lost_with[name]) <= _MOST_FILES_WITH_A_NAME]
            candidates = [path for path in set().union(*telling) if _agree(recorded[path], functions)]
        if len(candidates) == 1:
            new_names[candidates[0]].append(file)
    return {path: files[0] for path, files in new_names.items() if len(files) == 1}


def _recorded_functions(lost: dict[str, Run]) -> dict[str, set[str]]:
    functions: dict[str, set[str]] = {path: set() for path in lost}
    for run in {id(run): run for run in lost.values()}.values():
        for name in chain(run.tests, run.skipped):
            file = file_of(name)
            if file != name and lost.get(file) is run:
                functions[file].add(function_name(name))
    return functions


def _agree(recorded: set[str], today: set[str]) -> bool:
    """Whether most of all the names are in both. A file that was timed only as a whole has none to differ."""
    return not recorded or 2 * len(recorded & today) > len(recorded | today)
