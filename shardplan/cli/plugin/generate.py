"""`mode: generate`: plan in the checkout, run the user's generator, and put the checkout back.

Short of a wrong option, the generator always runs.
"""

import hashlib
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from shardplan.cli.plugin import passing_edits
from shardplan.cli.plugin.opting_in import HOW_TO_OPT_IN, narrow_to_opted_in
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.planning_step import audit_step
from shardplan.cli.plugin.sharded_upload import can_be_audited, expected_of, with_fewer_shards
from shardplan.cli.plugin.stand_in import Orders, Receipt, ShardedStep, run_generator
from shardplan.cli.plugin.uploading import CannotPlan, cause_of, history, record_upload, report, was_uploaded
from shardplan.cli.workspace import Planned, Workspace
from shardplan.errors import InputError
from shardplan.model import Step
from shardplan.pipeline import Rewrite, marks_of, scripts_for_the_audit, step_as_text
from shardplan.plan import StepPlan, settle
from shardplan.report import PlansReport, as_markdown
from shardplan.text import inform


@dataclass(frozen=True)
class _Prepared:
    orders: Orders
    planned: Planned | None = None
    rewrites: Sequence[Rewrite] = field(default_factory=list)


def run(options: PluginOptions) -> int:
    if not options.generator:
        raise InputError("`mode: generate` needs a `generator`", hint="Give the command that uploads your pipeline.")
    record_key = _record_key(options)
    if was_uploaded(record_key):
        inform("This build's generator has already run, so nothing is uploaded again.")
        return 0
    warnings: list[str] = []
    with _unwinding_on_cancel(), ExitStack() as edits:
        try:
            prepared = _prepare(options, record_key, warnings)
            edits.enter_context(passing_edits.applied(prepared.rewrites))
        except passing_edits.NotRestored:
            raise
        except Exception as error:  # Whatever went wrong, the tests must still run.
            warnings.append(f"The generator ran on untouched files, which loses no test: {cause_of(error)}")
            prepared = _Prepared(Orders(record_key=record_key))
        status, receipts = run_generator("\n".join(options.generator), prepared.orders)
    if status == 0:
        record_upload(record_key, warnings)
    # The attempt that made an upload has described it, and may have had another plan.
    if not any(receipt.is_a_repeat for receipt in receipts):
        _report(prepared, status, receipts, warnings)
    return status


def _record_key(options: PluginOptions) -> str:
    this_step = os.environ.get("BUILDKITE_STEP_ID", "") + options.model_dump_json()
    return f"shardplan-generated:{hashlib.sha256(this_step.encode()).hexdigest()[:16]}"


@contextmanager
def _unwinding_on_cancel() -> Iterator[None]:
    """The agent cancels a job with SIGTERM, which would end Python before it had put the files back."""

    def unwind(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    former = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, former)


def _prepare(options: PluginOptions, record_key: str, warnings: list[str]) -> _Prepared:
    """Works everything out, and writes nothing."""
    workspace = options.workspace()
    narrow_to_opted_in(workspace)
    if not workspace.steps:
        raise CannotPlan(f"no step has opted in. {HOW_TO_OPT_IN}")
    if not workspace.has_goal:
        raise CannotPlan("there is no budget. Give the plugin a `budget`, or set one in the settings.")
    workspace.jobs = history(options, workspace, warnings)
    # The edits do not last, so no frozen plan that is checked in may be removed for them.
    write_options = replace(workspace.rehearsal_options, in_place=False, adds_audits=True)
    planned = workspace.plan(write_options)
    if excess := _jobs_over_the_quota(planned.plans, workspace, options.max_jobs):
        plans = settle(with_fewer_shards(planned, excess), workspace.to_plan, write_options)
        planned = Planned(planned.planner, plans)
        warnings.append(f"Shards were given up to keep the upload within {options.max_jobs} jobs; see `max-jobs`.")
    rewrites = workspace.rewrite(planned.plans, write_options)
    orders = Orders(
        record_key=record_key,
        sharded=_sharded_steps(planned.plans, rewrites),
        audit_step=step_as_text(audit_step(options, workspace, warnings)),
        interpolates=workspace.dollar == "$$",
    )
    return _Prepared(orders, planned, rewrites)


def _jobs_over_the_quota(plans: Sequence[StepPlan], workspace: Workspace, max_jobs: int) -> int:
    """What the generator will upload is not known yet, so every step counts, and an audit for each sharded one."""
    counts = {step.key: step.count for step in workspace.all_steps}
    if sum(counts.values()) > max_jobs:
        return 0  # The quota must be higher, or else the generator uploads only some of the steps.
    counts |= {plan.step.key: plan.count for plan in plans if plan.writable}
    audits = sum(plan.count > 1 for plan in plans)
    return max(sum(counts.values()) + audits - max_jobs, 0)


def _sharded_steps(plans: Sequence[StepPlan], rewrites: Sequence[Rewrite]) -> list[ShardedStep]:
    plan_of = {plan.step.key: plan for plan in plans}
    sharded = []
    for result in rewrites:
        for step in result.after.steps:
            if step.key in plan_of and can_be_audited(step):
                sharded.append(_sharded_step(step, plan_of[step.key]))
    return sharded


def _sharded_step(step: Step, plan: StepPlan) -> ShardedStep:
    expected = expected_of(step, plan.assignment.expected_test_s if plan.writable and plan.assignment else None)
    expected["scripts"] = scripts_for_the_audit(step)
    if step.folder.mount:
        expected["manifests"] = False  # It runs in its image's copy of the checkout, where the agent finds no files.
    return ShardedStep(
        key=step.key,
        generated_key=step.generated_key,
        marks=marks_of(step),
        expected=expected,
    )


def _report(prepared: _Prepared, status: int, receipts: Sequence[Receipt], warnings: list[str]) -> None:
    uploaded: set[str] = set()
    for receipt in receipts:
        uploaded.update(receipt.keys)
        warnings += receipt.warnings
    if status:
        warnings.append(f"The generator exited with {status}.")
    elif prepared.orders.sharded and not receipts:
        warnings.append(
            "The generator uploaded nothing through the `buildkite-agent` on its PATH. "
            "If its steps go up some other way, their shards are not audited."
        )
    shown = None
    if planned := prepared.planned:
        plans = [plan for plan in planned.plans if uploaded & {plan.step.key, plan.step.generated_key}]
        shown = PlansReport(planned.planner, plans, planned.build) if plans else None
    if warnings or shown:
        report(shown, as_markdown(shown) if shown else "", warnings)
