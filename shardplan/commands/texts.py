"""Reads the checkout's files as text, Python or INI. A file that cannot be read is never an error."""

import ast
import configparser
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from shardplan.files import MIB

_LONGEST_SCRIPT = MIB
_MOST_SEARCHED = 4 * MIB
_WORD = re.compile(r"[\w./=-]+")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def read_script(path: Path | None) -> str | None:
    """The whole of a file that is to be followed. None if it is absent, unreadable, too large or no text."""
    data = _start_of(path, _LONGEST_SCRIPT + 1) if path else None
    if data is None or len(data) > _LONGEST_SCRIPT or b"\0" in data:
        return None
    return data.decode(errors="replace").replace("\r\n", "\n")


def text_of(path: Path) -> str:
    """As much of a file as is worth searching."""
    data = _start_of(path, _MOST_SEARCHED) or b""
    return data.decode(errors="replace")


def _start_of(path: Path, size: int) -> bytes | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return None


def parse_python(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def parse_ini(text: str) -> configparser.ConfigParser | None:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read_string(text)
    except configparser.Error:
        return None
    return config


def without_comments(code: str) -> str:
    """Shell or a task file, for searching. Continued lines are joined."""
    return re.sub(r"(?m)(^|\s)#.*", "", code.replace("\\\n", " "))


def without_braces(pattern: str) -> Iterator[str]:
    """`*.{xml,html}` as its two spellings. Each pair of braces multiplies them, so take only so many."""
    pending = [pattern]
    while pending:
        spelling = pending.pop()
        if braces := _BRACES.search(spelling):
            for word in reversed(braces[1].split(",")):
                pending.append(spelling[: braces.start()] + word + spelling[braces.end() :])
        else:
            yield spelling


def line_like(command: str, text: str) -> int:
    """The line of a task file that a command most likely came from, now that its variables are filled in."""
    words = set(_WORD.findall(command))
    scores = [(len(own & words), -len(own - words)) for own in _words_by_line(text)]
    return 1 + scores.index(max(scores))


@lru_cache(maxsize=8)
def _words_by_line(text: str) -> list[set[str]]:
    return [set(_WORD.findall(line.partition("#")[0])) for line in text.split("\n")]
