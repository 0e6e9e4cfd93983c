"""Turns Buildkite's view of a job into our record of it."""

import re
from collections.abc import Sequence
from datetime import datetime

from shardplan.ingest.buildkite.replies import ApiBuild, ApiJob
from shardplan.model.job import MAX_SECONDS, Job, State
from shardplan.model.names import key_from_label
from shardplan.model.step import Step

_STATES: dict[str, State] = {"passed": "passed", "failed": "failed", "canceled": "canceled", "timed_out": "timed_out"}
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CRED|AUTH|COOKIE|SESSION|PRIVATE", re.IGNORECASE)
_MIRROR_NAME = re.compile(r"AMD: (.*?)(?: \(mi\w+\))?")
_MOST_VARIABLES = 50


def has_ended(job: ApiJob) -> bool:
    return job.type == "script" and bool(job.started_at and job.finished_at) and job.state in (*_STATES, "finished")


def step_key(job: ApiJob, steps: Sequence[Step]) -> str:
    """A job with no key gets the one that its step has in the pipelines here, or one made from its label."""
    if job.step_key:
        return job.step_key
    mirror = _MIRROR_NAME.fullmatch(job.name)
    label = mirror[1] if mirror else job.name
    if job.parallel_group_index is not None:
        numbers = f"({job.parallel_group_index + 1}|{job.parallel_group_index})"
        label = re.sub(rf"\(?(?<!\w){numbers}(/{job.parallel_group_total})?(?!\w)\)?(?=\D*$)", "", label, count=1)
    key = key_from_label(label) or key_from_label(job.command[:80]) or "unnamed"
    key = next((step.key for step in steps if not step.parent and key_from_label(step.label) == key), key)
    return f"amd-{key}" if mirror else key


def record_of(build: ApiBuild, job: ApiJob, key: str) -> Job:
    state = _STATES.get(job.state, "passed")
    if state == "passed" and (job.soft_failed or str(job.exit_status or 0) != "0"):
        state = "failed"
    rules = dict(rule.partition("=")[::2] for rule in job.agent_query_rules)
    return Job(
        key,
        str(build.number),
        job.id,
        job.parallel_group_index,
        job.parallel_group_total,
        queue=rules.get("queue") or job.agent.tags.get("queue") or job.agent.queue,
        state=state,
        retried=job.retried,
        branch=build.branch,
        env={name: _safe_value(name, str(value)) for name, value in sorted(build.env.items())[:_MOST_VARIABLES]},
        url=build.web_url,
        wall_s=_between(job.started_at, job.finished_at),
        wait_s=_between(job.runnable_at, job.started_at),
        source="buildkite",
    )


def _safe_value(name: str, value: str) -> str:
    """The history goes into git, so it keeps only what looks like a switch."""
    return value if re.fullmatch(r"[\w.+-]{0,16}", value) and not _SECRET_NAME.search(name) else "(hidden)"


def _between(start: datetime | None, end: datetime | None) -> float | None:
    seconds = end.timestamp() - start.timestamp() if start and end else -1
    return round(seconds, 3) if 0 <= seconds <= MAX_SECONDS else None
