"""What the modes that plan have in common: recent times, the quota of jobs, and the plan's annotation."""

import os
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shardplan.cli.plugin import agent
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.workspace import Planned, Workspace
from shardplan.errors import InputError, ServiceError, ShardplanError
from shardplan.history import History, HistoryFolder
from shardplan.history.api import DEADLINE_S, Fetched, Fetcher, JobReader, PipelineApi, Wanted, ask_endpoint
from shardplan.model import MAX_SECONDS, Job, Step
from shardplan.plan import StepPlan, WriteOptions, select, settle
from shardplan.report import Line, PlansReport, as_markdown, show, strong
from shardplan.text import inform, warn

GAVE_UP_SHARDS = "Shards were given up to keep the upload within {} jobs; see `max-jobs`."
_FETCH_TIMEOUT_S = 180.0


class CannotPlan(Exception):
    """The steps must be uploaded as they are."""


def cause_of(error: Exception) -> str:
    if isinstance(error, ShardplanError):
        return error.with_hint()
    return str(error) if isinstance(error, CannotPlan) else f"planning failed ({error!r})"


def history(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> History:
    """The stored jobs and the fetched ones. The checkout stays as it is, so fetching goes into a scratch store."""
    api = options.api()
    if api or options.endpoint:
        workspace.timings = tuple(path for path in workspace.timings if path.exists())
    try:
        known = workspace.history if workspace.timings or not options.timings else History([])
        stored = known.jobs
    except InputError as error:
        raise CannotPlan(f"the history cannot be read. {error.with_hint()}") from error
    stored = [*stored, *endpoint_jobs(options, workspace, warnings)]
    if api is None:
        return History(stored, known.conflicts)
    with tempfile.TemporaryDirectory() as scratch:
        store = HistoryFolder(Path(scratch))
        store.add(job for job in stored if job.source == "buildkite")
        try:
            fetch_into(store, api, options, workspace, options.fetch_timeout or _FETCH_TIMEOUT_S)
        except ServiceError as error:
            cause = error.with_hint()
            if not stored and not store.jobs():
                raise CannotPlan(f"the history is unreachable: {cause}") from error
            warnings.append(f"The history could not be refreshed, so the plan rests on what there was: {cause}")
        return History([*stored, *store.jobs()], known.conflicts, exclusions=workspace.exclusions)


def endpoint_jobs(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> list[Job]:
    if not options.endpoint:
        return []
    steps = select(workspace.all_steps, workspace.steps)
    replies = ask_endpoint(options.endpoint, steps, options.fetch_timeout or DEADLINE_S, warn)
    if replies.has_faults or not replies.jobs:
        warnings.append(replies.summary)
    else:
        inform(replies.summary)
    return replies.jobs


def fetch_into(
    store: HistoryFolder,
    api: PipelineApi,
    options: PluginOptions,
    workspace: Workspace,
    timeout_s: float | None,
    also: Sequence[str] = (),
) -> Fetched:
    """Fetches recent builds of the steps that have tests, and of the keys in `also`.

    What was read before a failure or the timeout stays in the store.
    """
    keys = [step.key for step in select(workspace.all_steps, workspace.steps) if step.tests]
    branches = options.branch  # An empty list stands for every branch.
    if not branches and (default := os.environ.get("BUILDKITE_PIPELINE_DEFAULT_BRANCH")):
        branches = [default]
    wanted = Wanted(options.builds, branches, list(dict.fromkeys([*keys, *also])), workspace.exclusions)
    reader = JobReader(api, workspace.all_steps, workspace.config, warn)
    timer = threading.Timer(timeout_s or MAX_SECONDS, api.client.pace.stopped.set)
    began = time.monotonic()
    timer.start()
    try:
        fetched = Fetcher(reader, store, lambda *progress: None).fetch(wanted)
        if fetched.failures:
            raise fetched.failures[0]
    except ServiceError as error:
        if timeout_s and time.monotonic() - began >= timeout_s:
            hint = "Raise `fetch-timeout`, or commit the history."
            raise ServiceError("fetching took too long", hint=hint) from error
        raise
    finally:
        timer.cancel()
    return fetched


def with_fewer_shards(planned: Planned, excess: int, workspace: Workspace, write_options: WriteOptions) -> Planned:
    """Takes the shards from the steps that have the most. A mirror that shares its step's count goes with it."""
    by_head: dict[Step, list[StepPlan]] = {}
    for plan in planned.plans:
        by_head.setdefault(plan.step.head, []).append(plan)
    counts = {head: family[0].count for head, family in by_head.items() if family[0].writable}
    while excess > 0 and max(counts.values(), default=1) > 1:
        largest = max(counts, key=counts.__getitem__)
        counts[largest] -= 1
        excess -= largest.jobs_per_shard + sum(plan.follows is not None for plan in by_head[largest])
    plans = []
    for head, family in by_head.items():
        if counts.get(head, family[0].count) != family[0].count:
            goal = replace(family[0].goal, shards=counts[head])
            family = planned.planner.with_baselines(planned.planner.plan_family(head, goal))
        plans += family
    return Planned(planned.planner, settle(plans, workspace.to_plan, write_options))


def report(plans: PlansReport | None, markdown: str, warnings: list[str]) -> None:
    """`markdown` shows the plans. The caller draws it, since a fault in that is better met before an upload."""
    warnings = list(dict.fromkeys(warnings))
    for warning in warnings:
        warn(warning)
    is_fine = not warnings
    if plans:
        show(plans)
        if any(plan.status != "ok" and plan.step.tests for plan in plans.plans):
            is_fine = False
    notes = [as_markdown(Line([strong("Warning:"), " ", warning])) for warning in warnings]
    agent.annotate("\n\n".join([*notes, markdown]), "info" if is_fine else "warning", "plan")
