"""Works out the new text of every file that a set of plans changes. It saves nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardplan.dialects.pipelines import Pipelines
from shardplan.dialects.reading.steps import PipelineFile
from shardplan.dialects.writing.named_jobs import write_targets
from shardplan.emit.plan_files import PlanFiles, plans_named_in, plans_of
from shardplan.emit.targets import targets_of
from shardplan.model.options import WriteOptions
from shardplan.model.plan import StepPlan
from shardplan.model.target import Target
from shardplan.sharding.bundle import SHARING_SCRIPT, runtime_files
from shardplan.sharding.frozen_plan import FOLDER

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
    plan_files = PlanFiles()
    targets = targets_of(plans, options, plan_files)
    # The first result carries the runtime, so that it is saved before any step that needs it.
    runtime = _runtime_files(targets)
    results: list[Rewrite] = []
    for file in pipelines.files:
        edited = write_targets(file, targets, pipelines.settings)
        assert not edited.blocked, "a plan that an anchor blocks is not writable"
        wanted: dict[Path, str | None] = {}
        if options.in_place:
            wanted |= _plan_files(file, edited.file, targets, plan_files)
        if not results:
            wanted |= runtime
        results.append(
            Rewrite(file, edited.file, {path: text for path, text in wanted.items() if _differs(path, text)})
        )
    return results


def _runtime_files(targets: Mapping[str, Target]) -> dict[Path, str]:
    checked_in = [target for target in targets.values() if target.runtime and target.runtime.plan_file]
    if not checked_in:
        return {}
    # Another pipeline may share work, and all of the runtime must be of one release.
    sharing = any(target.is_shared for target in checked_in) or (FOLDER / SHARING_SCRIPT).exists()
    return {FOLDER / name: text for name, text in runtime_files(sharing=sharing).items()}


def _plan_files(
    before: PipelineFile, after: PipelineFile, targets: Mapping[str, Target], plan_files: PlanFiles
) -> SideFiles:
    """Each step's plan, and None for one that no pipeline loads any longer."""
    files: dict[Path, str | None] = {}
    still_loaded = plans_named_in(after.text)
    for step in before.steps:
        if step.key not in targets or step.inherits_commands:
            continue
        for path in plans_of(step) - still_loaded:
            if not plan_files.is_loaded_elsewhere(path, before.path):
                files.setdefault(path, None)
        runtime = targets[step.key].runtime
        if runtime and runtime.plan_file:
            files[runtime.plan_file.path] = runtime.plan_file.text
    return files


def _differs(path: Path, text: str | None) -> bool:
    if not path.is_file():
        return text is not None
    return text is None or path.read_bytes() != text.encode()
