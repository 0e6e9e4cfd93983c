"""Reads one finished job: its log, and its reports among the artifacts."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from shardplan.commands import same_path
from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.files import MIB, decode
from shardplan.history.api.client import NotFound, Result
from shardplan.history.api.pipeline_api import PipelineApi
from shardplan.history.api.replies import ApiArtifact, ApiJob
from shardplan.history.formats.base import MAX_REPORT_BYTES
from shardplan.history.formats.claims_record import is_claims_record, read_claims_record
from shardplan.history.formats.junit import read_junit
from shardplan.history.formats.manifest import Manifest, manifests_in, read_manifest, with_manifests
from shardplan.history.logs.claims import ClaimsRecord
from shardplan.history.logs.log import Log
from shardplan.history.logs.log_job import job_with_log
from shardplan.model import Job, Run, Step, file_of, without_folders
from shardplan.pipeline import Script, scripts_of_job
from shardplan.runtime.plans import MANIFEST_FOLDER

MAX_REPORTS_A_JOB = 50  # Each costs a request, and Buildkite allows a user 50 a minute.


def is_manifest_artifact(artifact: ApiArtifact) -> bool:
    return bool(re.search(rf"(^|/){MANIFEST_FOLDER}/[^/]+\.json$", artifact.path))


def is_report(artifact: ApiArtifact) -> bool:
    """Whether the artifact is worth downloading for its times."""
    if artifact.state != "finished" or artifact.file_size > MAX_REPORT_BYTES:
        return False
    name = (artifact.path or artifact.filename).lower()
    may_be_junit = name.endswith(".xml") and not re.search(r"(coverage|cobertura)[^/]*$", name)
    return may_be_junit or is_manifest_artifact(artifact)


@dataclass(frozen=True)
class JobReader:
    api: PipelineApi
    steps: Sequence[Step]
    settings: Settings
    warn: Callable[[str], None]

    def read(self, record: Job, job: ApiJob, reports: Sequence[ApiArtifact]) -> Job:
        """The record with what the job's log and reports add to it."""
        try:
            log = self.api.log(int(record.build), job)
        except InputError as error:
            self._warn_of_wall_alone(record, str(error))
            return record
        record = self._with_log(record, job, log)

        reports = reports[:MAX_REPORTS_A_JOB]
        printed = manifests_in(log.manifest_lines, _place(record)) if log else []
        record = with_manifests(record, self._all_manifests(record, printed, reports))
        for report in reports:
            if not is_manifest_artifact(report):
                record = _with_new_tests(record, self._junit(record, report))
        return record

    def scripts(self, record: Job, job: ApiJob) -> list[Script]:
        """What the job may have run, the likeliest first."""
        local_steps = [step for step in self.steps if step.key == record.step]
        return scripts_of_job(job.command, job.env, record.shards, self.settings.for_step(record.step), local_steps)

    def manifests(self, record: Job, artifacts: Sequence[ApiArtifact]) -> list[Manifest]:
        """Downloads those of the artifacts that are manifests."""
        return [found for found in self.manifests_and_claims(record, artifacts) if isinstance(found, Manifest)]

    def manifests_and_claims(self, record: Job, artifacts: Sequence[ApiArtifact]) -> list[Manifest | ClaimsRecord]:
        """Downloads those of the artifacts that are in a folder of manifests."""
        found = []
        for artifact in filter(is_manifest_artifact, artifacts):
            if manifest := self._manifest_or_claims(record, artifact):
                found.append(manifest)
        return found

    def _all_manifests(self, record: Job, printed: list[Manifest], reports: Sequence[ApiArtifact]) -> list[Manifest]:
        if not record.is_shared:
            return printed or self.manifests(record, reports)
        if record.state == "passed" and (printed or not any(run.partial for run in record.runs)):
            return printed
        # A job that is killed prints no manifest of its last command.
        return [*(found for found in self.manifests(record, reports) if found.job == record.job), *printed]

    def _with_log(self, record: Job, job: ApiJob, log: Log | None) -> Job:
        if log is None:
            self._warn_of_wall_alone(record, "the log is missing")
            return record
        if log.first is None:
            self._warn_of_wall_alone(record, "the log has no timestamps")
        return job_with_log(record, log, self.scripts(record, job), self.settings.for_step(record.step)).job

    def _manifest_or_claims(self, record: Job, artifact: ApiArtifact) -> Manifest | ClaimsRecord | None:
        def read(chunks: Iterator[bytes]) -> Manifest | ClaimsRecord:
            data = b"".join(islice(chunks, MAX_REPORT_BYTES // MIB))
            if is_claims_record(data):
                return read_claims_record(decode(data, artifact.path), artifact.path)
            return read_manifest(decode(data, artifact.path), artifact.path)

        return self._downloaded(record, artifact, read)

    def _junit(self, record: Job, artifact: ApiArtifact) -> Run:
        """An empty run if the artifact is some other XML, or cannot be read."""

        def read(chunks: Iterator[bytes]) -> Run:
            head = next(chunks, b"")
            if b"<testsuite" not in head:
                return Run()
            return read_junit(chain([head], chunks), artifact.path, warn)

        def warn(message: str) -> None:
            self.warn(f"{_place(record)}: {message}")

        return self._downloaded(record, artifact, read) or Run()

    def _downloaded(
        self, record: Job, artifact: ApiArtifact, read: Callable[[Iterator[bytes]], Result]
    ) -> Result | None:
        try:
            return self.api.download(int(record.build), artifact, read)
        except (InputError, NotFound) as error:
            self.warn(f"{_place(record)}: left out an artifact: {error}")
            return None

    def _warn_of_wall_alone(self, record: Job, cause: str) -> None:
        self.warn(f"{_place(record)}: {cause}; kept the job's wall time alone")


def _with_new_tests(record: Job, report: Run) -> Job:
    """Adds the report's tests that no command of the record has timed. Each source may spell its own folders."""
    files_of: dict[str, set[str]] = defaultdict(set)  # The files that hold a test of this name.
    for run in record.runs:
        if run.command:
            for name in chain(run.tests, run.skipped):
                files_of[without_folders(name)].add(file_of(name))

    def not_yet_timed(times: dict[str, float]) -> dict[str, float]:
        new = {}
        for name, seconds in times.items():
            if not any(same_path(file, file_of(name)) for file in files_of.get(without_folders(name), ())):
                new[name] = seconds
        return new

    report = replace(report, tests=not_yet_timed(report.tests), skipped=not_yet_timed(report.skipped))
    if not report.tests and not report.skipped:
        return record
    unnamed_runs = [run for run in record.runs if not run.command]
    return replace(record, runs=[*record.runs, replace(report, nth=len(unnamed_runs) + 1)])


def _place(record: Job) -> str:
    return f"build {record.build}, {record.step}"
