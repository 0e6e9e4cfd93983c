"""A CSV table with one row for each job: its name and wall, and perhaps its queue, state and wait."""

from shardplan.errors import InputError
from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.csv_cells import CellTimes, CommitsAndDates, build_in, data_rows, state_in
from shardplan.history.formats.csv_rows import Layout, Row, has_header, header_of
from shardplan.history.formats.job_names import NamedJob, placed_jobs
from shardplan.model import Job

_LAYOUT = Layout(
    name_column="job",
    time_columns=("wall_seconds",),
    other_columns=("pipeline", "build", "queue", "state", "queue_wait_seconds", "overhead_seconds"),
)


def _recognise(file: TimingFile) -> bool:
    return has_header(file, _LAYOUT)


def _read(file: TimingFile, context: Context) -> list[Job]:
    header = header_of(file, _LAYOUT)
    times = CellTimes(header, context.warn)
    when = CommitsAndDates(context.warn)
    named = []
    for row in data_rows(file, header, context.warn):
        named.append(_named_job(row, times, when, default_build=context.build_of(file)))
    times.finish()
    return placed_jobs(named, file, context)


def _named_job(row: Row, times: CellTimes, when: CommitsAndDates, default_build: str) -> NamedJob:
    if not row.get("job"):
        raise InputError("the row names no job", place=row.place, hint="Name it, or remove the row.")

    def optional_seconds(column: str) -> float | None:
        return times.in_column(row, column) if row.get(column) else None

    job = Job(
        step="",
        build=build_in(row) or default_build,
        queue=row.get("queue"),
        state=state_in(row),
        commit=when.commit(row),
        date=when.date(row),
        wall_s=optional_seconds("wall_seconds"),
        setup_s=optional_seconds("overhead_seconds"),
        wait_s=optional_seconds("queue_wait_seconds"),
        source="job table",
    )
    return NamedJob(row.get("job"), job, row.get("pipeline"))


FORMAT = Format("job table", "CSV with `job` and `wall_seconds`", precedence=56, recognise=_recognise, read=_read)
