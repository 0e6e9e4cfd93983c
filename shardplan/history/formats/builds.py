"""Builds and jobs as Buildkite's REST API gives them, live or saved, and our record of such a job."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError, model_validator

from shardplan.errors import ServiceError
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.parsing import Parsed, commit_in, day_of, validated
from shardplan.model import MAX_SECONDS, Job, State, Step, job_name_in, key_from_label, tags_in
from shardplan.pipeline import gpus_named_in, matrix_job, mirror_in
from shardplan.schema import first_fault

_STATES: dict[str, State] = {"passed": "passed", "failed": "failed", "canceled": "canceled", "timed_out": "timed_out"}
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CRED|AUTH|COOKIE|SESSION|PRIVATE", re.IGNORECASE)
_LIKE_A_SWITCH = re.compile(r"[\w.+-]{0,16}")
_MOST_VARIABLES = 50  # Every job's line in the history repeats them.


class _Reply(Parsed):
    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class ApiAgent(_Reply):
    name: str = ""
    hostname: str = ""
    queue: str = ""
    connection_state: str = "connected"
    meta_data: list[str] = []
    job: Any = None

    @property
    def tags(self) -> dict[str, str]:
        return tags_in(self.meta_data)


class ApiJob(_Reply):
    id: str = ""
    type: str = "script"
    name: str = ""
    step_key: str = ""
    state: str = ""
    command: str = ""
    exit_status: int | str | None = None
    soft_failed: bool = False
    retried: bool = False
    agent_query_rules: list[str] = []
    agent: ApiAgent = ApiAgent()
    env: dict[str, Any] = {}
    runnable_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    parallel_group_index: int | None = None
    parallel_group_total: int | None = None
    matrix: Any = None
    combination: str = ""  # It is worked out from `matrix`.

    @model_validator(mode="after")
    def _as_a_shard_of_its_step(self) -> "ApiJob":
        """A named job, or a shard of a matrix step, is taken for what it would be in a parallel step."""
        if self.matrix not in (None, {}, []) and not self.combination:
            job = matrix_job(self.matrix, self.name, self.command)
            self.combination, self.name, self.parallel_group_index, self.parallel_group_total = job
        if name := job_name_in(self.step_key):
            self.step_key, self.parallel_group_index, self.parallel_group_total = name
        return self

    @property
    def queue(self) -> str:
        """The queue that the job asked for, or else its agent's."""
        asked_for = tags_in(self.agent_query_rules).get("queue")
        return asked_for or self.agent.tags.get("queue") or self.agent.queue


class ApiBuild(_Reply):
    number: int
    branch: str = ""
    commit: str = ""
    web_url: str = ""
    env: dict[str, Any] = {}
    jobs: list[ApiJob] | None = None


class ApiArtifact(_Reply):
    id: str
    job_id: str = ""
    path: str = ""
    filename: str = ""
    state: str = "finished"
    file_size: int = 0


Reply = TypeVar("Reply", bound=_Reply)


def parsed(model: type[Reply], data: Any) -> Reply:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        message = f"Buildkite's reply is not what its API documents ({first_fault(error)[1]})"
        raise ServiceError(message, hint="Check --api-url.") from None


def is_saved_build(file: TimingFile) -> bool:
    builds = _builds_in(file)
    for build in builds:
        if not isinstance(build, dict) or not {"number", "jobs"} <= build.keys():
            return False
    return bool(builds)


def read_saved_build(file: TimingFile, context: Context) -> list[Job]:
    """It has each job's wall and wait, and no log."""
    jobs = []
    for given in _builds_in(file):
        build = validated(ApiBuild, given, file.name, "a build as Buildkite's API gives it")
        for job in filter(has_ended, build.jobs or []):
            # `fetch` never downloads a job again that has its own source. With this one, it still adds the job's log.
            jobs.append(replace(record_of(build, job, step_key(job, context.steps)), source="saved build"))
    if not jobs:
        context.warn(f"{file.name}: no job in it has finished")
    return jobs


def _builds_in(file: TimingFile) -> list[Any]:
    return file.json if isinstance(file.json, list) else [file.json]


def has_ended(job: ApiJob) -> bool:
    if job.type != "script" or not job.started_at or not job.finished_at:
        return False
    return job.state in _STATES or job.state == "finished"


def step_key(job: ApiJob, steps: Sequence[Step]) -> str:
    """A job with no key gets the one that its step has in the pipelines here, or one made from its label."""
    if job.step_key:
        return job.step_key
    mirror = mirror_in(job.name)
    label = _without_shard_number(mirror.label if mirror else job.name, job)
    key = key_from_label(label) or key_from_label(job.command[:80]) or "unnamed"
    for step in steps:
        labels = [each.label for each in (step, *step.combinations)]
        if step.head is step and key in map(key_from_label, labels):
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
        combination=job.combination,
        queue=job.queue,
        gpus=gpus_named_in(job.command),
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
