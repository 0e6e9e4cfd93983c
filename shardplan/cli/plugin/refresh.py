"""`mode: refresh`: updates the store, leaves a digest, and offers a patch where a checked-in plan no longer holds."""

from pathlib import Path

from shardplan.cli.plugin import agent_cli
from shardplan.cli.plugin.digest import annotate_with_digest, other_keys_to_fetch
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.this_pipeline import fetch_into, job_reader
from shardplan.cli.workspace import Workspace
from shardplan.config import STORE_PATH
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.history import Store
from shardplan.history.api import TOKEN_VARIABLE
from shardplan.model import Step
from shardplan.pipeline import unified_diff
from shardplan.plan import Planner, settle
from shardplan.quantities import plural
from shardplan.report import PlansReport, as_markdown
from shardplan.text import inform
from shardplan.verify import check_steps

PATCH = Path("shardplan.patch")


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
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
        agent_cli.upload_artifacts(str(PATCH))
        verdict += f' Download <a href="artifact://{PATCH}">{PATCH}</a> and run `git apply {PATCH}`.'
    if plans:
        verdict += "\n\n" + as_markdown(PlansReport(planned.planner, plans, diff=patch))
    annotate_with_digest(workspace, planned.planner)
    agent_cli.annotate(verdict, "warning" if broken else "success", "refresh")
    return 0


def _update_the_store(options: PluginOptions, workspace: Workspace) -> int:
    """Returns the number of new jobs."""
    store = Store(workspace.timings[0] if workspace.timings else STORE_PATH)
    reader = job_reader(options, workspace, workspace.all_steps)
    if reader is None:
        hint = "Give the step a token that can read builds and logs."
        raise InputError(f"`mode: refresh` needs {TOKEN_VARIABLE}", hint=hint)
    if store.folder.is_file():
        raise InputError("is not a store", place=store.folder, hint="Name a folder first in `timings`.")
    fetched = fetch_into(store, reader, options, workspace, options.fetch_timeout, also=other_keys_to_fetch(workspace))
    if fetched.new:
        agent_cli.upload_artifacts(f"{store.folder}/**/*.jsonl")
    if not store.folder.exists():
        workspace.timings = tuple(path for path in workspace.timings if path != store.folder)
    return fetched.new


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
