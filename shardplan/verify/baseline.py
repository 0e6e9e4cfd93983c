"""The tests of an unsharded run, for an audit to be held against."""

import re
from pathlib import Path

from shardplan.errors import InputError
from shardplan.files import decode_as_saved, read_bytes
from shardplan.formats.importer import MAX_REPORT_BYTES, Importer

_LISTED = re.compile(r"(?m)^([^\s:,;\"<{\x1b]+\.\w+::[^\r\n]+)")


def read_baseline(path: Path) -> set[str]:
    """From what `pytest --collect-only -q` prints, or from any importable file."""
    try:
        runs = [run for job in Importer().read(path)[1] for run in job.runs]
        names = {name for run in runs for name in (*run.tests, *run.failed) if "::" in name}
    except InputError:
        listing = re.split(r"(?m)^=", decode_as_saved(read_bytes(path, MAX_REPORT_BYTES)))[0]
        if not (names := set(_LISTED.findall(listing))):
            raise
    if not names:
        raise InputError("names no test", place=path, hint="Give JUnit XML, or what `pytest --collect-only -q` prints.")
    return names
