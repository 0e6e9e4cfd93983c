"""The last stage of planning: which plans can be written, and the targets that the pipeline package writes for them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from shardplan.commands import features_for, follow_up_work, harmless_hooks, known_hooks, uploaded_reports
from shardplan.config import matches
from shardplan.model import Command, PlannedCommand, RecordedGoal, Step, Target, file_of, is_within_a_file
from shardplan.pipeline import Pipelines, is_inline, why_not_writable
from shardplan.plan.families import Family, wanted_in_writing, written_together
from shardplan.plan.goals import WriteOptions, as_recorded
from shardplan.plan.packing import Claim
from shardplan.plan.parts import Parts
from shardplan.plan.sizes import Needs, fields_for_smaller_jobs
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.plan.timeouts import timeout_minutes
from shardplan.quantities import plural
from shardplan.runtime.ownership import HASHED_PART

# Buildkite's list of jobs cuts off a long label, and the step's own words come first.
_MOST_NAMES = 3
_MOST_CHARACTERS = 60
# A label can hold emoji, variables, `%N` and `{{matrix}}`, and none of those can be spelled with the other characters.
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_.-]+")


def settle(plans: Sequence[StepPlan], pipelines: Pipelines, options: WriteOptions) -> list[StepPlan]:
    """The plans, each marked as writable, left as it is, or refused. They say the same with and without `--write`."""
    families: dict[Step, Family] = {}
    for plan in plans:
        families.setdefault(plan.step.head, []).append(plan)

    # Whether a step can be written may depend on which others are, so the pipeline is asked until none drops out.
    refusals: dict[Step, str] = {}
    settled = [plan for family in families.values() for plan in wanted_in_writing(family, refusals, options)]
    while True:
        targets = targets_of(settled, options, in_outline=True)
        refusals |= why_not_writable(pipelines, targets)
        settled = []
        for family in families.values():
            settled += written_together(wanted_in_writing(family, refusals, options), options)
        if sum(plan.writable for plan in settled) == len(targets):
            return settled


def targets_of(plans: Iterable[StepPlan], options: WriteOptions, *, in_outline: bool = False) -> dict[Step, Target]:
    """The target of each plan that is writable.

    `in_outline` is enough to say whether it can be written. It spares a search of all the tests.
    """
    plans = list(plans)
    owned = {plan.step.head for plan in plans if plan.step.other_sharder}
    taken_over = owned & {plan.step.head for plan in plans if plan.writable and plan.is_sharded}
    plan_of = {plan.step: plan for plan in plans}
    targets = {}
    for plan in plans:
        if plan.writable:
            goal = _recorded_goal(plan_of.get(plan.follows or plan.step, plan), options)
            target = _target(plan, goal, options, plan.step.head in taken_over)
            if not in_outline or is_inline(plan.step, target):
                target = replace(target, frozen=tuple(_with_what_the_checkout_shows(plan, target.frozen)))
            targets[plan.step] = target
    if not options.one_runtime:
        return targets
    features = frozenset(name for target in targets.values() for each in target.frozen for name in each.features)
    return {step: replace(target, shared_features=features) for step, target in targets.items()}


def _recorded_goal(plan: StepPlan, options: WriteOptions) -> RecordedGoal:
    standing = plan.step.standing_goal
    goal = standing if standing and plan.goal.is_upkeep else as_recorded(plan.goal)
    if options.pins_counts:
        goal = replace(goal, shards=plan.count, max_shards=None)
    had_one_dollar = options.keeps_dollars and standing is not None and standing.no_interpolation
    return replace(goal, no_interpolation=options.dollar == "$" or had_one_dollar)


def _target(plan: StepPlan, goal: RecordedGoal, options: WriteOptions, takes_over: bool) -> Target:
    common: dict[str, Any] = {
        "count": plan.count,
        "timeout_minutes": timeout_minutes(plan),
        "inherits_count": plan.follows is not None,
        "takes_over": takes_over,
        "is_audited": options.adds_audits,
    }
    if plan.count_only:
        return Target(shards_of={}, count_only=True, **common)
    work = follow_up_work(plan.step, plan.cut) if plan.is_sharded else None
    claims_of = _claims_by_command(plan)
    style = plan.step.as_written_for(plan.count).style
    return Target(
        shards_of={command.id: tuple(shards) for command, shards in plan.shards_of.items()},
        frozen=_frozen(plan, claims_of, work.combined if work else ()),
        inline=options.inline_plans,
        follow_up=work,
        dollar="$" if goal.no_interpolation else options.dollar,
        goal=goal,
        style=style,
        labels=_labels(plan) if style == "jobs" else (),
        smaller=plan.smaller,
        stays_a_job=plan.is_sharded and plan.count == 1,
        order=tuple(command.id for command in claims_of),
        **common,
    )


def _claims_by_command(plan: StepPlan) -> dict[Command, list[Claim]]:
    """The claims that hold each command or a part of it. Both are in the order of claiming."""
    assert plan.assignment
    found = defaultdict(list)
    for claim in plan.assignment.claims:
        for command in dict.fromkeys(plan.units[at].command for at in claim.units):
            found[command].append(claim)
    return found


def _frozen(
    plan: StepPlan, claims_of: dict[Command, list[Claim]], combined: Collection[str]
) -> tuple[PlannedCommand, ...]:
    """Empty where guards do it all. `combined` are the ids of the commands whose coverage a follow-up combines."""
    assert plan.assignment
    step = plan.step
    needs_sessions = bool(plan.needs_plugin or combined)
    if step.inherits_commands or not (needs_sessions or claims_of):
        return ()
    owners: dict[Command, dict[str, int]] = defaultdict(dict)
    for shard, indexes in enumerate(plan.assignment.shards):
        for unit in (plan.units[at] for at in indexes):
            if unit.part:
                owners[unit.command][unit.part] = shard
    section_of = {test: number for number, section in enumerate(step.stretches) for test in section}
    on_smaller_jobs = defaultdict(set)
    for command, part in plan.units_on_smaller_jobs():
        on_smaller_jobs[command].add(file_of(part))

    frozen = []
    for command in step.tests:
        is_cut = command in plan.cut
        is_script = matches(command.text, step.settings.inside)
        # A plain call gets the runtime even if it is whole, so that it leaves a manifest. A script might drop it.
        is_plain_call = command.can_be_cut and not is_script and not command.route.problem
        fields: dict[str, Any] = {
            "shards": plan.shards_of[command],
            "plugin": is_cut or command.id in combined or (is_plain_call and needs_sessions),
            "units": dict(sorted(owners[command].items())),
            "collect": step.settings.collect,
            "coverage": command.id in combined,
        }
        if is_cut:
            fields["reports"] = uploaded_reports(step, command)
        if claims_of:
            fields |= {"stretch": section_of[command], "script": is_script, "collect": "all"}
            fields |= _claim_fields(plan, claims_of[command], is_cut=is_cut)
        if plan.smaller:
            fields |= _size_fields(plan, command, on_smaller_jobs[command])
        frozen.append(PlannedCommand(id=command.id, command=command.text, nth=command.nth, **fields))
    return tuple(frozen)


def _size_fields(plan: StepPlan, command: Command, files: set[str]) -> dict[str, Any]:
    """`files` are those of the command that a smaller job may run. An empty name stands for all."""
    if not files:
        return {}
    parts = Parts(command, plan.evidence.times[command])
    is_any_file = any(not file or file.startswith(HASHED_PART) for file in files)
    full_size = [shard for shard in plan.shards_of[command] if shard not in plan.smaller]
    return {
        "plugin": True,
        "script": matches(command.text, plan.step.settings.inside),
        "new_files_on": full_size,
        "needs": Needs(plan.step, {command: parts}).globs_for_the_job(command),
        **fields_for_smaller_jobs(command, plan.evidence.sizes.cases[command], None if is_any_file else files),
    }


def _with_what_the_checkout_shows(plan: StepPlan, frozen: Sequence[PlannedCommand]) -> Iterator[PlannedCommand]:
    for command, planned in zip(plan.step.tests, frozen, strict=False):
        is_cut = command in plan.cut
        fields = safety_fields(plan.step, command, is_cut=is_cut) if planned.plugin else {}
        fields["features"] = _features(plan.step, command, planned, is_cut=is_cut)
        yield planned.model_copy(update=fields)


def _features(step: Step, command: Command, planned: PlannedCommand, *, is_cut: bool) -> list[str]:
    # Where files may be parted, the manifests must tell the next plan which cases cannot be.
    may_part = is_cut and bool(step.settings.split_within or step.parts_files_over_s)
    by_the_plan = {
        "parts": may_part or any(map(is_within_a_file, planned.units)),
        "own_files": planned.plugin and planned.collect == "own",
        "reports": bool(planned.reports),
        "combine": planned.coverage,
        "share": bool(planned.takers),
        "sizes": bool(planned.needs),
    }
    features = {feature for feature, is_needed in by_the_plan.items() if is_needed}
    if planned.plugin:
        features |= features_for(step, command, is_cut=is_cut)
    return sorted(features)


def safety_fields(step: Step, command: Command, *, is_cut: bool) -> dict[str, Any]:
    """What the plan says of a command that depends on the checkout's scripts and hooks, so that `check` asks again."""
    return {
        "hides": list(command.route.hides),
        "plain_path": command.route.plain_path,
        "reports": uploaded_reports(step, command) if is_cut else [],
        "harmless_hooks": harmless_hooks(step, command) if is_cut else [],
        "hooks": known_hooks(step, command) if is_cut else {},
    }


def _claim_fields(plan: StepPlan, claims: Sequence[Claim], *, is_cut: bool) -> dict[str, Any]:
    """Which shards may run one command, and in what order they claim its parts."""
    allowed = sorted({shard for claim in claims for shard in claim.allowed})
    if not is_cut:
        first, *others = claims[0].units
        return {"takers": allowed, "units": {}, "claim": plan.units[first].command.id if others else ""}
    order = []
    only: dict[str, list[int]] = {}
    together = []
    for claim in claims:
        parts = [plan.units[at].part for at in claim.units]
        order += parts
        if list(claim.allowed) != allowed:
            only |= {part: list(claim.allowed) for part in parts}
        if len(parts) > 1:
            together.append(parts)
    return {"takers": allowed, "order": order, "only": dict(sorted(only.items())), "together": together}


def _labels(plan: StepPlan) -> tuple[str, ...]:
    """A few words on what each named job runs."""
    assert plan.assignment
    position = {command: at for at, command in enumerate(plan.step.tests)}
    labels = []
    for shard, gpus in zip(plan.assignment.shards, plan.gpus_by_shard, strict=True):
        units = sorted((plan.units[at] for at in shard), key=lambda unit: (position[unit.command], unit.part))
        size = plural(gpus, "GPU") if plan.smaller else ""
        what = "shared" if plan.is_shared else _what_it_runs(units)
        labels.append(f"{what} on {size}" if size else what)
    return tuple(labels)


def _what_it_runs(units: Sequence[Unit]) -> str:
    """The first few names, and how many more there are. The units are in the step's order."""
    names = list(dict.fromkeys(map(_name_of, units)))
    shown = [name[:_MOST_CHARACTERS].strip() for name in names[:_MOST_NAMES]]
    while len(shown) > 1 and len(", ".join(shown)) > _MOST_CHARACTERS:
        shown.pop()
    text = ", ".join(shown)
    if len(names) > len(shown):
        return f"{text} +{len(names) - len(shown)}"
    return text or "set-up only"


def _name_of(unit: Unit) -> str:
    if unit.part.startswith(HASHED_PART):
        return f"part of {_name_of_command(unit.command)}"
    return _last_part(file_of(unit.part)) if unit.part else _name_of_command(unit.command)


def _name_of_command(command: Command) -> str:
    targets = [target for call in command.calls for target in call.targets]
    if targets:
        return _last_part(file_of(targets[0]))
    words = [word for word in command.text.split() if "=" not in word and not word.startswith("-")]
    paths = [word for word in words if re.search(r"[/\\]\w|\.\w", word)]
    if paths:
        return _last_part(paths[0])
    return _plain(" ".join(words[:3]))


def _last_part(path: str) -> str:
    name = PurePosixPath(path.replace("\\", "/")).name
    return _plain(re.sub(r"\.(py|sh)$", "", name))


def _plain(text: str) -> str:
    return _NOT_PLAIN.sub(" ", text).strip(" .") or "tests"
