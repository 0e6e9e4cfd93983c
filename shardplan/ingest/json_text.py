"""pytest-split's durations, in both forms, and Buildkite's test-collector JSON."""

import json
import re
from typing import Any

from shardplan.errors import InputError
from shardplan.formats.seconds import checked_seconds
from shardplan.model.job import Run


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        message = f"is cut off or is not valid JSON ({error.msg})"
        raise InputError(message, place=f"{name}:{error.lineno}", hint="Get the file again.") from error
    except (RecursionError, ValueError) as error:
        raise InputError("nests too deeply or holds a huge number", place=name, hint="Name a timing file.") from error


def read_json_report(data: Any, text: str, name: str) -> Run:
    if isinstance(data, dict) and isinstance(data.get("data"), list):
        data = data["data"]  # the body of a collector's upload
    if isinstance(data, list) and data and all(isinstance(item, dict) and "history" in item for item in data):
        return _read_collector(data, text, name)
    pairs = list(data.items()) if isinstance(data, dict) else data
    if not isinstance(pairs, list) or not all(map(_is_duration, pairs)):
        hint = "We read pytest-split's durations, test-collector results, manifests and Buildkite's log replies."
        raise InputError("is JSON of no kind that we know", place=f"{name}:1", hint=hint)
    return Run(tests={test: _seconds(value, test, text, name) for test, value in pairs})


def _is_duration(pair: Any) -> bool:
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2
    return is_pair and isinstance(pair[0], str) and not isinstance(pair[1], list | dict)


def _read_collector(results: list[dict[str, Any]], text: str, name: str) -> Run:
    run = Run()
    for number, result in enumerate(results, 1):
        if not result.get("name"):
            raise InputError(f"result {number} names no test", place=name, hint="Correct or remove it.")
        file, scope = str(result.get("file_name") or "").removeprefix("./"), str(result.get("scope") or "")
        parts = (scope,) if scope.startswith(file) else (file, scope)
        test = "::".join(filter(None, (*parts, str(result["name"]))))
        history = result["history"] if isinstance(result["history"], dict) else {}
        value, start, end = history.get("duration"), history.get("start_at"), history.get("end_at")
        if value is None and isinstance(start, int | float) and isinstance(end, int | float):
            value = end - start
        outcome = run.tests if result.get("result") in ("passed", "skipped") else run.failed
        outcome[test] = _seconds(value, str(result.get("name")), text, name) + outcome.get(test, 0.0)
    return run


def _seconds(value: Any, test: str, text: str, name: str) -> float:
    try:
        return checked_seconds(value, name)
    except InputError as error:
        spelled = "|".join(re.escape(json.dumps(test, ensure_ascii=escaped)) for escaped in (True, False))
        found = re.search(spelled, text)
        bad = re.compile(r"NaN|-?Infinity|" + re.escape(json.dumps(value))).search(text, found.end()) if found else None
        line = text.count("\n", 0, (bad or found).start()) + 1 if found else 1
        raise InputError(f"{error.message} ({test[:200]})", place=f"{name}:{line}", hint=error.hint) from error
