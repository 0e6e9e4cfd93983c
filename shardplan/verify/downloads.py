"""Gets from Buildkite what the jobs of sharded steps left."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from shardplan.history import ClaimsRecord, Manifest, manifests_in
from shardplan.history.api import DOWNLOADS_AT_ONCE, ApiBuild, ApiJob, Forbidden, JobReader, has_ended, record_of
from shardplan.model import Job
from shardplan.verify.shard_log import ShardLog, read_shard_log

_LEAVES_MANIFESTS = re.compile(r"--shardplan=|shardplan_split|shardplan\S*\s+exec\s")
_SHARES_WORK = "shardplan_skips"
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
    claims: Sequence[ClaimsRecord] = ()

    @property
    def is_shared(self) -> bool:
        has_shared_log = self.log is not None and self.log.is_shared
        return has_shared_log or bool(self.claims) or any(manifest.is_shared for manifest in self.manifests)


def why_none_started(jobs: Sequence[ApiJob]) -> str:
    """It is empty if any of a step's jobs started, or may still start."""
    if any(job.started_at or job.state not in _WHY_NOT_STARTED for job in jobs):
        return ""
    return _WHY_NOT_STARTED[jobs[0].state]


def download_proofs(reader: JobReader, build: ApiBuild, jobs_by_key: Mapping[str, list[ApiJob]]) -> list[JobProofs]:
    """Jobs that were retried are downloaded only for a step that shares work, where they may have doubled a test."""
    ended = []
    for key, jobs in jobs_by_key.items():
        ended += [(record_of(build, job, key), job) for job in jobs if has_ended(job)]
    found = _download_all(reader, [(record, job) for record, job in ended if not job.retried])
    shared = {proofs.record.step for proofs in found if proofs.is_shared}
    shared.update(record.step for record, job in ended if _SHARES_WORK in job.command)
    return found + _download_all(
        reader, [(record, job) for record, job in ended if job.retried and record.step in shared]
    )


def _download_all(reader: JobReader, jobs: Sequence[tuple[Job, ApiJob]]) -> list[JobProofs]:
    with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
        return list(pool.map(lambda pair: _download(reader, *pair), jobs))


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
        return _uploaded(reader, record, job)
    source = f"job {job.id}"
    manifests = of_one_job(manifests_in(log.manifest_lines, source), job.id)
    claims: Sequence[ClaimsRecord] = ()
    if log.claims.job and record.state != "passed":
        # A job that is killed prints no manifest of its last command.
        uploaded = _uploaded(reader, record, job)
        printed = {manifest.run for manifest in manifests}
        manifests += [manifest for manifest in uploaded.manifests if manifest.run not in printed]
        claims = uploaded.claims
    elif not manifests and _LEAVES_MANIFESTS.search(job.command):
        manifests = _uploaded(reader, record, job).manifests
    settings = reader.settings.for_step(record.step)
    seen = read_shard_log(record, log, reader.scripts(record, job), settings, source, manifests)
    return JobProofs(record, seen, manifests, claims)


def _uploaded(reader: JobReader, record: Job, job: ApiJob) -> JobProofs:
    try:
        uploaded = reader.manifests_and_claims(record, reader.api.artifacts(int(record.build), [job]))
    except Forbidden:
        reader.warn("the token lacks the read_artifacts scope, so only the logs are read")
        uploaded = []
    # An agent that keeps its checkout uploads the manifests of earlier jobs too.
    own = [each for each in uploaded if each.job in (job.id, "")]
    manifests = of_one_job([each for each in own if isinstance(each, Manifest)], job.id)
    return JobProofs(record, None, manifests, [each for each in own if isinstance(each, ClaimsRecord)])
