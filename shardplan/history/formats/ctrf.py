"""The Common Test Report Format, which many runners' reporters write. Its times are in milliseconds."""

from statistics import median
from typing import Any, Literal

from pydantic import BaseModel, Field

from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.json_report import JsonTimes, parsed
from shardplan.history.formats.outcomes import Outcome, Record, run_of, with_session
from shardplan.history.formats.subtests import without_subtests
from shardplan.history.logs.when import day_at
from shardplan.model import Job, ids

_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}  # A test with any other did not run.
_MILLISECOND = 0.001
_LEAST_EPOCH_MS = 1e11  # In 1973. Some reporters give clock times in seconds, which are far below it.


class _Span(BaseModel):
    start: float | None = None
    stop: float | None = None


class _Attempt(_Span):
    duration: Any


class _Test(_Attempt):
    name: str
    status: Literal["passed", "failed", "skipped", "pending", "other"]
    raw_status: Any = Field(None, alias="rawStatus")
    file: str | None = Field(None, alias="filePath")
    suite: list[str] | str | None = None
    retries: int | None = Field(None, le=1000)
    earlier: list[_Attempt] | None = Field(None, alias="retryAttempts")


class _Tool(BaseModel):
    name: str = ""


class _Results(BaseModel):
    tool: _Tool = _Tool()
    summary: _Span = _Span()
    tests: list[_Test]


def _recognise(file: TimingFile) -> bool:
    results = file.json.get("results") if isinstance(file.json, dict) else None
    return isinstance(results, dict) and isinstance(results.get("tests"), list)


def _read(file: TimingFile, context: Context) -> list[Job]:
    results = parsed(_Results, file.json["results"], file.name, "CTRF")
    times = JsonTimes(file, context.warn)
    unit_s = _unit_s(results)
    records = []
    for test in results.tests:
        name = _id_of(test, results.tool.name)
        outcome = "xfailed" if test.raw_status == "xfailed" else _OUTCOMES.get(test.status, "skipped")
        # Where earlier attempts are only counted, each is taken to be as long as the last.
        earlier = test.earlier or [test] * (test.retries or 0)
        for number, attempt in enumerate([*earlier, test]):
            seconds = times.of_test(test.name, attempt.duration, unit_s)
            if seconds is not None:
                records.append(Record(name, "failed" if number < len(earlier) else outcome, seconds))
    times.finish()

    run = run_of(without_subtests(records), file.name)
    start, stop = results.summary.start, results.summary.stop
    if not start or not stop:
        return context.jobs_of_report(file, run, "ctrf")
    tick_s = _MILLISECOND if start > _LEAST_EPOCH_MS else 1
    if times.are_all_kept:
        run = with_session(run, (stop - start) * tick_s, _busy_ticks(results.tests, start, stop) * tick_s)
    return context.jobs_of_report(file, run, "ctrf", day_at(start * tick_s))


def _id_of(test: _Test, tool: str) -> str:
    """pytest's name is the whole id. Go's file is a guess from the test's name, and its suite is the package."""
    if tool == "pytest" or ids.file_of(test.name) == test.file:
        return test.name
    suites = test.suite.split(" > ") if isinstance(test.suite, str) else test.suite or []
    file = "" if tool == "gotest" else (test.file or "").replace("\\", "/").removeprefix("./")
    # Some reporters list the file among the suites.
    return ids.spell(file, *(suite for suite in suites if not f"/{file}".endswith(f"/{suite}")), test.name)


def _unit_s(results: _Results) -> float:
    """Early releases of pytest-json-ctrf give durations in seconds, as they do clock times."""
    if results.tool.name != "pytest" or (results.summary.start or _LEAST_EPOCH_MS) >= _LEAST_EPOCH_MS:
        return _MILLISECOND
    per_second = []
    for test in results.tests:
        if test.start and test.stop and test.stop > test.start and isinstance(test.duration, float):
            per_second.append(test.duration / (test.stop - test.start))
    # It is near 1 or near 1,000.
    return 1 if per_second and median(per_second) < 30 else _MILLISECOND


def _busy_ticks(tests: list[_Test], start: float, stop: float) -> float:
    """From the first test's start to the last one's end. It is 0 if they are not on the session's clock."""
    moments = []
    for test in tests:
        for attempt in [*(test.earlier or []), test]:
            moments += [moment for moment in (attempt.start, attempt.stop) if moment and start <= moment <= stop]
    return max(moments, default=0) - min(moments, default=0)


FORMAT = Format("CTRF", "CTRF", precedence=27, recognise=_recognise, read=_read)
