"""The table that `pytest --durations` prints, alone or within the rest of pytest's output."""

import re
from dataclasses import dataclass, field, replace
from functools import partial

from shardplan.formats.base import MAX_REPORT_BYTES, Context, Format, TimingFile
from shardplan.formats.csv_rows import find_header
from shardplan.formats.outcomes import Outcome, Outcomes, wall_if_side_by_side
from shardplan.formats.seconds import PossibleTimes
from shardplan.model.job import MAX_SECONDS, Job
from shardplan.runners.pytest_durations import DurationsTable, row_in, table_under

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_SOME_ROW = re.compile(r"(?m)(^|\r)[ \t]*\d+\.\d+s +(call|setup|teardown) +\S")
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
    return file.json is None and bool(_SOME_ROW.search(_COLOUR.sub("", file.text)))


def _read(file: TimingFile, context: Context) -> list[Job]:
    output = _read_output(file, context)
    outcomes = Outcomes(file.name)
    for table in output.tables:
        skipped = table.skipped
        for test, seconds in table.seconds.items():
            outcome: Outcome = "skipped" if test in skipped else "passed"
            outcomes.add(test, "failed" if test in output.failed else outcome, seconds)

    session_s = output.wall_s if 0 < output.wall_s <= MAX_SECONDS else None
    if all(table.is_complete for table in output.tables):
        wall_s = wall_if_side_by_side(outcomes.run, session_s)
    else:
        context.warn(f"{file.name}: lists only the slowest tests; run pytest with --durations=0 to time them all")
        wall_s = session_s  # The tests' sum falls short of it.
    return context.jobs_of_report(file, replace(outcomes.run, wall_s=wall_s), "durations table")


def _read_output(file: TimingFile, context: Context) -> _Output:
    output = _Output()
    times = PossibleTimes(context.warn)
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
        elif table and (failure := _FAILURE.fullmatch(line)):
            output.failed.add(failure[1])
        elif table and (closing := _CLOSING.fullmatch(line)):
            output.wall_s += float(closing["seconds"])
            table = None
    times.finish()
    return output


FORMAT = Format("durations table", "pytest's --durations table", precedence=49, recognise=_recognise, read=_read)
