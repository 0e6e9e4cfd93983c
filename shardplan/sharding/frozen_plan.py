"""The frozen plan that tells the pytest plugin which shard runs which part of a command."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from shardplan.files import file_name
from shardplan.model.frozen_plan import PlannedCommand, Split
from shardplan.runtime import plans as plugin
from shardplan.runtime.plans import PlanError

FOLDER = Path(".buildkite/shardplans")
MAX_INLINE_CHARACTERS = 96_000  # a step's script reaches the job in one variable, and Linux allows 128 KiB


def path_of(step: str) -> Path:
    return FOLDER / file_name(step, ".json")


class _Plan(BaseModel):
    step: str
    count: int
    commands: list[PlannedCommand]


@dataclass(frozen=True)
class FrozenPlan:
    step: str
    count: int
    commands: list[PlannedCommand]

    @property
    def path(self) -> Path:
        return path_of(self.step)

    @property
    def text(self) -> str:
        return json.dumps(self._data(), indent=2) + "\n"

    @cached_property
    def identity(self) -> str:
        return plugin.identity_of(self._data())

    def references(self, *, inline: bool) -> dict[str, str]:
        """What follows `--shardplan=`, by command id."""
        return {
            command.id: ("inline." + plugin.packed(self._data(command)) if inline else self.path.as_posix())
            + f"@{self.identity}:{command.id}"
            for command in self.commands
            if command.plugin
        }

    def _data(self, only: PlannedCommand | None = None) -> dict[str, Any]:
        commands = [
            command.model_dump(exclude_defaults=True, exclude=None if only in (None, command) else {"units"})
            for command in self.commands
        ]
        return {"format": plugin.FORMAT, "step": self.step, "count": self.count, "commands": commands}


def follow(reference: str, folders: Iterable[Path]) -> Split:
    """Raises PlanError."""
    _, _, command = plugin.split_reference(reference)
    try:
        plan = _Plan.model_validate(plugin.load_plan(reference, folders))
    except ValidationError as error:
        raise PlanError("the plan is not one that shardplan wrote") from error
    return Split(plan.count, next(planned for planned in plan.commands if planned.id == command))
