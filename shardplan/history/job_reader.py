"""Reads one finished job: its log, and its reports among the artifacts."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from shardplan.config import Settings
from shardplan.dialects.job_script import Script, read_script, script_of
from shardplan.errors import InputError
from shardplan.files import MIB, decode_as_saved
from shardplan.formats.junit import read_junit
from shardplan.formats.manifest import Manifest, add_manifests, manifests_in, read_manifest
from shardplan.ingest.buildkite.client import NotFound, Result
from shardplan.ingest.buildkite.pipeline_api import PipelineApi
from shardplan.ingest.buildkite.replies import ApiArtifact, ApiJob
from shardplan.ingest.log_job import fill_from_log
from shardplan.model.job import Job, Run
from shardplan.model.step import Step
from shardplan.runtime.plans import MANIFEST_FOLDER

MAX_ARTIFACT_BYTES = 256 * MIB
MAX_REPORTS_A_JOB = 50


def is_manifest_artifact(artifact: ApiArtifact) -> bool:
    return bool(re.search(rf"(^|/){MANIFEST_FOLDER}/[^/]+\.json$", artifact.path))


def is_report(artifact: ApiArtifact) -> bool:
    name = (artifact.path or artifact.filename).lower()
    is_junit = name.endswith(".xml") and not re.search(r"(coverage|cobertura)[^/]*$", name)
    return (
        (is_junit or is_manifest_artifact(artifact))
        and artifact.state == "finished"
        and artifact.file_size <= MAX_ARTIFACT_BYTES
    )


@dataclass
class JobReader:
    api: PipelineApi
    steps: Sequence[Step]
    settings: Settings
    warn: Callable[[str], None]

    def read(self, record: Job, job: ApiJob, reports: Sequence[ApiArtifact]) -> Job:
        where = f"build {record.build}, {record.step}"
        try:
            log = self.api.log(int(record.build), job)
        except InputError as error:
            self.warn(f"{where}: {error}; kept the job's wall time alone")
            return record
        if log is None:
            self.warn(f"{where}: the log is missing; kept the job's wall time alone")
        else:
            fill_from_log(record, log, self.scripts(record, job), self.settings.for_step(record.step))
            if log.first is None:
                self.warn(f"{where}: the log has no timestamps; kept the job's wall time alone")
        reports = reports[:MAX_REPORTS_A_JOB]
        manifests = manifests_in(log.manifest_lines, where) if log else []
        listed = filter(is_manifest_artifact, reports)
        add_manifests(record, manifests or [found for report in listed if (found := self.manifest(record, report))])
        for report in (report for report in reports if not is_manifest_artifact(report)):
            self._add_report(record, report)
        return record

    def scripts(self, record: Job, job: ApiJob) -> list[Script]:
        """What the job may have run, the likeliest first."""
        joined = str(job.env.get("VLLM_TEST_COMMANDS") or "")
        own = read_script(
            joined or job.command, record.shards, self.settings.for_step(record.step), joined=bool(joined)
        )
        local = [script_of(step) for step in self.steps if step.key == record.step]
        # An AMD job's own command is only the script that starts its container.
        return [*local, own] if "run-amd-test" in job.command and not joined else [own, *local]

    def manifest(self, record: Job, artifact: ApiArtifact) -> Manifest | None:
        def read(chunks: Iterator[bytes]) -> Manifest:
            return read_manifest(decode_as_saved(b"".join(islice(chunks, MAX_ARTIFACT_BYTES // MIB))), artifact.path)

        return self._downloaded(record, artifact, read)

    def _downloaded(
        self, record: Job, artifact: ApiArtifact, read: Callable[[Iterator[bytes]], Result]
    ) -> Result | None:
        try:
            return self.api.download(int(record.build), artifact, read)
        except (InputError, NotFound) as error:
            self.warn(f"build {record.build}, {record.step}: left out an artifact: {error}")
            return None

    def _add_report(self, record: Job, report: ApiArtifact) -> None:
        def read(chunks: Iterator[bytes]) -> Run:
            head = next(chunks, b"")
            return read_junit(chain([head], chunks), report.path) if b"<testsuite" in head else Run()

        run = self._downloaded(record, report, read) or Run()
        shown = {name.rpartition("/")[2] for known in record.runs for name in known.tests}
        run.tests = {name: seconds for name, seconds in run.tests.items() if name.rpartition("/")[2] not in shown}
        if run.tests:
            run.nth = 1 + sum(not known.command for known in record.runs)
            record.runs.append(run)
