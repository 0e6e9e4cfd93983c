"""`shardplan history` and `shardplan history prune`."""

from pathlib import Path
from typing import Any

import click

from shardplan.cli.options import json_option
from shardplan.cli.output import print_report, print_result
from shardplan.cli.workspace import Workspace, exclude_option, folder_option, history_options, step_option
from shardplan.errors import InputError
from shardplan.history import Exclusion, HistoryFolder, inventory
from shardplan.quantities import plural
from shardplan.report import HistoryReport
from shardplan.text import warn


@click.group("history", invoke_without_command=True)
@step_option
@history_options
@json_option
@click.pass_context
def command(context: click.Context, /, as_json: bool, **given: Any) -> None:
    """Show what is known, per step and unit."""
    if context.invoked_subcommand:
        if as_json or any(given.values()):
            raise InputError("options come after `prune`", hint="Write `shardplan history prune --keep 50`.")
        return
    workspace = Workspace(**given)
    jobs = workspace.history.jobs_in(workspace.steps)
    print_report(HistoryReport(inventory(jobs), in_full=bool(workspace.steps)), as_json)


@command.command("prune")
@click.option("--keep", type=click.IntRange(1), default=50, show_default=True, help="Newest builds a step and queue.")
@step_option
@exclude_option
@folder_option
@json_option
def prune(keep: int, steps: tuple[str, ...], exclude: tuple[Exclusion, ...], folder: Path, as_json: bool) -> None:
    """Remove old builds from the history, and those that --exclude names."""
    removed, kept = HistoryFolder(folder).prune(keep, steps, exclude, warn)
    line = f"Removed {plural(removed, 'job')}, kept {kept:,}."
    print_result({"removed": removed, "kept": kept}, line, as_json=as_json)
