"""A claims record's fields: what one job of a shared step did about each command.

docs/internals/formats.md describes them.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, model_validator

from shardplan.history.logs.manifest import MOST_SHARDS, Seconds
from shardplan.model import step_key_of

NEWEST_FORMAT = 1

# No job writes "passed" now. A retry once did, for a command that it skipped.
ClaimOutcome = Literal["claimed", "unclaimed", "taken", "left", "passed"]
_Index = Annotated[int, Field(ge=0)]


class ClaimResult(BaseModel):
    """What came of one command in one job."""

    outcome: ClaimOutcome
    holder: _Index | None = None  # The shard whose claim was seen.
    seconds: Seconds = None
    status: int | None = None  # None where it did not run, or where the job ended in it.
    fault: str = ""  # Why the store gave no clear answer.

    @property
    def runs(self) -> bool:
        return self.outcome in ("claimed", "unclaimed")


class SharedCommand(BaseModel):
    id: str
    command: str
    nth: int = 1
    shards: list[_Index] = []  # Its planned owners.
    takers: list[_Index] = []  # The shards that may run it.
    cut: bool | None = None  # Only a claims record says.
    plugin: bool = False  # Its sessions leave manifests.


class ClaimsRecord(BaseModel):
    step: Annotated[str, AfterValidator(step_key_of)]
    build: str = ""
    commit: str = ""
    job: str = ""
    retry: _Index = 0
    queue: str = ""
    shard: _Index
    count: Annotated[int, Field(ge=1, le=MOST_SHARDS)]
    plan: str
    began: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    store: str  # Its kind. It is empty if the job had none.
    commands: Annotated[list[SharedCommand], Field(min_length=1)]
    claims: dict[str, ClaimResult]  # By command id. One that the job never reached is absent.

    @model_validator(mode="after")
    def _agrees_with_its_plan(self) -> "ClaimsRecord":
        if self.shard >= self.count:
            raise ValueError(f"its shard is {self.shard}, but it has only {self.count}")
        if unknown := self.claims.keys() - {command.id for command in self.commands}:
            raise ValueError(f"its claim {min(unknown)!r} is not among its plan's commands")
        return self

    @property
    def identity(self) -> tuple[int, str, int, float]:
        """The same for every version of one job's record."""
        return self.shard, self.job, self.retry, self.began

    @property
    def has_passed(self) -> bool:
        """Whether the job reached every test command, and passed each that it ran."""
        reached_all = len(self.claims) == len(self.commands)
        return reached_all and all(claim.status == 0 for claim in self.claims.values() if claim.runs)

    @property
    def events(self) -> int:
        """A later version of a record has more."""
        return len(self.claims) + sum(claim.status is not None for claim in self.claims.values())
