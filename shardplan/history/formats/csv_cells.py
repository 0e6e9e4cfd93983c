"""Reads the cells that every kind of CSV table shares."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import TypeVar

from shardplan.errors import InputError
from shardplan.history.formats.base import TimingFile
from shardplan.history.formats.csv_rows import Header, Row, read_rows
from shardplan.history.formats.seconds import Times
from shardplan.history.logs.when import commit_in, day_in
from shardplan.model import State

_STATES: dict[str, State] = {
    **dict.fromkeys(["", "passed", "pass"], "passed"),
    **dict.fromkeys(["failed", "fail", "broken", "error", "softfail", "softfailed"], "failed"),
    **dict.fromkeys(["canceled", "cancelled", "canceling", "skipped", "expired"], "canceled"),
    **dict.fromkeys(["timedout", "timeout", "timingout"], "timed_out"),
}
_WHEN_EMPTY = {
    "step": "count for --step, or else for any step",
    "build": "count as another build",
    "shard": "count as an unsharded job",
    "queue": "count for no queue of their own",
    "state": "count as passed",
    "wall_seconds": "give no wall",
}
_BUILD_NUMBER = re.compile(r"#?(\d+)(?:[.,]0+)?")  # A spreadsheet may save 101 as 101.0.
_GROUPED = re.compile(r"\d{1,3}([ .,']\d{3})+")  # 62,613. A build's number is whole, so the mark is not decimal.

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
    if re.fullmatch(r"\d{1,3}[.,]000", text):
        hint = "Write it with digits alone."
        raise InputError(f"the build {text!r} could mean thousands or a decimal", place=row.place, hint=hint)
    if _GROUPED.fullmatch(text):
        text = re.sub(r"\D", "", text)
    number = _BUILD_NUMBER.fullmatch(text)
    return number[1] if number else row.get("build")


class CellTimes(Times):
    def __init__(self, header: Header, warn: Callable[[str], None]) -> None:
        # Spreadsheets part cells with semicolons where the comma is decimal, but people do so anywhere.
        super().__init__(warn, usual_mark="" if header.delimiter == ";" else ".")

    def seconds(self, row: Row) -> float | None:
        """None for an impossible time that is left out."""
        if "seconds" not in row.cells or (row.get("minutes") and not row.get("seconds")):
            return self.in_column(row, "minutes", unit_s=60)
        return self.in_column(row, "seconds")

    def in_column(self, row: Row, column: str, unit_s: int = 1) -> float | None:
        if not row.get(column):
            raise InputError(f"the row has no {column}", place=row.place, hint="Fill the cell in, or remove the row.")
        return self.take(row.get(column), row.get("unit") or column, lambda: row.place, unit_s=unit_s)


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


def data_rows(file: TimingFile, header: Header, warn: Callable[[str], None]) -> Iterator[Row]:
    """The rows less any totals. A cell that is empty where other rows fill it may have been lost, or merged."""
    filled: set[str] = set()
    first_empty: dict[str, str] = {}
    for row in read_rows(file.text, file.name, header):
        if _is_total(row, header.layout.name_column):
            continue
        for column in _WHEN_EMPTY:
            if row.get(column):
                filled.add(column)
            else:
                first_empty.setdefault(column, row.place)
        yield row
    for column, place in first_empty.items():
        if column in filled:
            warn(f"{place}: the row has no {column}, though others do; such rows {_WHEN_EMPTY[column]}")


def _is_total(row: Row, name_column: str) -> bool:
    """Whether it is the row of sums that a spreadsheet puts under a table."""
    first_cell = next(filter(None, row.cells.values()), "")
    return first_cell.lower() in ("total", "sum") and not (row.get("build") and row.get(name_column))
