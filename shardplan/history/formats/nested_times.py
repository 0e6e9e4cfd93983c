"""JSON in which times are nested by configuration, such as PyTorch's `test-times.json`."""

import re
from typing import Any

from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.json_report import JsonTimes, report_in
from shardplan.model import Job, Run, ids

_MOST_LEVELS = 6  # Bounds the search. PyTorch's deepest file has four.
_FILES_LEVEL = 2  # In PyTorch's times by class, a file is below the build and the configuration.
_LIKE_A_FILE = re.compile(r"\w\.[a-z]{1,7}$")
_DEFAULT = "default"

_Path = tuple[str, ...]  # The keys that lead to one configuration's times.


def _recognise(file: TimingFile) -> bool:
    report = report_in(file)
    return isinstance(report, dict) and bool(_tables_in(report, ()))


def _read(file: TimingFile, context: Context) -> list[Job]:
    tables = _tables_in(report_in(file), ()) or {}
    best = max(_fit(path, context.step) for path in tables)
    chosen = [path for path in tables if _fit(path, context.step) == best]
    if len(tables) > 1:
        context.warn(f"{file.name}: {_what_was_taken(chosen, len(tables))}")

    times = JsonTimes(file, context.warn)
    tests: dict[str, float] = {}
    for path in chosen:
        for test, value in tables[path].items():
            seconds = times.of_test(test, value)
            if seconds is not None:
                tests[test] = max(seconds, tests.get(test, 0.0))
    times.finish()
    return context.jobs_of_report(file, Run(tests=tests), "json")


def _tables_in(node: dict[str, Any], path: _Path) -> dict[_Path, dict[str, Any]] | None:
    """Each configuration's times by test, or None if the object holds anything else."""
    if _is_table(node):
        return {path: node}
    # Text beside the tables, such as a commit's hash, is passed over.
    children = {key: child for key, child in node.items() if not isinstance(child, str) and child != {}}
    if not children or len(path) >= _MOST_LEVELS or not all(isinstance(child, dict) for child in children.values()):
        return None
    are_files = len(path) == _FILES_LEVEL or all(map(_LIKE_A_FILE.search, children))
    if are_files and all(map(_is_table, children.values())):
        return {path: _by_id(children)}
    tables = {}
    for key, child in children.items():
        found = _tables_in(child, (*path, key))
        if found is None:
            return None
        tables.update(found)
    return tables


def _is_table(node: dict[str, Any]) -> bool:
    values = node.values()
    has_numbers = any(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    return has_numbers and not any(isinstance(value, dict | list) for value in values)


def _by_id(files: dict[str, dict[str, Any]]) -> dict[str, Any]:
    tests = {}
    for file, table in files.items():
        for name, value in table.items():
            tests[ids.spell(file, name)] = value
    return tests


def _fit(path: _Path, step: str) -> tuple[bool, int]:
    """A configuration that is named as the step is comes first, and then the one that is most often `default`."""
    return step in (*path, "/".join(path)), path.count(_DEFAULT)


def _what_was_taken(chosen: list[_Path], count: int) -> str:
    remedy = "to take another, import it with --step and that one's name"
    if len(chosen) == 1:
        return f"took the times of {'/'.join(chosen[0])[:200]}, one of its {count} configurations; {remedy}"
    return f"took each test's longest time in {len(chosen)} of its {count} configurations; {remedy}"


FORMAT = Format("JSON report", "nested timing JSON", precedence=45, recognise=_recognise, read=_read)
