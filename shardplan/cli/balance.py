from pathlib import Path
from typing import Any

import click

from shardplan.cli.options import PATH, fleet_option, max_gpus_option, planning_options
from shardplan.cli.output import format_option, json_option, print_json
from shardplan.emit.changes import save, unified_diff
from shardplan.emit.rewrite import Rewrite, Style, rewrite
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.model.plan import StepPlan
from shardplan.quantities import plural
from shardplan.report.fleet_view import build_as_json, build_line
from shardplan.report.output import inform
from shardplan.report.plan_json import plans_as_json
from shardplan.report.plan_markdown import plans_as_markdown
from shardplan.report.plan_terminal import show_plans
from shardplan.report.step_report import StepReport
from shardplan.report.text import visible
from shardplan.workspace import Workspace


@click.command("balance")
@planning_options
@click.option("--write", is_flag=True, help="Write the plans into the pipelines, in place.")
@click.option("--output", type=PATH, help="Write the sharded pipeline to this file instead.")
@click.option("--diff", is_flag=True, help="Show the change to the pipelines.")
@fleet_option
@max_gpus_option
@format_option
@json_option
def command(write: bool, output: Path | None, diff: bool, output_format: str, as_json: bool, **given: Any) -> None:
    """Plan the fewest shards that meet the budget."""
    workspace = Workspace(**given)
    if write and output:
        raise InputError("--write and --output both name where to write", hint="Give one of them.")
    if output and len(workspace.paths) > 1:
        raise InputError(f"--output takes one pipeline, not {len(workspace.paths)}", hint="Name one, or use --write.")
    planned = workspace.plan()
    plans, build = planned.plans, planned.build
    rewrites = []
    if write or output or diff:
        style = Style(workspace.dollar, over_budget_too=workspace.shards is not None, inline_plans=output is not None)
        rewrites = rewrite(workspace.all_steps, plans, workspace.config, style)
    changes = "".join(map(unified_diff, rewrites)) if diff else None
    if write or output:
        _save(rewrites, output, workspace, plans)
    if as_json:
        print_json(
            plans_as_json(plans)
            | ({"diff": changes} if diff else {})
            | ({"build": build_as_json(build)} if build else {})
        )
    elif output_format == "markdown":
        click.echo(plans_as_markdown([StepReport(plan, planned.planner) for plan in plans], build, diff=changes))
    else:
        show_plans(plans)
        if build:
            click.echo(visible(build_line(build)))
        _show_diff(changes)
    raise SystemExit(int(planned.over_cap) or workspace.exit_code(plans))


def _show_diff(changes: str | None) -> None:
    if changes is None:
        return
    click.echo()
    for line in changes.split("\n")[:-1] if changes else ["No change to the pipelines."]:
        shown = "\t".join(map(visible, line.removesuffix("\r").split("\t")))
        click.echo(shown + "\r" * line.endswith("\r"))


def _save(rewrites: list[Rewrite], output: Path | None, workspace: Workspace, plans: list[StepPlan]) -> None:
    if output:
        write_atomically(output, rewrites[0].text if rewrites else workspace.paths[0].read_text(encoding="utf-8"))
        inform(f"Wrote {output}.")
    else:
        changed = save(rewrites)
        names = " and ".join(map(str, changed)) if len(changed) <= 2 else plural(len(changed), "file")
        inform(f"Wrote {names}." if changed else "No file changed.")
    if left := sum(plan.status == "over_budget" and not plan.written for plan in plans):
        inform(f"Left {plural(left, 'step')} over budget as they were; --step KEY --shards N writes one anyway.")
