"""`shardplan balance`: plans the shards, and may write them."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from shardplan.cli.options import PATH, format_option, json_option
from shardplan.cli.output import print_report
from shardplan.cli.workspace import Workspace, capacity_options, planning_options
from shardplan.config import SETTINGS_PATH
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.pipeline import (
    Rewrite,
    default_pipelines,
    has_only_entries_of_init,
    locked,
    read_pipelines,
    removed_by,
    save,
    unified_diff,
)
from shardplan.plan import StepPlan
from shardplan.quantities import plural
from shardplan.report import PlansReport
from shardplan.text import inform, warn


@click.command("balance")
@planning_options
@click.option("--write", is_flag=True, help="Write the plans into the pipelines, in place.")
@click.option(
    "--inline/--no-inline",
    default=None,
    help="Put the plans and the runtime in the steps, and add no file.  [default: as each step is]",
)
@click.option("--output", type=PATH, help="Write the sharded pipeline to this file instead.")
@click.option("--diff", is_flag=True, help="Show the change to the pipelines.")
@capacity_options
@format_option
@json_option
def command(
    write: bool, inline: bool | None, output: Path | None, diff: bool, form: str, as_json: bool, **given: Any
) -> None:
    """Plan the fewest shards that meet the budget."""
    workspace = Workspace(**given, recorded_goals=True)
    if write and output:
        raise InputError("--write and --output both name where to write", hint="Give one of them.")
    if output and len(workspace.paths) > 1:
        raise InputError(f"--output takes one pipeline, not {len(workspace.paths)}", hint="Name one, or use --write.")
    is_asked_for = bool(write or output or diff)
    write_options = replace(
        workspace.write_options, is_asked_for=is_asked_for, inline_plans=True if output else inline, in_place=not output
    )
    are_placed = True
    with locked(workspace.paths) if write else nullcontext():
        planned = workspace.plan(write_options)
        to_write = workspace.to_write(planned, write_options) if is_asked_for else []
        rewrites = workspace.rewrite(to_write, write_options) if is_asked_for else []
        changes = "".join(map(unified_diff, rewrites)) if diff else None
        if write or output:
            _save(rewrites, output)
            if write and workspace.shards == 1 and any(result.changed for result in rewrites):
                _remove_the_settings_of_init(workspace)
            are_placed = _tell_of_new_tests(to_write)
            if left := sum(plan.status == "over_budget" and not plan.writable for plan in planned.plans):
                hint = "--step KEY --shards N writes one anyway"
                inform(f"Left {plural(left, 'step')} over budget as they were; {hint}.")
    print_report(PlansReport(planned.planner, planned.plans, planned.build, changes), as_json, form)
    raise SystemExit(workspace.exit_code(planned.plans, planned.build) or int(not are_placed))


def _tell_of_new_tests(plans: list[StepPlan]) -> bool:
    """Says what the report does not. Returns whether each command that was added to a generated step has its shard."""
    are_placed = True
    for plan in plans:
        step = plan.step
        if not step.standing_goal or not step.is_sharded or step.inherits_commands:
            continue
        new = [command for command in step.commands if command.role in ("test", "unclear") and not command.guard]
        if new and not plan.writable:
            warn(f"{step.path}:{new[0].line}: `{new[0].text}` still runs on every shard of {step.key}: {plan.reason}")
            are_placed = False
        elif new and plan.goal.is_upkeep:
            inform(f"{step.key} keeps its {plural(step.count, 'shard')}, and gets {plural(len(new), 'new command')}.")
    return are_placed


def _save(rewrites: list[Rewrite], output: Path | None) -> None:
    if output:
        write_atomically(output, rewrites[0].after.text)
    changed = [output] if output else save(rewrites)
    removed = [] if output else removed_by(rewrites)
    if not changed and not removed:
        inform("No file changed.")
    elif 0 < len(changed) <= 2:
        inform(f"Wrote {' and '.join(map(str, changed))}.")
    elif changed:
        inform(f"Wrote {plural(len(changed), 'file')}.")
    if removed:
        inform(f"Removed {plural(len(removed), 'file')} that no step loads any longer.")


def _remove_the_settings_of_init(workspace: Workspace) -> None:
    """With the last shards go the settings that `init` wrote for them, unless the file has come to hold others."""
    if workspace.settings or not SETTINGS_PATH.is_file() or not has_only_entries_of_init(SETTINGS_PATH):
        return
    paths = dict.fromkeys([*workspace.paths, *default_pipelines(workspace.config)])
    for path in paths:
        if any(step.is_generated or step.jobs for step in read_pipelines([path], workspace.config).steps):
            return
    SETTINGS_PATH.unlink()
    if not any(SETTINGS_PATH.parent.iterdir()):
        SETTINGS_PATH.parent.rmdir()
    inform(f"Removed {SETTINGS_PATH}, which held only what `init` wrote.")
