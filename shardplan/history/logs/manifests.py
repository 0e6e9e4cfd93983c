"""Manifests and claims records, in files and in logs. docs/internals/formats.md says what each field means."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from shardplan.errors import InputError
from shardplan.history.logs.parsing import Parsed, parse_json, validated
from shardplan.model import MAX_SECONDS, PlannedCommand, State, step_key_of
from shardplan.runtime.manifest import LOG_PREFIX, from_log
from shardplan.runtime.plans import RUNTIME_FORMAT
from shardplan.upgrade import packed_manifests, upgraded_manifest

MANIFEST_FIELD = "shardplan_manifest"  # It holds the number of the format, as the next does.
CLAIMS_FIELD = "shardplan_claims"
MOST_SHARDS = 10_000  # Far more than Buildkite allows a build. It bounds what a damaged count can cost.
_NOTHING_SELECTED = 5  # pytest's exit status when no test is left to run.
_ROUNDING_S = 1.0  # A test and its session are timed apart, so the test may seem this much longer.
_LINE = re.compile(LOG_PREFIX + r"(?P<number>\d{1,9})/(?P<total>\d{1,9}) (?P<text>.+)")
_CLAIMS_FORMAT = 1

Outcome = Literal["passed", "failed", "skipped", "xfailed", "crashed", "not run"]


def _if_possible(seconds: float | None) -> float | None:
    """A test that patches the clock gives a negative time, or one of decades. The rest of its manifest is good."""
    if seconds is not None and 0 <= seconds <= MAX_SECONDS:
        return seconds
    return None


Seconds = Annotated[float | None, AfterValidator(_if_possible)]
_Index = Annotated[int, Field(ge=0)]
_Count = Annotated[int, Field(ge=1, le=MOST_SHARDS)]


class Result(NamedTuple):
    outcome: Outcome
    seconds: Seconds


class Fixture(Parsed):
    paid: dict[str, Seconds]  # By the test whose time holds that part of its set-up and teardown.
    workers: _Count = 1  # How many processes each set it up.
    needed_by: list[str]


class _OfAJob(Parsed):
    """What tells the job that wrote it."""

    step: Annotated[str, AfterValidator(step_key_of)]
    build: str = ""
    commit: str = ""
    job: str = ""
    retry: int = 0
    queue: str = ""
    gpus: Annotated[int, Field(ge=1)] | None = None  # Set where it was smaller than its step.
    combination: str = ""
    shard: int
    count: _Count
    plan: str
    began: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Manifest(_OfAJob):
    """What one session ran on one shard, and what it left to the others."""

    outdated: str = ""  # Why it has no digest of its collection, and tells of no other session of its command.
    run: str
    attempt: str = ""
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
    versions: dict[str, str] = {}
    exit_status: int | None = None  # None where the session never finished.
    seconds: Seconds = None
    startup_s: Seconds = None
    names: bool = False  # `shardplan exec` wrote it, so it holds files or packages and not test ids.
    collect: Literal["all", "own"] = "all"
    collected: bool = False
    collection_size: int = 0
    collection_digest: str = ""
    tests: dict[str, Result] = {}
    skipped_files: list[str] = []  # Those that skipped themselves on a full-size job, whoever owns them.
    fixtures: dict[str, Fixture] | None = None  # None where they were not timed.
    ranks: int = 1  # How many processes a launcher started, each to run all its tests.
    workers: int = 0  # How many processes ran tests.
    own_files: list[str] = []
    left_files: list[str] = []
    left_file_count: int = 0
    left_tests: dict[str, int] = {}  # How many tests it left to others, of the files and functions that it names.
    ties: list[Annotated[list[str], Field(min_length=1)]] = []
    held: dict[str, int] = {}  # The units that it claimed, in order, each with its planned owner.
    unclaimed: list[str] = []  # The units that it ran with no clear answer from the store.
    store_fault: str = ""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, data: Any) -> Any:
        return upgraded_manifest(data)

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
    def _is_whole(self) -> "Manifest":
        if all(planned.id != self.command for planned in self.commands):
            raise ValueError("its command is not among its plan's")
        if self.collected and not self.collection_digest and not self.outdated:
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
        if self.exit_status == _NOTHING_SELECTED and not self.names:
            return "passed"
        return "passed" if self.exit_status == 0 else "failed"


class ClaimResult(Parsed):
    """What came of one command in one job."""

    # "passed" means that an earlier attempt passed this shard's part. No job writes it now.
    outcome: Literal["claimed", "unclaimed", "taken", "left", "passed"]
    holder: _Index | None = None  # The shard whose claim was seen.
    seconds: Seconds = None
    status: int | None = None  # None where it did not run, or where the job ended in it.
    fault: str = ""  # Why the store gave no clear answer.

    @property
    def runs(self) -> bool:
        return self.outcome in ("claimed", "unclaimed")


class SharedCommand(Parsed):
    id: str
    command: str
    nth: int = 1
    shards: list[_Index] = []  # Its planned owners.
    takers: list[_Index] = []  # The shards that may run it.
    cut: bool | None = None  # Only a claims record says.
    plugin: bool = False  # Its sessions leave manifests.


class ClaimsRecord(_OfAJob):
    """What one job of a shared step did about each command."""

    retry: _Index = 0
    shard: _Index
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
        ended = [claim for claim in self.claims.values() if claim.status is not None]
        return len(self.claims) + len(ended)


def read_manifest(text: str, place: str) -> Manifest:
    data = _unless_newer(text, place, MANIFEST_FIELD, RUNTIME_FORMAT)
    return validated(Manifest, data, f"{place}:1", "a whole manifest")


def read_claims_record(text: str, place: str) -> ClaimsRecord:
    data = _unless_newer(text, place, CLAIMS_FIELD, _CLAIMS_FORMAT)
    return validated(ClaimsRecord, data, f"{place}:1", "a whole claims record")


def _unless_newer(text: str, place: str, format_field: str, newest: int) -> Any:
    data = parse_json(text, place)
    version = data.get(format_field) if isinstance(data, dict) else None
    if isinstance(version, int) and version > newest:
        raise InputError(f"has format {version}, from a newer shardplan", place=place, hint="Upgrade shardplan.")
    return data


def manifests_in(lines: Sequence[str], place: str) -> list[Manifest]:
    """Those that were printed into a log. One with a line missing or damaged is left out."""
    return [read_manifest(text, place) for text in (*packed_manifests(lines), *_joined(lines))]


def _joined(lines: Sequence[str]) -> Iterator[str]:
    pieces: list[str] = []
    for line in filter(None, map(_LINE.match, lines)):
        if line["number"] == "1":
            pieces = []
        if int(line["number"]) != len(pieces) + 1:
            continue
        pieces.append(line["text"])
        if line["number"] == line["total"]:
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                yield json.dumps(from_log("".join(pieces)))
