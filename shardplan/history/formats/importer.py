"""Reads any importable file, with the first format that recognises it."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.history.formats import builds, csv_table, job_files, job_tables, junit, vllm_timings
from shardplan.history.formats import json_reports as reports
from shardplan.history.formats import time_tables as tables
from shardplan.history.formats.report import Report, jobs_of_report
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.job_log import printed_tests
from shardplan.history.logs.manifests import read_manifest
from shardplan.history.logs.parsing import parse_json
from shardplan.history.logs.scan import scan_log
from shardplan.model import Job, is_within_a_file, job_name_in

_LIKE_A_LOG = re.compile(r"(?m)^(~~~ |\+\+\+ )|= test session starts =")
_COMPRESSED = (b"PK\x03\x04", b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")


class Format(NamedTuple):
    name: str  # What `import` calls a file that it has read.
    description: str  # How it appears in the list of what can be imported.
    recognise: Callable[[TimingFile], bool]  # By the content, never by the file's name.
    read: Callable[[TimingFile, Context], list[Job] | Report]  # Raises InputError for a damaged file.


# They are tried in this order.
_FORMATS = (
    Format("job log", "a Buildkite job log", job_files.is_timed_log, job_files.jobs_of_log),
    Format("manifest", "a manifest", job_files.is_manifest, job_files.jobs_of_manifest),
    Format("claims record", "a claims record", job_files.is_claims_record, job_files.jobs_of_claims_record),
    Format("JUnit", "JUnit XML", junit.is_xml, junit.read_junit),
    Format("pytest-reportlog", "pytest-reportlog's lines", reports.is_reportlog, reports.read_reportlog),
    Format("vLLM timings", "vLLM's timings", vllm_timings.is_reply, vllm_timings.read_reply),
    Format("saved build", "a saved Buildkite build", builds.is_saved_build, builds.read_saved_build),
    Format("CTRF", "CTRF", reports.is_ctrf, reports.read_ctrf),
    Format("go test events", "`go test -json` output", reports.is_go_test, reports.read_go_test),
    Format("pytest-json-report", "pytest-json-report's JSON", reports.is_pytest_json, reports.read_pytest_json),
    Format("JSON report", ".test_durations", tables.is_test_durations, tables.read_test_durations),
    Format("JSON report", "test-collector JSON", reports.is_collector_json, reports.read_collector_json),
    Format("JSON report", "nested timing JSON", tables.is_nested_times, tables.read_nested_times),
    Format("runtime log", "parallel_tests' runtime log", tables.is_runtime_log, tables.read_runtime_log),
    Format("durations table", "pytest's --durations table", tables.is_durations_table, tables.read_durations_table),
    Format("job table", "CSV with `job` and `wall_seconds`", job_tables.JOB_TIMES.fits, job_tables.read_job_table),
    Format("job table", "CSV of jobs as `NAME @QUEUE`", job_tables.has_jobs_as_units, job_tables.read_jobs_as_units),
    Format("CSV", "CSV with `unit` and `seconds`", csv_table.UNIT_TIMES.fits, csv_table.read_unit_table),
)
# A report's `source` in the history, where that is not its format's name.
_SOURCES = {"JUnit": "junit", "CTRF": "ctrf", "go test events": "go test", "JSON report": "json"}
*_OTHERS, _LAST = [known.description for known in _FORMATS]
_HINT = f"Name {', '.join(_OTHERS)}, or {_LAST}."


class Imported(NamedTuple):
    kind: str
    jobs: list[Job]


class Importer(Context):
    def read(self, path: Path) -> Imported:
        """Manifests and vLLM's timings also come by the folder, since there is one for each job or step."""
        if not path.is_dir():
            return self._read(TimingFile(path))
        if (path / "manifests").is_dir() and (logs := sorted(path.glob("shard-*.log"))):
            return Imported("local run", self._read_local_run(logs))
        kind = "manifests"
        jobs = []
        replies = vllm_timings.ReplyReader(self)
        for file in map(TimingFile, sorted(path.glob("*.json"))):
            if job_files.is_manifest(file) or job_files.is_claims_record(file):
                jobs += self._read(file).jobs
            elif vllm_timings.has_times(file.head) and vllm_timings.is_reply(file):
                kind = "vLLM timings"
                jobs.append(_under_its_step(replies.read(file)))
            elif vllm_timings.has_times(file.head):
                jobs += self._read(file).jobs  # It says what is wrong with the file.
        replies.warn_of_doubts()
        return Imported(kind, jobs)

    def _read_local_run(self, logs: list[Path]) -> list[Job]:
        """What `run --all` leaves is one build. It had no agent's set-up, so its walls are no samples of a job's."""
        jobs = []
        for log in logs:
            jobs += self._read(TimingFile(log)).jobs
        build = min(job.build for job in jobs)
        return [replace(job, build=build, setup_s=None, wall_s=None) for job in jobs]

    def _read(self, file: TimingFile) -> Imported:
        if not file.opening:
            raise InputError("is empty", place=file.path, hint=_HINT)
        if file.head.startswith(_COMPRESSED):
            raise InputError("is compressed, or a workbook", place=file.path, hint="Unpack it, or save it as CSV.")
        known = next((known for known in _FORMATS if known.recognise(file)), None)
        if known is None:
            raise _unknown_kind(file)
        if known.name != "job log":
            file.hold()  # Any other file may be needed again, for its digest.
        jobs = known.read(file, self)
        if isinstance(jobs, Report):
            jobs = jobs_of_report(jobs, file, self, _SOURCES.get(known.name, known.name))
        return Imported(known.name, list(map(_under_its_step, jobs)))


def outcomes_in(file: TimingFile) -> dict[str, bool]:
    """Each test id in a JUnit report, a manifest or the output of `pytest -v`, and whether it was only ever skipped."""
    data = file.hold()
    if junit.is_xml(file):
        outcomes = [(name, outcome == "skipped") for name, outcome in junit.outcomes_in(file)]
    elif job_files.is_manifest(file):
        results = read_manifest(file.text, file.name).tests
        outcomes = [(name, result.outcome in ("skipped", "not run")) for name, result in results.items()]
    else:
        return printed_tests(scan_log([data], file.path))
    ran = {name for name, is_skipped in outcomes if not is_skipped}
    return {name: name not in ran for name, _ in outcomes if is_within_a_file(name)}


def _under_its_step(job: Job) -> Job:
    """A table of jobs, or `--step`, may give the key of a named job."""
    name = job_name_in(job.step)
    return replace(job, step=name.step, shard=name.shard, shards=name.shards) if name else job


def _unknown_kind(file: TimingFile) -> InputError:
    """Says what the file seems to be, since that tells the user what to do."""
    if file.opening.startswith(("{", "[")):
        parse_json(file.text, file.name)  # Broken JSON is refused here, with its line.
        return InputError("is JSON of no kind that we know", place=file.place(1), hint=_HINT)
    if _LIKE_A_LOG.search(file.opening):
        return job_files.no_timestamps(file)
    return InputError("has no header or content that we know", place=file.place(1), hint=_HINT)
