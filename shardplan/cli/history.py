"""`shardplan history` and `shardplan history prune`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from shardplan.cli.options import json_option
from shardplan.cli.output import print_report, print_result
from shardplan.cli.workspace import Workspace, exclude_option, folder_option, history_options, step_option
from shardplan.errors import InputError
from shardplan.history import Exclusion, History, Store, in_build_order, inventory, require_steps, without
from shardplan.model import Job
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
    jobs = _jobs_of(workspace.steps, workspace.history) if workspace.steps else workspace.jobs
    print_report(HistoryReport(inventory(jobs), in_full=bool(workspace.steps)), as_json)


def _jobs_of(steps: tuple[str, ...], history: History) -> list[Job]:
    jobs = []
    for step in dict.fromkeys(steps):
        own = history.jobs_of(step)
        if step in history.conflicts:
            raise history.conflicts[step]
        if not own:
            require_steps([step], history.jobs)
        jobs += own
    return jobs


@command.command("prune")
@click.option("--keep", type=click.IntRange(1), default=50, show_default=True, help="Newest builds a step and queue.")
@step_option
@exclude_option
@folder_option
@json_option
def prune(keep: int, steps: tuple[str, ...], exclude: tuple[Exclusion, ...], folder: Path, as_json: bool) -> None:
    """Remove old builds from the history, and those that --exclude names."""
    if not folder.is_dir():
        raise InputError("is not a store", place=folder, hint="Name its folder with --timings.")
    for step, conflict in Store(folder).conflicts().items():
        if step in steps:
            raise conflict
        warn(f"a step is not pruned, because {conflict.with_hint()}")
    require_steps(steps, Store(folder).outlines())
    counts = {"removed": 0, "kept": 0}

    def select(jobs: list[Job]) -> list[Job]:
        kept = jobs
        if not steps or any(job.step in steps for job in jobs):
            kept = _newest(without(jobs, exclude), keep)
        counts["kept"] += len(kept)
        counts["removed"] += len(jobs) - len(kept)
        return kept

    Store(folder).keep(select)
    print_result(counts, f"Removed {plural(counts['removed'], 'job')}, kept {counts['kept']:,}.", as_json=as_json)


def _newest(jobs: list[Job], keep: int) -> list[Job]:
    """The jobs of each queue's newest builds, so that a queue which seldom runs keeps its history."""
    builds: dict[str, list[str]] = defaultdict(list)
    for job in jobs:
        builds[job.queue].append(job.build)
    newest = {queue: set(in_build_order(names)[-keep:]) for queue, names in builds.items()}
    return [job for job in jobs if job.build in newest[job.queue]]
