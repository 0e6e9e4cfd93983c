"""Reads one finished job: its log, and its reports among the artifacts."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.files import MIB
from shardplan.ingest.buildkite.client import NotFound
from shardplan.ingest.buildkite.pipeline_api import PipelineApi
from shardplan.ingest.buildkite.replies import ApiArtifact, ApiJob
from shardplan.ingest.junit import read_junit
from shardplan.ingest.log_job import fill_from_log
from shardplan.model import Job, Run
from shardplan.pipeline.job_script import read_script, script_of
from shardplan.pipeline.step import Step

MAX_ARTIFACT_BYTES = 256 * MIB
MAX_REPORTS_A_JOB = 50


def is_report(artifact: ApiArtifact) -> bool:
    name = (artifact.path or artifact.filename).lower()
    is_junit = name.endswith(".xml") and not re.search(r"(coverage|cobertura)[^/]*$", name)
    return is_junit and artifact.state == "finished" and artifact.file_size <= MAX_ARTIFACT_BYTES


@dataclass
class JobReader:
    api: PipelineApi
    steps: Sequence[Step]
    settings: Settings
    warn: Callable[[str], None]

    def read(self, record: Job, job: ApiJob, reports: Sequence[ApiArtifact]) -> Job:
        settings = self.settings.for_step(record.step)
        where = f"build {record.build}, {record.step}"
        try:
            log = self.api.log(int(record.build), job)
        except InputError as error:
            self.warn(f"{where}: {error}; kept the job's wall time alone")
            return record
        if log is None:
            self.warn(f"{where}: the log is missing; kept the job's wall time alone")
        else:
            joined = str(job.env.get("VLLM_TEST_COMMANDS") or "").replace(" && ", "\n")
            scripts = [read_script(joined or job.command, record.shards, settings)]
            local = [script_of(step) for step in self.steps if step.key == record.step]
            # An AMD job's own command is only the script that starts its container.
            fill_from_log(record, log, local + scripts if "run-amd-test" in job.command else scripts + local, settings)
            if log.first is None:
                self.warn(f"{where}: the log has no timestamps; kept the job's wall time alone")
        for report in reports[:MAX_REPORTS_A_JOB]:
            self._add_report(record, report)
        return record

    def _add_report(self, record: Job, report: ApiArtifact) -> None:
        def read(chunks: Iterator[bytes]) -> Run:
            head = next(chunks, b"")
            return read_junit(chain([head], chunks), report.path) if b"<testsuite" in head else Run()

        try:
            run = self.api.download(int(record.build), report, read)
        except (InputError, NotFound) as error:
            self.warn(f"build {record.build}, {record.step}: left out an artifact: {error}")
            return
        shown = {name.rpartition("/")[2] for known in record.runs for name in known.tests}
        run.tests = {name: seconds for name, seconds in run.tests.items() if name.rpartition("/")[2] not in shown}
        if run.tests:
            run.nth = 1 + sum(not known.command for known in record.runs)
            record.runs.append(run)
