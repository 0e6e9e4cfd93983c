"""Streams a job log and picks out the few lines that matter, each with its time.

One regular expression runs over whole chunks, so the other lines never reach Python.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from shardplan.files import MIB

MAX_LINE_BYTES = 256 * 1024  # of a longer line, both ends are read
MAX_ECHO_BYTES = MIB

_STAMP_OPENING = b"\x1b_bk;t="
_STAMP = re.compile(rb"\x1b_bk;t=(\d{1,15})\x07")
_OLD_STAMP_TEXT = rb"\[(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d))\] "
_OLD_STAMP = re.compile(rb"\n" + _OLD_STAMP_TEXT)
_ESCAPES = re.compile(rb"\x1b_[^\x07\n]{0,64}\x07|\x1b\[[0-9;?]{0,32}[A-Za-z]|\r|\A" + _OLD_STAMP_TEXT)
_TEXT_THAT_MATTERS = (
    # Up to three colours. Nested choices are twice as fast here as a counted repeat.
    rb"(?:\x1b\[[0-9;]*m(?:\x1b\[[0-9;]*m(?:\x1b\[[0-9;]*m|)|)|)(?=[^\s(\x1b])"
    rb"(?:~~~ |=|PASSED|FAILED|SKIPPED|XFAIL|XPASS|ERROR(?:\x1b\[0m)?(?: +\[ *\d+%| [^\s:]+\.py|\s*\n)"
    rb"|\xf0\x9f\x9a\xa8 Error|# Received cancel|shardplan-manifest |created: \d|\d+ workers? \[|gw0 |\[gw\d"
    rb"|[^\s:\x1b]{1,300}(?:::|(?<=\.py) )"
    rb"|(?:[.FEsxXR](?:\x1b\[\d+m){0,4}){1,400} +(?:\x1b\[\d+m){0,4}\[ *\d+%\])"
)
_STAMPED_LINE = re.compile(rb"\n\x1b_bk;t=\d+\x07" + _TEXT_THAT_MATTERS)
_OTHER_LINE = re.compile(rb"\n(?:\[20\d\d-[\d:.TZ+-]{14,34}\] |)" + _TEXT_THAT_MATTERS)
# A command's header follows the last command's output directly if that did not end its line.
_HEADER = re.compile(rb"\+\+\+ (?<![\"']....)(?::test_tube: Command \(\d|shardplan run \w+ shard \d)")
_BLANK_ABOVE = re.compile(rb"\n\x1b_bk;t=(\d{1,15})\x07\r*\n(?:\x1b_bk;t=\d+\x07-[^\n]*\n)*\Z")
_ECHO_FOLLOWS = (b"~~~ Running commands", b"~~~ Running script")


class Line(NamedTuple):
    time: float | None
    text: str
    blank_line_at: float | None = None  # of an empty line just above a `===` rule


class LogLines:
    """Iterate once. Afterwards `first`, `last` and `echo` are set."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.first: float | None = None
        self.last: float | None = None
        self._echo = bytearray()
        self._old_form = False

    def __iter__(self) -> Iterator[Line]:
        rest = b"\n"
        for chunk in self._chunks:
            end = chunk.rfind(b"\n")
            if end < 0:
                rest = _without_middle(rest + chunk)
                continue
            yield from self._read_block(rest + chunk[: end + 1])
            rest = chunk[end:]
        yield from self._read_block(rest + b"\n")

    @property
    def echo(self) -> str:
        """The script, which the agent prints in one write before it runs it."""
        lines: list[str] = []
        printed_at = None
        for raw in bytes(self._echo).split(b"\n")[1:]:
            text, stamp = plain(raw), _STAMP.match(raw) or _OLD_STAMP.match(b"\n" + raw)
            if not lines and text.startswith("$ "):
                lines, printed_at = [text[2:]], stamp and stamp[1]
            elif lines and (not stamp or stamp[1] == printed_at) and not re.match(r"(\+\+\+|---|~~~|===)", text):
                lines.append(text)
            elif lines or not text.startswith("#"):
                break
        return re.sub(r"\Atrap 'kill -- \$\$' INT TERM QUIT; ", "", "\n".join(lines))

    def _read_block(self, block: bytes) -> Iterator[Line]:
        """`block` starts and ends with a line feed."""
        if self.first is None:
            found = _STAMP.search(block) or _OLD_STAMP.search(block)
            self._old_form = bool(found and found.re is _OLD_STAMP)
            self.first = self.last = _seconds(found[1]) if found else None
        if self._echo:
            self._echo += block[1 : 1 + MAX_ECHO_BYTES - len(self._echo)]
        starts = {found.start() + 1 for found in _STAMPED_LINE.finditer(block)}
        # The agent stamps every line, so a large log's middle is spared the search for unstamped ones.
        if len(block) < MIB // 2 or _STAMP_OPENING not in block:
            starts.update(found.start() + 1 for found in _OTHER_LINE.finditer(block))
        starts.update(found.start() for found in _HEADER.finditer(block))
        searched_to = 0
        for start in sorted(starts):
            end = block.find(b"\n", start, start + MAX_LINE_BYTES)
            raw = block[start : end if end >= 0 else start + MAX_LINE_BYTES]
            self._advance(block, searched_to, start + (40 if self._old_form else 24 * raw.startswith(_STAMP_OPENING)))
            searched_to = start
            text = plain(raw)
            if not self._echo and text.encode().startswith(_ECHO_FOLLOWS):
                self._echo += block[start : start + MAX_ECHO_BYTES]
            blank = _BLANK_ABOVE.search(block, max(start - 1024, 0), start) if text.startswith("=") else None
            yield Line(self.last, text, _seconds(blank[1]) if blank else None)
        self._advance(block, searched_to, len(block))

    def _advance(self, block: bytes, start: int, end: int) -> None:
        """Takes the last stamp that starts in the span. A clock that was set back stands still."""
        opening, stamp = (b"\n[20", _OLD_STAMP) if self._old_form else (_STAMP_OPENING, _STAMP)
        while (end := block.rfind(opening, start, end)) >= 0:
            if (found := stamp.match(block, end)) and (seconds := _seconds(found[1])) is not None:
                self.last = max(self.last or 0.0, seconds)
                return


def plain(raw: bytes) -> str:
    return _ESCAPES.sub(b"", raw).decode(errors="replace")


def has_timestamps(head: bytes) -> bool:
    return bool(_STAMP.search(head) or _OLD_STAMP.search(b"\n" + head))


def _seconds(stamp: bytes) -> float | None:
    if stamp.isdigit():
        return int(stamp) / 1000
    whole, fraction, zone = re.split(r"(\.\d+|)(?=Z|[+-]\d\d:\d\d$)", stamp.decode(), maxsplit=1)
    try:
        return datetime.fromisoformat(whole + zone.replace("Z", "+00:00")).timestamp() + float(fraction or 0)
    except ValueError:
        return None


def _without_middle(line: bytes) -> bytes:
    if len(line) <= MAX_LINE_BYTES:
        return line
    half = MAX_LINE_BYTES // 2
    stamp = _STAMP.match(line, max(line.rfind(_STAMP_OPENING, half, len(line) - half + 24), 0))
    return line[:half] + b" " + (stamp[0] if stamp else b"") + line[-half:]
