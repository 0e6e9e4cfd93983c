"""JUnit XML, as pytest and other runners write it: each test's time, and whose the time outside the tests is."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.history.formats.junit_xml import Case, Suite, read_suites
from shardplan.history.formats.report import (
    GO_TEST,
    Record,
    Report,
    run_of,
    wall_if_side_by_side,
    with_session,
    without_subtests,
)
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.formats.times import Times
from shardplan.history.logs.parsing import day_in
from shardplan.history.paths import outermost_class
from shardplan.model import MAX_SECONDS, Run, file_of, parse

# pytest counts a subtest's time twice, and people edit reports. So a test may be listed as longer than its suite,
# and its time is impossible only past this many times the suite's, plus a minute.
_TIMES_ITS_SUITE = 3
_WHOLE_SESSIONS = ("pytest", "rspec")  # Such a suite is no file's, even where the session ran a single file.
# A file gets a time of its own where its tests' sum is further than this from it. Less may come of rounding.
_FILE_DIFFERS_S = 0.05


class _Tally(NamedTuple):
    """Of a suite, and of the suites within it."""

    records: list[Record]
    seconds: float
    startup_s: float  # What one session spent outside its cases.


def is_xml(file: TimingFile) -> bool:
    """Other XML is taken too, so that its message can name its root element."""
    return file.opening.startswith("<")


def cases_in(file: TimingFile) -> list[Case]:
    return [case for suite in read_suites(file) for case in suite.cases]


def read_junit(file: TimingFile, context: Context) -> Report:
    suites = read_suites(file)
    first_day = min(filter(None, (day_in(suite.attributes.get("timestamp", "")) for suite in suites)), default="")
    cases = [case for suite in suites for case in suite.cases]
    if cases and not any(case.time for case in cases):
        raise InputError("has no test case with a `time`", place=file.name, hint="Have the runner record times.")
    untimed = next((case for case in cases if not case.time and case.outcome != "skipped"), None)
    if untimed:
        context.warn(f"{file.place(untimed.line)}: left out {untimed.test[:200]}, which has no `time`, and any like it")

    times = Times(file, context.warn)
    beyond_cases: dict[str, float] = defaultdict(float)
    tally = _tally(suites[0], times, beyond_cases)
    times.finish(most_left_out=1.0)  # A report is refused only if it has no other time.
    run = run_of(without_subtests(tally.records), file)
    if untimed or not times.are_all_kept:
        # The time of a test that has none must not pass for start-up.
        return Report(replace(run, wall_s=wall_if_side_by_side(run, tally.seconds)), first_day)

    _add_files(run, beyond_cases)
    run = with_session(run, times, tally.seconds)
    if run.startup_s:
        # The rest was paid by other sessions, or by files that failed.
        run = replace(run, startup_s=round(min(run.startup_s, tally.startup_s), 3) or None)
    return Report(run, first_day)


def _tally(suite: Suite, times: Times, beyond_cases: dict[str, float]) -> _Tally:
    """Where a suite holds one file, class or package, its time outside its cases goes to that, in `beyond_cases`."""
    suite_s = times.in_text(suite.attributes.get("time", ""), suite.name, suite.line)
    if suite_s is not None and not 0 < suite_s <= MAX_SECONDS:
        suite_s = None
    own = _records(suite, suite_s, times)
    inner = [_tally(child, times, beyond_cases) for child in suite.suites]
    records = own + list(chain.from_iterable(tally.records for tally in inner))
    within_s = sum(record.seconds for record in without_subtests(own)) + sum(tally.seconds for tally in inner)
    startup_s = max((tally.startup_s for tally in inner), default=0.0)
    if suite_s is None:
        return _Tally(records, within_s, startup_s)

    files = {outermost_class(file) for file in {file_of(record.test) for record in records}}
    if len(files) > 1 or suite.is_a_list or suite.name in _WHOLE_SESSIONS:
        startup_s += max(suite_s - within_s, 0.0)
    elif files and (suite_s > within_s or _is_a_go_package(suite, own)):
        beyond_cases[files.pop()] += suite_s - within_s
    return _Tally(records, suite_s, startup_s)


def _records(suite: Suite, suite_s: float | None, times: Times) -> list[Record]:
    longest_s = MAX_SECONDS
    if suite.name == "pytest" and suite_s:
        longest_s = min(_TIMES_ITS_SUITE * suite_s + 60, MAX_SECONDS)
    records = []
    for case in suite.cases:
        records += _attempts(case, times, longest_s)
    return _with_reruns_failed(records) if suite.name == "pytest" else records


def _attempts(case: Case, times: Times, longest_s: float) -> list[Record]:
    if not case.time:
        return [Record(case.test, "skipped", 0.0)] if case.outcome == "skipped" else []
    records = []
    for number, written in enumerate([*case.failed_attempts, case.time]):
        seconds = times.take(written, case.test, case.line, longest_s=longest_s)
        if seconds is not None:
            records.append(Record(case.test, "failed" if number < len(case.failed_attempts) else case.outcome, seconds))
    return records


def _with_reruns_failed(records: list[Record]) -> list[Record]:
    """pytest-rerunfailures lists each failed attempt as if it had passed, just before the next one."""
    marked = list(records)
    for at in range(len(records) - 1):
        if records[at].test == records[at + 1].test:
            marked[at] = records[at]._replace(outcome="failed")
    return marked


def _is_a_go_package(suite: Suite, records: list[Record]) -> bool:
    """Its own time allows for parallel tests, so it counts even where it is less than their sum."""
    tests = [parse(record.test) for record in records]
    return bool(tests) and all(test.file == suite.name and GO_TEST.match(test.inside) for test in tests)


def _add_files(run: Run, beyond_cases: dict[str, float]) -> None:
    """A file with a failure gets no time. After a rerun, gotestsum gives a package the time of that rerun alone."""
    in_cases: dict[str, float] = defaultdict(float)
    for test, seconds in chain(run.tests.items(), run.skipped.items()):
        in_cases[file_of(test)] += seconds
    failed = {outermost_class(file_of(test)) for test in run.failed}
    for file, seconds in beyond_cases.items():
        if abs(seconds) > _FILE_DIFFERS_S and file not in failed:
            run.tests[file] = min(max(round(in_cases[file] + seconds, 6), 0.0), MAX_SECONDS)
