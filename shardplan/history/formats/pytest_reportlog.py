"""What pytest-reportlog writes: a line for each phase of each test. Nothing in it times the session's start."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.json_report import json_lines, parsed
from shardplan.history.formats.outcomes import Record, outcome_of_phases, run_of, with_session
from shardplan.history.formats.seconds import Times
from shardplan.history.logs.when import day_at
from shardplan.model import Job


class _Phase(BaseModel):
    nodeid: str
    when: str
    outcome: str
    duration: Any
    start: float | None = None
    stop: float | None = None
    worker_id: str | None = None


@dataclass
class _Attempt:
    seconds: list[float | None] = field(default_factory=list)
    outcomes: set[str] = field(default_factory=set)
    is_xfail: bool = False
    has_ended: bool = False


def _recognise(file: TimingFile) -> bool:
    return file.opening.startswith("{") and '"$report_type"' in file.opening.partition("\n")[0]


def _read(file: TimingFile, context: Context) -> list[Job]:
    times = Times(context.warn)
    records = []
    # Workers' lines are mixed, and under `--dist each` every worker runs each test.
    attempts: dict[tuple[str, str | None], list[_Attempt]] = defaultdict(list)
    moments: list[float] = []
    sessions = 0
    for number, line in json_lines(file):
        kind = line.get("$report_type")
        sessions += kind == "SessionStart"
        if kind == "CollectReport" and line.get("outcome") == "skipped":
            records.append(Record(str(line.get("nodeid")), "skipped", 0.0))
        if kind not in ("TestReport", "SubTestReport"):
            continue
        phase = parsed(_Phase, line, file.place(number), "a line of pytest-reportlog")
        own = attempts[phase.nodeid, phase.worker_id]
        if phase.when == "setup" or not own:
            own.append(_Attempt())
        attempt = own[-1]
        # A subtest's time is a part of its test's, and a test that skips a subtest still runs.
        if kind == "TestReport" or phase.outcome == "failed":
            attempt.outcomes.add(phase.outcome)
        if kind == "TestReport":
            attempt.seconds.append(times.take(phase.duration, phase.nodeid, partial(file.place, number)))
            attempt.is_xfail |= "wasxfail" in line
            attempt.has_ended = phase.when == "teardown"
            moments += filter(None, [phase.start, phase.stop])
    times.finish()

    for (test, _), own in attempts.items():
        for attempt in own:
            outcome = outcome_of_phases(attempt.outcomes, is_xfail=attempt.is_xfail) if attempt.has_ended else "failed"
            if None not in attempt.seconds:
                records.append(Record(test, outcome, sum(filter(None, attempt.seconds))))
    run = run_of(records, file.name)
    # Between two logs that were joined, any time may have passed.
    if moments and sessions == 1 and times.are_all_kept:
        busy_s = max(moments) - min(moments)
        run = replace(with_session(run, busy_s, busy_s), startup_s=None)  # The gaps between tests are no start-up.
    return context.jobs_of_report(file, run, "pytest-reportlog", day_at(min(moments, default=None)))


FORMAT = Format("pytest-reportlog", "pytest-reportlog's lines", precedence=24, recognise=_recognise, read=_read)
