"""CSV with a row for each job, which it knows by name alone. The step and the shard are worked out from that."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from shardplan.commands import calls_in
from shardplan.errors import InputError
from shardplan.history.formats.csv_table import UNIT_TIMES, Layout, Row, Table
from shardplan.history.formats.source import Context, TimingFile
from shardplan.model import Job, Step, key_from_label, without_shard_number
from shardplan.pipeline import mirror_in

JOB_TIMES = Layout(
    name_column="job",
    time_columns=("wall_seconds",),
    other_columns=("pipeline", "build", "queue", "state", "queue_wait_seconds", "overhead_seconds"),
)
_JOB_ON_QUEUE = re.compile(r"(?P<name>.*\S)\s+@(?P<queue>[\w-]*)")
_ROWS_TO_RECOGNISE = 20  # One command may well end in `@word`, but not every one of so many.
# What a label's `%N`, `%N/%t` or `(%N/%t)` becomes at its end. A number alone in brackets is a part of the name.
_NUMBERED = re.compile(r"(?P<label>.*\S) (?:(?P<bare>\d{1,3})|\(?(?P<of_total>\d{1,3})/\d{1,3}\)?)")


class _NamedJob(NamedTuple):
    name: str
    job: Job  # It has no step and no shard yet.
    pipeline: str = ""


class _Origin(NamedTuple):
    key: str
    number: int | None = None  # The shard's number in the job's name.


def read_job_table(file: TimingFile, context: Context) -> list[Job]:
    table = Table(file, JOB_TIMES, context.warn)
    named = []
    for row in table:
        if not row.get("job"):
            raise InputError("the row names no job", place=row.place, hint="Name it, or remove the row.")
        job = _job_in(row, table, context.build_of(file), row.get("queue"))
        named.append(_NamedJob(row.get("job"), job, row.get("pipeline")))
    return _placed(named, file, context)


def has_jobs_as_units(file: TimingFile) -> bool:
    """Whether it is a table of `unit` and `seconds` in which every unit is a whole job, written `NAME @QUEUE`."""
    if not UNIT_TIMES.fits(file):
        return False
    rows = list(islice(Table(file, UNIT_TIMES, lambda _: None), _ROWS_TO_RECOGNISE))
    for row in rows:
        unit = row.get("unit")
        if row.get("step") or row.get("kind"):
            return False
        if not _JOB_ON_QUEUE.fullmatch(unit) or calls_in(unit):
            return False
    return bool(rows)


def read_jobs_as_units(file: TimingFile, context: Context) -> list[Job]:
    table = Table(file, UNIT_TIMES, context.warn)
    named = []
    for row in table:
        unit = _JOB_ON_QUEUE.fullmatch(row.get("unit"))
        if not unit:
            message = "the rows above name jobs as `NAME @QUEUE`, and this one does not"
            raise InputError(message, place=row.place, hint="Keep jobs and tests in separate files.")
        job = _job_in(row, table, context.build_of(file), unit["queue"])
        named.append(_NamedJob(unit["name"], job))
    return _placed(named, file, context)


def _job_in(row: Row, table: Table, default_build: str, queue: str) -> Job:
    def if_given(column: str) -> float | None:
        return table.seconds(row, column) if row.get(column) else None

    return Job(
        step="",
        build=row.build or default_build,
        queue=queue,
        state=row.state,
        commit=table.commit(row),
        date=table.date(row),
        wall_s=if_given("wall_seconds") if "wall_seconds" in row.cells else table.seconds(row),
        setup_s=if_given("overhead_seconds"),
        wait_s=if_given("queue_wait_seconds"),
        source="job table",
    )


def _placed(rows: Sequence[_NamedJob], file: TimingFile, context: Context) -> list[Job]:
    """The jobs, each with its step and shard, but for those whose queue cannot be told."""
    origins = _origins({row.name for row in rows}, context.steps)
    # Labels count shards from 1, unless some job has the number 0.
    counted_from_0 = {origin.key for origin in origins.values() if origin.number == 0}
    places: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for row in rows:
        key = origins[row.name].key
        places[key].add((row.pipeline, row.job.queue))

    jobs = []
    for row in rows:
        key, number = origins[row.name]
        # A job with no queue would count for every queue. That is wrong once its step is seen in more than one place.
        if row.job.queue or len(places[key]) == 1:
            shard = number if number is None or key in counted_from_0 else number - 1
            jobs.append(replace(row.job, step=key, shard=shard))
    if left_out := len(rows) - len(jobs):
        context.warn(f"{file.name}: left out {left_out:,} of its jobs that name no queue, since queues are never mixed")
    return _with_counts_and_ids(jobs)


def _origins(names: set[str], steps: Sequence[Step]) -> dict[str, _Origin]:
    """A name's last number is a shard's if its step's label has one, or else if other names differ in it alone."""
    # Of the steps that have one label, the first keeps it.
    keys = {key_from_label(step.label): step.key for step in reversed(steps)}
    numbered_steps = {step.key for step in steps if step.label != without_shard_number(step.label)}

    def key_of(label: str) -> str:
        derived = key_from_label(label) or "unnamed"
        return keys.get(derived, derived)

    origins = {}
    as_shards = {}
    for name in names:
        plain_name = unicodedata.normalize("NFKC", name)  # One that was pasted from a page may have no-break spaces.
        prefix, label = mirror_in(plain_name) or ("", plain_name)
        origins[name] = _Origin(prefix + key_of(label))
        if numbered := _NUMBERED.fullmatch(label):
            key = key_of(numbered["label"])
            number = int(numbered["bare"] or numbered["of_total"])
            as_shards[name] = _Origin(prefix + key, number)
            if key in numbered_steps:
                numbered_steps.add(prefix + key)

    numbers_seen = Counter(origin.key for origin in set(as_shards.values()))
    known = set(keys.values())
    for name, as_a_shard in as_shards.items():
        may_be_a_shard = as_a_shard.key in numbered_steps or numbers_seen[as_a_shard.key] > 1
        if may_be_a_shard and origins[name].key not in known:
            origins[name] = as_a_shard
    return origins


def _with_counts_and_ids(jobs: Sequence[Job]) -> list[Job]:
    # A build's count is its highest shard. A job with a number had company, even if the table lacks the others.
    counts: dict[tuple[str, str, str], int] = defaultdict(lambda: 2)
    for job in jobs:
        if job.shard is not None:
            build = job.step, job.queue, job.build
            counts[build] = max(counts[build], job.shard + 1)
    # A retried job has a row for each attempt. Each gets an id, so that the history keeps them all.
    attempts: Counter[object] = Counter()
    found = []
    for job in jobs:
        attempts[job.step, job.identity] += 1
        attempt = attempts[job.step, job.identity]
        if attempt > 1:
            job = replace(job, job=f"row-{attempt}")
        if job.shard is not None:
            job = replace(job, shards=counts[job.step, job.queue, job.build])
        found.append(job)
    return found
