"""`mode: upload`: plan, upload and annotate. Short of a wrong setting, the steps are always uploaded."""

import os
import tempfile
from pathlib import Path

from shardplan.dialects.reading.plugins import own_steps
from shardplan.errors import InputError, ServiceError, ShardplanError
from shardplan.history.exclusions import without
from shardplan.history.store import Store, merged
from shardplan.model.job import Job
from shardplan.model.plan import StepPlan
from shardplan.plugin import agent_cli
from shardplan.plugin.options import PluginOptions
from shardplan.plugin.sharded_upload import CannotPlan, sharded_upload
from shardplan.plugin.this_pipeline import fetch_into, job_reader
from shardplan.report import markdown as md
from shardplan.report.output import inform, warn
from shardplan.report.plan_markdown import plans_as_markdown
from shardplan.report.plan_terminal import show_plans
from shardplan.report.step_report import StepReport
from shardplan.workspace import Workspace

_FETCH_TIMEOUT_S = 180.0


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    _check_settings(workspace)
    record_key = f"shardplan-uploaded:{workspace.paths[0]}:{','.join(options.step)}"
    if _was_uploaded(record_key):
        inform("This build already has these steps, so nothing is uploaded again.")
        return 0
    warnings: list[str] = []
    try:
        workspace.jobs = _history(options, workspace, warnings)
        text, planned = sharded_upload(options, workspace, warnings)
        plans = planned.plans
        forecast = plans_as_markdown([StepReport(plan, planned.planner) for plan in plans], planned.build)
    except ShardplanError:
        raise
    except Exception as error:  # Whatever went wrong, the tests must still run.
        cause = str(error) if isinstance(error, CannotPlan) else f"planning failed ({error!r})"
        warnings.append(f"The steps were uploaded unchanged, which is slower but loses nothing: {cause}")
        text = workspace.read.files[0].document.text
        plans = []
        forecast = ""
    agent_cli.upload_pipeline(text, interpolate=workspace.dollar == "$$")
    try:
        agent_cli.set_meta_data(record_key, os.environ.get("BUILDKITE_JOB_ID") or "yes")
    except ServiceError as error:
        warnings.append(f"The upload could not be recorded, so do not retry this job: {error}")
    _report(plans, forecast, warnings)
    return 0


def _check_settings(workspace: Workspace) -> None:
    if not workspace.pipelines or len(workspace.paths) != 1:
        raise InputError("`pipeline` must name one file to upload", hint="Use one step for each file.")
    (file,) = workspace.read.files
    if file.dialect.upload_hint:
        message = f"is in {file.dialect.name}'s dialect, which Buildkite cannot take"
        raise InputError(message, place=file.path, hint=file.dialect.upload_hint)
    for own in own_steps(file):
        names_this_file = Path(str(own.options.get("pipeline"))).resolve() == file.path.resolve()
        if names_this_file and own.options.get("mode", "upload") == "upload":
            hint = "Keep the test steps in another file."
            raise InputError("would upload itself", place=f"{file.path}:{own.line}", hint=hint)
    if not workspace.has_goal:
        raise InputError("no budget", hint="Give the plugin a `budget`, or set one in the settings.")


def _was_uploaded(record_key: str) -> bool:
    try:
        return bool(agent_cli.get_meta_data(record_key))
    except ServiceError:
        # Only a retry can have uploaded before.
        if os.environ.get("BUILDKITE_RETRY_COUNT", "0") != "0":
            raise
        return False


def _history(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> list[Job]:
    """The stored jobs and the fetched ones. The checkout stays as it is, so fetching goes into a scratch store."""
    reader = job_reader(options, workspace, workspace.all_steps)
    if reader:
        workspace.timings = tuple(path for path in workspace.timings if path.exists())
    try:
        stored = workspace.jobs if workspace.timings or not options.timings else []
    except InputError as error:
        raise CannotPlan(f"the history cannot be read. {error.with_hint()}") from error
    if reader is None:
        return stored
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Path(scratch))
        store.add(job for job in stored if job.source == "buildkite")
        try:
            fetch_into(store, reader, options, workspace, options.fetch_timeout or _FETCH_TIMEOUT_S)
        except ServiceError as error:
            cause = error.with_hint()
            if not stored and not store.jobs():
                raise CannotPlan(f"the history is unreachable: {cause}") from error
            warnings.append(f"The history could not be refreshed, so the plan rests on what there was: {cause}")
        return without(merged([*stored, *store.jobs()]), workspace.exclusions)


def _report(plans: list[StepPlan], forecast: str, warnings: list[str]) -> None:
    for warning in warnings:
        warn(warning)
    if plans:
        show_plans(plans)
    is_fine = not warnings and all(plan.status == "ok" or not plan.step.tests for plan in plans)
    notes = [f"**Warning:** {md.prose(warning)}" for warning in warnings]
    agent_cli.annotate("\n\n".join([*notes, forecast]), "info" if is_fine else "warning", "plan")
