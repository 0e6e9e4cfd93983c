"""Names that a runner reads as patterns. Such a name may miss its own file, or match another shard's too."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from shardplan.errors import InputError

Reading = Literal["path", "regex", "substring", "glob"]
"""How a runner reads a name. None stands for a runner that is not known, which may do any of these."""

_LINE = re.compile(r"(:\d+){1,2}$")  # As in `a.spec.ts:12`.
_JAVASCRIPT = re.compile(r"\.([cm]?[jt]sx?|vue|svelte|coffee)(:\d+){0,2}$", re.IGNORECASE)
# A dot is left as it is, since it matches itself. What else it matches goes to the same shard.
_SPECIAL_IN_A_REGEX = re.compile(r"[][(){}*?+|^$\\]|^-")
_SPECIAL_IN_A_GLOB = re.compile(r"[][{}*?\\]|[@+!]\(|\(.*\||^!")
_SPECIAL_IN_EITHER = re.compile(r"[][(){}*?+|^$\\]|^!")
_SAY_HOW = "Call jest, vitest or playwright directly, or say how names are read with --read-as."


def word_for(name: str, word: str, reading: Reading | None) -> str:
    """Spells the name so that it matches its own file. `word` is the name as it was listed."""
    if reading in ("regex", "substring") and not {"/", "."} & set(name):
        message = f"the runner would match the name {name!r} against any part of any file's path"
        raise InputError(message, hint="List the files themselves, or pass --read-as path if the name is exact.")
    if reading == "regex":
        return _as_regex(name)
    if reading == "glob" and _SPECIAL_IN_A_GLOB.search(name):
        message = f"the runner would read {name!r} as a glob, which does not match that file"
        raise InputError(message, hint="Rename it, or pass --read-as path if this runner takes it as it is.")
    if reading is None and _JAVASCRIPT.search(name) and _SPECIAL_IN_EITHER.search(name):
        raise InputError(f"{name!r} would not run if the runner reads it as a pattern", hint=_SAY_HOW)
    if reading == "glob" or (reading is None and _JAVASCRIPT.search(name)):
        # The word may hold the checkout's path, which is not ours to refuse.
        return name if _SPECIAL_IN_EITHER.search(word) else word
    return word


def _as_regex(name: str) -> str:
    path = _as_matched(name)
    if _SPECIAL_IN_A_REGEX.search(path) and not Path(_LINE.sub("", name)).exists():
        message = f"{name!r} is no file here, and as a regular expression it may match any"
        raise InputError(message, hint="List plain paths, which exec escapes for the runner.")
    return _SPECIAL_IN_A_REGEX.sub(r"\\\g<0>", path)


def _as_matched(name: str) -> str:
    """The part of the name that is in its file's absolute path too."""
    return re.sub(r"^(\.\./)+", "", posixpath.normpath(name))


def inseparable(names: Iterable[str], reading: Reading | None) -> list[list[str]]:
    """Every name, in groups, where no name can match a file of another group. Both levels keep the names' order."""
    leader = {name: name for name in names}

    def leader_of(name: str) -> str:
        while leader[name] != name:
            leader[name] = leader[leader[name]]
            name = leader[name]
        return name

    patterns = []
    if reading in ("regex", "substring"):
        patterns = list(leader)
    elif reading is None:
        patterns = [name for name in leader if _JAVASCRIPT.search(name)]
    for name, other in _matches(patterns, from_any_folder=reading != "regex"):
        leader[leader_of(name)] = leader_of(other)

    groups = defaultdict(list)
    for name in list(leader):
        groups[leader_of(name)].append(name)
    return list(groups.values())


def _matches(names: Sequence[str], *, from_any_folder: bool) -> Iterator[tuple[str, str]]:
    """Each name with each one that it is a part of, in any case, and with a dot for any character.

    vitest first takes its project's folder off both, so that `src/a.test.ts` matches `src/data.test.ts`. Which folder
    that is only its configuration says, so each is tried.
    """
    paths = {name: _as_matched(name).lower() for name in names}
    name_of = {path: name for name, path in paths.items()}
    endings = {path[at:] for path in name_of for at in range(len(path))}
    for name, path in paths.items():
        folders = [""]
        if from_any_folder:
            folders += [path[: slash.end()] for slash in re.finditer("/", path)]
        found: set[str] = set()  # The endings of names that match this path from `at` on.
        for at in reversed(range(len(path))):
            found = {first + ending for first in (path[at], ".") for ending in (*found, "")} & endings
            for folder in folders:
                for ending in found:
                    if len(folder) <= at and folder + ending in name_of:
                        yield name_of[folder + ending], name
