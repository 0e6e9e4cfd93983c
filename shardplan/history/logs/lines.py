"""Streams a job log and picks out the few lines that matter, each with its time.

Buildkite's agent starts each line with `ESC _bk;t=MILLISECONDS BEL`. Its older form is `[2024-01-01T00:00:00Z] `.
Regular expressions run over whole chunks, so the other lines never reach Python.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from shardplan.files import MIB
from shardplan.history.logs import pytest_output
from shardplan.history.logs.parsing import moment_in
from shardplan.pipeline import COMBINATION_START, command_headers

MAX_LINE_BYTES = 256 * 1024  # Of a longer line, both ends are read.
MAX_ECHO_BYTES = MIB
MARKER_START = "+++ shardplan run "
CLAIM_START = "shardplan claim "

_STAMP_OPENING = b"\x1b_bk;t="
_STAMP = re.compile(rb"\x1b_bk;t=(\d{1,15})\x07")
_STAMP_BYTES = 24  # The longest that _STAMP matches, and one to spare.
_OLD_STAMP_OPENING = b"\n[20"
_OLD_STAMP_TEXT = rb"\[(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d))\] "
_OLD_STAMP = re.compile(rb"\n" + _OLD_STAMP_TEXT)
_ESCAPES = re.compile(rb"\x1b_[^\x07\n]{0,64}\x07|\x1b\[[0-9;?]{0,32}[A-Za-z]|\r|\A" + _OLD_STAMP_TEXT)

# Up to three colours. Nested choices are twice as fast here as a counted repeat.
_COLOURS = rb"(?:\x1b\[[0-9;]*m(?:\x1b\[[0-9;]*m(?:\x1b\[[0-9;]*m|)|)|)"
_AGENT_LINE_STARTS = (
    rb"~~~ |\xf0\x9f\x9a\xa8 Error|# Received cancel|shardplan-manifest |\x22?shardplan (?:job|combination) "
)
_LINE_STARTS = b"|".join([_AGENT_LINE_STARTS, b"HEAD is now at ", pytest_output.LINE_STARTS])
# The look-ahead turns away indented lines and `(worker pid=1)` prefixes before any alternative is tried.
_WANTED_TEXT = _COLOURS + rb"(?=[^\s(\x1b])(?:" + _LINE_STARTS + b")"
_STAMPED_LINE = re.compile(rb"\n\x1b_bk;t=\d+\x07" + _WANTED_TEXT)
_OTHER_LINE = re.compile(rb"\n(?:\[20\d\d-[\d:.TZ+-]{14,34}\] |)" + _WANTED_TEXT)  # With the older stamp, or none.
_BLANK_LINE_ABOVE = re.compile(rb"\n\x1b_bk;t=(\d{1,15})\x07\r*\n(?:\x1b_bk;t=\d+\x07-[^\n]*\n)*\Z")
_BLANK_LINE_WITHIN_BYTES = 1024  # Room for the few `--- generated file ---` lines that may come between.
# What mpirun's --tag-output and torchrun's --tee put before each piece that a rank prints, in mid-line too.
_RANK_TAG = re.compile(rb"\[(?:\d+,\d+\]<std(?:out|err)>|(?:rank|default)\d+\]): ?")
_ECHO_FOLLOWS = ("~~~ Running commands", "~~~ Running script")
# A job's first output may have the same stamp as its script.
_ECHO_ENDS = ("+++", "---", "~~~", "===", COMBINATION_START, "shardplan job ", '"shardplan job ')
_AGENTS_TRAP = "trap 'kill -- $$' INT TERM QUIT; "


class Line(NamedTuple):
    time: float | None
    text: str
    blank_line_at: float | None = None  # The time of an empty line just above a `===` rule.


def plain(line: bytes) -> str:
    """The line without its stamps, colours and carriage returns."""
    return _ESCAPES.sub(b"", line).decode(errors="replace")


def has_timestamps(head: bytes) -> bool:
    return bool(_STAMP.search(head) or _OLD_STAMP.search(b"\n" + head))


def header_starts() -> tuple[str, ...]:
    """How the lines that announce a command begin: our marker, and each dialect's header."""
    return (MARKER_START, *(header.start for header in command_headers()))


class LogLines:
    """Iterate once. Afterwards `first`, `last` and `echo` are set."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.first: float | None = None
        self.last: float | None = None
        self._chunks = chunks
        self._echo = bytearray()
        self._has_old_stamps = False
        self._gave_a_line = False

    def __iter__(self) -> Iterator[Line]:
        unfinished = b"\n"
        for chunk in self._chunks:
            end = chunk.rfind(b"\n")
            if end < 0:
                unfinished = _without_middle(unfinished + chunk)
                continue
            yield from self._read_block(unfinished + chunk[: end + 1])
            unfinished = chunk[end:]
        yield from self._read_block(unfinished + b"\n")

    @property
    def echo(self) -> str:
        """The script, which the agent prints in one write before it runs it."""
        lines = iter(bytes(self._echo).split(b"\n")[1:])
        first = next((line for line in lines if not plain(line).startswith("#")), b"")
        if not plain(first).startswith("$ "):
            return ""
        script = [plain(first).removeprefix("$ ").removeprefix(_AGENTS_TRAP)]
        printed_at = _stamp_of(first)
        for line in lines:
            text = plain(line)
            if _stamp_of(line) not in (None, printed_at) or text.startswith(_ECHO_ENDS):
                break
            script.append(text)
        return "\n".join(script)

    def _read_block(self, block: bytes) -> Iterator[Line]:
        """`block` starts and ends with a line feed."""
        block = _RANK_TAG.sub(b"", block)
        # Once a line has gone out with no time, the log stays untimed. Later times could not be compared with it.
        if self.first is None and not self._gave_a_line:
            self._find_first_stamp(block)
        if self._echo:
            self._echo += block[1 : 1 + MAX_ECHO_BYTES - len(self._echo)]
        searched_to = 0
        for start in _starts_of_lines_that_matter(block):
            raw = _line_at(block, start)
            self._advance(block, searched_to, start + self._room_for_stamp(raw))
            searched_to = start
            text = plain(raw)
            if not self._echo and text.startswith(_ECHO_FOLLOWS):
                self._echo += block[start : start + MAX_ECHO_BYTES]
            blank_line_at = _time_of_blank_line_above(block, start) if text.startswith("=") else None
            self._gave_a_line = True
            yield Line(self.last, text, blank_line_at)
        self._advance(block, searched_to, len(block))

    def _find_first_stamp(self, block: bytes) -> None:
        found = _STAMP.search(block) or _OLD_STAMP.search(block)
        self._has_old_stamps = found is not None and found.re is _OLD_STAMP
        self.first = _epoch_seconds(found[1]) if found else None
        self.last = self.first

    def _room_for_stamp(self, line: bytes) -> int:
        if self._has_old_stamps:
            return len(_OLD_STAMP_OPENING) - 1  # Any more could reach the stamp after a short line.
        return _STAMP_BYTES if line.startswith(_STAMP_OPENING) else 0

    def _advance(self, block: bytes, start: int, end: int) -> None:
        """Moves the clock to the last stamp that starts in the span. A clock that was set back stands still."""
        if self.first is None:
            return
        opening = _OLD_STAMP_OPENING if self._has_old_stamps else _STAMP_OPENING
        pattern = _OLD_STAMP if self._has_old_stamps else _STAMP
        while (end := block.rfind(opening, start, end)) >= 0:
            found = pattern.match(block, end)
            seconds = _epoch_seconds(found[1]) if found else None
            if seconds is not None:
                self.last = max(self.last or 0.0, seconds)
                return


def _starts_of_lines_that_matter(block: bytes) -> list[int]:
    starts = {found.start() + 1 for found in _STAMPED_LINE.finditer(block)}
    # The agent stamps every line, so a large log's middle is spared the search for unstamped ones.
    if len(block) < MIB // 2 or _STAMP_OPENING not in block:
        starts.update(found.start() + 1 for found in _OTHER_LINE.finditer(block))
    starts.update(found.start() for found in _anywhere(*header_starts()).finditer(block))
    if CLAIM_START.encode() in block:
        starts.update(found.start() for found in _anywhere(CLAIM_START).finditer(block))
    return sorted(starts)


@cache
def _anywhere(*starts: str) -> re.Pattern[bytes]:
    """Matches in mid-line too, since the last command's output may not have ended its line."""
    # `re` searches fast only for a pattern that begins with literal text.
    common = os.path.commonprefix(starts)  # noqa: RUF071
    rests = "|".join(re.escape(start.removeprefix(common)) for start in starts)
    # One that follows a quote is the `echo` that will print it.
    not_quoted = rf"""(?<!["']{re.escape(common)})"""
    return re.compile(f"{re.escape(common)}{not_quoted}(?:{rests})".encode())


def _stamp_of(line: bytes) -> bytes | None:
    """The time at the line's start, as it is written."""
    found = _STAMP.match(line) or _OLD_STAMP.match(b"\n" + line)
    return found[1] if found else None


def _epoch_seconds(stamp: bytes) -> float | None:
    """None for a date that does not exist."""
    if stamp.isdigit():
        return int(stamp) / 1000
    moment = moment_in(stamp.decode())
    return moment.timestamp() if moment else None


def _line_at(block: bytes, start: int) -> bytes:
    limit = start + MAX_LINE_BYTES
    end = block.find(b"\n", start, limit)
    return block[start:end] if end >= 0 else block[start:limit]


def _time_of_blank_line_above(block: bytes, start: int) -> float | None:
    blank = _BLANK_LINE_ABOVE.search(block, max(start - _BLANK_LINE_WITHIN_BYTES, 0), start)
    return _epoch_seconds(blank[1]) if blank else None


def _without_middle(line: bytes) -> bytes:
    """Both ends of a very long line, and the last stamp of what is dropped."""
    if len(line) <= MAX_LINE_BYTES:
        return line
    half = MAX_LINE_BYTES // 2
    last_stamp_at = line.rfind(_STAMP_OPENING, half, len(line) - half + _STAMP_BYTES)
    stamp = _STAMP.match(line, max(last_stamp_at, 0))
    kept_stamp = stamp[0] if stamp else b""
    return line[:half] + b" " + kept_stamp + line[-half:]
