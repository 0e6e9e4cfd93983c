"""Runners that read a name as a pattern. Such a name may miss its own file, or match another shard's too."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Literal

from shardplan.commands import past_options, shell, unwrapped
from shardplan.errors import InputError
from shardplan.run.execution.arguments import TAKE_EXACT_NAMES, in_package
from shardplan.run.execution.listing import Listing

Reading = Literal["path", "regex", "substring", "glob"]
"""How a runner reads a name. None stands for a runner that is not known, which may do any of these."""

_READINGS: dict[str, Reading] = {
    "jest": "regex",
    "playwright": "regex",
    "react-scripts": "regex",
    "vitest": "substring",
    "ava": "glob",
    "mocha": "path",  # It takes a name for a glob only where no file has that name.
    "go": "path",
    "gotestsum": "path",
}
_PACKAGE_MANAGERS = ("npm", "yarn", "pnpm")
_VERBS = ("run", "run-script", "exec", "dlx")
_HARMLESS_OPTIONS = ("--", "-s", "--silent", "-y", "--yes")  # Others may choose another package's script.
_MOST_SCRIPTS = 8  # Scripts may call one another in a circle.

_VERSION_OR_ENDING = re.compile(r"@.*|\.[cm]?js$")
_LINE = re.compile(r"(:\d+){1,2}$")  # As in `a.spec.ts:12`.
_JAVASCRIPT = re.compile(r"\.([cm]?[jt]sx?|vue|svelte|coffee)(:\d+){0,2}$", re.IGNORECASE)
# A dot is left as it is, since it matches itself. What else it matches goes to the same shard.
_SPECIAL_IN_A_REGEX = re.compile(r"[][(){}*?+|^$\\]|^-")
_SPECIAL_IN_A_GLOB = re.compile(r"[][{}*?\\]|[@+!]\(|\(.*\||^!")
_SPECIAL_IN_EITHER = re.compile(r"[][(){}*?+|^$\\]|^!")
_GETS_QUOTES = re.compile(r"""[\s"#$&'()*;<>?\\`|~]""")
_BRACE_LIST = re.compile(r"\{.*(,|\.\.).*\}")
_SAY_HOW = "Call jest, vitest or playwright directly, or say how names are read with --read-as."


def _calls(words: Sequence[str]) -> list[tuple[str, ...]]:
    """The runner's line, and what each launcher or script on the way makes of it. The last is the runner's own."""
    calls = [tuple(words)]
    while len(calls) <= _MOST_SCRIPTS and (inner := _inner_call(unwrapped(calls[-1]))):
        calls.append(inner)
    return calls


def runner_call(words: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The runner's program, and all its arguments. `words` are those of the runner's line."""
    program, *arguments = unwrapped(_calls(words)[-1])
    return _VERSION_OR_ENDING.sub("", Path(program).name), tuple(arguments)


def reading_of(words: Sequence[str]) -> Reading | None:
    program, call = runner_call(words)
    if program == "node" and "--test" in call:
        return "glob"
    if program not in _READINGS:
        return None
    if {"--runTestsByPath", "--run-tests-by-path"} & set(call):
        return "path"
    if "{}" in call and call[call.index("{}") - 1] in TAKE_EXACT_NAMES:
        return "path"
    return _READINGS[program]


def _inner_call(call: tuple[str, ...]) -> tuple[str, ...]:
    """What a launcher or a package's script runs. Nothing, if the call is neither."""
    program = Path(call[0]).name
    if program in ("bunx", "cross-env"):
        return past_options(call[1:], set())
    if program == "node":
        # A script of the project's own may do anything, whatever its name.
        script = past_options(call[1:], set())
        return script if script and "node_modules/" in script[0] else ()
    if program not in _PACKAGE_MANAGERS:
        return ()
    words = list(call[1:])
    if program == "npm":
        # npm keeps each option before `--` for itself. yarn and pnpm may pass even the `--` on.
        dashes = words.index("--") if "--" in words else len(words)
        own = [word for word in words[:dashes] if word not in _HARMLESS_OPTIONS]
        if any(word.startswith("-") for word in own):
            return ()
        words = own + words[dashes + 1 :]
    words = list(dropwhile(_HARMLESS_OPTIONS.__contains__, words))
    verb = words.pop(0) if words and words[0] in _VERBS else ""
    words = list(dropwhile(_HARMLESS_OPTIONS.__contains__, words))
    if not words or words[0].startswith("-"):
        return ()
    if verb in ("exec", "dlx"):
        return tuple(words)
    return (*_script_call(words[0]), *words[1:])


def _script_call(name: str) -> tuple[str, ...]:
    """The last call of the script, which gets the arguments. With no such script, yarn and pnpm run a program."""
    try:
        return shell.calls(in_package("scripts")[name])[-1].words
    except (ValueError, LookupError, TypeError):
        return (name,)


def refuse_what_a_shell_expands(words: Sequence[str], listing: Listing) -> None:
    """npm, npx and yarn hand their arguments to a shell, and do not quote one for its brackets or braces."""
    if not any(Path(word).name in ("npm", "npx", "yarn") for call in _calls(words) for word in call):
        return
    for name, word in listing.items():
        if _GETS_QUOTES.search(word):
            continue
        # A glob that matches nothing stays as it is.
        if _BRACE_LIST.search(word) or ("[" in word and set(glob.glob(word)) - {word}):  # noqa: PTH207
            hint = "Call the runner directly, as in node_modules/.bin/mocha, or rename the file."
            raise InputError(f"the shell that npm or yarn starts would expand {name!r} to other names", hint=hint)


def words_for_runner(listing: Listing, reading: Reading | None) -> Listing:
    """Spells each name so that it matches its own file. Every job looks at every name, so all refuse or none does."""
    return {name: _word_for(name, word, reading) for name, word in listing.items()}


def _word_for(name: str, word: str, reading: Reading | None) -> str:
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
