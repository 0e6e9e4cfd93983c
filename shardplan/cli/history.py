"""`shardplan history` and `shardplan history prune`."""

from collections import defaultdict
from pathlib import Path

import click

from shardplan.cli.options import exclude_option, settings_option, step_option, store_option, timings_option
from shardplan.cli.output import json_option, print_json
from shardplan.cli.workspace import Workspace
from shardplan.errors import InputError
from shardplan.history import Exclusion, History, Store, in_build_order, inventory, require_steps, without
from shardplan.model import Job
from shardplan.quantities import plural
from shardplan.report import history_as_json, show_history
from shardplan.text import warn


@click.group("history", invoke_without_command=True)
@step_option
@timings_option
@exclude_option
@settings_option
@json_option
@click.pass_context
def command(
    context: click.Context,
    steps: tuple[str, ...],
    timings: tuple[Path, ...],
    exclude: tuple[Exclusion, ...],
    settings: Path | None,
    as_json: bool,
) -> None:
    """Show what is known, per step and unit."""
    if context.invoked_subcommand:
        if steps or timings or exclude or settings or as_json:
            raise InputError("options come after `prune`", hint="Write `shardplan history prune --keep 50`.")
        return
    history = Workspace(timings=timings, exclude=exclude, settings=settings).history
    jobs = _jobs_of(steps, history) if steps else history.jobs
    known = inventory(jobs)
    if as_json:
        print_json(history_as_json(known))
    else:
        show_history(known, in_full=bool(steps))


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
@store_option
@json_option
def prune(keep: int, steps: tuple[str, ...], exclude: tuple[Exclusion, ...], store: Path, as_json: bool) -> None:
    """Remove old builds from the store, and those that --exclude names."""
    if not store.is_dir():
        raise InputError("is not a store", place=store, hint="Name its folder with --timings.")
    for step, conflict in Store(store).conflicts().items():
        if step in steps:
            raise conflict
        warn(f"a step is not pruned, because {conflict.with_hint()}")
    require_steps(steps, Store(store).outlines())
    counts = {"removed": 0, "kept": 0}

    def select(jobs: list[Job]) -> list[Job]:
        kept = jobs
        if not steps or any(job.step in steps for job in jobs):
            kept = _newest(without(jobs, exclude), keep)
        counts["kept"] += len(kept)
        counts["removed"] += len(jobs) - len(kept)
        return kept

    Store(store).keep(select)
    if as_json:
        print_json(counts)
    else:
        click.echo(f"Removed {plural(counts['removed'], 'job')}, kept {counts['kept']:,}.")


def _newest(jobs: list[Job], keep: int) -> list[Job]:
    """The jobs of each queue's newest builds, so that a queue which seldom runs keeps its history."""
    builds: dict[str, list[str]] = defaultdict(list)
    for job in jobs:
        builds[job.queue].append(job.build)
    newest = {queue: set(in_build_order(names)[-keep:]) for queue, names in builds.items()}
    return [job for job in jobs if job.build in newest[job.queue]]
