"""The last stage of planning: which plans can be written, and why not the others.

It runs whether or not anything is then written, so that a plan says the same with and without `--write`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shardplan.model import Step
from shardplan.pipeline import Pipelines, why_not_writable
from shardplan.plan.options import WriteOptions
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.targets import targets_of


def settle(plans: Sequence[StepPlan], pipelines: Pipelines, options: WriteOptions) -> list[StepPlan]:
    """The plans, each marked as writable, left as it is, or refused."""
    by_head: dict[Step, list[StepPlan]] = {}
    for plan in plans:
        by_head.setdefault(plan.step.head, []).append(plan)

    # Whether a step can be written may depend on which others are, so the pipeline is asked until none drops out.
    refusals: dict[str, str] = {}
    settled = [plan for family in by_head.values() for plan in _marked(family, refusals, options)]
    while True:
        targets = targets_of(settled, options)
        refusals |= why_not_writable(pipelines, targets)
        settled = [plan for family in by_head.values() for plan in _settle_family(family, refusals, options)]
        if sum(plan.writable for plan in settled) == len(targets):
            return settled


def _marked(family: list[StepPlan], refusals: Mapping[str, str], options: WriteOptions) -> list[StepPlan]:
    marked: list[StepPlan] = []
    for plan in family:
        if plan.step.key in refusals:
            marked.append(plan.unwritable(refusals[plan.step.key]))
        else:
            head_is_written = bool(marked) and marked[0].writable
            marked.append(replace(plan, writable=_is_wanted(plan, options, head_is_written)))
    return marked


def _settle_family(family: list[StepPlan], refusals: Mapping[str, str], options: WriteOptions) -> list[StepPlan]:
    settled = _marked(family, refusals, options)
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


def _why_not_together(family: list[StepPlan]) -> str | None:
    head, *mirrors = family
    if head.writable and (head.step.jobs or (head.step.style == "jobs" and head.count > 1)):
        for mirror in mirrors:
            if not mirror.writable:
                return f"its mirror {mirror.step.key} is a part of each named job, but {mirror.reason or 'has no plan'}"
    if head.writable and head.count != head.step.count:
        for mirror in mirrors:
            if mirror.step.inherits_count and not mirror.writable:
                return f"its mirror {mirror.step.key} would inherit the count, and has no plan to write"
    return None
