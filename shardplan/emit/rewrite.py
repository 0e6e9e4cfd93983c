"""Works out the new text of every file that a set of plans changes. It saves nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardplan.dialects.pipelines import Pipelines
from shardplan.dialects.reading.steps import PipelineFile
from shardplan.dialects.writing.file import edit_file
from shardplan.emit.freeze import freeze
from shardplan.emit.targets import targets_of
from shardplan.model.options import WriteOptions
from shardplan.model.plan import StepPlan
from shardplan.sharding.frozen_plan import path_of

SideFiles = Mapping[Path, str | None]  # The new text of each that changes, or None to remove it.


@dataclass(frozen=True)
class Rewrite:
    before: PipelineFile
    after: PipelineFile
    plan_files: SideFiles

    @property
    def changed(self) -> bool:
        return self.after.text != self.before.text


def rewrite(pipelines: Pipelines, plans: Sequence[StepPlan], options: WriteOptions) -> list[Rewrite]:
    """One result for each pipeline file. The plans must have been settled with the same options."""
    targets = targets_of(plans, options)
    writable = {plan.step: plan for plan in plans if plan.writable}
    results = []
    for file in pipelines.files:
        edited = edit_file(file, targets, pipelines.settings)
        assert not edited.blocked, "a plan that an anchor blocks is not writable"
        own_plans = [writable[step] for step in file.steps if step in writable]
        results.append(Rewrite(file, edited.file, {} if options.inline_plans else _plan_files(own_plans)))
    return results


def _plan_files(plans: Sequence[StepPlan]) -> SideFiles:
    files: dict[Path, str | None] = {}
    for plan in plans:
        frozen = freeze(plan)
        path = path_of(plan.step.key)
        if frozen:
            if not path.is_file() or path.read_bytes() != frozen.text.encode():
                files[path] = frozen.text
        elif path.is_file() and any(f"{path.as_posix()}@" in entry.text for entry in plan.step.entries):
            files[path] = None
    return files
