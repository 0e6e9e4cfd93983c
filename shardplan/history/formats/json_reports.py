"""Test reports in JSON: CTRF, pytest-json-report, pytest-reportlog, `go test -json` and Buildkite's collectors."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import median
from typing import Any, Literal

from pydantic import Field

from shardplan.errors import InputError
from shardplan.history.formats.report import (
    Outcome,
    Record,
    Report,
    Times,
    run_of,
    wall_if_side_by_side,
    with_session,
    without_subtests,
)
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.parsing import Parsed, day_at, day_in, validated
from shardplan.model import Run, ids

# CTRF, the Common Test Report Format, which many runners' reporters write. Its times are in milliseconds.

_CTRF_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}  # A test with any other did not run.
_MILLISECOND = 0.001
_LEAST_EPOCH_MS = 1e11  # In 1973. Some reporters give clock times in seconds, which are far below it.


class _Clocked(Parsed):
    start: float | None = None
    stop: float | None = None


class _Timed(_Clocked):
    duration: Any


class _CtrfTest(_Timed):
    name: str
    status: Literal["passed", "failed", "skipped", "pending", "other"]
    raw_status: Any = Field(None, alias="rawStatus")
    file: str | None = Field(None, alias="filePath")
    suite: list[str] | str | None = None
    retries: int | None = Field(None, le=1000)
    earlier: list[_Timed] | None = Field(None, alias="retryAttempts")


class _Ctrf(Parsed):
    tool: dict[str, Any] = {}
    summary: _Clocked = _Clocked()
    tests: list[_CtrfTest]


def is_ctrf(file: TimingFile) -> bool:
    results = file.json.get("results") if isinstance(file.json, dict) else None
    return isinstance(results, dict) and isinstance(results.get("tests"), list)


def read_ctrf(file: TimingFile, context: Context) -> Report:
    results = validated(_Ctrf, file.json["results"], file.name, "CTRF")
    times = Times(file, context.warn)
    unit_s = _ctrf_unit_s(results)
    records = []
    moments = []
    for test in results.tests:
        name = _ctrf_id(test, results.tool.get("name"))
        outcome = "xfailed" if test.raw_status == "xfailed" else _CTRF_OUTCOMES.get(test.status, "skipped")
        # Where earlier attempts are only counted, each is taken to be as long as the last.
        earlier = test.earlier or [test] * (test.retries or 0)
        for number, attempt in enumerate([*earlier, test]):
            moments += [attempt.start, attempt.stop]
            seconds = times.take(attempt.duration, test.name, unit_s=unit_s)
            if seconds is not None:
                records.append(Record(name, "failed" if number < len(earlier) else outcome, seconds))
    times.finish()

    run = run_of(without_subtests(records), file)
    start, stop = results.summary.start, results.summary.stop
    if not start or not stop:
        return Report(run)
    tick_s = _MILLISECOND if start > _LEAST_EPOCH_MS else 1
    on_its_clock = [moment for moment in moments if moment and start <= moment <= stop]
    busy_s = (max(on_its_clock, default=0) - min(on_its_clock, default=0)) * tick_s
    session_s = (stop - start) * tick_s
    run = with_session(run, times, session_s, busy_s)
    return Report(run, day_at(start * tick_s))


def _ctrf_id(test: _CtrfTest, tool: object) -> str:
    """pytest's name is the whole id. Go's file is a guess from the test's name, and its suite is the package."""
    if tool == "pytest" or ids.file_of(test.name) == test.file:
        return test.name
    suites = test.suite or []
    if isinstance(suites, str):
        suites = suites.split(" > ")
    file = "" if tool == "gotest" else (test.file or "").replace("\\", "/").removeprefix("./")
    # Some reporters list the file among the suites.
    scopes = [suite for suite in suites if not f"/{file}".endswith(f"/{suite}")]
    return ids.spell(file, *scopes, test.name)


def _ctrf_unit_s(results: _Ctrf) -> float:
    """Early releases of pytest-json-ctrf give durations in seconds, as they do clock times."""
    if results.tool.get("name") != "pytest" or (results.summary.start or _LEAST_EPOCH_MS) >= _LEAST_EPOCH_MS:
        return _MILLISECOND
    per_second = []
    for test in results.tests:
        if not test.start or not test.stop:
            continue
        if test.stop > test.start and isinstance(test.duration, float):
            per_second.append(test.duration / (test.stop - test.start))
    # It is near 1 or near 1,000.
    return 1 if per_second and median(per_second) < 30 else _MILLISECOND


# pytest-json-report and pytest-reportlog, which both give a test's set-up, call and teardown apart.


@dataclass
class _Attempt:
    test: str
    seconds: list[float | None] = field(default_factory=list)  # Of each phase.
    outcomes: set[str] = field(default_factory=set)  # pytest's word for each.
    is_xfail: bool = False
    has_ended: bool = True

    @property
    def outcome(self) -> Outcome:
        if not self.has_ended or not self.outcomes <= {"passed", "skipped"}:
            return "failed"
        if self.is_xfail:
            return "xfailed"
        return "skipped" if "skipped" in self.outcomes else "passed"


def _run_of_attempts(skipped_files: list[str], attempts: list[_Attempt], file: TimingFile) -> Run:
    records = [Record(name, "skipped", 0.0) for name in skipped_files]
    for attempt in attempts:
        if None not in attempt.seconds:
            seconds = sum(filter(None, attempt.seconds), 0.0)
            records.append(Record(attempt.test, attempt.outcome, seconds))
    return run_of(records, file)


class _Phase(_Timed):
    outcome: str


class _Node(Parsed):
    nodeid: str
    outcome: str
    setup: _Phase | None = None
    call: _Phase | None = None
    teardown: _Phase | None = None


class _PytestJson(Parsed):
    created: float | None = None
    duration: Any = None
    collectors: list[_Node] = []
    tests: list[_Node]


def is_pytest_json(file: TimingFile) -> bool:
    if not isinstance(file.json, dict) or "exitcode" not in file.json:
        return False
    return "summary" in file.json or "tests" in file.json


def read_pytest_json(file: TimingFile, context: Context) -> Report:
    if "tests" not in file.json:
        raise InputError("has a summary and no tests", place=file.name, hint="Leave out --json-report-summary.")
    report = validated(_PytestJson, file.json, file.name, "pytest-json-report's JSON")
    times = Times(file, context.warn)
    attempts = []
    for test in report.tests:
        phases = [phase for phase in (test.setup, test.call, test.teardown) if phase]
        if not phases:
            continue
        seconds = [times.take(phase.duration, test.nodeid) for phase in phases]
        if test.outcome == "rerun":
            # Only the last attempt is listed. One before it is taken to have been as long.
            attempts.append(_Attempt(test.nodeid, seconds, {"failed"}))
        outcomes = {phase.outcome for phase in phases}
        attempts.append(_Attempt(test.nodeid, seconds, outcomes, is_xfail=test.outcome == "xfailed"))
    session_s = times.take(report.duration or 0, "duration")
    times.finish()

    skipped_files = [node.nodeid for node in report.collectors if node.outcome == "skipped"]
    run = _run_of_attempts(skipped_files, attempts, file)
    return Report(with_session(run, times, session_s), day_at(report.created))


class _LoggedPhase(_Phase):
    nodeid: str
    when: str
    worker_id: str | None = None


def is_reportlog(file: TimingFile) -> bool:
    return file.opening.startswith("{") and '"$report_type"' in file.opening.partition("\n")[0]


def read_reportlog(file: TimingFile, context: Context) -> Report:
    """Nothing in it times the session's start, so it gives no start-up."""
    times = Times(file, context.warn)
    skipped_files = []
    # Workers' lines are mixed, and under `--dist each` every worker runs each test.
    attempts: dict[tuple[str, str | None], list[_Attempt]] = defaultdict(list)
    moments: list[float] = []
    sessions = 0
    for number, line in file.json_lines():
        kind = line.get("$report_type")
        sessions += kind == "SessionStart"
        if kind == "CollectReport" and line.get("outcome") == "skipped":
            skipped_files.append(str(line.get("nodeid")))
        if kind not in ("TestReport", "SubTestReport"):
            continue
        phase = validated(_LoggedPhase, line, file.place(number), "a line of pytest-reportlog")
        own = attempts[phase.nodeid, phase.worker_id]
        if phase.when == "setup" or not own:
            own.append(_Attempt(phase.nodeid, has_ended=False))
        attempt = own[-1]
        # A subtest's time is a part of its test's, and a test that skips a subtest still runs.
        if kind == "TestReport" or phase.outcome == "failed":
            attempt.outcomes.add(phase.outcome)
        if kind == "TestReport":
            attempt.seconds.append(times.take(phase.duration, phase.nodeid, number))
            attempt.is_xfail |= "wasxfail" in line
            attempt.has_ended = phase.when == "teardown"
            moments += filter(None, [phase.start, phase.stop])
    times.finish()

    run = _run_of_attempts(skipped_files, list(chain.from_iterable(attempts.values())), file)
    # Between two logs that were joined, any time may have passed.
    if moments and sessions == 1 and times.are_all_kept:
        run = replace(run, wall_s=wall_if_side_by_side(run, max(moments) - min(moments)))
    return Report(run, day_at(min(moments, default=None)))


# What `go test -json` prints: one event a line.

_GO_EVENT = re.compile(r'(?m)^[ \t]*\{(?=.*"Action": ?")(?=.*"(?:Package|ImportPath)": ?")')
_GO_TIME = re.compile(r'"Time": ?"([^"]*)"')
_GO_OUTCOMES: dict[str, Outcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}


@dataclass
class _Package:
    tests: list[Record] = field(default_factory=list)
    own: list[Record] = field(default_factory=list)  # One for each time that the package ran.
    is_cached: bool = False


def is_go_test(file: TimingFile) -> bool:
    return not file.opening.startswith("[") and bool(_GO_EVENT.search(file.opening))


def read_go_test(file: TimingFile, context: Context) -> Report:
    times = Times(file, context.warn)
    packages: dict[str, _Package] = defaultdict(_Package)
    for number, event in file.json_lines():
        name = str(event.get("Package") or "")
        if not name:
            continue
        package = packages[name]
        if str(event.get("Output")).startswith(f"ok  \t{name}\t(cached)"):
            package.is_cached = True
        if outcome := _GO_OUTCOMES.get(str(event.get("Action"))):
            test = ids.spell(name, str(event.get("Test") or ""))
            seconds = times.take(event.get("Elapsed", 0), test, number)
            if seconds is not None:
                (package.own if test == name else package.tests).append(Record(test, outcome, seconds))
    times.finish()

    records = list(chain.from_iterable(without_subtests(package.tests) for package in packages.values()))
    # A package's own time allows for parallel tests and for `TestMain`, so it outranks its tests' sum.
    for name, package in packages.items():
        if not package.own:
            records.append(Record(name, "failed", 0.0))  # The output ends before the package does.
        elif not package.is_cached:
            # A cached package's time is given as 0, and a rerun takes only the tests that failed.
            longest_s = max(record.seconds for record in package.own)
            records.append(Record(name, package.own[-1].outcome, longest_s))
    first_time = _GO_TIME.search(file.opening)
    return Report(run_of(records, file), day_in(first_time[1]) if first_time else "")


# What Buildkite's test collectors write.

_COLLECTOR_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "skipped": "skipped", "pending": "skipped"}


def results_in(file: TimingFile) -> Any:
    """The body of a collector's upload holds them under "data"."""
    if isinstance(file.json, dict) and isinstance(file.json.get("data"), list):
        return file.json["data"]
    return file.json


def is_collector_json(file: TimingFile) -> bool:
    results = results_in(file)
    if not isinstance(results, list) or not results:
        return False
    return all(isinstance(result, dict) and "history" in result for result in results)


def read_collector_json(file: TimingFile, context: Context) -> Report:
    times = Times(file, context.warn)
    records = []
    for number, result in enumerate(results_in(file), 1):
        name = str(result.get("name") or "")
        if not name:
            raise InputError(f"result {number} names no test", place=file.name, hint="Correct or remove it.")
        path = str(result.get("file_name") or "").removeprefix("./")
        scope = str(result.get("scope") or "")
        test = ids.spell("" if scope.startswith(path) else path, scope, name)
        seconds = times.take(_collected_duration(result["history"]), name)
        if seconds is not None:
            records.append(Record(test, _COLLECTOR_OUTCOMES.get(str(result.get("result")), "failed"), seconds))
    times.finish()
    return Report(run_of(records, file))


def _collected_duration(history: Any) -> Any:
    if isinstance(history, dict) and history.get("duration") is not None:
        return history["duration"]
    try:
        return history["end_at"] - history["start_at"]
    except (KeyError, TypeError, OverflowError):
        return None
