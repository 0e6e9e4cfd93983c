"""Turns plans into the targets that a dialect writes."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from shardplan.commands import (
    containers_of,
    follow_up_work,
    harmless_hooks,
    is_uploaded,
    passes_everything,
    renamed_pattern,
    uploaded_reports,
)
from shardplan.config import matches
from shardplan.model import Command, PlanFile, PlannedCommand, Runtime, Step, Target
from shardplan.pipeline import FrozenPlan, PlanFiles, ranks_of, runtime_lines
from shardplan.plan.labels import what_it_runs
from shardplan.plan.options import WriteOptions
from shardplan.plan.packing.assignment import Claim
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.timeouts import timeout_minutes
from shardplan.runtime.plans import COVERAGE_FOLDER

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


def freeze(plan: StepPlan, combined: Collection[str]) -> FrozenPlan | None:
    """None where guards do it all. `combined` are the ids of the commands whose coverage a follow-up combines."""
    step = plan.step
    if not (plan.cut or plan.is_shared or combined) or not plan.assignment or step.inherits_commands:
        return None
    units: dict[Command, dict[str, int]] = defaultdict(dict)
    for index, shard in enumerate(plan.assignment.shards):
        for unit in (plan.units[at] for at in shard):
            if unit.part:
                units[unit.command][unit.part] = index
    for_sharing = shared_fields(plan) if plan.is_shared else {}
    needs_sessions = bool(plan.cut or combined)
    commands = []
    for command in step.tests:
        is_cut = command in plan.cut
        # A plain call gets the runtime even if it is whole, so that it leaves a manifest. A script might drop it.
        is_plain_call = command.can_be_cut and not matches(command.text, step.settings.inside)
        has_runtime = (
            is_cut or (is_plain_call and needs_sessions and not command.route.problem) or command.id in combined
        )
        planned = PlannedCommand(
            id=command.id,
            command=command.text,
            nth=command.nth,
            shards=plan.shards_of[command],
            plugin=has_runtime,
            units=dict(sorted(units[command].items())),
            collect=step.settings.collect,
            coverage=command.id in combined,
            **(safety_fields(step, command, is_cut=is_cut) if has_runtime else {}),
        )
        commands.append(planned.model_copy(update=for_sharing.get(command)))
    return FrozenPlan(step=step.key, count=plan.count, commands=commands)


def safety_fields(step: Step, command: Command, *, is_cut: bool) -> dict[str, Any]:
    """What the plan says of a command that depends on the checkout's scripts and hooks, so that `check` asks again."""
    return {
        "hides": list(command.route.hides),
        "plain_path": command.route.plain_path,
        "reports": uploaded_reports(step, command) if is_cut else [],
        "harmless_hooks": harmless_hooks(step, command) if is_cut else [],
    }


def claims_by_command(plan: StepPlan) -> dict[Command, list[Claim]]:
    """The claims that hold each command or a part of it. Both are in the order of claiming."""
    assert plan.assignment
    found = defaultdict(list)
    for claim in plan.assignment.claims:
        for command in dict.fromkeys(plan.units[at].command for at in claim.units):
            found[command].append(claim)
    return dict(found)


def shared_fields(plan: StepPlan) -> dict[Command, dict[str, Any]]:
    """The fields that each command of the frozen plan has for sharing."""
    step = plan.step
    stretch_of = {test: number for number, stretch in enumerate(step.stretches) for test in stretch}
    cut = set(plan.cut)
    found = {}
    for command, claims in claims_by_command(plan).items():
        takers = sorted({shard for claim in claims for shard in claim.takers})
        fields = {
            "takers": takers,
            "stretch": stretch_of[command],
            "script": matches(command.text, step.settings.inside),
            "collect": "all",
        }
        if command in cut:
            fields |= _fields_of_a_cut_command(plan, claims, takers)
        else:
            fields |= _fields_of_a_whole_command(plan, claims[0])
        found[command] = fields
    return found


def _fields_of_a_cut_command(plan: StepPlan, claims: Sequence[Claim], takers: list[int]) -> dict[str, Any]:
    order = []
    only: dict[str, list[int]] = {}
    together = []
    for claim in claims:
        parts = [plan.units[at].part for at in claim.units]
        order += parts
        if list(claim.takers) != takers:
            only |= {part: list(claim.takers) for part in parts}
        if len(parts) > 1:
            together.append(parts)
    return {"order": order, "only": dict(sorted(only.items())), "together": together}


def _fields_of_a_whole_command(plan: StepPlan, claim: Claim) -> dict[str, Any]:
    first = plan.units[claim.units[0]].command
    return {"units": {}, "claim": first.id if len(claim.units) > 1 else ""}
