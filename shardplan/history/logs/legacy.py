"""The names that the audit imports until it has moved to `read_job_log`."""

import re
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

from shardplan.history.formats import TimingFile, job_files
from shardplan.history.formats import junit as _junit
from shardplan.history.logs import manifests


def is_manifest(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\{", head)) and b'"shardplan_manifest"' in head


def is_or_was_a_claims_record(file: TimingFile) -> bool:
    return isinstance(job_files.recorded_in(file), manifests.ClaimsRecord)


def manifests_in(lines: Iterable[str], place: str) -> list[manifests.Manifest]:
    return manifests.manifests_in(list(lines), place)


def _read_cases(chunks: Iterable[bytes], name: str) -> list[SimpleNamespace]:
    cases = _junit.outcomes_in(TimingFile(Path(name), iter(chunks)))
    return [SimpleNamespace(test=case[0], outcome=case[1], is_a_file=False) for case in cases]


junit = SimpleNamespace(FORMAT=SimpleNamespace(recognise=_junit.is_xml), read_cases=_read_cases)
job_log = SimpleNamespace(FORMAT=SimpleNamespace(name="job log"))
