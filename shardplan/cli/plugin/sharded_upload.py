"""Makes the text that `mode: upload` uploads: the sharded steps and their audits, within the quota of jobs."""

from dataclasses import replace
from typing import Any

from shardplan.cli.plugin.audit import expecting
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.planning_step import audit_step
from shardplan.cli.plugin.uploading import CannotPlan
from shardplan.cli.workspace import Planned, Workspace
from shardplan.errors import InputError
from shardplan.model import Step
from shardplan.pipeline import count_jobs, with_audits
from shardplan.plan import StepPlan, WriteOptions, settle


def sharded_upload(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> tuple[str, Planned]:
    write_options = replace(workspace.write_options, over_budget_too=True, inline_plans=True, adds_audits=True)
    planned = workspace.plan(write_options)
    template = audit_step(options, workspace, warnings)
    text = _text(template, workspace, planned.plans, write_options)
    excess = count_jobs(text) - options.max_jobs
    if excess <= 0:
        return text, planned
    plans = settle(with_fewer_shards(planned, excess), workspace.to_plan, write_options)
    text = _text(template, workspace, plans, write_options)
    warnings.append(f"Shards were given up to keep the upload within {options.max_jobs} jobs; see `max-jobs`.")
    if count_jobs(text) > options.max_jobs:
        raise CannotPlan(f"even with no shards added, they are over {options.max_jobs} jobs; see `max-jobs`")
    return text, Planned(planned.planner, plans)


def with_fewer_shards(planned: Planned, excess: int) -> list[StepPlan]:
    """Takes the shards from the steps that have the most. A mirror that shares its step's count goes with it."""
    by_head: dict[Step, list[StepPlan]] = {}
    for plan in planned.plans:
        by_head.setdefault(plan.step.head, []).append(plan)
    counts = {head: family[0].count for head, family in by_head.items() if family[0].writable}
    while excess > 0 and max(counts.values(), default=1) > 1:
        largest = max(counts, key=counts.__getitem__)
        counts[largest] -= 1
        excess -= 1 + sum(plan.follows is not None for plan in by_head[largest])
    plans = []
    for head, family in by_head.items():
        if counts.get(head, family[0].count) != family[0].count:
            family = planned.planner.plan_family(head, replace(family[0].goal, shards=counts[head]))
        plans += family
    return plans


def _text(template: dict[str, Any], workspace: Workspace, plans: list[StepPlan], write_options: WriteOptions) -> str:
    try:
        (result,) = workspace.rewrite(plans, write_options)
    except InputError as error:
        raise CannotPlan(str(error)) from error
    sharded = [step for step in result.after.steps if can_be_audited(step)]
    if not sharded:
        return result.after.document.text
    forecasts = {plan.step.key: plan.assignment.expected_test_s for plan in plans if plan.writable and plan.assignment}

    def audit_of(steps: list[Step]) -> dict[str, Any]:
        expected = {step.key: expected_of(step, forecasts.get(step.key)) for step in steps}
        return expecting(template, expected)

    return with_audits(result.after, sharded, audit_of)


def can_be_audited(step: Step) -> bool:
    return step.count > 1 and (step.leaves_manifests or any(test.guard for test in step.tests))


def expected_of(step: Step, test_s: list[float] | None) -> dict[str, Any]:
    """What the step's audit must find. `test_s` is each shard's forecast."""
    return {
        "shards": step.count,
        "manifests": step.leaves_manifests,
        "test_s": test_s,
        "keys": step.keys,
        "may_fail_softly": step.may_fail_softly,
    }
