"""What a frozen plan says about one command."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from shardplan.runtime.ownership import Owners


class PlannedCommand(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    command: str
    nth: int = 1
    shards: Annotated[list[int], Field(min_length=1)]
    plugin: bool = True  # False means that the command runs whole and leaves no manifest.
    units: dict[str, int] = {}
    collect: Literal["all", "own"] = "all"
    coverage: bool = False  # A follow-up job combines its coverage.
    reports: list[str] = []  # The files that each shard writes under a name of its own.


@dataclass(frozen=True)
class Split:
    """How a command is cut today."""

    count: int
    planned: PlannedCommand

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.planned.shards, self.planned.units)
