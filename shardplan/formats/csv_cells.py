"""Reads the cells that every kind of CSV table shares."""

import re
import unicodedata
from collections.abc import Callable
from typing import TypeVar

from shardplan.errors import InputError
from shardplan.formats.csv_rows import Row
from shardplan.ingest.when import commit_in, day_in
from shardplan.model.job import State

_STATES: dict[str, State] = {
    **dict.fromkeys(["", "passed", "pass"], "passed"),
    **dict.fromkeys(["failed", "fail", "broken", "error", "softfail", "softfailed"], "failed"),
    **dict.fromkeys(["canceled", "cancelled", "canceling", "skipped", "expired"], "canceled"),
    **dict.fromkeys(["timedout", "timeout", "timingout"], "timed_out"),
}
_BUILD_NUMBER = re.compile(r"#?(\d+)(?:[.,]0+)?")  # A spreadsheet may save 101 as 101.0.
_GROUPED_BY_BLANKS = re.compile(r"\d{1,3}( \d{3})+")  # 62 613

_Meaning = TypeVar("_Meaning")


def choice_in(row: Row, column: str, known: dict[str, _Meaning], names: str) -> _Meaning:
    given = row.get(column)
    word = given if given in known else re.sub(r"[-_ ]", "", given.lower())
    if word not in known:
        raise InputError(f"unknown {column} {given!r}", place=row.place, hint=f"Write {names}.")
    return known[word]


def state_in(row: Row) -> State:
    return choice_in(row, "state", _STATES, "passed, failed, canceled or timed_out")


def build_in(row: Row) -> str:
    text = unicodedata.normalize("NFKC", row.get("build"))
    if _GROUPED_BY_BLANKS.fullmatch(text):
        text = text.replace(" ", "")
    number = _BUILD_NUMBER.fullmatch(text)
    return number[1] if number else row.get("build")


class CommitsAndDates:
    """Reads those two columns. A cell that cannot be read is left out, with one warning for its column."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._columns_warned_of: set[str] = set()

    def commit(self, row: Row) -> str:
        return self._read(row, "commit", commit_in, "as git's hash")

    def date(self, row: Row) -> str:
        return self._read(row, "date", day_in, "as 2026-03-09")

    def _read(self, row: Row, column: str, read: Callable[[str], str], form: str) -> str:
        text = row.get(column)
        if not text:
            return ""
        value = read(text)
        if not value and column not in self._columns_warned_of:
            self._columns_warned_of.add(column)
            self._warn(f"{row.place}: the {column} {text[:60]!r} is left out, with any like it; write it {form}")
        return value


def is_total(row: Row, name_column: str) -> bool:
    """Whether it is the row of sums that a spreadsheet puts under a table."""
    first_cell = next(filter(None, row.cells.values()), "")
    return first_cell.lower() in ("total", "sum") and not (row.get("build") and row.get(name_column))
