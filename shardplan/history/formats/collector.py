"""The JSON that Buildkite's test collectors write."""

from typing import Any

from shardplan.errors import InputError
from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.json_report import JsonTimes, report_in
from shardplan.history.formats.outcomes import Outcome, Record, run_of
from shardplan.model import Job, ids

_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "skipped": "skipped", "pending": "skipped"}


def _recognise(file: TimingFile) -> bool:
    results = report_in(file)
    if not isinstance(results, list) or not results:
        return False
    return all(isinstance(result, dict) and "history" in result for result in results)


def _read(file: TimingFile, context: Context) -> list[Job]:
    times = JsonTimes(file, context.warn)
    records = []
    for number, result in enumerate(report_in(file), 1):
        if not result.get("name"):
            raise InputError(f"result {number} names no test", place=file.name, hint="Correct or remove it.")
        seconds = times.of_test(str(result["name"]), _duration(result["history"]))
        if seconds is not None:
            records.append(Record(_test_id(result), _OUTCOMES.get(str(result.get("result")), "failed"), seconds))
    times.finish()
    return context.jobs_of_report(file, run_of(records, file.name), "json")


def _test_id(result: dict[str, Any]) -> str:
    file = str(result.get("file_name") or "").removeprefix("./")
    scope = str(result.get("scope") or "")
    name = str(result["name"])
    if scope.startswith(file):
        return ids.spell(scope, name)
    return ids.spell(file, scope, name)


def _duration(history: Any) -> Any:
    if not isinstance(history, dict):
        return None
    if history.get("duration") is not None:
        return history["duration"]
    try:
        return history["end_at"] - history["start_at"]
    except (KeyError, TypeError, OverflowError):
        return None


FORMAT = Format("JSON report", "test-collector JSON", precedence=40, recognise=_recognise, read=_read)
