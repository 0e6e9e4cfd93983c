"""Files that list names and times, and no attempts: pytest-split's, parallel_tests', PyTorch's and pytest's own."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from shardplan.errors import InputError
from shardplan.history.formats.csv_table import UNIT_TIMES
from shardplan.history.formats.json_reports import results_in
from shardplan.history.formats.report import Outcome, Record, Report, Times, run_of, with_session
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.pytest_output import DurationsTable, row_in, table_under
from shardplan.model import MAX_SECONDS, Run, ids


def _longest_times(rows: Iterable[tuple[str, Any, int | None]], file: TimingFile, context: Context) -> Report:
    """Each row is a name, its time and its line."""
    times = Times(file, context.warn)
    tests: dict[str, float] = {}
    for test, value, line in rows:
        seconds = times.take(value, test, line)
        if seconds is not None:
            tests[test] = max(seconds, tests.get(test, 0.0))
    times.finish()
    return Report(Run(tests=tests))


# pytest-split's `.test_durations`: an object of test ids and seconds, or its older list of pairs.


def is_test_durations(file: TimingFile) -> bool:
    results = results_in(file)
    pairs = list(results.items()) if isinstance(results, dict) else results
    return isinstance(pairs, list) and all(map(_is_test_and_value, pairs))


def read_test_durations(file: TimingFile, context: Context) -> Report:
    written = dict(results_in(file))
    if all(type(value) is float and 0 <= value <= MAX_SECONDS for value in written.values()):
        return Report(Run(tests=written))  # This is the usual case, and is many times faster to check.
    return _longest_times(((test, value, None) for test, value in written.items()), file, context)


def _is_test_and_value(pair: Any) -> bool:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        return False
    test, value = pair
    return isinstance(test, str) and not isinstance(value, list | dict)


# parallel_tests' runtime log: a line of `path:seconds` for each test file.

# Cucumber's scenarios have a line number after the path.
_RUNTIME_LINE = re.compile(r"(?P<path>[^\s:][^:]*\.[A-Za-z]\w*(:\d+)?) *: *(?P<time>[^\s:]*)")
_LINES_LOOKED_AT = 50


def is_runtime_log(file: TimingFile) -> bool:
    """RSpec prints its own messages into the log, such as its seed, so most of the lines are enough."""
    if file.opening.startswith(("{", "[")):
        return False
    lines = [line.strip() for line in file.opening.splitlines() if line.strip()]
    lines = lines[:_LINES_LOOKED_AT]
    timed = 0
    for line in lines:
        found = _RUNTIME_LINE.fullmatch(line)
        if found and found["time"][:1].isdigit():
            timed += 1
    return 2 * timed >= len(lines)


def read_runtime_log(file: TimingFile, context: Context) -> Report:
    """A rerun of a file's failed examples adds a shorter line for it."""
    rows = []
    for number, line in enumerate(file.text.splitlines(), 1):
        if found := _RUNTIME_LINE.fullmatch(line.strip()):
            rows.append((found["path"].removeprefix("./"), found["time"], number))
    return _longest_times(rows, file, context)


# JSON in which times are nested by configuration, such as PyTorch's `test-times.json`.

_MOST_LEVELS = 6  # Bounds the search. PyTorch's deepest file has four.
_FILES_LEVEL = 2  # In PyTorch's times by class, a file is below the build and the configuration.
_LIKE_A_FILE = re.compile(r"\w\.[a-z]{1,7}$")

_Keys = tuple[str, ...]  # Those that lead to one configuration's times.


def is_nested_times(file: TimingFile) -> bool:
    return isinstance(results_in(file), dict) and bool(_tables_in(file.json, ()))


def read_nested_times(file: TimingFile, context: Context) -> Report:
    def fit(keys: _Keys) -> tuple[bool, int]:
        """A configuration that is named as the step is comes first, and then the one that is most often `default`."""
        return context.step in (*keys, "/".join(keys)), keys.count("default")

    tables = _tables_in(file.json, ())
    best = max(map(fit, tables))
    chosen = [keys for keys in tables if fit(keys) == best]
    if len(tables) > 1:
        taken = f"each test's longest time in {len(chosen)}"
        if len(chosen) == 1:
            taken = f"the times of {'/'.join(chosen[0])[:200]}, one"
        remedy = "to take another, import it with --step and that one's name"
        context.warn(f"{file.name}: took {taken} of its {len(tables)} configurations; {remedy}")
    rows: list[tuple[str, Any, None]] = []
    for keys in chosen:
        rows += [(test, value, None) for test, value in tables[keys].items()]
    return _longest_times(rows, file, context)


def _tables_in(node: dict[str, Any], keys: _Keys) -> dict[_Keys, dict[str, Any]]:
    """Each configuration's times by test. There are none if the object holds anything else."""
    if _is_table(node):
        return {keys: node}
    # Text beside the tables, such as a commit's hash, is passed over.
    children = {}
    for key, child in node.items():
        if not isinstance(child, str | dict):
            return {}
        if child and isinstance(child, dict):
            children[key] = child
    if not children or len(keys) >= _MOST_LEVELS:
        return {}
    are_files = len(keys) == _FILES_LEVEL or all(map(_LIKE_A_FILE.search, children))
    if are_files and all(map(_is_table, children.values())):
        by_id = {}
        for file, table in children.items():
            for name, value in table.items():
                by_id[ids.spell(file, name)] = value
        return {keys: by_id}
    tables = {}
    for key, child in children.items():
        found = _tables_in(child, (*keys, key))
        if not found:
            return {}
        tables.update(found)
    return tables


def _is_table(node: dict[str, Any]) -> bool:
    kinds = set(map(type, node.values()))
    if dict in kinds or list in kinds:
        return False
    return int in kinds or float in kinds


# The table that `pytest --durations` prints, alone or within the rest of pytest's output.

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ANY_ROW = re.compile(r"(?m)(^|\r)[ \t]*(?P<time>\d[\d.,]*[.,]\d+s) +(call|setup|teardown) +\S.*")
_FAILURE = re.compile(r"(?:FAILED|ERROR|SUBFAILED\S*|.* SUBFAIL) (\S.*?)(?: - .*)?")
_CLOSING = re.compile(r"=* ?\d+ \w[\w ,]* in (?P<seconds>\d+(?:\.\d+)?)(?:s| seconds)(?: \(.*\))? ?=*")


def is_durations_table(file: TimingFile) -> bool:
    """The table comes last, so the whole file is searched."""
    if file.opening.startswith(("{", "<")) or UNIT_TIMES.header_in(file.opening) or file.is_too_large_to_hold:
        return False
    return file.json is None and bool(_ANY_ROW.search(_COLOUR.sub("", file.text)))


def read_durations_table(file: TimingFile, context: Context) -> Report:
    times = Times(file, context.warn)
    tables, failed, sessions_s = _durations_tables(file, times)
    times.finish()
    records = []
    for table in tables:
        skipped = table.skipped
        for test, seconds in table.seconds.items():
            outcome: Outcome = "skipped" if test in skipped else "passed"
            records.append(Record(test, "failed" if test in failed else outcome, seconds))
    run = run_of(records, file)

    if not all(table.is_complete for table in tables):
        context.warn(f"{file.name}: lists only the slowest tests; run pytest with --durations=0 to time them all")
        # The tests' sum falls short of the sessions' time.
        return Report(replace(run, wall_s=sessions_s if 0 < sessions_s <= MAX_SECONDS else None))
    run = with_session(run, times, sessions_s)
    if run.startup_s:
        run = replace(run, startup_s=run.startup_s / len(tables))  # Each session paid it.
    return Report(run)


def _durations_tables(file: TimingFile, times: Times) -> tuple[list[DurationsTable], set[str], float]:
    """The tables, the tests that failed, and the time of the sessions that printed a table."""
    tables = []
    failed = set()
    sessions_s = 0.0
    table = None
    for number, raw in enumerate(_COLOUR.sub("", file.text).splitlines(), 1):
        line = raw.strip()
        if titled := table_under(line):
            table = titled
            tables.append(table)
        elif row := row_in(line):
            if table is None:
                table = DurationsTable()  # The rows were copied without their title.
                tables.append(table)
            if times.take(row.seconds, row.test, number) is not None:
                table.add(row)
        elif odd := _ANY_ROW.fullmatch(line):
            message = f"{odd['time']!r} is not a time as pytest writes it"
            raise InputError(message, place=file.place(number), hint="Write it like 1234.50s.")
        elif table and (failure := _FAILURE.fullmatch(line)):
            failed.add(failure[1])
        elif table and (closing := _CLOSING.fullmatch(line)):
            sessions_s += float(closing["seconds"])
            table = None
    return tables, failed, sessions_s
