"""Finds the header and the rows of a CSV file, also as spreadsheets and people save it."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.history.formats.base import TimingFile

_HEADER_WITHIN_LINES = 30  # Room for a title and notes above the table.
_DELIMITERS = ",;\t|"
_LIKE_JSON = re.compile(r'\{|\[\s*[\[{"\]]')


class Layout(NamedTuple):
    """The columns of one kind of table. Its header has the name column, and at least one of the time columns."""

    name_column: str
    time_columns: tuple[str, ...]
    other_columns: tuple[str, ...]


UNIT_TIMES = Layout(
    "unit", ("seconds", "minutes"), ("step", "build", "kind", "shard", "queue", "agent", "state", "source")
)


class Header(NamedTuple):
    lines_above: int
    delimiter: str
    layout: Layout


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # By the column's name.

    def get(self, column: str) -> str:
        return self.cells.get(column, "")


def has_header(file: TimingFile, layout: Layout) -> bool:
    return find_header(file.opening, layout) is not None and not _LIKE_JSON.match(file.opening)


def header_of(file: TimingFile, layout: Layout) -> Header:
    # It is sought in the whole text, since the file's opening leaves out any empty lines above it.
    header = find_header(file.text, layout)
    if header is None:
        hint = f"Put one with `{layout.name_column}` and `{layout.time_columns[0]}` near the top."
        raise InputError("has no header that we know", place=f"{file.name}:1", hint=hint)
    return header


def find_header(text: str, layout: Layout = UNIT_TIMES) -> Header | None:
    for lines_above, line in enumerate(text[:65536].splitlines()[:_HEADER_WITHIN_LINES]):
        for delimiter in _DELIMITERS:
            names = {_column_name(cell) for cell in line.split(delimiter)}
            if layout.name_column in names and names.intersection(layout.time_columns):
                return Header(lines_above, delimiter, layout)
    return None


def read_rows(text: str, name: str, header: Header) -> Iterator[Row]:
    """The rows that hold data. Empty rows, comments and repeats of the header are skipped."""
    lines = io.StringIO(text, newline=None)
    for _ in range(header.lines_above):
        lines.readline()
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    # A file that stops in mid-line may have lost the end of its last row.
    unfinished_at = None if text.endswith(("\n", "\r")) else len(lines.getvalue())
    has_rows = False
    try:
        columns = _Columns(next(reader, []), header.layout, f"{name}:{header.lines_above + 1}")
        for raw in reader:
            place = f"{name}:{header.lines_above + reader.line_num}"
            cells = [cell.strip() for cell in raw]
            if columns.holds_data(cells):
                columns.check_width(cells, place, may_be_cut=lines.tell() == unfinished_at)
                has_rows = True
                yield Row(place, dict(zip(columns.names, cells, strict=False)))
    except (csv.Error, ValueError) as error:
        place = f"{name}:{header.lines_above + reader.line_num}"
        raise InputError(f"is not valid CSV ({error})", place=place, hint="Look for an unclosed quote.") from error
    if not has_rows:
        raise InputError("has a header and no rows", place=f"{name}:{header.lines_above + 1}", hint="Export it again.")


class _Columns:
    def __init__(self, header_cells: list[str], layout: Layout, place: str) -> None:
        needed = (layout.name_column, *layout.time_columns)
        self.names = [_column_name(cell) for cell in header_cells]
        for column in (*needed, *layout.other_columns):
            if self.names.count(column) > 1:
                raise InputError(f"two columns are named {column}", place=place, hint="Keep one.")
        self._width = 1 + max(at for at, name in enumerate(self.names) if name)
        self._needed_width = 1 + max(at for at, name in enumerate(self.names) if name in needed)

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
        if _column_name(cells[0]) != self.names[0] or any(cells[self._width :]):
            return False
        return [_column_name(cell) for cell in cells[: self._width]] == self.names[: self._width]


def _column_name(cell: str) -> str:
    """A person may head the column `wall_seconds` as "Wall seconds"."""
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\"'").strip().lower())
