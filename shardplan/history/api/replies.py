"""The fields that we read from Buildkite's replies."""

from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, model_validator

from shardplan.errors import ServiceError
from shardplan.model import job_name_in, tags_in
from shardplan.schema import first_fault


class _Reply(BaseModel):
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

    @model_validator(mode="after")
    def _as_a_shard_of_its_step(self) -> "ApiJob":
        """A named job is taken for what it would be in a parallel step."""
        if name := job_name_in(self.step_key):
            self.step_key, self.parallel_group_index, self.parallel_group_total = name
        return self

    @property
    def queue(self) -> str:
        """The queue that the job asked for, or else its agent's."""
        return tags_in(self.agent_query_rules).get("queue") or self.agent.tags.get("queue") or self.agent.queue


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
