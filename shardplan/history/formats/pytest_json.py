"""What pytest-json-report writes."""

from typing import Any

from pydantic import BaseModel

from shardplan.errors import InputError
from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.json_report import JsonTimes, parsed
from shardplan.history.formats.outcomes import Record, outcome_of_phases, run_of, with_session
from shardplan.history.logs.when import day_at
from shardplan.model import Job


class _Phase(BaseModel):
    outcome: str
    duration: Any


class _Node(BaseModel):
    nodeid: str
    outcome: str
    setup: _Phase | None = None
    call: _Phase | None = None
    teardown: _Phase | None = None


class _Report(BaseModel):
    created: float | None = None
    duration: Any = None
    collectors: list[_Node] = []
    tests: list[_Node]


def _recognise(file: TimingFile) -> bool:
    return isinstance(file.json, dict) and "exitcode" in file.json and not {"summary", "tests"}.isdisjoint(file.json)


def _read(file: TimingFile, context: Context) -> list[Job]:
    if "tests" not in file.json:
        raise InputError("has a summary and no tests", place=file.name, hint="Leave out --json-report-summary.")
    report = parsed(_Report, file.json, file.name, "pytest-json-report's JSON")
    times = JsonTimes(file, context.warn)
    records = [Record(node.nodeid, "skipped", 0.0) for node in report.collectors if node.outcome == "skipped"]
    for test in report.tests:
        phases = [phase for phase in (test.setup, test.call, test.teardown) if phase]
        taken = [times.of_test(test.nodeid, phase.duration) for phase in phases]
        if not phases or None in taken:
            continue
        seconds = sum(filter(None, taken))
        if test.outcome == "rerun":
            # Only the last attempt is listed. One before it is taken to have been as long.
            records.append(Record(test.nodeid, "failed", seconds))
        outcomes = {phase.outcome for phase in phases}
        records.append(Record(test.nodeid, outcome_of_phases(outcomes, is_xfail=test.outcome == "xfailed"), seconds))
    session_s = times.of_test("duration", report.duration or 0)
    times.finish()

    run = run_of(records, file.name)
    if times.are_all_kept:
        run = with_session(run, session_s)
    return context.jobs_of_report(file, run, "pytest-json-report", day_at(report.created))


FORMAT = Format("pytest-json-report", "pytest-json-report's JSON", precedence=29, recognise=_recognise, read=_read)
