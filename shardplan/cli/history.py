from collections import defaultdict
from pathlib import Path

import click

from shardplan.cli.options import exclude_option, settings_option, step_option, store_option, timings_option
from shardplan.cli.output import json_option, print_json
from shardplan.errors import InputError
from shardplan.history.exclusions import Exclusion, without
from shardplan.history.inventory import inventory
from shardplan.history.order import in_build_order
from shardplan.history.store import Store
from shardplan.model.job import Job
from shardplan.quantities import plural
from shardplan.report.history_view import history_as_json, show_history
from shardplan.schema import did_you_mean
from shardplan.workspace import Workspace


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
    jobs = Workspace(timings=timings, exclude=exclude, settings=settings).jobs
    _check_known(steps, jobs)
    known = inventory(job for job in jobs if not steps or job.step in steps)
    if as_json:
        print_json(history_as_json(known))
    else:
        show_history(known, in_full=bool(steps))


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
    _check_known(steps, Store(store).jobs())
    counts = {"removed": 0, "kept": 0}

    def select(jobs: list[Job]) -> list[Job]:
        kept = _newest(without(jobs, exclude), keep) if jobs and (not steps or jobs[0].step in steps) else jobs
        counts["kept"] += len(kept)
        counts["removed"] += len(jobs) - len(kept)
        return kept

    Store(store).keep(select)
    if as_json:
        print_json(counts)
    else:
        click.echo(f"Removed {plural(counts['removed'], 'job')}, kept {counts['kept']:,}.")


def _newest(jobs: list[Job], keep: int) -> list[Job]:
    builds: dict[str, list[str]] = defaultdict(list)
    for job in jobs:
        builds[job.queue].append(job.build)
    newest = {queue: set(in_build_order(names)[-keep:]) for queue, names in builds.items()}
    return [job for job in jobs if job.build in newest[job.queue]]


def _check_known(keys: tuple[str, ...], jobs: list[Job]) -> None:
    known = sorted({job.step for job in jobs})
    for key in keys:
        if key not in known:
            raise InputError(f"the history has no step {key!r}", hint=did_you_mean(key, filter(None, known)))
