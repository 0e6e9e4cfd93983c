"""pytest-split's `.test_durations`: an object of test ids and seconds, or its older list of pairs."""

from typing import Any

from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.json_report import JsonTimes, report_in
from shardplan.model import Job, Run


def _recognise(file: TimingFile) -> bool:
    pairs = _pairs_in(file)
    return isinstance(pairs, list) and all(map(_is_test_and_value, pairs))


def _read(file: TimingFile, context: Context) -> list[Job]:
    tests = JsonTimes(file, context.warn).of_tests(_pairs_in(file))
    return context.jobs_of_report(file, Run(tests=tests), "json")


def _pairs_in(file: TimingFile) -> Any:
    report = report_in(file)
    return list(report.items()) if isinstance(report, dict) else report


def _is_test_and_value(pair: Any) -> bool:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        return False
    test, value = pair
    return isinstance(test, str) and not isinstance(value, list | dict)


FORMAT = Format("JSON report", ".test_durations", precedence=30, recognise=_recognise, read=_read)
