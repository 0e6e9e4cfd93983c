"""Finds the program behind wrappers such as `timeout`, `uv run` and `python -m`."""

import re
from posixpath import basename

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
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
    ("bundle", "exec"): set(),
    ("npx",): {"-p"},
    ("pnpm", "exec"): set(),
}


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(basename(word)))


def unwrapped(words: tuple[str, ...]) -> tuple[str, ...]:
    """The words from the real program on. `python script.py` and `python -c` stay as they are."""
    while words:
        name = basename(words[0])
        if is_python(name):
            rest = past_options(words[1:], {"-W", "-X"}, stop_at=("-m", "-c"))
            if not rest or not rest[0].startswith("-m"):
                return ("python", *rest)
            words = rest[1:] if rest[0] == "-m" else (rest[0][2:], *rest[1:])
            continue
        wrapper = next((key for key in ((name,), (name, *words[1:2])) if key in _WRAPPERS), None)
        rest = past_options(words[len(wrapper) :], _WRAPPERS[wrapper]) if wrapper else ()
        if name == "timeout":
            rest = rest[1:]
        if not rest:
            break
        words = rest
    return words


def past_options(words: tuple[str, ...], with_value: set[str], stop_at: tuple[str, ...] = ()) -> tuple[str, ...]:
    at = 0
    while at < len(words) and not words[at].startswith(stop_at) and re.match(r"-|\w+=", words[at]):
        at += 2 if words[at] in with_value else 1
    return words[at:]
