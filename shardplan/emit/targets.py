"""Turns plans into the targets that a dialect writes."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from shardplan.emit.claims import claims_by_command
from shardplan.emit.freeze import freeze
from shardplan.emit.plan_files import PlanFiles
from shardplan.model.options import WriteOptions
from shardplan.model.plan import StepPlan
from shardplan.model.step import Step
from shardplan.model.target import PlanFile, Runtime, Target
from shardplan.planning.timeouts import timeout_minutes
from shardplan.runtime.plans import COVERAGE_FOLDER
from shardplan.safety.follow_up import follow_up_work
from shardplan.safety.plugins import containers_of, passes_everything
from shardplan.safety.reports import is_uploaded, renamed_pattern
from shardplan.sharding import runtime_lines
from shardplan.sharding.frozen_plan import FrozenPlan
from shardplan.sharding.jobs.labels import what_it_runs
from shardplan.sharding.ranks import ranks_of

# A folder whose name says how deep in the checkout it is. A variable, `~` or a glob may stand for any depth.
_PLAIN_FOLDER = re.compile(r"[\w./ -]+")


def targets_of(plans: Iterable[StepPlan], options: WriteOptions, plan_files: PlanFiles) -> dict[str, Target]:
    """The target of each plan that is writable, by step key."""
    plans = list(plans)
    owned = {plan.step.head for plan in plans if plan.step.other_sharder}
    sharded = {plan.step.head for plan in plans if plan.writable and plan.count > 1}
    targets = {}
    for plan in plans:
        if plan.writable:
            takes_over = plan.step.head in owned and plan.step.head in sharded
            targets[plan.step.key] = target_of(plan, options, plan_files, takes_over=takes_over)
    return targets


def target_of(plan: StepPlan, options: WriteOptions, plan_files: PlanFiles, *, takes_over: bool = False) -> Target:
    if plan.count_only:
        timeout = timeout_minutes(plan)
        inherits_count = plan.follows is not None
        return Target(plan.count, {}, timeout, count_only=True, inherits_count=inherits_count, takes_over=takes_over)
    work = follow_up_work(plan.step, plan.cut) if plan.count > 1 else None
    frozen = freeze(plan, work.combined if work else ())
    return Target(
        plan.count,
        {command.id: tuple(shards) for command, shards in plan.shards_of.items()},
        timeout_minutes(plan),
        runtime=_runtime(plan.step, frozen, options, plan_files) if frozen else None,
        follow_up=work,
        inherits_count=plan.follows is not None,
        takes_over=takes_over,
        dollar=options.dollar,
        style=plan.step.style,
        labels=_labels(plan),
        order=tuple(command.id for command in claims_by_command(plan)) if plan.is_shared else (),
        ranks=ranks_of(plan.step.tests) if plan.is_shared else {},
    )


def _labels(plan: StepPlan) -> tuple[str, ...]:
    if plan.step.needs_index or not plan.assignment:
        return ()
    position = {command: at for at, command in enumerate(plan.step.tests)}
    labels = []
    for shard in plan.assignment.shards:
        units = sorted((plan.units[at] for at in shard), key=lambda unit: (position[unit.command], unit.part))
        labels.append(what_it_runs(units))
    return tuple(labels)


def is_inline(step: Step, options: WriteOptions) -> bool:
    if options.inline_plans is not None:
        return options.inline_plans
    loaders = [entry.loader for entry in step.entries if entry.loader]
    if loaders:
        return not loaders[0].plan
    return step.parent is not None and is_inline(step.parent, options)


def _runtime(step: Step, frozen: FrozenPlan, options: WriteOptions, plan_files: PlanFiles) -> Runtime:
    commands = frozenset(command.id for command in frozen.commands if command.plugin)
    artifacts = _artifacts(step, frozen)
    if not is_inline(step, options):
        path = plan_files.path_for(step)
        loader = runtime_lines.checked_in_loader(_as_seen_by(step, path))
        return Runtime(loader, commands, artifacts, plan_file=PlanFile(path, frozen.text))
    in_a_command = [entry.loader.bundle for entry in step.entries if entry.loader and entry.loader.bundle]
    bundle = frozen.bundled(in_a_command[0] if in_a_command else step.env.get(runtime_lines.BUNDLE_VARIABLE))
    if _passes_env_on(step):
        return Runtime(runtime_lines.inline_loader(options.dollar, None), commands, artifacts, bundle_in_env=bundle)
    return Runtime(runtime_lines.inline_loader(options.dollar, bundle), commands, artifacts)


def _artifacts(step: Step, frozen: FrozenPlan) -> tuple[str, ...]:
    """The artifact paths that the step needs for the files that the runtime writes."""
    patterns = []
    for command in frozen.commands:
        if command.coverage:
            patterns.append(f"{COVERAGE_FOLDER}/**/*")
        for pattern in map(renamed_pattern, command.reports):
            if pattern in step.artifact_paths or not is_uploaded(step, pattern.replace("*", "0")):
                patterns.append(pattern)
    return tuple(dict.fromkeys(patterns))


def _as_seen_by(step: Step, plan: Path) -> PurePosixPath:
    folder = step.folder.path
    has_unknown_depth = ".." in folder.parts or not _PLAIN_FOLDER.fullmatch(folder.as_posix())
    if folder.is_absolute() or (step.folder.mount and has_unknown_depth):
        return PurePosixPath(step.folder.mount, plan.as_posix())
    return PurePosixPath(os.path.relpath(plan, folder))


def _passes_env_on(step: Step) -> bool:
    """Whether a variable of the step is sure to reach its commands."""
    return not step.folder.mount and all(map(passes_everything, containers_of(step)))
