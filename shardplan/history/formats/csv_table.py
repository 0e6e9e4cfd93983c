"""Timings as CSV. A row is one time: of a unit, or of a job's set-up, wall or wait."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.csv_cells import CellTimes, CommitsAndDates, build_in, choice_in, data_rows, state_in
from shardplan.history.formats.csv_rows import UNIT_TIMES, Row, has_header, header_of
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
    runs: list[Run] = field(default_factory=list)
    runs_of_tests: dict[int, Run] = field(default_factory=dict)  # Those with no command, by their `nth`.

    def add_source(self, source: str) -> None:
        if source not in self.source:
            self.source = f"{self.source}; {source}" if self.source else source

    def add_unit(self, unit: str, nth: int, state: State, seconds: float) -> None:
        if _is_command(unit):
            self.runs.append(Run(unit, nth, state, seconds))
            return
        if nth not in self.runs_of_tests:
            self.runs_of_tests[nth] = Run(nth=nth)
            self.runs.append(self.runs_of_tests[nth])
        run = self.runs_of_tests[nth]
        if state == "passed":
            run.tests[unit] = seconds
        elif state == "timed_out":
            run.cut_off[unit] = seconds
        else:
            run.failed[unit] = seconds


class _Table:
    def __init__(self, times: CellTimes, when: CommitsAndDates, default_build: str) -> None:
        self._when = when
        self._times = times
        self._default_build = default_build
        self._jobs: dict[_JobKey, _JobRows] = defaultdict(_JobRows)
        self._repeats: Counter[tuple[_JobKey, str, str]] = Counter()

    def add(self, row: Row) -> None:
        kind = choice_in(row, "kind", _KINDS, "test, setup, wall or wait")
        state = state_in(row)
        if kind == "test" and not row.get("unit"):
            raise InputError("the row names no unit", place=row.place, hint="Name one, or set its kind to setup.")
        seconds = self._times.seconds(row)
        if seconds is None:
            return
        key, nth = self._place(row, kind)
        job = self._jobs[key]
        job.add_source(row.get("source"))
        job.agent = job.agent or row.get("agent")
        job.commit = job.commit or self._when.commit(row)
        job.date = job.date or self._when.date(row)
        if state != "passed":
            job.state = state
        if kind == "test":
            job.add_unit(row.get("unit"), nth, state, seconds)
        elif kind == "setup" and state != "passed":
            job.times["wall"] = seconds  # Set-up that did not finish is no sample of it.
        else:
            job.times[kind] = seconds

    def jobs(self, default_step: str) -> list[Job]:
        return [
            Job(
                step=key.step or default_step,
                build=key.build,
                job=key.job,
                shard=key.shard,
                queue=key.queue,
                agent=rows.agent,
                state=rows.state,
                commit=rows.commit,
                date=rows.date,
                wall_s=rows.times.get("wall"),
                setup_s=rows.times.get("setup"),
                wait_s=rows.times.get("wait"),
                source=rows.source,
                runs=rows.runs,
            )
            for key, rows in self._jobs.items()
        ]

    def _place(self, row: Row, kind: str) -> tuple[_JobKey, int]:
        """The row's job, and which run of its unit in that job it is."""
        key = _JobKey(row.get("step"), build_in(row), row.get("queue"), _shard(row))
        measured = (key, kind, row.get("unit") if kind == "test" else "")
        self._repeats[measured] += 1
        nth = self._repeats[measured]
        if not key.build:
            # Where rows name no build, a repeat is a sample from a further build.
            build = self._default_build if nth == 1 else f"{self._default_build}.{nth}"
            return key._replace(build=build), 1
        if kind != "test" and nth > 1:
            # A job has one set-up, wall and wait, so a repeat is of a further job.
            return key._replace(job=f"row-{nth}"), nth
        return key, nth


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


def _recognise(file: TimingFile) -> bool:
    return has_header(file, UNIT_TIMES)


def _read(file: TimingFile, context: Context) -> list[Job]:
    header = header_of(file, UNIT_TIMES)
    times = CellTimes(header, context.warn)
    table = _Table(times, CommitsAndDates(context.warn), context.build_of(file))
    for row in data_rows(file, header, context.warn):
        table.add(row)
    times.finish()
    return table.jobs(context.step)


FORMAT = Format("CSV", "CSV with `unit` and `seconds`", precedence=60, recognise=_recognise, read=_read)
