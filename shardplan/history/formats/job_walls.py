"""CSV of `unit` and `seconds` in which every unit is a whole job, written `NAME @QUEUE`."""

import re
from itertools import islice

from shardplan.commands import calls_in
from shardplan.errors import InputError
from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.csv_cells import CellTimes, CommitsAndDates, build_in, data_rows, state_in
from shardplan.history.formats.csv_rows import UNIT_TIMES, Row, has_header, header_of
from shardplan.history.formats.job_names import NamedJob, placed_jobs
from shardplan.model import Job

_JOB_ON_QUEUE = re.compile(r"(?P<name>.*\S)\s+@(?P<queue>[\w-]*)")
_ROWS_TO_RECOGNISE = 20  # One command may well end in `@word`, but not every one of so many.


def _recognise(file: TimingFile) -> bool:
    if not has_header(file, UNIT_TIMES):
        return False
    rows = list(islice(data_rows(file, header_of(file, UNIT_TIMES), lambda _: None), _ROWS_TO_RECOGNISE))
    return bool(rows) and all(map(_is_a_job, rows))


def _is_a_job(row: Row) -> bool:
    if row.get("step") or row.get("kind"):
        return False
    return bool(_JOB_ON_QUEUE.fullmatch(row.get("unit"))) and not calls_in(row.get("unit"))


def _read(file: TimingFile, context: Context) -> list[Job]:
    header = header_of(file, UNIT_TIMES)
    times = CellTimes(header, context.warn)
    when = CommitsAndDates(context.warn)
    named = []
    for row in data_rows(file, header, context.warn):
        unit = _JOB_ON_QUEUE.fullmatch(row.get("unit"))
        if not unit:
            message = "the rows above name jobs as `NAME @QUEUE`, and this one does not"
            raise InputError(message, place=row.place, hint="Keep jobs and tests in separate files.")
        job = Job(
            step="",
            build=build_in(row) or context.build_of(file),
            queue=unit["queue"],
            state=state_in(row),
            commit=when.commit(row),
            date=when.date(row),
            wall_s=times.seconds(row),
            source="job table",
        )
        named.append(NamedJob(unit["name"], job))
    times.finish()
    return placed_jobs(named, file, context)


FORMAT = Format("job table", "CSV of jobs as `NAME @QUEUE`", precedence=57, recognise=_recognise, read=_read)
