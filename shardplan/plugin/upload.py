"""`mode: upload`: plan, upload and annotate. Short of a wrong setting, the steps are always uploaded."""

import json
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardplan.dialects.plugins import is_ours, our_steps, plugins_in
from shardplan.dialects.reader import read_again
from shardplan.emit.rewrite import Style, rewrite
from shardplan.errors import InputError, ServiceError, ShardplanError
from shardplan.history.exclusions import without
from shardplan.history.store import Store, merged
from shardplan.model.plan import StepPlan
from shardplan.model.step import Step
from shardplan.plugin import agent_cli
from shardplan.plugin.audit import EXPECTED_VARIABLE
from shardplan.plugin.audited_pipeline import count_jobs, with_audits
from shardplan.plugin.options import PluginOptions
from shardplan.plugin.this_pipeline import fetch_into, job_reader
from shardplan.report import markdown as md
from shardplan.report.output import inform, warn
from shardplan.report.plan_markdown import plans_as_markdown
from shardplan.report.plan_terminal import show_plans
from shardplan.report.step_report import StepReport
from shardplan.runtime.plans import packed
from shardplan.workspace import Planned, Workspace
from shardplan.yamltext import tree as yaml_tree

_FETCH_TIMEOUT_S = 180.0
_PASSED_TO_THE_AUDIT = ("api-url", "settings")


class _CannotPlan(Exception):
    pass


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    _check_settings(workspace)
    mark = f"shardplan-uploaded:{workspace.paths[0]}:{','.join(options.step)}"
    if _was_uploaded(mark):
        inform("This build already has these steps, so nothing is uploaded again.")
        return 0
    warnings: list[str] = []
    try:
        _load_history(options, workspace, warnings)
        text, planned = _sharded(options, workspace, warnings)
        plans = planned.plans
        projection = plans_as_markdown([StepReport(plan, planned.planner) for plan in plans], planned.build)
    except ShardplanError:
        raise
    except Exception as error:  # whatever went wrong, the tests must still run
        cause = str(error) if isinstance(error, _CannotPlan) else f"planning failed ({error!r})"
        warnings.append(f"The steps were uploaded unchanged, which is slower but loses nothing: {cause}")
        text, plans, projection = yaml_tree.load(workspace.paths[0]).text, [], ""
    agent_cli.upload_pipeline(text, interpolate=workspace.dollar == "$$")
    try:
        agent_cli.set_meta_data(mark, os.environ.get("BUILDKITE_JOB_ID") or "yes")
    except ServiceError as error:
        warnings.append(f"The upload could not be recorded, so do not retry this job: {error}")
    for warning in warnings:
        warn(warning)
    if plans:
        show_plans(plans)
    is_fine = not warnings and all(plan.status == "ok" or not plan.step.tests for plan in plans)
    notes = [f"**Warning:** {md.prose(warning)}" for warning in warnings]
    agent_cli.annotate("\n\n".join([*notes, projection]), "info" if is_fine else "warning", "plan")
    return 0


def _check_settings(workspace: Workspace) -> None:
    if not workspace.pipelines or len(workspace.paths) != 1:
        raise InputError("`pipeline` must name one file to upload", hint="Use one step for each file.")
    path = workspace.paths[0]
    if any(step.vllm for step in workspace.all_steps):
        hint = "Run `shardplan balance --write` before vLLM's generator instead."
        raise InputError("is in vLLM's dialect, which Buildkite cannot take", place=path, hint=hint)
    for node, options in our_steps(yaml_tree.load(path)):
        if options.get("mode", "upload") == "upload" and Path(str(options.get("pipeline"))).resolve() == path.resolve():
            raise InputError(
                "would upload itself", place=f"{path}:{node.line}", hint="Keep the test steps in another file."
            )
    if not workspace.has_goal:
        raise InputError("no budget", hint="Give the plugin a `budget`, or set one in the settings.")


def _was_uploaded(mark: str) -> bool:
    try:
        return bool(agent_cli.get_meta_data(mark))
    except ServiceError:
        if os.environ.get("BUILDKITE_RETRY_COUNT", "0") != "0":
            raise
        return False


def _load_history(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> None:
    """The checkout stays as it is: what is fetched goes into a scratch store."""
    reader = job_reader(options, workspace, workspace.all_steps)
    workspace.timings = tuple(path for path in workspace.timings if path.exists() or not reader)
    try:
        stored = workspace.jobs if workspace.timings or not options.timings else []
    except InputError as error:
        raise _CannotPlan(f"the history cannot be read. {error.with_hint()}") from error
    workspace.jobs = stored
    if reader is None:
        return
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Path(scratch))
        store.add(job for job in stored if job.source == "buildkite")
        try:
            fetch_into(store, reader, options, workspace, options.fetch_timeout or _FETCH_TIMEOUT_S)
        except ServiceError as error:
            cause = error.with_hint()
            if not stored and not store.jobs():
                raise _CannotPlan(f"the history is unreachable: {cause}") from error
            warnings.append(f"The history could not be refreshed, so the plan rests on what there was: {cause}")
        workspace.jobs = without(merged([*stored, *store.jobs()]), workspace.exclusions)


def _sharded(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> tuple[str, Planned]:
    planned = workspace.plan()
    text = _pipeline_text(options, workspace, planned.plans)
    if (excess := count_jobs(text) - options.max_jobs) > 0:
        planned = _with_fewer_shards(planned, excess)
        text = _pipeline_text(options, workspace, planned.plans)
        warnings.append(f"Shards were given up to keep the upload within {options.max_jobs} jobs; see `max-jobs`.")
        if count_jobs(text) > options.max_jobs:
            raise _CannotPlan(f"even with no shards added, they are over {options.max_jobs} jobs; see `max-jobs`")
    return text, planned


def _with_fewer_shards(planned: Planned, excess: int) -> Planned:
    """Takes them from the steps that have the most."""
    counts = {plan: plan.count for plan in planned.plans if plan.written}
    for _ in range(excess if counts else 0):
        largest = max(counts, key=counts.__getitem__)
        counts[largest] = max(counts[largest] - 1, 1)
    plans = [
        plan
        if counts.get(plan, plan.count) == plan.count
        else planned.planner.plan_family(plan.step, replace(plan.goal, shards=counts[plan]))[0]
        for plan in planned.plans
    ]
    return Planned(planned.planner, plans)


def _pipeline_text(options: PluginOptions, workspace: Workspace, plans: list[StepPlan]) -> str:
    if not workspace.all_steps:
        return yaml_tree.load(workspace.paths[0]).text
    for plan in plans:
        # The audit must depend on the step, and a key made from a label may not be one that Buildkite takes.
        if (
            plan.count > 1
            and not re.fullmatch(r"[\w:-]{1,100}", plan.step.key, re.ASCII)
            and "key" not in plan.step.fields
        ):
            plan.refuse("its label makes no valid key; give it a `key`")
    style = Style(workspace.dollar, over_budget_too=True, inline_plans=True)
    try:
        (result,) = rewrite(workspace.all_steps, plans, workspace.config, style)
    except InputError as error:
        raise _CannotPlan(str(error)) from error
    document = yaml_tree.parse(result.text, result.document.path)
    steps = read_again(document, workspace.config, workspace.all_steps)
    sharded = [step for step in steps if step.count > 1 and any(command.guard for command in step.tests)]
    forecasts = {plan.step.key: plan.assignment.test_s for plan in plans if plan.written and plan.assignment}
    if not sharded:
        return document.text
    return with_audits(document, sharded, lambda own: _audit_step(options, own, forecasts, workspace.dollar))


def _audit_step(
    options: PluginOptions, steps: list[Step], forecasts: dict[str, list[float] | None], dollar: str
) -> dict[str, Any]:
    expected = {
        step.key: {
            "shards": step.count,
            "manifests": step.leaves_manifests,
            "test_s": forecasts.get(step.key),
        }
        for step in steps
    }
    given = options.model_dump(by_alias=True, exclude_defaults=True)
    own = {
        "mode": "audit",
        "pipeline": options.pipeline[0],
        **{name: given[name] for name in _PASSED_TO_THE_AUDIT if name in given},
    }
    queue = options.queue or os.environ.get("BUILDKITE_AGENT_META_DATA_QUEUE") or "default"
    return {
        "label": ":mag: shardplan audit",
        "agents": {"queue": queue.replace("$", dollar)},
        "env": {EXPECTED_VARIABLE: packed({"format": 1, "steps": expected})},
        "plugins": [
            {_own_reference().replace("$", dollar): {name: value.replace("$", dollar) for name, value in own.items()}}
        ],
    }


def _own_reference() -> str:
    """How this job names the plugin, so that the audit runs the same version."""
    used = list(plugins_in(json.loads(os.environ.get("BUILDKITE_PLUGINS") or "[]")))
    own = json.loads(os.environ.get("BUILDKITE_PLUGIN_CONFIGURATION") or "{}")
    names = [name for name, options in used if options == own] or [
        name for name, options in used if is_ours(name, options)
    ]
    return names[0] if names else "shardplan"
