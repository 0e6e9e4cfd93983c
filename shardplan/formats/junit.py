"""JUnit XML, as pytest and other runners write it."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from shardplan.errors import InputError
from shardplan.formats.base import Context, Format, TimingFile
from shardplan.formats.junit_xml import Case, Suite, read_suites
from shardplan.formats.outcomes import Outcomes, wall_if_side_by_side
from shardplan.formats.seconds import PossibleTimes, checked_seconds
from shardplan.formats.subtests import GO_TEST, Record, without_subtests
from shardplan.ingest.when import day_in
from shardplan.model.job import MAX_SECONDS, Job, Run
from shardplan.runners import ids

# pytest counts a subtest's time twice, and people edit reports. So a test may be listed as longer than its suite,
# and its time is impossible only past this many times the suite's, plus a minute.
_TIMES_ITS_SUITE = 3
# A Go package gets a time of its own where its tests' sum is further than this from it.
_PACKAGE_DIFFERS_S = 1.0


def read_junit(chunks: Iterable[bytes], name: str, warn: Callable[[str], None] = lambda _: None) -> Run:
    return _run_of(read_suites(chunks, name), name, warn)


def _run_of(suites: list[Suite], name: str, warn: Callable[[str], None]) -> Run:
    cases = list(chain.from_iterable(suite.cases for suite in suites))
    if cases and not any(case.time for case in cases):
        raise InputError("has no test case with a `time`", place=name, hint="Have the runner record times.")
    times = PossibleTimes(warn, most_left_out=1.0)  # A report is refused only if it has no other time.
    records = []
    for suite in suites:
        own = _records(suite, times)
        if suite.name == "pytest":
            records += _with_reruns_failed(own)
        else:
            records += own + _go_package(suite, own)
    times.finish()
    outcomes = Outcomes(name)
    for record in without_subtests(records):
        outcomes.add(*record)
    return replace(outcomes.run, wall_s=wall_if_side_by_side(outcomes.run, _wall_s(suites)))


def read_cases(chunks: Iterable[bytes], name: str) -> list[Case]:
    return list(chain.from_iterable(suite.cases for suite in read_suites(chunks, name)))


def _records(suite: Suite, times: PossibleTimes) -> list[Record]:
    longest_s = MAX_SECONDS
    if suite.name == "pytest" and (suite_s := _seconds_of(suite)):
        longest_s = _TIMES_ITS_SUITE * suite_s + 60
    records = []
    for case in suite.cases:
        seconds = _possible_seconds(case, times, longest_s)
        if seconds is None:
            continue
        for written in case.failed_attempts:
            attempt_s = _number(written) or 0.0
            records.append(Record(case.test, "failed", attempt_s if 0 <= attempt_s <= longest_s else seconds))
        records.append(Record(case.test, case.outcome, seconds))
    return records


def _possible_seconds(case: Case, times: PossibleTimes, longest_s: float) -> float | None:
    if not case.time:
        return 0.0 if case.outcome == "skipped" else None
    seconds = _number(case.time)
    if seconds is None or not math.isfinite(seconds):
        return checked_seconds(seconds, case.place, case.time)
    if seconds > longest_s:
        times.leave_out(case.time, case.test, lambda: case.place)
        return None
    return times.take(seconds, case.test, lambda: case.place, case.time)


def _with_reruns_failed(records: list[Record]) -> list[Record]:
    """pytest-rerunfailures lists each failed attempt as if it had passed, just before the next one."""
    marked = list(records)
    for at in range(len(records) - 1):
        if records[at].test == records[at + 1].test:
            marked[at] = records[at]._replace(outcome="failed")
    return marked


def _go_package(suite: Suite, records: list[Record]) -> list[Record]:
    """The package's own time, which allows for parallel tests and for `TestMain`."""
    package_s = _seconds_of(suite)
    if not package_s or not records:
        return []
    for record in records:
        test = ids.parse(record.test)
        # After a rerun, gotestsum gives a package the time of that rerun alone.
        if record.outcome == "failed" or test.file != suite.name or not GO_TEST.match(test.inside):
            return []
    if abs(package_s - sum(record.seconds for record in without_subtests(records))) <= _PACKAGE_DIFFERS_S:
        return []
    return [Record(suite.name, "passed", package_s)]


def _wall_s(suites: list[Suite]) -> float | None:
    """The root's time, or else the sum of the suites just within it."""
    if root_s := _seconds_of(suites[0]):
        return root_s
    total_s = 0.0
    for suite in suites:
        if suite.depth == 1:
            seconds = _seconds_of(suite)
            if seconds is None:
                return None
            total_s += seconds
    return total_s


def _seconds_of(suite: Suite) -> float | None:
    seconds = _number(suite.attributes.get("time", ""))
    return seconds if seconds is not None and 0 <= seconds <= MAX_SECONDS else None


def _number(written: str) -> float | None:
    with suppress(ValueError):
        return float(written)
    text = written.strip()
    # Surefire groups thousands, and some locales write a decimal comma.
    if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def _recognise(file: TimingFile) -> bool:
    # Other XML is taken too, so that its message can name its root element.
    return file.opening.startswith("<")


def _read(file: TimingFile, context: Context) -> list[Job]:
    suites = read_suites([file.data.lstrip()], file.name)
    days = [day_in(suite.attributes.get("timestamp", "")) for suite in suites]
    first_day = min(filter(None, days), default="")
    return context.jobs_of_report(file, _run_of(suites, file.name, context.warn), "junit", first_day)


FORMAT = Format("JUnit", "JUnit XML", precedence=20, recognise=_recognise, read=_read)
