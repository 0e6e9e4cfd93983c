"""What `go test -json` prints: one event a line."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.json_report import json_lines
from shardplan.history.formats.outcomes import Outcome, Record, run_of
from shardplan.history.formats.seconds import Times
from shardplan.history.formats.subtests import without_subtests
from shardplan.history.logs.when import day_in
from shardplan.model import Job, Run, ids

_EVENT = re.compile(r'(?m)^[ \t]*\{(?=.*"Action": ?")(?=.*"(?:Package|ImportPath)": ?")')
_TIME = re.compile(r'"Time": ?"([^"]*)"')
_OUTCOMES: dict[str, Outcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}


@dataclass
class _Package:
    tests: list[Record] = field(default_factory=list)
    own: list[Record] = field(default_factory=list)  # One for each time that the package ran.
    is_cached: bool = False


def _recognise(file: TimingFile) -> bool:
    return not file.opening.startswith("[") and bool(_EVENT.search(file.opening))


def _read(file: TimingFile, context: Context) -> list[Job]:
    times = Times(context.warn)
    packages: dict[str, _Package] = defaultdict(_Package)
    for number, event in json_lines(file):
        name = str(event.get("Package") or "")
        outcome = _OUTCOMES.get(str(event.get("Action")))
        if not name:
            continue
        package = packages[name]
        if str(event.get("Output")).startswith(f"ok  \t{name}\t(cached)"):
            package.is_cached = True
        if outcome is None:
            continue
        test = ids.spell(name, str(event.get("Test") or ""))
        seconds = times.take(event.get("Elapsed", 0), test, partial(file.place, number))
        if seconds is not None:
            records = package.own if test == name else package.tests
            records.append(Record(test, outcome, seconds))
    times.finish()

    run = run_of(chain.from_iterable(without_subtests(package.tests) for package in packages.values()), file.name)
    for name, package in packages.items():
        _add_package(run, name, package)
    first_time = _TIME.search(file.opening)
    return context.jobs_of_report(file, run, "go test", day_in(first_time[1]) if first_time else "")


def _add_package(run: Run, name: str, package: _Package) -> None:
    """A package's own time allows for parallel tests and for `TestMain`, so it outranks its tests' sum."""
    if not package.own:
        run.failed[name] = 0.0  # The output ends before the package does.
        return
    if package.is_cached:
        return  # Its time is given as 0, but its tests keep the times that they had.
    # A rerun takes only the tests that failed.
    seconds = max(record.seconds for record in package.own)
    outcome = package.own[-1].outcome
    if outcome == "failed":
        run.failed[name] = seconds
    elif outcome == "skipped":
        run.skipped[name] = seconds
    else:
        run.tests[name] = seconds


FORMAT = Format("go test events", "`go test -json` output", precedence=28, recognise=_recognise, read=_read)
