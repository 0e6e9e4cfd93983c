"""The table that `pytest --durations` prints, alone or within the rest of pytest's output."""

import re
from dataclasses import dataclass, field, replace
from functools import partial

from shardplan.errors import InputError
from shardplan.history.formats.base import MAX_REPORT_BYTES, Context, Format, TimingFile
from shardplan.history.formats.csv_rows import find_header
from shardplan.history.formats.outcomes import Outcome, Record, run_of, with_session
from shardplan.history.formats.seconds import Times
from shardplan.history.logs.pytest_output import DurationsTable, row_in, table_under
from shardplan.model import MAX_SECONDS, Job

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ANY_ROW = re.compile(r"(?m)(^|\r)[ \t]*(?P<time>\d[\d.,]*[.,]\d+s) +(call|setup|teardown) +\S.*")
_FAILURE = re.compile(r"(?:FAILED|ERROR|SUBFAILED\S*|.* SUBFAIL) (\S.*?)(?: - .*)?")
_CLOSING = re.compile(r"=* ?\d+ \w[\w ,]* in (?P<seconds>\d+(?:\.\d+)?)(?:s| seconds)(?: \(.*\))? ?=*")


@dataclass
class _Output:
    tables: list[DurationsTable] = field(default_factory=list)
    failed: set[str] = field(default_factory=set)
    wall_s: float = 0.0  # Of the sessions that printed a table.


def _recognise(file: TimingFile) -> bool:
    """The table comes last, so the whole file is searched."""
    if file.opening.startswith(("{", "<")) or find_header(file.opening):
        return False
    if file.path.stat().st_size > MAX_REPORT_BYTES:
        return False
    return file.json is None and bool(_ANY_ROW.search(_COLOUR.sub("", file.text)))


def _read(file: TimingFile, context: Context) -> list[Job]:
    times = Times(context.warn)
    output = _read_output(file, times)
    records = []
    for table in output.tables:
        skipped = table.skipped
        for test, seconds in table.seconds.items():
            outcome: Outcome = "skipped" if test in skipped else "passed"
            records.append(Record(test, "failed" if test in output.failed else outcome, seconds))

    run = run_of(records, file.name)
    if not all(table.is_complete for table in output.tables):
        context.warn(f"{file.name}: lists only the slowest tests; run pytest with --durations=0 to time them all")
        if 0 < output.wall_s <= MAX_SECONDS:
            run = replace(run, wall_s=output.wall_s)  # The tests' sum falls short of it.
    elif times.are_all_kept:
        run = with_session(run, output.wall_s)
        if run.startup_s:
            run = replace(run, startup_s=run.startup_s / len(output.tables))  # Each session paid it.
    return context.jobs_of_report(file, run, "durations table")


def _read_output(file: TimingFile, times: Times) -> _Output:
    output = _Output()
    table = None
    for number, raw in enumerate(_COLOUR.sub("", file.text).splitlines(), 1):
        line = raw.strip()
        if titled := table_under(line):
            table = titled
            output.tables.append(table)
        elif row := row_in(line):
            if table is None:
                table = DurationsTable()  # The rows were copied without their title.
                output.tables.append(table)
            if times.take(row.seconds, row.test, partial(file.place, number)) is not None:
                table.add(row)
        elif odd := _ANY_ROW.fullmatch(line):
            message = f"{odd['time']!r} is not a time as pytest writes it"
            raise InputError(message, place=file.place(number), hint="Write it like 1234.50s.")
        elif table and (failure := _FAILURE.fullmatch(line)):
            output.failed.add(failure[1])
        elif table and (closing := _CLOSING.fullmatch(line)):
            output.wall_s += float(closing["seconds"])
            table = None
    times.finish()
    return output


FORMAT = Format("durations table", "pytest's --durations table", precedence=49, recognise=_recognise, read=_read)
