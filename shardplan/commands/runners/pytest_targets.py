"""Guesses the paths that the shell will give pytest. A wrong guess only makes a first split less even."""

import glob
import re
from collections.abc import Sequence

from shardplan.commands.runners import pytest_files
from shardplan.model import Folder, file_of

_KNOWN_ONLY_IN_THE_JOB = re.compile(r"[$`]|^@")  # A variable, a substitution or a file of arguments.
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_SPELLINGS = 1000  # Each pair of braces multiplies them.


def likely_targets(folder: Folder, targets: Sequence[str]) -> list[str]:
    """A variable on its own may hold options, so it stands for the default paths only if there is no other target."""
    patterns = [known for known in map(_known_start, targets) if known]
    paths = []
    for pattern in patterns or pytest_files.configured(folder.path, "testpaths") or ["."]:
        for spelling in _without_braces(pattern):
            if glob.has_magic(spelling):
                paths += glob.glob(spelling, root_dir=folder.path, recursive=True)  # noqa: PTH207, it may be absolute
            else:
                paths.append(spelling)
    return paths


def _known_start(target: str) -> str:
    """The target's path, or the folder that precedes a variable in it."""
    path = file_of(target)
    if unknown := _KNOWN_ONLY_IN_THE_JOB.search(path):
        return path[: unknown.start()].rpartition("/")[0]
    return path


def _without_braces(pattern: str) -> list[str]:
    spellings: list[str] = []
    pending = [pattern]
    while pending and len(spellings) < _MOST_SPELLINGS:
        spelling = pending.pop()
        if braces := _BRACES.search(spelling):
            pending += [spelling[: braces.start()] + word + spelling[braces.end() :] for word in braces[1].split(",")]
        else:
            spellings.append(spelling)
    return spellings
