"""The YAML comments that shardplan keeps in a sharded step. They come and go with its sharding.

They are no shell comments, since some runners of vLLM's put a step's commands on one line.
"""

import re
from typing import NamedTuple

from shardplan.yamltree import Document, Node

HEADING = (
    "# shardplan wrote the shell round these commands, to run each test on one shard. "
    "To add a test, add its plain command and run `shardplan balance --write`."
)
_BEFORE_AN_ORIGINAL = "  # unsharded: "

_BREAK = "(?:\r\n|[\r\n\x85\u2028\u2029])"
_REST = "[^\r\n\x85\u2028\u2029]*"
_HEADING_LINE = re.compile(rf"{_BREAK} *{re.escape(HEADING)}")
_ORIGINAL = re.compile(rf" ? # unsharded: ({_REST})")
_RAISED = re.compile(r"; shardplan raised it to (\d{1,9})\s*\Z")
_KEY_LINE = re.compile(rf"(?P<above>(?:{_BREAK} *#{_REST})*)(?P<opening>{_BREAK} *)(?P<line>{_REST})")
_REST_OF_LINE = re.compile(_REST)


class Notes(NamedTuple):
    """What should stand by one key of a block mapping. None leaves it as it is."""

    heading: bool | None = None
    original: str | None = None  # How the unsharded step has the value. An empty text takes the note away.


def has_heading(document: Document, mapping: Node) -> bool:
    return document.text.find(HEADING, mapping.start, mapping.end) >= 0


def original_of(document: Document, mapping: Node, key: str) -> str:
    """What the note beside one of the mapping's own keys says, if there is one."""
    return _RAISED.sub("", _whole_note(document, mapping, key))


def with_raise(note: str, minutes: int) -> str:
    """By this, a longer timeout of ours can be told from one that a person found necessary."""
    return f"{note}; shardplan raised it to {minutes}"


def raise_of(document: Document, mapping: Node, key: str) -> int | None:
    raised = _RAISED.search(_whole_note(document, mapping, key))
    return int(raised[1]) if raised else None


def _whole_note(document: Document, mapping: Node, key: str) -> str:
    pair = mapping.real.entries.get(key)
    line = _REST_OF_LINE.match(document.text, pair.key.end) if pair and not mapping.real.style else None
    note = line and _ORIGINAL.search(line[0])
    return note[1].strip() if note else ""


def with_notes(pair: str, notes: Notes) -> str:
    """`pair` is a key and its value, from the line break before the comments above them."""
    parts = _KEY_LINE.match(pair)
    assert parts
    above, opening, line = parts.group("above", "opening", "line")
    if notes.heading:
        above += opening + HEADING
    if notes.original is not None:
        line = without_original(line)
    if notes.original:
        line += _BEFORE_AN_ORIGINAL + notes.original
    return above + opening + line + pair[parts.end() :]


def without_heading(text: str) -> str:
    return _HEADING_LINE.sub("", text)


def without_original(line: str) -> str:
    return _ORIGINAL.sub("", line)
