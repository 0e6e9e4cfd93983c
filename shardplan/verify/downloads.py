"""Gets from Buildkite what the jobs of sharded steps left."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from shardplan.formats.manifest import manifests_in
from shardplan.history.fetching import DOWNLOADS_AT_ONCE
from shardplan.history.job_reader import JobReader
from shardplan.ingest.buildkite.client import Forbidden
from shardplan.ingest.buildkite.records import has_ended, record_of
from shardplan.ingest.buildkite.replies import ApiBuild, ApiJob
from shardplan.ingest.manifest import Manifest
from shardplan.model.job import Job
from shardplan.verify.shard_log import ShardLog, read_shard_log

_LEAVES_MANIFESTS = re.compile(r"--shardplan=|shardplan_split|shardplan\S*\s+exec\s")
# The states of a job that will not start, each with its cause.
_WHY_NOT_STARTED = {
    "waiting_failed": "an earlier step failed",
    "blocked_failed": "an earlier step failed",
    "unblocked_failed": "an earlier step failed",
    "skipped": "the step was skipped",
    "broken": "the step was skipped",
    "canceled": "the step was canceled",
}


class JobProofs(NamedTuple):
    record: Job
    log: ShardLog | None
    manifests: list[Manifest]


def why_none_started(jobs: Sequence[ApiJob]) -> str:
    """It is empty if any of a step's jobs started, or may still start."""
    if any(job.started_at or job.state not in _WHY_NOT_STARTED for job in jobs):
        return ""
    return _WHY_NOT_STARTED[jobs[0].state]


def download_proofs(reader: JobReader, build: ApiBuild, jobs_by_key: Mapping[str, list[ApiJob]]) -> list[JobProofs]:
    ended = []
    for key, jobs in jobs_by_key.items():
        ended += [(record_of(build, job, key), job) for job in jobs if has_ended(job) and not job.retried]
    with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
        return list(pool.map(lambda pair: _download(reader, *pair), ended))


def of_one_job(manifests: Sequence[Manifest], job: str) -> list[Manifest]:
    """Fills in what a container was not told, from the job's other manifests. `job` names it if none does."""
    if not manifests:
        return []
    known = {
        "job": max(manifest.job for manifest in manifests) or job,
        "build": max(manifest.build for manifest in manifests),
        "retry": max(manifest.retry for manifest in manifests),
    }
    return [manifest if manifest.job else manifest.model_copy(update=known) for manifest in manifests]


def _download(reader: JobReader, record: Job, job: ApiJob) -> JobProofs:
    log = reader.api.log(int(record.build), job)
    if log is None:
        return JobProofs(record, None, _uploaded_manifests(reader, record, job))
    source = f"job {job.id}"
    manifests = of_one_job(manifests_in(log.manifest_lines, source), job.id)
    if not manifests and _LEAVES_MANIFESTS.search(job.command):
        manifests = _uploaded_manifests(reader, record, job)
    settings = reader.settings.for_step(record.step)
    seen = read_shard_log(record, log, reader.scripts(record, job), settings, source, manifests)
    return JobProofs(record, seen, manifests)


def _uploaded_manifests(reader: JobReader, record: Job, job: ApiJob) -> list[Manifest]:
    try:
        uploaded = reader.manifests(record, reader.api.artifacts(int(record.build), [job]))
    except Forbidden:
        reader.warn("the token lacks the read_artifacts scope, so only the logs are read")
        return []
    # An agent that keeps its checkout uploads the manifests of earlier jobs too.
    return of_one_job([manifest for manifest in uploaded if manifest.job in (job.id, "")], job.id)
