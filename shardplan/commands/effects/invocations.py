"""Reads from a call's words what it hands over to: a script, some code, another program or a task."""

import re
from pathlib import Path
from posixpath import basename, dirname
from typing import NamedTuple

from shardplan.commands.effects import programs
from shardplan.commands.effects.make import make_tasks
from shardplan.commands.effects.nox import nox_tasks
from shardplan.commands.effects.npm import PACKAGE_MANAGERS, npm_tasks
from shardplan.commands.effects.scope import UNKNOWN, Scope
from shardplan.commands.effects.tasks import CannotSee, Tasks
from shardplan.commands.effects.tox import tox_tasks
from shardplan.commands.shell import Call
from shardplan.commands.shell.programs import past_options, unwrapped

_SHELL_OPTIONS_WITH_A_VALUE = {"-o", "-eo", "-euo", "-exo", "-euxo", "-O"}
_INSTALLED_PROGRAMS_FOLDER = re.compile(r"(.*/)?\.?s?bin")


class Given(NamedTuple):
    """What an interpreter is given: a script with its arguments, or code. With neither, it reads a pipe."""

    script: str = ""
    arguments: tuple[str, ...] = ()
    code: str | None = None


def program_words(words: tuple[str, ...], scope: Scope) -> tuple[str, ...]:
    """The words from the real program on, with a variable in the program's place filled in where it is known."""
    words = unwrapped(words)
    if "$" in words[0]:
        expanded = scope.expand(words[0])
        if "$" in expanded and words[1:2] == ("-m",):
            expanded = "python"
        words = unwrapped((*(expanded.split() or [words[0]]), *words[1:]))
    while words[0] in ("command", "builtin") and len(words) > 1:
        words = ("which",) if words[1] in ("-v", "-V") else unwrapped(words[1:])
    return words


def is_script(program: str, scope: Scope) -> bool:
    """Whether it is a file to read, and not an installed program that is named by its path."""
    if "/" not in program:
        return program.endswith((".sh", ".py"))
    name = basename(program)
    if name in programs.TOOL_WRAPPERS:
        return False
    if not _INSTALLED_PROGRAMS_FOLDER.fullmatch(dirname(program)):
        return True
    if name in programs.RUNNERS or name in ("pip", "pip3", "tox", "nox", "coverage", "rails"):
        return False
    # `bin/test` is the project's own script, while `/usr/bin/test` is not.
    return scope.locate(program) is not None


def is_activation_script(word: str, path: Path | None) -> bool:
    """Whether it is the script that Python writes into a virtual environment."""
    if not word.endswith("/bin/activate"):
        return False
    return path is None or not path.exists() or (path.parent.parent / "pyvenv.cfg").exists()


def is_django_test(script: str, arguments: tuple[str, ...]) -> bool:
    return basename(script) == "manage.py" and arguments[:1] == ("test",)


def language_of(script: str) -> str:
    """By its first line. A file with no `#!` is run by the shell."""
    first_line = script.partition("\n")[0]
    if not first_line.startswith("#!") or re.search(r"\b(ba|da|z)?sh\b", first_line):
        return "shell"
    return "python" if "python" in first_line else "other"


def given_to_interpreter(arguments: tuple[str, ...], call: Call) -> Given:
    for at, word in enumerate(arguments[:-1]):
        if re.fullmatch(r"-[a-z]*c", word):
            return Given(code=arguments[at + 1])
        if not word.startswith("-") and arguments[at - 1] not in _SHELL_OPTIONS_WITH_A_VALUE:
            break
    rest = past_options(arguments, _SHELL_OPTIONS_WITH_A_VALUE)
    if rest and "-" not in arguments[:1]:
        return Given(rest[0], rest[1:])
    bodies = [redirection.body for redirection in call.redirections if redirection.body is not None]
    return Given(code=bodies[0] if bodies else None)


def launched(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """The program that a launcher such as torchrun starts. Its own options, and their values, come first."""
    for at, word in enumerate(arguments):
        if word.endswith(".py") and not word.startswith("-"):
            return ("python", *arguments[at:])
        if basename(word) in programs.RUNNERS or word.endswith(".sh"):
            return arguments[at:]
    raise CannotSee("launches a program that could be a test or set-up")


def executed_by_find(arguments: tuple[str, ...]) -> tuple[str, ...]:
    places = [at for at, word in enumerate(arguments) if word in ("-exec", "-execdir", "-ok", "-okdir")]
    if len(places) > 1:
        raise CannotSee("has `find` run several programs")
    return arguments[places[0] + 1 :] if places else ()


def tasks_of(name: str, arguments: tuple[str, ...], scope: Scope) -> Tasks | None:
    """What a task runner would run. None means that the call is the tool's own way to test. Raises CannotSee."""
    if name in ("make", "gmake"):
        return make_tasks(arguments, scope)
    if name == "tox":
        return tox_tasks(arguments, scope)
    if name == "nox":
        return nox_tasks(arguments, scope)
    if name in PACKAGE_MANAGERS:
        return npm_tasks(arguments, scope)
    if scope.script:
        raise CannotSee(f"runs `{name}` in {scope.script}, which could be a test or set-up")
    raise CannotSee("could be a test or set-up")


def follow_shell_state(name: str, arguments: tuple[str, ...], scope: Scope) -> None:
    if name in ("cd", "pushd", "popd"):
        _change_folder(name, [word for word in arguments if word not in ("--", "-P", "-L")], scope)
    elif name in ("export", "local", "readonly", "declare"):
        for word in arguments:
            if name == "local":
                scope.local_names |= {word.partition("=")[0]}
            if "=" in word:
                scope.assign(word)


def _change_folder(name: str, places: list[str], scope: Scope) -> None:
    if name == "pushd":
        scope.pushed_folders += (scope.folder,)
    if name == "popd" and scope.pushed_folders and not places:
        scope.go_to(scope.pushed_folders[-1])
        scope.pushed_folders = scope.pushed_folders[:-1]
    elif places == ["-"]:
        scope.go_to(scope.previous_folder)
    else:
        scope.enter(places[0] if len(places) == 1 and name != "popd" else UNKNOWN)


def errexit_set_by(arguments: tuple[str, ...]) -> bool | None:
    """Whether `set` with these arguments turns `-e` on or off. None if it does neither."""
    found = None
    for word, following in zip(arguments, (*arguments[1:], ""), strict=False):
        if re.fullmatch(r"[-+][a-zA-Z]+", word) and ("e" in word or following == "errexit"):
            found = word.startswith("-")
    return found


def _wrapper_words(call: Call) -> tuple[str, ...]:
    return call.words[: len(call.words) - len(unwrapped(call.words))]


def starts_in_another_folder(call: Call) -> bool:
    """Whether a wrapper changes the folder, as `env -C` and `uv run --directory` do."""
    return any(word.startswith(("-C", "--chdir", "--directory")) for word in _wrapper_words(call))


def with_own_variables(call: Call, scope: Scope) -> Scope:
    """The scope with the variables that are set for this call alone, before it or through `env`."""
    assignments = [word for word in (*call.assignments, *_wrapper_words(call)) if re.match(r"\w+=", word)]
    if not assignments:
        return scope
    inner = scope.subshell()
    for assignment in assignments:
        inner.variables.pop(assignment.partition("=")[0], None)
        inner.assign(assignment)
    return inner
