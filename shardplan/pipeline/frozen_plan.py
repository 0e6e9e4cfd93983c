"""The frozen plan that tells the runtime which shard runs which part of a command."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from shardplan.files import conflict_line
from shardplan.model import PlannedCommand, Split
from shardplan.pipeline import bundle
from shardplan.pipeline.joining import runtime_files
from shardplan.pipeline.runtime_lines import INLINE_PLAN_NAME
from shardplan.runtime.plans import MAX_PLAN_BYTES, RUNTIME_FORMAT, PlanError
from shardplan.upgrade import plan_of_flag

FOLDER = Path(".buildkite/shardplans")


class FrozenPlan(BaseModel):
    step: str
    count: int
    commands: list[PlannedCommand]
    smaller: dict[int, int] = {}  # The GPUs of each shard that is smaller than the step.

    @property
    def features(self) -> set[str]:
        return {feature for command in self.commands for feature in command.features}

    @property
    def text(self) -> str:
        """A unit has a line of its own, so that two branches' changes merge."""
        commands = [command.model_dump(exclude_defaults=True) for command in self.commands]
        data = {"format": RUNTIME_FORMAT, "step": self.step, "count": self.count}
        sizes = {"smaller": self.smaller} if self.smaller else {}
        return json.dumps({**data, **sizes, "commands": commands}, indent=2) + "\n"

    def bundled(self, present: str | None, more_features: Iterable[str]) -> str:
        """The plan and the runtime, as they travel in a step. The present bundle is kept if it holds the same."""
        runtime = runtime_files([*self.features, *more_features])
        plan = {INLINE_PLAN_NAME: self.text}
        return present if present and bundle.holds(present, runtime | plan) else bundle.pack(runtime, plan)

    def split_of(self, command_id: str) -> Split:
        """Raises PlanError."""
        for planned in self.commands:
            if planned.id == command_id:
                return Split(self.count, planned, self.commands, self.smaller)
        raise PlanError("its plan does not hold this command")


def read_plan_file(name: str, folders: Iterable[Path]) -> FrozenPlan:
    """Reads the plan from the first of the folders that has it. Raises PlanError."""
    for folder in folders:
        if (folder / name).is_file():
            try:
                with (folder / name).open("rb") as file:
                    return _parsed(file.read(MAX_PLAN_BYTES).decode(errors="replace"), f"the plan {name}")
            except OSError as error:
                raise PlanError(f"the plan {name} cannot be read ({error.strerror})") from error
    raise PlanError(f"the plan {name} is missing")


def read_bundled_plan(text: str | None) -> FrozenPlan:
    """Raises PlanError."""
    files = bundle.unpack(text) if text else {}
    if INLINE_PLAN_NAME not in files:
        raise PlanError("the inline plan is missing")
    return _parsed(files[INLINE_PLAN_NAME], "the inline plan")


def follow_flag(reference: str, folders: Iterable[Path]) -> Split:
    """What the value of a `--shardplan` flag, in a step of format 1, leads to. Raises PlanError."""
    plan, command_id = plan_of_flag(reference, folders)
    return _validated(plan, "the plan").split_of(command_id)


def _parsed(text: str, name: str) -> FrozenPlan:
    if conflict_line(text):
        raise PlanError(f"{name} has a merge conflict")
    try:
        data = json.loads(text)
        if data["format"] > RUNTIME_FORMAT:
            raise PlanError(f"{name} has format {data['format']}, from a newer shardplan")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise PlanError(f"{name} cannot be read ({error})") from error
    return _validated(data, name)


def _validated(data: Any, name: str) -> FrozenPlan:
    try:
        return FrozenPlan.model_validate(data)
    except ValidationError as error:
        raise PlanError(f"{name} is not one that shardplan wrote") from error
