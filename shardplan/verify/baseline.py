"""Reads the tests of an unsharded run, for an audit to be held against."""

from dataclasses import dataclass
from pathlib import Path

from shardplan.commands import collected_ids
from shardplan.errors import InputError
from shardplan.history import Importer, TimingFile, is_manifest, junit, read_log, read_manifest
from shardplan.model import is_within_a_file
from shardplan.verify.shard_log import printed_tests


@dataclass(frozen=True)
class Baseline:
    tests: set[str]
    ran: set[str] | None  # Those that were not skipped. It is None where the file only lists tests.


def read_baseline(path: Path) -> Baseline:
    """From what `pytest -v` or `pytest --collect-only -q` prints, or from any importable file."""
    file = TimingFile(path)
    baseline = _with_outcomes(file)
    if not baseline.tests:
        baseline = Baseline(_listed(file), ran=None)
    if not baseline.tests:
        raise InputError("names no test", place=path, hint="Give JUnit XML, or what `pytest --collect-only -q` prints.")
    return baseline


def _with_outcomes(file: TimingFile) -> Baseline:
    outcomes: list[tuple[str, bool]]  # Each test, and whether it was skipped.
    if junit.FORMAT.recognise(file):
        cases = junit.read_cases([file.data.lstrip()], file.name)
        outcomes = [(case.test, case.outcome == "skipped") for case in cases if not case.is_a_file]
    elif is_manifest(file.head):
        results = read_manifest(file.text, file.name).tests
        outcomes = [(name, result.outcome in ("skipped", "not run")) for name, result in results.items()]
    else:
        outcomes = list(printed_tests(read_log([file.data], file.path)).items())
    tests = {name for name, _ in outcomes if is_within_a_file(name)}
    return Baseline(tests, ran={name for name, skipped in outcomes if name in tests and not skipped})


def _listed(file: TimingFile) -> set[str]:
    try:
        jobs = Importer().read(file.path).jobs
    except InputError:
        if names := collected_ids(file.text):
            return names
        raise
    imported: set[str] = set()
    for job in jobs:
        for run in job.runs:
            imported.update(run.tests, run.failed, run.skipped)
    return set(filter(is_within_a_file, imported))
