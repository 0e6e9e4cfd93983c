"""CSV, also as spreadsheets and people save it, and the table in which a row is one time of a unit or of a job."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from shardplan.errors import InputError
from shardplan.history.formats.report import Times
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.parsing import commit_in, day_in
from shardplan.model import Job, Run, State, is_within_a_file

_HEADER_WITHIN_LINES = 30  # Room for a title and notes above the table.
_DELIMITERS = ",;\t|"
_LIKE_JSON = re.compile(r'\{|\[\s*[\[{"\]]')
_BUILD_NUMBER = re.compile(r"#?(\d+)(?:[.,]0+)?")  # A spreadsheet may save 101 as 101.0.
_GROUPED = re.compile(r"\d{1,3}([ .,']\d{3})+")  # 62,613. A build's number is whole, so the mark is not decimal.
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

_Meaning = TypeVar("_Meaning")

_KINDS = {"": "test", "test": "test", "setup": "setup", "wall": "wall", "wait": "wait"}
_SHARD_NUMBER = re.compile(r"([0-9]{1,6})(?:[.,]0+)?")


class Layout(NamedTuple):
    """The columns of one kind of table. Its header has the name column, and at least one of the time columns."""

    name_column: str
    time_columns: tuple[str, ...]
    other_columns: tuple[str, ...]

    def header_in(self, text: str) -> tuple[int, str] | None:
        """The number of lines above the header, and its delimiter."""
        for lines_above, line in enumerate(text[:65536].splitlines()[:_HEADER_WITHIN_LINES]):
            for delimiter in _DELIMITERS:
                names = {_column_name(cell) for cell in line.split(delimiter)}
                if self.name_column in names and names.intersection(self.time_columns):
                    return lines_above, delimiter
        return None

    def fits(self, file: TimingFile) -> bool:
        return bool(self.header_in(file.opening)) and not _LIKE_JSON.match(file.opening)


UNIT_TIMES = Layout(
    "unit",
    ("seconds", "minutes"),
    ("step", "build", "kind", "shard", "combination", "queue", "agent", "state", "source"),
)


class Row(NamedTuple):
    place: str
    line: int
    cells: dict[str, str]  # By the column's name.

    def get(self, column: str) -> str:
        return self.cells.get(column, "")

    def choice(self, column: str, known: dict[str, _Meaning], names: str) -> _Meaning:
        given = self.get(column)
        word = given if given in known else re.sub(r"[-_ ]", "", given.lower())
        if word not in known:
            raise InputError(f"unknown {column} {given!r}", place=self.place, hint=f"Write {names}.")
        return known[word]

    @property
    def state(self) -> State:
        return self.choice("state", _STATES, "passed, failed, canceled or timed_out")

    @property
    def build(self) -> str:
        text = unicodedata.normalize("NFKC", self.get("build"))
        if re.fullmatch(r"\d{1,3}[.,]000", text):
            hint = "Write it with digits alone."
            raise InputError(f"the build {text!r} could mean thousands or a decimal", place=self.place, hint=hint)
        if _GROUPED.fullmatch(text):
            text = re.sub(r"\D", "", text)
        number = _BUILD_NUMBER.fullmatch(text)
        return number[1] if number else self.get("build")


class Table:
    """Iterate over it once, to the end, before using any of its times."""

    def __init__(self, file: TimingFile, layout: Layout, warn: Callable[[str], None]) -> None:
        # The header is sought in the whole text, since the file's opening leaves out any empty lines above it.
        header = layout.header_in(file.text)
        if header is None:
            hint = f"Put one with `{layout.name_column}` and `{layout.time_columns[0]}` near the top."
            raise InputError("has no header that we know", place=file.place(1), hint=hint)
        self._lines_above, self._delimiter = header
        self._file = file
        self._layout = layout
        self._warn = warn
        self._columns_warned_of: set[str] = set()
        # Spreadsheets part cells with semicolons where the comma is decimal, but people do so anywhere.
        self._times = Times(file, warn, usual_mark="" if self._delimiter == ";" else ".")

    def __iter__(self) -> Iterator[Row]:
        """The rows less any totals. A cell that is empty where other rows fill it may have been lost, or merged."""
        filled: set[str] = set()
        first_empty: dict[str, str] = {}
        for row in self._rows():
            if self._is_total(row):
                continue
            for column in _WHEN_EMPTY:
                if row.get(column):
                    filled.add(column)
                else:
                    first_empty.setdefault(column, row.place)
            yield row
        for column, place in first_empty.items():
            if column in filled:
                self._warn(f"{place}: the row has no {column}, though others do; such rows {_WHEN_EMPTY[column]}")
        self._times.finish()

    def seconds(self, row: Row, column: str = "") -> float | None:
        """With no `column`, it is `seconds` or `minutes`. None stands for an impossible time, which is left out."""
        if not column:
            in_minutes = "seconds" not in row.cells or (row.get("minutes") and not row.get("seconds"))
            column = "minutes" if in_minutes else "seconds"
        if not row.get(column):
            raise InputError(f"the row has no {column}", place=row.place, hint="Fill the cell in, or remove the row.")
        unit_s = 60 if column == "minutes" else 1
        what = row.get("unit") or column
        return self._times.take(row.get(column), what, row.line, unit_s=unit_s)

    def commit(self, row: Row) -> str:
        return self._if_readable(row, "commit", commit_in, "as git's hash")

    def date(self, row: Row) -> str:
        return self._if_readable(row, "date", day_in, "as 2026-03-09")

    def _if_readable(self, row: Row, column: str, read: Callable[[str], str], form: str) -> str:
        """A cell that cannot be read is left out, with one warning for its column."""
        text = row.get(column)
        if not text:
            return ""
        value = read(text)
        if not value and column not in self._columns_warned_of:
            self._columns_warned_of.add(column)
            self._warn(f"{row.place}: the {column} {text[:60]!r} is left out, with any like it; write it {form}")
        return value

    def _is_total(self, row: Row) -> bool:
        """Whether it is the row of sums that a spreadsheet puts under a table."""
        first_cell = next(filter(None, row.cells.values()), "")
        if first_cell.lower() not in ("total", "sum"):
            return False
        return not (row.get("build") and row.get(self._layout.name_column))

    def _rows(self) -> Iterator[Row]:
        """Empty rows, comments and repeats of the header are skipped."""
        lines = io.StringIO(self._file.text, newline=None)
        for _ in range(self._lines_above):
            lines.readline()
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        # A file that stops in mid-line may have lost the end of its last row.
        unfinished_at = None if self._file.text.endswith(("\n", "\r")) else len(lines.getvalue())
        headers_place = self._file.place(self._lines_above + 1)
        has_rows = False
        try:
            columns = _Columns(next(reader, []), self._layout, headers_place)
            for raw in reader:
                line = self._lines_above + reader.line_num
                cells = [cell.strip() for cell in raw]
                if columns.holds_data(cells):
                    place = self._file.place(line)
                    columns.check_width(cells, place, may_be_cut=lines.tell() == unfinished_at)
                    has_rows = True
                    yield Row(place, line, dict(zip(columns.names, cells, strict=False)))
        except (csv.Error, ValueError) as error:
            place = self._file.place(self._lines_above + reader.line_num)
            raise InputError(f"is not valid CSV ({error})", place=place, hint="Look for an unclosed quote.") from error
        if not has_rows:
            raise InputError("has a header and no rows", place=headers_place, hint="Export it again.")


class _Columns:
    def __init__(self, header_cells: list[str], layout: Layout, place: str) -> None:
        needed = (layout.name_column, *layout.time_columns)
        self.names = [_column_name(cell) for cell in header_cells]
        for column in (*needed, *layout.other_columns):
            if self.names.count(column) > 1:
                raise InputError(f"two columns are named {column}", place=place, hint="Keep one.")
        self._width = 0
        self._needed_width = 0
        for width, name in enumerate(self.names, 1):
            if name:
                self._width = width
            if name in needed:
                self._needed_width = width
        if not self._needed_width:
            raise InputError("has a header that is not valid CSV", place=place, hint="Look for an unclosed quote.")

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
        names = [_column_name(cell) for cell in cells[: self._width]]
        return names == self.names[: self._width]


def _column_name(cell: str) -> str:
    """A person may head the column `wall_seconds` as "Wall seconds"."""
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\"'").strip().lower())


class _JobKey(NamedTuple):
    step: str
    build: str
    queue: str
    shard: int | None
    job: str = ""
    combination: str = ""


@dataclass
class _JobRows:
    """What the rows have said of one job so far."""

    state: State = "passed"
    agent: str = ""
    commit: str = ""
    date: str = ""
    source: str = ""
    times: dict[str, float] = field(default_factory=dict)  # By kind.
    runs: dict[tuple[str, int], Run] = field(default_factory=dict)  # By command and `nth`.

    def add_unit(self, unit: str, nth: int, state: State, seconds: float) -> None:
        if _is_command(unit):
            self.runs[unit, nth] = Run(unit, nth, state, seconds)
            return
        if ("", nth) not in self.runs:
            self.runs["", nth] = Run(nth=nth)
        run = self.runs["", nth]
        if state == "passed":
            run.tests[unit] = seconds
        elif state == "timed_out":
            run.cut_off[unit] = seconds
        else:
            run.failed[unit] = seconds

    def as_job(self, key: _JobKey, default_step: str) -> Job:
        return Job(
            step=key.step or default_step,
            build=key.build,
            job=key.job,
            shard=key.shard,
            combination=key.combination,
            queue=key.queue,
            agent=self.agent,
            state=self.state,
            commit=self.commit,
            date=self.date,
            wall_s=self.times.get("wall"),
            setup_s=self.times.get("setup"),
            wait_s=self.times.get("wait"),
            source=self.source,
            runs=list(self.runs.values()),
        )


def read_unit_table(file: TimingFile, context: Context) -> list[Job]:
    table = Table(file, UNIT_TIMES, context.warn)
    jobs: dict[_JobKey, _JobRows] = defaultdict(_JobRows)
    repeats: Counter[object] = Counter()
    for row in table:
        kind = row.choice("kind", _KINDS, "test, setup, wall or wait")
        state = row.state
        unit = row.get("unit") if kind == "test" else ""
        if kind == "test" and not unit:
            raise InputError("the row names no unit", place=row.place, hint="Name one, or set its kind to setup.")
        seconds = table.seconds(row)
        if seconds is None:
            continue

        key = _JobKey(row.get("step"), row.build, row.get("queue"), _shard(row), combination=row.get("combination"))
        repeats[key, kind, unit] += 1
        repeat = repeats[key, kind, unit]
        key, nth = _placed(key, kind, repeat, context.build_of(file))
        job = jobs[key]
        if row.get("source") not in job.source:
            job.source = "; ".join(filter(None, [job.source, row.get("source")]))
        job.agent = job.agent or row.get("agent")
        job.commit = job.commit or table.commit(row)
        job.date = job.date or table.date(row)
        if state != "passed":
            job.state = state
        if kind == "test":
            job.add_unit(unit, nth, state, seconds)
        elif kind == "setup" and state != "passed":
            job.times["wall"] = seconds  # Set-up that did not finish is no sample of it.
        else:
            job.times[kind] = seconds
    return [rows.as_job(key, context.step) for key, rows in jobs.items()]


def _placed(key: _JobKey, kind: str, repeat: int, default_build: str) -> tuple[_JobKey, int]:
    """The job of a row that is the `repeat`th of its kind, and which run of its unit in that job it is."""
    if not key.build:
        # Where rows name no build, a repeat is a sample from a further build.
        return key._replace(build=default_build if repeat == 1 else f"{default_build}.{repeat}"), 1
    if kind != "test" and repeat > 1:
        # A job has one set-up, wall and wait, so a repeat is of a further job.
        return key._replace(job=f"row-{repeat}"), repeat
    return key, repeat


def _is_command(unit: str) -> bool:
    """A command has several words. A test id has blanks only within its case."""
    first_word, *more = unit.split(maxsplit=1)
    return bool(more) and not is_within_a_file(first_word)


def _shard(row: Row) -> int | None:
    text = row.get("shard")
    if not text:
        return None
    if number := _SHARD_NUMBER.fullmatch(text):
        return int(number[1])
    raise InputError(f"the shard {text!r} is not a whole number", place=row.place, hint="Number shards from 0.")
