"""Turns Buildkite's view of a job into our record of it."""

import re
from collections.abc import Sequence
from datetime import datetime

from shardplan.history.api.replies import ApiBuild, ApiJob
from shardplan.history.logs.when import commit_in, day_of
from shardplan.model import MAX_SECONDS, Job, State, Step, key_from_label
from shardplan.pipeline import mirror_in

_STATES: dict[str, State] = {"passed": "passed", "failed": "failed", "canceled": "canceled", "timed_out": "timed_out"}
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CRED|AUTH|COOKIE|SESSION|PRIVATE", re.IGNORECASE)
_LIKE_A_SWITCH = re.compile(r"[\w.+-]{0,16}")
_MOST_VARIABLES = 50  # Every job's line in the store repeats them.


def has_ended(job: ApiJob) -> bool:
    return job.type == "script" and bool(job.started_at and job.finished_at) and job.state in (*_STATES, "finished")


def step_key(job: ApiJob, steps: Sequence[Step]) -> str:
    """A job with no key gets the one that its step has in the pipelines here, or one made from its label."""
    if job.step_key:
        return job.step_key
    mirror = mirror_in(job.name)
    label = _without_shard_number(mirror.label if mirror else job.name, job)
    key = key_from_label(label) or key_from_label(job.command[:80]) or "unnamed"
    for step in steps:
        if not step.parent and key_from_label(step.label) == key:
            key = step.key
            break
    return mirror.key_prefix + key if mirror else key


def record_of(build: ApiBuild, job: ApiJob, key: str) -> Job:
    """What the API's reply alone says of the job."""
    variables = sorted(build.env.items())[:_MOST_VARIABLES]
    return Job(
        step=key,
        build=str(build.number),
        job=job.id,
        shard=job.parallel_group_index,
        shards=job.parallel_group_total,
        queue=job.queue,
        agent=job.agent.hostname or job.agent.name,  # Agents on one host share its hardware.
        state=_state(job),
        retried=job.retried,
        branch=build.branch,
        commit=commit_in(build.commit),
        date=day_of(job.started_at),
        env={name: _safe_value(name, str(value)) for name, value in variables},
        url=build.web_url,
        wall_s=_between(job.started_at, job.finished_at),
        wait_s=_between(job.runnable_at, job.started_at),
        source="buildkite",
    )


def _without_shard_number(label: str, job: ApiJob) -> str:
    """Takes out what `%n`, `%N` or `(%N/%t)` became, if it is the label's last number."""
    index = job.parallel_group_index
    if index is None:
        return label
    number = rf"({index + 1}|{index})(/{job.parallel_group_total})?"
    return re.sub(rf"\(?(?<!\w){number}(?!\w)\)?(?=\D*$)", "", label, count=1)


def _state(job: ApiJob) -> State:
    state = _STATES.get(job.state, "passed")
    if state == "passed" and (job.soft_failed or str(job.exit_status or 0) != "0"):
        return "failed"
    return state


def _safe_value(name: str, value: str) -> str:
    """The history goes into git, so it keeps only what looks like a switch."""
    if _LIKE_A_SWITCH.fullmatch(value) and not _SECRET_NAME.search(name):
        return value
    return "(hidden)"


def _between(start: datetime | None, end: datetime | None) -> float | None:
    if start is None or end is None:
        return None
    seconds = end.timestamp() - start.timestamp()
    return round(seconds, 3) if 0 <= seconds <= MAX_SECONDS else None
