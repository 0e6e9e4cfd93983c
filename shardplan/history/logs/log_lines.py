"""Streams a job log and picks out the few lines that matter, each with its time.

Regular expressions run over whole chunks, so the other lines never reach Python.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from shardplan.files import MIB
from shardplan.history.logs import log_stamps as stamps
from shardplan.history.logs.log_claims import CLAIM_START
from shardplan.history.logs.pytest_output import LINE_STARTS
from shardplan.pipeline import command_headers

MAX_LINE_BYTES = 256 * 1024  # Of a longer line, both ends are read.
MAX_ECHO_BYTES = MIB
MARKER_START = "+++ shardplan run "

# Up to three colours. Nested choices are twice as fast here as a counted repeat.
_COLOURS = rb"(?:\x1b\[[0-9;]*m(?:\x1b\[[0-9;]*m(?:\x1b\[[0-9;]*m|)|)|)"
_AGENT_LINE_STARTS = rb"~~~ |\xf0\x9f\x9a\xa8 Error|# Received cancel|shardplan-manifest |\x22?shardplan job "
_CHECKED_OUT = rb"HEAD is now at "
_BLANK_LINE_ABOVE = re.compile(rb"\n\x1b_bk;t=(\d{1,15})\x07\r*\n(?:\x1b_bk;t=\d+\x07-[^\n]*\n)*\Z")
_BLANK_LINE_WITHIN_BYTES = 1024  # Room for the few `--- generated file ---` lines that may come between.
# As with a header, it may come in mid-line, and one that follows a quote is the command that will print it.
_CLAIM = re.compile(rf"""{CLAIM_START}(?<!["']{CLAIM_START})""".encode())
# What mpirun's --tag-output and torchrun's --tee put before each piece that a rank prints, in mid-line too.
_RANK_TAG = re.compile(rb"\[(?:\d+,\d+\]<std(?:out|err)>|(?:rank|default)\d+\]): ?")
_ECHO_FOLLOWS = ("~~~ Running commands", "~~~ Running script")
_ECHO_ENDS = ("+++", "---", "~~~", "===")
_AGENTS_TRAP = "trap 'kill -- $$' INT TERM QUIT; "


class Line(NamedTuple):
    time: float | None
    text: str
    blank_line_at: float | None = None  # The time of an empty line just above a `===` rule.


class _Patterns(NamedTuple):
    stamped_line: re.Pattern[bytes]
    other_line: re.Pattern[bytes]  # With the older stamp, or with none.
    header: re.Pattern[bytes]


def header_starts() -> tuple[str, ...]:
    """How the lines that announce a command begin: our marker, and each dialect's header."""
    return (MARKER_START, *(header.start for header in command_headers()))


@cache
def _patterns() -> _Patterns:
    line_starts = b"|".join([_AGENT_LINE_STARTS, _CHECKED_OUT, LINE_STARTS])
    # The look-ahead turns away indented lines and `(worker pid=1)` prefixes before any alternative is tried.
    text = _COLOURS + rb"(?=[^\s(\x1b])(?:" + line_starts + b")"
    return _Patterns(
        stamped_line=re.compile(rb"\n\x1b_bk;t=\d+\x07" + text),
        other_line=re.compile(rb"\n(?:\[20\d\d-[\d:.TZ+-]{14,34}\] |)" + text),
        header=_header_pattern(header_starts()),
    )


def _header_pattern(starts: tuple[str, ...]) -> re.Pattern[bytes]:
    """Matches in mid-line too, since the last command's output may not have ended its line."""
    # `re` searches fast only for a pattern that begins with literal text.
    shared = os.path.commonprefix(starts)  # noqa: RUF071
    rests = "|".join(re.escape(start.removeprefix(shared)) for start in starts)
    # A header that follows a quote is the `echo` that will print it.
    not_quoted = rf"""(?<!["']{re.escape(shared)})"""
    return re.compile(f"{re.escape(shared)}{not_quoted}(?:{rests})".encode())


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
        first = next((line for line in lines if not stamps.plain(line).startswith("#")), b"")
        if not stamps.plain(first).startswith("$ "):
            return ""
        script = [stamps.plain(first).removeprefix("$ ").removeprefix(_AGENTS_TRAP)]
        printed_at = stamps.stamp_of(first)
        for line in lines:
            text = stamps.plain(line)
            if stamps.stamp_of(line) not in (None, printed_at) or text.startswith(_ECHO_ENDS):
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
            text = stamps.plain(raw)
            if not self._echo and text.startswith(_ECHO_FOLLOWS):
                self._echo += block[start : start + MAX_ECHO_BYTES]
            blank_line_at = _time_of_blank_line_above(block, start) if text.startswith("=") else None
            self._gave_a_line = True
            yield Line(self.last, text, blank_line_at)
        self._advance(block, searched_to, len(block))

    def _find_first_stamp(self, block: bytes) -> None:
        found = stamps.STAMP.search(block) or stamps.OLD_STAMP.search(block)
        self._has_old_stamps = found is not None and found.re is stamps.OLD_STAMP
        self.first = stamps.epoch_seconds(found[1]) if found else None
        self.last = self.first

    def _room_for_stamp(self, line: bytes) -> int:
        if self._has_old_stamps:
            return len(stamps.OLD_STAMP_OPENING) - 1  # Any more could reach the stamp after a short line.
        return stamps.STAMP_BYTES if line.startswith(stamps.STAMP_OPENING) else 0

    def _advance(self, block: bytes, start: int, end: int) -> None:
        """Moves the clock to the last stamp that starts in the span. A clock that was set back stands still."""
        if self.first is None:
            return
        opening = stamps.OLD_STAMP_OPENING if self._has_old_stamps else stamps.STAMP_OPENING
        pattern = stamps.OLD_STAMP if self._has_old_stamps else stamps.STAMP
        while (end := block.rfind(opening, start, end)) >= 0:
            found = pattern.match(block, end)
            seconds = stamps.epoch_seconds(found[1]) if found else None
            if seconds is not None:
                self.last = max(self.last or 0.0, seconds)
                return


def _starts_of_lines_that_matter(block: bytes) -> list[int]:
    patterns = _patterns()
    starts = {found.start() + 1 for found in patterns.stamped_line.finditer(block)}
    # The agent stamps every line, so a large log's middle is spared the search for unstamped ones.
    if len(block) < MIB // 2 or stamps.STAMP_OPENING not in block:
        starts.update(found.start() + 1 for found in patterns.other_line.finditer(block))
    starts.update(found.start() for found in patterns.header.finditer(block))
    if CLAIM_START.encode() in block:
        starts.update(found.start() for found in _CLAIM.finditer(block))
    return sorted(starts)


def _line_at(block: bytes, start: int) -> bytes:
    limit = start + MAX_LINE_BYTES
    end = block.find(b"\n", start, limit)
    return block[start:end] if end >= 0 else block[start:limit]


def _time_of_blank_line_above(block: bytes, start: int) -> float | None:
    blank = _BLANK_LINE_ABOVE.search(block, max(start - _BLANK_LINE_WITHIN_BYTES, 0), start)
    return stamps.epoch_seconds(blank[1]) if blank else None


def _without_middle(line: bytes) -> bytes:
    """Both ends of a very long line, and the last stamp of what is dropped."""
    if len(line) <= MAX_LINE_BYTES:
        return line
    half = MAX_LINE_BYTES // 2
    last_stamp_at = line.rfind(stamps.STAMP_OPENING, half, len(line) - half + stamps.STAMP_BYTES)
    stamp = stamps.STAMP.match(line, max(last_stamp_at, 0))
    return line[:half] + b" " + (stamp[0] if stamp else b"") + line[-half:]
