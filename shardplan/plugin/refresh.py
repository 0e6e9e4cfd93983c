"""`mode: refresh`: updates the store, and offers a patch where a checked-in plan no longer holds."""

from pathlib import Path

from shardplan.config import STORE_PATH
from shardplan.emit.changes import unified_diff
from shardplan.emit.rewrite import Style, rewrite
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.history.store import Store
from shardplan.ingest.buildkite.client import TOKEN_VARIABLE
from shardplan.model.plan import StepPlan
from shardplan.plugin import agent_cli
from shardplan.plugin.options import PluginOptions
from shardplan.plugin.this_pipeline import fetch_into, job_reader
from shardplan.quantities import plural
from shardplan.report.output import inform
from shardplan.report.plan_markdown import plans_as_markdown
from shardplan.report.step_report import StepReport
from shardplan.verify.check import check_steps

PATCH = Path("shardplan.patch")


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    store = Store(workspace.timings[0] if workspace.timings else STORE_PATH)
    reader = job_reader(options, workspace, workspace.all_steps)
    if reader is None:
        raise InputError(
            f"`mode: refresh` needs {TOKEN_VARIABLE}", hint="Give the step a token that can read builds and logs."
        )
    if store.folder.is_file():
        raise InputError("is not a store", place=store.folder, hint="Name a folder first in `timings`.")
    fetched = fetch_into(store, reader, options, workspace, options.fetch_timeout)
    if fetched.new:
        agent_cli.upload_artifacts(f"{store.folder}/*.jsonl")
    workspace.timings = tuple(path for path in workspace.timings if path != store.folder or path.exists())
    planned = workspace.plan()

    def holds(plan: StepPlan) -> bool:
        is_stale = any(finding.code == "stale-plan" for finding in check_steps([plan.step], workspace.dollar))
        return not is_stale and planned.planner.as_written(plan.step).status != "over_budget"

    broken = {plan.step.parent or plan.step for plan in planned.plans if not holds(plan)}
    plans = [plan for plan in planned.plans if (plan.step.parent or plan.step) in broken]
    patch = "".join(map(unified_diff, rewrite(workspace.all_steps, plans, workspace.config, Style(workspace.dollar))))
    verdict = f"Added {plural(fetched.new, 'job')} to the history. "
    verdict += (
        f"{plural(len(broken), 'plan')} no longer {'holds' if len(broken) == 1 else 'hold'}."
        if broken
        else "Every plan still holds."
    )
    inform(verdict)
    if patch:
        write_atomically(PATCH, patch)
        agent_cli.upload_artifacts(str(PATCH))
        verdict += f' Download <a href="artifact://{PATCH}">{PATCH}</a> and run `git apply {PATCH}`.'
    evidence = plans_as_markdown([StepReport(plan, planned.planner) for plan in plans], diff=patch) if plans else ""
    agent_cli.annotate(f"{verdict}\n\n{evidence}".strip(), "warning" if broken else "success", "refresh")
    return 0
