"""Timings as CSV. A row is one time: of a unit, or of a job's set-up, wall or wait."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.history.formats.csv_rows import UNIT_TIMES, Row, Table
from shardplan.history.formats.source import Context, TimingFile
from shardplan.model import Job, Run, State, is_within_a_file

_KINDS = {"": "test", "test": "test", "setup": "setup", "wall": "wall", "wait": "wait"}
_SHARD_NUMBER = re.compile(r"([0-9]{1,6})(?:[.,]0+)?")


class _JobKey(NamedTuple):
    step: str
    build: str
    queue: str
    shard: int | None
    job: str = ""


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

        key = _JobKey(row.get("step"), row.build, row.get("queue"), _shard(row))
        repeats[key, kind, unit] += 1
        key, nth = _placed(key, kind, repeats[key, kind, unit], context.build_of(file))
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
