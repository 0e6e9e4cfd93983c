import re
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from shardplan.cli.options import PATH, fleet_option, max_gpus_option, planning_options
from shardplan.cli.output import format_option, json_option, print_json
from shardplan.cli.workspace import Planned, Workspace
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.pipeline import Rewrite, locked, save, unified_diff
from shardplan.plan import StepPlan
from shardplan.quantities import plural
from shardplan.report import StepReport, build_as_json, build_line, plans_as_json, plans_as_markdown, show_plans
from shardplan.text import inform, visible


@click.command("balance")
@planning_options
@click.option("--write", is_flag=True, help="Write the plans into the pipelines, in place.")
@click.option(
    "--inline/--no-inline",
    default=None,
    help="Put frozen plans and the runtime in the steps, and add no file.  [default: as each step is]",
)
@click.option("--output", type=PATH, help="Write the sharded pipeline to this file instead.")
@click.option("--diff", is_flag=True, help="Show the change to the pipelines.")
@fleet_option
@max_gpus_option
@format_option
@json_option
def command(
    write: bool, inline: bool | None, output: Path | None, diff: bool, output_format: str, as_json: bool, **given: Any
) -> None:
    """Plan the fewest shards that meet the budget."""
    workspace = Workspace(**given)
    if write and output:
        raise InputError("--write and --output both name where to write", hint="Give one of them.")
    if output and len(workspace.paths) > 1:
        raise InputError(f"--output takes one pipeline, not {len(workspace.paths)}", hint="Name one, or use --write.")
    is_asked_for = bool(write or output or diff)
    write_options = replace(
        workspace.write_options, is_asked_for=is_asked_for, inline_plans=True if output else inline, in_place=not output
    )
    with locked(workspace.paths) if write else nullcontext():
        planned = workspace.plan(write_options)
        rewrites = workspace.rewrite(planned.plans, write_options) if is_asked_for else []
        changes = "".join(map(unified_diff, rewrites)) if diff else None
        if write or output:
            _save(rewrites, output)
            _say_what_was_left(planned.plans)
    if as_json:
        print_json(_as_json(planned, changes))
    elif output_format == "markdown":
        reports = [StepReport(plan, planned.planner) for plan in planned.plans]
        click.echo(plans_as_markdown(reports, planned.build, diff=changes))
    else:
        _show(planned, changes)
    raise SystemExit(int(planned.over_cap) or workspace.exit_code(planned.plans))


def _save(rewrites: list[Rewrite], output: Path | None) -> None:
    if output:
        write_atomically(output, rewrites[0].after.text)
        inform(f"Wrote {output}.")
        return
    changed = save(rewrites)
    if not changed:
        inform("No file changed.")
    elif len(changed) <= 2:
        inform(f"Wrote {' and '.join(map(str, changed))}.")
    else:
        inform(f"Wrote {plural(len(changed), 'file')}.")


def _say_what_was_left(plans: list[StepPlan]) -> None:
    left = sum(plan.status == "over_budget" and not plan.writable for plan in plans)
    if left:
        inform(f"Left {plural(left, 'step')} over budget as they were; --step KEY --shards N writes one anyway.")


def _as_json(planned: Planned, changes: str | None) -> dict[str, Any]:
    result = plans_as_json(planned.plans)
    if changes is not None:
        result["diff"] = changes
    if planned.build:
        result["build"] = build_as_json(planned.build)
    return result


def _show(planned: Planned, changes: str | None) -> None:
    show_plans(planned.plans)
    if planned.build:
        click.echo(visible(build_line(planned.build)))
    if changes is None:
        return
    click.echo()
    if not changes:
        click.echo("No change to the pipelines.")
    for line in changes.split("\n")[:-1]:
        click.echo(_visible_diff_line(line))


def _visible_diff_line(line: str) -> str:
    """Tabs and carriage returns that end a line stay as they are, so that the printed diff still applies."""
    kept = r"(\t|\r$)" if sys.stdout.isatty() else r"([\t\r])"
    return "".join(part if part in ("\t", "\r") else visible(part) for part in re.split(kept, line))
