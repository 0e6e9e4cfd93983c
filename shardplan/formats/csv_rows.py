"""Finds the header and the rows of a CSV file, also as spreadsheets and people save it."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

from shardplan.errors import InputError

_HEADER_WITHIN_LINES = 30  # Room for a title and notes above the table.
_DELIMITERS = ",;\t|"
_COLUMNS = ("step", "build", "kind", "unit", "seconds", "minutes", "shard", "queue", "agent", "state", "source")
_NEEDED_COLUMNS = ("unit", "seconds", "minutes")


class Header(NamedTuple):
    lines_above: int
    delimiter: str


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # By the column's name.

    def get(self, column: str) -> str:
        return self.cells.get(column, "")


def find_header(text: str) -> Header | None:
    for lines_above, line in enumerate(text[:65536].splitlines()[:_HEADER_WITHIN_LINES]):
        for delimiter in _DELIMITERS:
            names = {_column_name(cell) for cell in line.split(delimiter)}
            if "unit" in names and ("seconds" in names or "minutes" in names):
                return Header(lines_above, delimiter)
    return None


def read_rows(text: str, name: str, header: Header) -> Iterator[Row]:
    """The rows that hold data. Empty rows, comments and repeats of the header are skipped."""
    lines = io.StringIO(text, newline=None)
    for _ in range(header.lines_above):
        lines.readline()
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    # A file that stops in mid-line may have lost the end of its last row.
    unfinished_at = None if text.endswith(("\n", "\r")) else len(lines.getvalue())
    try:
        columns = _Columns(next(reader, []), f"{name}:{header.lines_above + 1}")
        for raw in reader:
            place = f"{name}:{header.lines_above + reader.line_num}"
            cells = [cell.strip() for cell in raw]
            if columns.holds_data(cells):
                columns.check_width(cells, place, may_be_cut=lines.tell() == unfinished_at)
                yield Row(place, dict(zip(columns.names, cells, strict=False)))
    except (csv.Error, ValueError) as error:
        place = f"{name}:{header.lines_above + reader.line_num}"
        raise InputError(f"is not valid CSV ({error})", place=place, hint="Look for an unclosed quote.") from error


class _Columns:
    def __init__(self, header_cells: list[str], place: str) -> None:
        self.names = [_column_name(cell) for cell in header_cells]
        for column in _COLUMNS:
            if self.names.count(column) > 1:
                raise InputError(f"two columns are named {column}", place=place, hint="Keep one.")
        self._width = 1 + max(at for at, name in enumerate(self.names) if name)
        self._needed_width = 1 + max(at for at, name in enumerate(self.names) if name in _NEEDED_COLUMNS)

    def holds_data(self, cells: list[str]) -> bool:
        if not any(cells):
            return False
        is_comment = cells[0].startswith("#") and len(cells) < self._needed_width
        return not is_comment and not self._repeats_header(cells)

    def check_width(self, cells: list[str], place: str, *, may_be_cut: bool) -> None:
        if len(cells) < (self._width if may_be_cut else self._needed_width):
            message = f"the row is cut off: it has {len(cells)} of {self._width} columns"
            raise InputError(message, place=place, hint="Complete or remove it.")
        if any(cells[self._width :]):
            hint = "Quote a unit that holds the delimiter, and write decimals with a point."
            raise InputError("the row has more columns than the header", place=place, hint=hint)

    def _repeats_header(self, cells: list[str]) -> bool:
        if cells[0].lower() != self.names[0] or any(cells[self._width :]):
            return False
        return [cell.lower() for cell in cells[: self._width]] == self.names[: self._width]


def _column_name(cell: str) -> str:
    return cell.strip().strip("\"'").strip().lower()
