"""The tests of an unsharded run, for an audit to be held against."""

from pathlib import Path

from shardplan.errors import InputError
from shardplan.files import decode_as_saved, read_bytes
from shardplan.formats.base import MAX_REPORT_BYTES
from shardplan.formats.importer import Importer
from shardplan.runners.ids import is_within_a_file
from shardplan.runners.pytest_output import collected_ids


def read_baseline(path: Path) -> set[str]:
    """From what `pytest --collect-only -q` prints, or from any importable file."""
    try:
        names = _imported_ids(path)
    except InputError:
        names = collected_ids(decode_as_saved(read_bytes(path, MAX_REPORT_BYTES)))
        if not names:
            raise
    if not names:
        raise InputError("names no test", place=path, hint="Give JUnit XML, or what `pytest --collect-only -q` prints.")
    return names


def _imported_ids(path: Path) -> set[str]:
    names: set[str] = set()
    for job in Importer().read(path).jobs:
        for run in job.runs:
            names.update(run.tests, run.failed)
    return set(filter(is_within_a_file, names))
