"""Downloads what one finished job left, for `fetch` and for `audit`: its log, and its reports among the artifacts."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.history.api.client import Forbidden, NotFound, Result
from shardplan.history.api.pipeline_api import PipelineApi
from shardplan.history.formats.builds import ApiArtifact, ApiJob
from shardplan.history.formats.job_files import recorded_in
from shardplan.history.formats.junit import read_junit
from shardplan.history.formats.manifest_runs import with_manifests
from shardplan.history.formats.source import MAX_REPORT_BYTES, Context, TimingFile
from shardplan.history.logs.job_log import JobLog, read_job_log
from shardplan.history.logs.manifests import ClaimsRecord, Manifest
from shardplan.history.logs.scan import ScannedLog
from shardplan.history.logs.scripts import steps_of_log
from shardplan.history.paths import same_path
from shardplan.model import Job, Run, Step, file_of, without_folders
from shardplan.pipeline import scripts_of_job
from shardplan.runtime.plans import MANIFEST_FOLDER

DOWNLOADS_AT_ONCE = 4
_MAX_REPORTS_A_JOB = 50  # Each costs a request, and Buildkite allows a user 50 a minute.
_MANIFEST_PATH = re.compile(rf"(^|/){MANIFEST_FOLDER}/[^/]+\.json$")
_LEAVES_MANIFESTS = re.compile(r"shardplan_split|shardplan\S*\s+exec\s")


class Downloaded(NamedTuple):
    log: JobLog | None  # None if Buildkite no longer has it.
    manifests: list[Manifest]
    claims: list[ClaimsRecord]


@dataclass
class JobReader:
    """Each `record` is what `record_of` made of its job."""

    api: PipelineApi
    steps: Sequence[Step]
    settings: Settings
    warn: Callable[[str], None]
    _may_read_artifacts: bool = True

    def download(self, record: Job, job: ApiJob) -> Downloaded:
        return self._with_uploads(record, job, self.api.log(int(record.build), job), reports=None)

    def download_all(self, jobs: Sequence[tuple[Job, ApiJob]]) -> list[Downloaded]:
        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
            return list(pool.map(lambda pair: self.download(*pair), jobs))

    def timed(self, record: Job, job: ApiJob, reports: Sequence[ApiArtifact]) -> Job:
        """The record with the times that the job's log and reports add to it."""
        try:
            log = self.api.log(int(record.build), job)
        except InputError as error:
            self._warn_of(record, f"{error}; kept the job's wall time alone")
            return record
        if log is None or log.first is None:
            cause = "has no timestamps" if log else "is missing"
            self._warn_of(record, f"the log {cause}; kept the job's wall time alone")

        reports = reports[:_MAX_REPORTS_A_JOB]
        found = self._with_uploads(record, job, log, reports)
        record = with_manifests(found.log.job if found.log else record, found.manifests)
        for report in reports:
            if not _is_manifest(report):
                record = _with_new_tests(record, self._junit(record, report))
        return record

    def reports(self, build: int, jobs: Sequence[ApiJob]) -> dict[str, list[ApiArtifact]]:
        """The artifacts that are worth downloading, by their job's id."""
        by_job: dict[str, list[ApiArtifact]] = defaultdict(list)
        try:
            if jobs and self._may_read_artifacts:
                for artifact in filter(_is_report, self.api.artifacts(build, jobs)):
                    by_job[artifact.job_id].append(artifact)
        except Forbidden:
            self._may_read_artifacts = False
            self.warn("the token lacks the read_artifacts scope, so only the logs are read")
        return by_job

    def _with_uploads(
        self, record: Job, job: ApiJob, scanned: ScannedLog | None, reports: Sequence[ApiArtifact] | None
    ) -> Downloaded:
        """Uploaded manifests cost a request each, so they are read only where the log may lack some."""
        log = None
        if scanned:
            local_steps = steps_of_log(scanned, record.step, self.steps)
            settings = self.settings.for_step(record.step)
            scripts = scripts_of_job(job.command, job.env, record.shards, settings, local_steps)
            log = read_job_log(scanned, record, self.steps, self.settings, scripts)
            if not _may_lack_manifests(log, job, has_reports=bool(reports)):
                return Downloaded(log, log.manifests, [])
        if reports is None:
            reports = self.reports(int(record.build), [job])[job.id]

        manifests = {manifest.run: manifest for manifest in (log.manifests if log else ())}
        claims = []
        for artifact in filter(_is_manifest, reports):
            written = self._read(record, artifact, _manifest_or_claims)
            # An agent that keeps its checkout uploads the manifests of earlier jobs too.
            if written is None or written.job not in (job.id, ""):
                continue
            if isinstance(written, Manifest):
                manifests.setdefault(written.run, written)
            else:
                claims.append(written)
        return Downloaded(log, list(manifests.values()), claims)

    def _junit(self, record: Job, artifact: ApiArtifact) -> Run:
        """An empty run if the artifact is some other XML, or cannot be read."""
        context = Context(warn=lambda message: self._warn_of(record, message))

        def read(file: TimingFile) -> Run | None:
            return read_junit(file, context).run if b"<testsuite" in file.head else None

        return self._read(record, artifact, read) or Run()

    def _read(self, record: Job, artifact: ApiArtifact, read: Callable[[TimingFile], Result]) -> Result | None:
        path = Path(artifact.path)
        try:
            return self.api.download(int(record.build), artifact, lambda chunks: read(TimingFile(path, chunks)))
        except (InputError, NotFound, Forbidden) as error:
            self._warn_of(record, f"left out an artifact: {error}")
            return None

    def _warn_of(self, record: Job, message: str) -> None:
        self.warn(f"build {record.build}, {record.step}: {message}")


def _is_manifest(artifact: ApiArtifact) -> bool:
    """Or a claims record, which goes to the same folder."""
    return bool(_MANIFEST_PATH.search(artifact.path))


def _is_report(artifact: ApiArtifact) -> bool:
    if artifact.state != "finished" or artifact.file_size > MAX_REPORT_BYTES:
        return False
    name = (artifact.path or artifact.filename).lower()
    may_be_junit = name.endswith(".xml") and not re.search(r"(coverage|cobertura)[^/]*$", name)
    return may_be_junit or _is_manifest(artifact)


def _manifest_or_claims(file: TimingFile) -> Manifest | ClaimsRecord:
    if written := recorded_in(file):
        return written
    raise InputError("is not a whole manifest", place=file.name)


def _may_lack_manifests(log: JobLog, job: ApiJob, *, has_reports: bool) -> bool:
    if log.job.is_shared and log.job.state != "passed":
        return True  # A job that is killed prints no manifest of its last command.
    if log.manifests:
        return False
    if log.job.is_shared:
        return any(run.partial for run in log.job.runs)
    cuts_a_command = log.script is not None and any(command.plan_reference for command in log.script.commands)
    return has_reports or cuts_a_command or bool(_LEAVES_MANIFESTS.search(job.command))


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
