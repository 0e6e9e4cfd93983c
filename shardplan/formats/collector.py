"""The JSON that Buildkite's test collectors write."""

from typing import Any

from shardplan.errors import InputError
from shardplan.formats.base import Context, Format, TimingFile
from shardplan.formats.json_report import report_in, seconds_of
from shardplan.model.job import Job, Run
from shardplan.runners import ids


def _recognise(file: TimingFile) -> bool:
    results = report_in(file)
    if not isinstance(results, list) or not results:
        return False
    return all(isinstance(result, dict) and "history" in result for result in results)


def _read(file: TimingFile, context: Context) -> list[Job]:
    passed: dict[str, float] = {}
    failed: dict[str, float] = {}
    for number, result in enumerate(report_in(file), 1):
        if not result.get("name"):
            raise InputError(f"result {number} names no test", place=file.name, hint="Correct or remove it.")
        test = _test_id(result)
        seconds = seconds_of(str(result["name"]), _duration(result["history"]), file)
        outcome = passed if result.get("result") in ("passed", "skipped") else failed
        outcome[test] = seconds_of(str(result["name"]), outcome.get(test, 0.0) + seconds, file)
    return context.jobs_of_report(file, Run(tests=passed, failed=failed), "json")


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
