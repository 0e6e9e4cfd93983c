"""What a frozen plan says about one command."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from shardplan.runtime.ownership import Owners


class PlannedCommand(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    # start.sh looks for these two between `id` and `command`. They are the command's `Route`.
    hides: list[str] = []
    plain_path: bool = False
    command: str
    nth: int = 1
    shards: Annotated[list[int], Field(min_length=1)]
    plugin: bool = True  # False means that the command runs whole and leaves no manifest.
    units: dict[str, int] = {}
    collect: Literal["all", "own"] = "all"
    coverage: bool = False  # A follow-up job combines its coverage.
    reports: list[str] = []  # The files that each shard writes under a name of its own.
    harmless_hooks: list[str] = []  # Globs for the checkout's hooks that may judge a shard's part.

    # These are set only where shards share work. `shards` and `units` then give the planned owners.
    takers: list[int] = []  # The shards that may run the command, or some of it.
    stretch: int = 0  # The run of tests, with no set-up between them, that it was planned in.
    order: list[str] = []  # A cut command's units, in the order of claiming.
    only: dict[str, list[int]] = {}  # The takers of each unit that has fewer than the command.
    together: list[list[str]] = []  # The units that are one claim.
    claim: str = ""  # Where whole commands are one claim, the id of the first.
    script: bool = False  # It may start several pytest sessions.


@dataclass(frozen=True)
class Split:
    """How a command is cut, or claimed, today."""

    count: int
    planned: PlannedCommand
    whole_plan: Sequence[PlannedCommand] = ()

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.planned.shards, self.planned.units)
