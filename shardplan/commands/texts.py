"""Reads the checkout's files as text, Python or INI. A file that cannot be read is never an error."""

import ast
import configparser
import os
import re
import stat
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from shardplan.files import MIB

_LONGEST_SCRIPT = MIB
_MOST_SEARCHED = 4 * MIB
_WORD = re.compile(r"[\w./=-]+")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")

Reader = TypeVar("Reader", bound=Callable[..., Any])
_REMEMBERED: dict[tuple[object, ...], Any] = {}


def remembered(read: Reader) -> Reader:
    """Hundreds of commands ask about the same files, so each answer is kept until the pipelines are read again."""

    @wraps(read)
    def remembering(*arguments: object) -> Any:
        key = (read, os.getcwd(), *arguments)  # noqa: PTH109, a Path would cost more than most answers
        try:
            return _REMEMBERED[key]
        except KeyError:
            pass
        answer = _REMEMBERED[key] = read(*arguments)
        return answer

    return cast(Reader, remembering)


def forget_the_checkout() -> None:
    _REMEMBERED.clear()


def read_script(path: Path | None) -> str | None:
    """The whole of a file that is to be followed. None if it is absent, unreadable, too large or no text."""
    data = _start_of(path, _LONGEST_SCRIPT + 1) if path else None
    if data is None or len(data) > _LONGEST_SCRIPT or b"\0" in data:
        return None
    return data.decode(errors="replace").replace("\r\n", "\n")


def text_of(path: Path | str) -> str:
    """As much of a file as is worth searching."""
    return bytes_of(path).decode(errors="replace")


def bytes_of(path: Path | str) -> bytes:
    return _start_of(path, _MOST_SEARCHED) or b""


def _start_of(path: Path | str, size: int) -> bytes | None:
    """It is asked for thousands of files, so it makes no Path."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            return None
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall() if status.st_size <= size else file.read(size)
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=32)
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
