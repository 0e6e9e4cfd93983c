"""What `mode: upload` and `mode: generate` share: the history, the record of an upload, and the annotation."""

import os
import tempfile
from pathlib import Path

from shardplan.cli.plugin import agent_cli
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.this_pipeline import fetch_into, job_reader
from shardplan.cli.workspace import Workspace
from shardplan.errors import InputError, ServiceError, ShardplanError
from shardplan.history import Store, merged, without
from shardplan.model import Job
from shardplan.report import Line, PlansReport, as_markdown, show, strong
from shardplan.text import warn

_FETCH_TIMEOUT_S = 180.0


class CannotPlan(Exception):
    """The steps must be uploaded as they are."""


def cause_of(error: Exception) -> str:
    if isinstance(error, ShardplanError):
        return error.with_hint()
    return str(error) if isinstance(error, CannotPlan) else f"planning failed ({error!r})"


def was_uploaded(record_key: str) -> bool:
    try:
        return bool(agent_cli.get_meta_data(record_key))
    except ServiceError:
        # Only a retry can have uploaded before.
        if os.environ.get("BUILDKITE_RETRY_COUNT", "0") != "0":
            raise
        return False


def record_upload(record_key: str, warnings: list[str]) -> None:
    try:
        agent_cli.set_meta_data(record_key, os.environ.get("BUILDKITE_JOB_ID") or "yes")
    except ServiceError as error:
        warnings.append(f"The upload could not be recorded, so do not retry this job: {error}")


def history(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> list[Job]:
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


def report(plans: PlansReport | None, forecast: str, warnings: list[str]) -> None:
    for warning in warnings:
        warn(warning)
    if plans:
        show(plans)
    is_fine = not warnings and all(
        plan.status == "ok" or not plan.step.tests for plan in (plans.plans if plans else [])
    )
    notes = [as_markdown(Line([strong("Warning:"), " ", warning])) for warning in warnings]
    agent_cli.annotate("\n\n".join([*notes, forecast]), "info" if is_fine else "warning", "plan")
