"""Reads YAML as a tree that remembers where each node is written."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from shardplan.errors import InputError
from shardplan.files import MIB, conflict_line, read_utf8
from shardplan.yamltext.builder import build
from shardplan.yamltext.lines import commonest_break, line_number, with_plain_breaks
from shardplan.yamltext.node import Node

__all__ = ["MAX_BYTES", "Document", "Node", "load", "parse"]

# The tree takes many times the file's size in memory, so a file that is no pipeline is stopped early.
MAX_BYTES = 32 * MIB

_BOM = "\ufeff"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


@dataclass(frozen=True)
class Document:
    path: Path
    text: str  # without the BOM, so that offsets are exact
    bom: str
    root: Node | None
    allow_repeats: bool = False  # as it was parsed, so that an edited text can be parsed the same way

    @cached_property
    def newline(self) -> str:
        """The line break that new lines get."""
        return commonest_break(self.text)

    @cached_property
    def text_with_plain_breaks(self) -> str:
        return with_plain_breaks(self.text)

    def place(self, node: Node) -> str:
        return f"{self.path}:{node.line}"


def load(path: Path, *, allow_repeats: bool = False) -> Document:
    return parse(read_utf8(path, MAX_BYTES), path, allow_repeats=allow_repeats)


def parse(text: str, path: Path, *, allow_repeats: bool = False) -> Document:
    """With `allow_repeats`, a mapping may repeat a key or `<<`, as the Buildkite agent lets it."""
    body = text.lstrip(_BOM)
    bom = text[: len(text) - len(body)]
    try:
        root = build(yaml.parse(body, Loader=_LOADER), path, allow_repeats=allow_repeats)
    except yaml.MarkedYAMLError as error:
        if marker_line := conflict_line(body):
            raise InputError("has a merge conflict", place=f"{path}:{marker_line}", hint="Resolve it.") from error
        raise _syntax_error(error, path) from error
    except yaml.YAMLError as error:
        control = _CONTROL_CHARACTER.search(body)
        line = line_number(body, control.start()) if control else 1
        raise InputError("holds a control character", place=f"{path}:{line}", hint="Remove it.") from error
    return Document(path, body, bom, root, allow_repeats)


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> InputError:
    message = f"is not valid YAML: {error.problem}"
    if error.context_mark:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    mark = error.problem_mark or error.context_mark
    place = f"{path}:{mark.line + 1}" if mark else path
    return InputError(message, place=place, hint="Check the indentation and quotes there.")
