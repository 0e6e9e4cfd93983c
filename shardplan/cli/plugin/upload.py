"""`mode: upload`: plan, upload and annotate. Short of a wrong setting, the steps are always uploaded."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from shardplan.cli.plugin import agent
from shardplan.cli.plugin.audit_step import Expected, add_audits, audit_template, can_be_audited
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.planning import GAVE_UP_SHARDS, CannotPlan, cause_of, history, report, with_fewer_shards
from shardplan.cli.workspace import Planned, Workspace
from shardplan.errors import InputError, ShardplanError
from shardplan.pipeline import as_yaml, count_jobs, own_steps
from shardplan.plan import WriteOptions
from shardplan.report import PlansReport, as_markdown
from shardplan.text import inform


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    _check_settings(workspace)
    record_key = f"shardplan-uploaded:{workspace.paths[0]}:{','.join(options.step)}"
    if agent.was_uploaded(record_key):
        inform("This build already has these steps, so nothing is uploaded again.")
        return 0
    warnings: list[str] = []
    plans: PlansReport | None
    try:
        workspace.history = history(options, workspace, warnings)
        text, planned = _sharded(options, workspace, warnings)
        plans = PlansReport(planned.planner, planned.plans, planned.build)
        markdown = as_markdown(plans)
    except ShardplanError:
        raise
    except Exception as error:  # Whatever went wrong, the tests must still run.
        warnings.append(f"The steps were uploaded unchanged, which is slower but loses nothing: {cause_of(error)}")
        text = workspace.read.files[0].document.text
        plans = None
        markdown = ""
    agent.upload_pipeline(text, interpolate=workspace.dollar == "$$")
    agent.record_upload(record_key, warnings)
    report(plans, markdown, warnings)
    return 0


def _check_settings(workspace: Workspace) -> None:
    if not workspace.pipelines or len(workspace.paths) != 1:
        raise InputError("`pipeline` must name one file to upload", hint="Use one step for each file.")
    (file,) = workspace.read.files
    if file.dialect != "Buildkite":
        hint = "Use `mode: generate`, or run `shardplan balance --write` before the generator."
        raise InputError(f"is in {file.dialect}'s dialect, which Buildkite cannot take", place=file.path, hint=hint)
    for own in own_steps(file.root):
        names_this_file = Path(str(own.options.get("pipeline"))).resolve() == file.path.resolve()
        if names_this_file and own.options.get("mode", "upload") == "upload":
            hint = "Keep the test steps in another file."
            raise InputError("would upload itself", place=f"{file.path}:{own.line}", hint=hint)
    if not workspace.has_goal:
        raise InputError("no budget", hint="Give the plugin a `budget`, or set one in the settings.")


def _sharded(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> tuple[str, Planned]:
    """The sharded steps and their audits, within the quota of jobs."""
    write_options = replace(workspace.write_options, over_budget_too=True, inline_plans=True, adds_audits=True)
    planned = workspace.plan(write_options)
    template = audit_template(options, workspace, warnings)
    text = _text(planned, template, workspace, write_options)
    excess = count_jobs(text) - options.max_jobs
    if excess > 0:
        planned = with_fewer_shards(planned, excess, workspace, write_options)
        text = _text(planned, template, workspace, write_options)
        warnings.append(GAVE_UP_SHARDS.format(options.max_jobs))
        if count_jobs(text) > options.max_jobs:
            raise CannotPlan(f"even with no shards added, they are over {options.max_jobs} jobs; see `max-jobs`")
    return text, planned


def _text(planned: Planned, template: dict[str, Any], workspace: Workspace, write_options: WriteOptions) -> str:
    try:
        (result,) = workspace.rewrite(planned.plans, write_options)
    except InputError as error:
        raise CannotPlan(str(error)) from error
    plan_of = {plan.step.key: plan for plan in planned.plans}
    sharded = filter(can_be_audited, result.after.steps)
    expected = {step: Expected.of(step, plan_of.get(step.key)) for step in sharded}
    return as_yaml(add_audits(result.after, expected, template)) if expected else result.after.document.text
