"""A manifest's fields, as format 4 has them. docs/internals/formats.md says what each means."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, ValidationInfo, field_validator, model_validator

from shardplan.model import MAX_SECONDS, PlannedCommand, State, step_key_of
from shardplan.runtime.plans import RUNTIME_FORMAT
from shardplan.upgrade import upgraded_manifest

MOST_SHARDS = 10_000  # Far more than Buildkite allows a build. It bounds what a damaged count can cost.
_NOTHING_SELECTED = 5  # pytest's exit status when no test is left to run.
_ROUNDING_S = 1.0  # A test and its session are timed apart, so the test may seem this much longer.

Outcome = Literal["passed", "failed", "skipped", "xfailed", "crashed", "not run"]


def _if_possible(seconds: float | None) -> float | None:
    """A test that patches the clock gives a negative time, or one of decades. The rest of its manifest is good."""
    if seconds is not None and 0 <= seconds <= MAX_SECONDS:
        return seconds
    return None


Seconds = Annotated[float | None, AfterValidator(_if_possible)]


class Result(NamedTuple):
    outcome: Outcome
    seconds: Seconds


class Fixture(BaseModel):
    paid: dict[str, Seconds]  # By the test whose time holds that part of its set-up and teardown.
    workers: Annotated[int, Field(ge=1, le=MOST_SHARDS)] = 1  # How many processes each set it up.
    needed_by: list[str]


class Manifest(BaseModel):
    """What one session ran on one shard, and what it left to the others. Format 1 has one session for a command."""

    format: int = Field(1, alias="shardplan_manifest")
    run: str
    attempt: str = ""
    step: Annotated[str, AfterValidator(step_key_of)]
    build: str = ""
    commit: str = ""
    job: str = ""
    retry: int = 0
    queue: str = ""
    shard: int
    count: Annotated[int, Field(ge=1, le=MOST_SHARDS)]
    plan: str
    is_shared: bool = Field(False, alias="shared")
    command: str
    commands: list[PlannedCommand]
    session: int = 1
    session_key: str = ""
    quiet: bool = False
    shows_output: bool = False
    folder: str = ""
    rerun: bool = False
    after_failure: bool = False
    began: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    versions: dict[str, str] = {}
    exit_status: int | None = None  # None where the session never finished.
    seconds: Seconds = None
    startup_s: Seconds = None
    names: bool = False  # `shardplan exec` wrote it, so it holds files or packages and not test ids.
    collect: Literal["all", "own"] = "all"
    collected: bool = False
    collection_size: int = 0
    collection_digest: str = ""  # Format 1 has none.
    tests: dict[str, Result] = {}
    fixtures: dict[str, Fixture] | None = None  # None where they were not timed.
    ranks: int = 1  # How many processes a launcher started, each to run all its tests.
    workers: int = 0  # How many processes ran tests.
    own_files: list[str] = []
    left_files: list[str] = []
    left_file_count: int = 0
    left_tests: dict[str, int] = {}  # How many tests it left to others, of the files and functions that it names.
    ties: list[Annotated[list[str], Field(min_length=1)]] = []
    passed_before: dict[str, int] = {}  # How many cases of each function a retry skipped. Only format 3 has any.
    held: dict[str, int] = {}  # The units that it claimed, in order, each with its planned owner.
    unclaimed: list[str] = []  # The units that it ran with no clear answer from the store.
    store_fault: str = ""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, data: Any) -> Any:
        try:
            return upgraded_manifest(data) if data.get("shardplan_manifest", 1) < RUNTIME_FORMAT else data
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"a field is missing or malformed: {error}") from error

    @field_validator("commands", mode="before")
    @classmethod
    def _list_all_shards(cls, commands: Any, known: ValidationInfo) -> Any:
        every_shard = list(range(known.data.get("count", 0)))
        for command in commands if isinstance(commands, list) else ():
            for field in ("shards", "takers"):
                if isinstance(command, dict) and command.get(field) == "all":
                    command[field] = every_shard
        return commands

    @model_validator(mode="after")
    def _holds_its_command(self) -> "Manifest":
        if all(planned.id != self.command for planned in self.commands):
            raise ValueError("its command is not among its plan's")
        return self

    @model_validator(mode="after")
    def _holds_its_collection(self) -> "Manifest":
        if self.format > 1 and self.collected and not self.collection_digest:
            raise ValueError("it has no `collection_digest`")
        return self

    @model_validator(mode="after")
    def _forget_times_longer_than_the_session(self) -> "Manifest":
        if self.seconds is None:
            return self
        for name, result in self.tests.items():
            if result.seconds is not None and result.seconds > self.seconds + _ROUNDING_S:
                self.tests[name] = Result(result.outcome, None)
        return self

    @property
    def planned(self) -> PlannedCommand:
        return next(planned for planned in self.commands if planned.id == self.command)

    @property
    def left_some(self) -> bool:
        """Whether it collected tests that it did not take."""
        return self.collection_size > len(self.tests)

    @property
    def command_run(self) -> str:
        """The same for all sessions of one run of the command, and for no others."""
        return self.attempt or self.run

    @property
    def state(self) -> State:
        if self.exit_status is None:
            return "canceled"
        # A script may allow one of its sessions to select nothing. That is the same on every shard.
        if self.exit_status == _NOTHING_SELECTED and self.format > 1 and not self.names:
            return "passed"
        return "passed" if self.exit_status == 0 else "failed"
