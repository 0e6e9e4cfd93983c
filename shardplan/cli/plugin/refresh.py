"""`mode: refresh`: updates the store, leaves a digest, and offers a patch where a checked-in plan no longer holds."""

from pathlib import Path

from shardplan.build import analyse, plan_build
from shardplan.cli.plugin import agent
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.planning import endpoint_jobs, fetch_into
from shardplan.cli.workspace import Workspace
from shardplan.config import STORE_PATH
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.history import HistoryFolder
from shardplan.history.api import TOKEN_VARIABLE
from shardplan.model import Step
from shardplan.pipeline import unified_diff
from shardplan.plan import Planner, settle
from shardplan.quantities import plural
from shardplan.report import InsightsReport, PlansReport, as_markdown
from shardplan.text import inform, warn
from shardplan.verify import check_steps

PATCH = Path("shardplan.patch")


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    workspace.recorded_goals = True
    new_jobs = _update_the_store(options, workspace)
    planned = workspace.plan()
    broken = {plan.step.head for plan in planned.plans if not _still_holds(plan.step, planned.planner, workspace)}
    plans = [plan for plan in planned.plans if plan.step.head in broken]
    plans = settle(plans, workspace.to_plan, workspace.write_options)
    patch = "".join(map(unified_diff, workspace.rewrite(plans, workspace.write_options)))

    verdict = f"Added {plural(new_jobs, 'job')} to the history. {_say_how_many_broke(len(broken))}"
    inform(verdict)
    if patch:
        write_atomically(PATCH, patch)
        agent.upload_artifacts(str(PATCH))
        verdict += f' Download <a href="artifact://{PATCH}">{PATCH}</a> and run `git apply {PATCH}`.'
    if plans:
        verdict += "\n\n" + as_markdown(PlansReport(planned.planner, plans, diff=patch))
    _annotate_with_digest(workspace, planned.planner)
    agent.annotate(verdict, "warning" if broken else "success", "refresh")
    return 0


def _update_the_store(options: PluginOptions, workspace: Workspace) -> int:
    """Returns the number of new jobs."""
    store = HistoryFolder(workspace.timings[0] if workspace.timings else STORE_PATH)
    api = options.api()
    if api is None and not options.endpoint:
        hint = "Give the step a token that can read builds and logs, or give the plugin an `endpoint`."
        raise InputError(f"`mode: refresh` needs {TOKEN_VARIABLE}", hint=hint)
    if store.path.is_file():
        raise InputError("is not a store", place=store.path, hint="Name a folder first in `timings`.")
    warnings: list[str] = []
    replies = endpoint_jobs(options, workspace, warnings)
    for warning in warnings:
        warn(warning)
    new_jobs = store.add(replies) if replies else 0
    if api:
        also = _other_keys_to_fetch(workspace)
        new_jobs += fetch_into(store, api, options, workspace, options.fetch_timeout, also).new
    if new_jobs or replies:
        agent.upload_artifacts(f"{store.path}/**/*.jsonl")
    if not store.path.exists():
        workspace.timings = tuple(path for path in workspace.timings if path != store.path)
    return new_jobs


def _still_holds(step: Step, planner: Planner, workspace: Workspace) -> bool:
    findings = check_steps([step], workspace.dollar).findings
    is_stale = any(finding.code.startswith(("stale-", "unsafe")) for finding in findings)
    return not is_stale and planner.as_written(step).status != "over_budget"


def _say_how_many_broke(count: int) -> str:
    if count == 0:
        return "Every plan still holds."
    if count == 1:
        return "1 plan no longer holds."
    return f"{plural(count, 'plan')} no longer hold."


def _annotate_with_digest(workspace: Workspace, planner: Planner) -> None:
    """It is about the steps as they are checked in, since a refresh looks after those."""
    try:
        build = plan_build(workspace.build(planner, with_optional=False), as_written=True)
        insights = analyse(build.placement)
        digest = as_markdown(InsightsReport(insights))
    except Exception as error:  # The store and the patch matter more, so no fault here may fail the step.
        warn(f"there is no digest: {error}")
        return
    agent.annotate(digest, "warning" if insights.slower.slowdowns else "info", "digest")


def _other_keys_to_fetch(workspace: Workspace) -> list[str]:
    """The digest also needs the walls of what has no tests, such as an image build that is in no file here."""
    if workspace.steps:
        return []
    keys = [other.name for other in workspace.read.others if other.takes_time]
    for step in workspace.all_steps:
        keys += [step.key, *step.scheduling.waits_for]
    return keys
