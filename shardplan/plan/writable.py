"""The last stage of planning: which plans can be written, and why not the others.

It runs whether or not anything is then written, so that a plan says the same with and without `--write`.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from shardplan.commands import follow_up_work, hides_the_checkout
from shardplan.errors import InputError
from shardplan.model import Step, Target
from shardplan.pipeline import (
    Pipelines,
    PlanFiles,
    conflict_with_other_steps,
    follow_up_key,
    is_managed,
    may_block_edits,
    sharding_for,
    step_keys,
    why_not_with_keys,
    write_targets,
)
from shardplan.plan.options import WriteOptions
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.targets import is_inline, target_of, targets_of

_VALID_KEY = re.compile(r"[\w:-]{1,100}", re.ASCII)
# A script or a bundle reaches the job in one variable, and Linux allows 128 KiB. The rest is for what the agent, a
# plugin or a generator puts before it.
_MAX_VARIABLE_BYTES = 120 << 10
_GENERATOR_BYTES = 600  # The header and the tracing lines that a generator may put round each command.


def settle(plans: Sequence[StepPlan], pipelines: Pipelines, options: WriteOptions) -> list[StepPlan]:
    """The plans, each marked as writable, left as it is, or refused. Each mirror must follow its step."""
    by_family: dict[Step, list[StepPlan]] = {}
    for plan in plans:
        by_family.setdefault(plan.step.head, []).append(plan)
    plan_files = PlanFiles()
    settled = [plan for family in by_family.values() for plan in _settle_family(family, options, pipelines, plan_files)]
    blocked = _blocked_by_anchors(settled, pipelines, options, plan_files)
    return [plan.unwritable(blocked[plan.step.key]) if plan.step.key in blocked else plan for plan in settled]


def _settle_family(
    family: list[StepPlan], options: WriteOptions, pipelines: Pipelines, plan_files: PlanFiles
) -> list[StepPlan]:
    settled: list[StepPlan] = []
    for plan in family:
        head_is_written = bool(settled) and settled[0].writable
        if not _is_wanted(plan, options, head_is_written):
            settled.append(replace(plan, writable=False))
        elif reason := _why_not_alone(plan, options, pipelines) or _why_too_large(plan, options, pipelines, plan_files):
            settled.append(plan.unwritable(reason))
        else:
            settled.append(replace(plan, writable=True))
    owners = [plan.step.other_sharder for plan in family if plan.step.other_sharder]
    is_sharded = any(plan.count > 1 or plan.step.count > 1 for plan in family)
    if owners and is_sharded and not options.take_over:
        return [_held_back(plan, owners[0], options) for plan in settled]
    if reason := _why_not_together(settled):
        return [plan.unwritable(reason) if plan.writable else plan for plan in settled]
    return settled


def _held_back(plan: StepPlan, owner: str, options: WriteOptions) -> StepPlan:
    """Another sharder's step may be planned, to compare the two. Only a request to write it is refused."""
    reason = f"{owner} owns it; pass --take-over to opt it out and write it"
    if plan.writable and options.is_asked_for:
        return plan.unwritable(reason)
    if plan.reason or not plan.assignment:
        return replace(plan, writable=False)
    return replace(plan, writable=False, reason=reason)


def _is_wanted(plan: StepPlan, options: WriteOptions, head_is_written: bool) -> bool:
    if not plan.choice or plan.status == "refused":
        return False
    is_sound = plan.status == "ok" or (plan.status == "over_budget" and options.over_budget_too)
    if not plan.follows:
        return is_sound
    # A mirror goes with its step. Alone, it can only be balanced anew at the count that it has.
    can_go_alone = is_sound and not plan.step.inherits_commands and plan.count == plan.step.count
    return head_is_written or (can_go_alone and plan.step.needs_index and not plan.step.jobs)


def _why_not_alone(plan: StepPlan, options: WriteOptions, pipelines: Pipelines) -> str | None:
    step = plan.step
    if reason := why_not_with_keys(step, step_keys(step, plan.count), pipelines.files):
        return reason
    has_follow_up = plan.count > 1 and follow_up_work(step, plan.cut) is not None
    loses_follow_up = step.follow_up and not has_follow_up
    if loses_follow_up and (reason := conflict_with_other_steps(step, pipelines.files, has_follow_up=False)):
        return reason
    if plan.count == 1:
        return None
    if (options.adds_audits or has_follow_up) and not step.has_key and not _VALID_KEY.fullmatch(step.key):
        return "its label makes no valid key; give it a `key`"
    if has_follow_up and (reason := _why_no_follow_up(step, pipelines)):
        return reason
    has_frozen_plan = bool(plan.cut) or plan.is_shared
    if step.parent and step.inherits_commands and has_frozen_plan and step.folder != step.parent.folder:
        return "it runs its step's commands from another folder, where their frozen plan is not found"
    if has_frozen_plan and not is_inline(step, options) and hides_the_checkout(step):
        return "its job has no full checkout, where the frozen plan would be; pass --inline"
    return None


def _why_no_follow_up(step: Step, pipelines: Pipelines) -> str | None:
    key = follow_up_key(step.key)
    for other in pipelines.steps:
        if other.key == key:
            return f"its follow-up job needs the key {key}, which the step at {other.path}:{other.line} has"
    return conflict_with_other_steps(step, pipelines.files, has_follow_up=True)


def _why_not_together(family: list[StepPlan]) -> str | None:
    head, *mirrors = family
    if head.writable and (head.step.jobs or len(step_keys(head.step, head.count)) > 1):
        for mirror in mirrors:
            if not mirror.writable:
                return f"its mirror {mirror.step.key} is a part of each named job, but {mirror.reason or 'has no plan'}"
    if head.writable and head.count != head.step.count:
        for mirror in mirrors:
            if mirror.step.inherits_count and not mirror.writable:
                return f"its mirror {mirror.step.key} would inherit the count, and has no plan to write"
    return None


def _why_too_large(plan: StepPlan, options: WriteOptions, pipelines: Pipelines, plan_files: PlanFiles) -> str | None:
    if plan.count == 1 or plan.count_only or plan.step.inherits_commands:
        return None
    target = target_of(plan, options, plan_files)
    source = next(file.sources[plan.step.key] for file in pipelines.files if file.path == plan.step.path)
    size = _script_bytes(plan.step, target, is_in_a_plugin=source.container is not None)
    if target.runtime:
        size = max(size, len(target.runtime.bundle_in_env or ""))
    if size <= _MAX_VARIABLE_BYTES:
        return None
    if target.runtime and is_inline(plan.step, options):
        remedy = "check that in with `balance --write --no-inline`"
        return f"with its frozen plan it is too large for one variable (128 KiB); {remedy}"
    return "with its guards its script is too large for one variable (128 KiB); make two steps of it"


def _script_bytes(step: Step, target: Target, *, is_in_a_plugin: bool) -> int:
    sharding = sharding_for(target)
    entries = sharding.opening(step, target)
    for command in step.commands:
        if not is_managed(step, command):
            entries.append(sharding.written(step, command, target))
    script = (" && " if step.joined else "\n").join(entries)
    if is_in_a_plugin:
        # The agent passes the options on as JSON, and Go spells each of these in six bytes.
        as_json = json.dumps([script, *(plugin.options for plugin in step.plugins)], default=str, ensure_ascii=False)
        script = re.sub("[&<>]", "u00000", as_json)
    return len(script.encode(errors="replace")) + _GENERATOR_BYTES * len(entries) * step.prints_headers


def _blocked_by_anchors(
    plans: list[StepPlan], pipelines: Pipelines, options: WriteOptions, plan_files: PlanFiles
) -> dict[str, str]:
    files = [file for file in pipelines.files if may_block_edits(file)]
    paths = {file.path for file in files}
    targets = targets_of((plan for plan in plans if plan.step.path in paths), options, plan_files)
    blocked: dict[str, str] = {}
    for file in files:
        # An edit that cannot be proved is an error of its own, which writing reports.
        with suppress(InputError):
            blocked |= write_targets(file, targets, pipelines.settings).blocked
    return blocked
