"""`shardplan split`: deals out names from stdin, for any runner."""

import os
import sys
from typing import Any

import click

from shardplan.cli.options import json_option
from shardplan.cli.output import print_json
from shardplan.cli.workspace import Workspace, goal_options, history_options
from shardplan.errors import InputError
from shardplan.files import MIB, decode
from shardplan.history import StepHistory, require_steps
from shardplan.model import COUNT
from shardplan.plan import BareSplit, goal_for_names, in_whole_files, split_names
from shardplan.quantities import plural, show_chance, show_time
from shardplan.text import visible, warn

# The names are held in memory, so their size is bounded. This is room for several hundred thousand test ids.
MAX_STDIN_BYTES = 64 * MIB


@click.command("split")
@click.option("--index", type=click.IntRange(0), help="Print only this shard's names, one a line. From 0.")
@click.option("--step", metavar="KEY", help="Use only this step's history.")
@goal_options
@history_options
@json_option
def command(index: int | None, step: str | None, as_json: bool, **given: Any) -> None:
    """Split bare names, for any runner. They come from stdin, one a line, or else from the timings."""
    workspace = Workspace(**given)
    if not workspace.shards and not workspace.budget:
        raise InputError("no count and no budget", hint="Pass --shards N or --budget 20m.")
    history = StepHistory.of(workspace.jobs, step)
    names = _names_on_stdin()
    if not names:
        if index is not None and history.units:
            warn("no names came on stdin, so a test that the timings do not know is in no shard")
        names = history.names
    if not names:
        _check_step(workspace, step)
        raise InputError("there is nothing to split", hint="Give names on stdin, or pass --timings.")

    groups = in_whole_files(([name] for name in names), workspace.config.for_step(step or ""))
    result = split_names(groups, history, goal_for_names(workspace.config, workspace.options))
    if result.warning:
        warn(result.warning)
    if result.test_s is None:
        _check_step(workspace, step)
        if not workspace.shards:
            raise InputError("none of the names has a time, so no budget can be planned", hint="Pass --shards N.")
    if result.unknown:
        warn(f"{plural(len(result.unknown), 'name')} of {len(names):,} had no time, such as {result.unknown[0]}")
    if index is not None:
        _check_index(index, workspace.shards or len(result.shards), result)

    shown = [shard for shard in range(len(result.shards)) if index is None or shard == index]
    if as_json:
        print_json(_as_json(result, shown))
    else:
        _print_names(result, shown, with_headings=index is None)
    if not result.fits:
        warn(f"no count meets the budget; the best has a {show_chance(result.chance)} chance")
    raise SystemExit(0 if result.fits else 1)


def _check_step(workspace: Workspace, step: str | None) -> None:
    """When no time was found, a mistyped key may be why. Before there is any history, every key is accepted."""
    if step and workspace.jobs:
        require_steps([step], workspace.jobs)


def _names_on_stdin() -> list[str]:
    if sys.stdin is None or sys.stdin.isatty():
        return []
    data = sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        message = f"is larger than the limit of {MAX_STDIN_BYTES // MIB} MiB"
        raise InputError(message, place="stdin", hint="Give files, not ids.")
    lines = [line.strip() for line in decode(data, "stdin").split("\n")]
    return list(dict.fromkeys(line for line in lines if line))


def _check_index(index: int, count: int, result: BareSplit) -> None:
    if index >= count:
        raise InputError(f"there is no shard {index} of {count}", place="--index", hint="Shards count from 0.")
    jobs = os.environ.get(COUNT)
    if jobs and jobs != str(count):
        raise InputError(f"{COUNT} is {jobs}, but the split has {count} shards", hint=f"Pass --shards ${COUNT}.")
    if index >= len(result.shards):
        warn(f"shard {index} is empty; most runners run everything when they are given no names")


def _as_json(result: BareSplit, shown: list[int]) -> dict[str, Any]:
    shards = [{"index": shard, "units": result.shards[shard], "test_s": _test_s(result, shard)} for shard in shown]
    return {
        "shards": shards,
        "lower_bound_s": result.lower_bound_s,
        "optimal": result.optimal,
        "chance": result.chance,
    }


def _print_names(result: BareSplit, shown: list[int], *, with_headings: bool) -> None:
    for shard in shown:
        names = result.shards[shard]
        if with_headings:
            click.echo(f"# shard {shard}: {plural(len(names), 'name')}, {show_time(_test_s(result, shard))}")
        # A runner needs each name to the letter; only a terminal needs protecting.
        if sys.stdout.isatty():
            names = [visible(name) for name in names]
        sys.stdout.write("".join(f"{name}\n" for name in names))


def _test_s(result: BareSplit, shard: int) -> float | None:
    return result.test_s[shard] if result.test_s else None
