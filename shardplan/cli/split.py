import os
import sys
from dataclasses import replace
from typing import Any

import click

from shardplan.cli.options import exclude_option, gate_options, settings_option, timings_option
from shardplan.cli.output import json_option, print_json
from shardplan.errors import InputError
from shardplan.files import MIB, decode_as_saved
from shardplan.history.inventory import StepHistory, inventory
from shardplan.model.variables import COUNT
from shardplan.packing.problem import Goal
from shardplan.planning.bare_names import BareSplit, recorded_names, split_names
from shardplan.quantities import plural, show_chance, show_time
from shardplan.report.output import warn
from shardplan.report.text import visible
from shardplan.workspace import Workspace

MAX_STDIN_BYTES = 64 * MIB


@click.command("split")
@click.option("--index", type=click.IntRange(0), help="Print only this shard's names, one a line. From 0.")
@click.option("--step", metavar="KEY", help="Use only this step's history.")
@gate_options
@timings_option
@exclude_option
@settings_option
@json_option
def command(index: int | None, step: str | None, as_json: bool, **given: Any) -> None:
    """Split bare names, for any runner. They come from stdin, one a line, or else from the timings."""
    workspace = Workspace(**given)
    if not workspace.shards and not workspace.budget:
        raise InputError("no count and no budget", hint="Pass --shards N or --budget 20m.")
    jobs = [replace(job, step="", queue="") for job in workspace.jobs if step is None or job.step in (step, "")]
    history = next(iter(inventory(jobs)), StepHistory("", "", [], []))
    names = _names_on_stdin()
    if not names and index is not None and history.units:
        warn("no names came on stdin, so a test that the timings do not know is in no shard")
    names = names or recorded_names(history)
    if not names:
        raise InputError("there is nothing to split", hint="Give names on stdin, or pass --timings.")
    result = split_names(names, history, _goal(workspace))
    if result.test_s is None and not workspace.shards:
        raise InputError("none of the names has a time, so no budget can be planned", hint="Pass --shards N.")
    if result.unknown:
        warn(f"{plural(len(result.unknown), 'name')} of {len(names):,} had no time, such as {result.unknown[0]}")
    if index is not None:
        _check_index(index, workspace.shards or len(result.shards), result)
    _show(result, index, as_json)
    if not result.fits:
        warn(f"no count meets the budget; the best has a {show_chance(result.chance)} chance")
    raise SystemExit(int(not result.fits))


def _goal(workspace: Workspace) -> Goal:
    settings = workspace.config
    confidence = settings.confidence if workspace.confidence is None else workspace.confidence
    margin = settings.margin if workspace.margin is None else workspace.margin
    return Goal(workspace.budget, confidence, margin, workspace.max_shards or settings.max_shards, workspace.shards)


def _names_on_stdin() -> list[str]:
    data = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        raise InputError(
            f"is larger than the limit of {MAX_STDIN_BYTES // MIB} MiB", place="stdin", hint="Give files, not ids."
        )
    return list(dict.fromkeys(name for line in decode_as_saved(data).split("\n") if (name := line.strip())))


def _check_index(index: int, count: int, result: BareSplit) -> None:
    if index >= count:
        raise InputError(f"there is no shard {index} of {count}", place="--index", hint="Shards count from 0.")
    if (jobs := os.environ.get(COUNT)) and jobs != str(count):
        raise InputError(f"{COUNT} is {jobs}, but the split has {count} shards", hint=f"Pass --shards ${COUNT}.")
    if index >= len(result.shards):
        warn(f"shard {index} is empty; most runners run everything when they are given no names")


def _show(result: BareSplit, index: int | None, as_json: bool) -> None:
    chosen = [(at, names) for at, names in enumerate(result.shards) if index in (None, at)]
    seconds = dict(enumerate(result.test_s or []))
    if as_json:
        shards = [{"index": at, "units": names, "test_s": seconds.get(at)} for at, names in chosen]
        print_json(
            {
                "shards": shards,
                "lower_bound_s": result.lower_bound_s,
                "optimal": result.optimal,
                "chance": result.chance,
            }
        )
        return
    for at, names in chosen:
        if index is None:
            click.echo(f"# shard {at}: {plural(len(names), 'name')}, {show_time(seconds.get(at))}")
        # A runner needs each name to the letter; only a terminal needs protecting.
        sys.stdout.write("".join(f"{visible(name) if sys.stdout.isatty() else name}\n" for name in names))
