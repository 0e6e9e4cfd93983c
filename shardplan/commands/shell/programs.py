"""Finds the program behind wrappers such as `timeout`, `uv run` and `python -m`."""

import re
from posixpath import basename

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_ENDS_IN_MODULE_OPTION = re.compile(r"-[bBdEIOPqsSuv]+m")
_OPTION_OR_ASSIGNMENT = re.compile(r"-|\w+=")
# Each wrapper, with its options that take a value.
_WRAPPERS: dict[tuple[str, ...], set[str]] = {
    ("env",): {"-u", "-C"},
    ("time",): {"-f", "-o"},
    ("timeout",): {"-s", "-k", "--signal", "--kill-after"},
    ("nice",): {"-n"},
    ("nohup",): set(),
    ("sudo",): {"-u", "-g"},
    ("stdbuf",): set(),
    ("xvfb-run",): {"-s", "-n"},
    ("xargs",): {"-n", "-I", "-P", "-L", "-d"},
    ("uv", "run"): {"--with", "--extra", "--group", "--python", "-p", "--project", "--directory", "--package"},
    ("uvx",): {"--with", "--from", "--python"},
    ("poetry", "run"): set(),
    ("pipenv", "run"): set(),
    ("pdm", "run"): set(),
    ("hatch", "run"): set(),
    ("pixi", "run"): {"-e", "--environment"},
    ("conda", "run"): {"-n", "-p", "--name", "--prefix"},
    ("micromamba", "run"): {"-n", "-p", "--name", "--prefix"},
    ("coverage", "run"): {"--source", "--rcfile", "--data-file", "--omit", "--include"},
    ("mpi4py",): {"-rc"},
    ("bundle", "exec"): set(),
    ("npx",): {"-p"},
    ("pnpm", "exec"): set(),
}


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(basename(word)))


def unwrapped(words: tuple[str, ...]) -> tuple[str, ...]:
    """The words from the real program on. `python script.py` and `python -c` stay as they are.

    A wrapper that names no program, as in `xargs python -m`, is the program itself.
    """
    while words:
        name = basename(words[0])
        if is_python(name):
            own = ["-m" if _ENDS_IN_MODULE_OPTION.fullmatch(word) else word for word in words[1:2]]
            arguments = past_options((*own, *words[2:]), {"-W", "-X"}, stop_at=("-m", "-c"))
            wrapped = _module_call(arguments)
            if not wrapped:
                return ("python", *arguments)
        else:
            wrapped = _wrapped_call(name, words[1:])
            if not wrapped:
                return words
        words = wrapped
    return words


def past_options(words: tuple[str, ...], with_value: set[str], stop_at: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The words from the first that is neither an option, an option's value nor an assignment."""
    at = 0
    while at < len(words):
        word = words[at]
        if word.startswith(stop_at) or not _OPTION_OR_ASSIGNMENT.match(word):
            break
        at += 2 if word in with_value else 1
    return words[at:]


def _module_call(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """The module and its arguments, for `-m module` and `-mmodule`."""
    if not arguments or not arguments[0].startswith("-m"):
        return ()
    if arguments[0] == "-m":
        return arguments[1:]
    return (arguments[0].removeprefix("-m"), *arguments[1:])


def _wrapped_call(name: str, arguments: tuple[str, ...]) -> tuple[str, ...]:
    """What a wrapper runs. Nothing, if the program is no wrapper."""
    if (name,) in _WRAPPERS:
        wrapped = past_options(arguments, _WRAPPERS[(name,)])
        if name == "timeout":
            return wrapped[1:]  # The duration comes first.
        return wrapped
    with_verb = (name, *arguments[:1])
    if with_verb in _WRAPPERS:
        return past_options(arguments[1:], _WRAPPERS[with_verb])
    return ()
