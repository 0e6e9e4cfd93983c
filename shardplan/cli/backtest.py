"""`shardplan backtest`: how often the plans would have missed the budget."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import click

from shardplan.cli.options import planning_options
from shardplan.cli.output import json_option, print_json
from shardplan.cli.workspace import Workspace
from shardplan.errors import InputError
from shardplan.plan import Outcome, Replay, StepBacktest, backtest, goal_for
from shardplan.report import Terminal, show_number


@click.command("backtest")
@planning_options
@click.option("--builds", type=click.IntRange(1), default=30, show_default=True, help="Replay the newest this many.")
@json_option
def command(builds: int, as_json: bool, **given: Any) -> None:
    """Replay the history, build by build: stated against actual overruns, beside longest-first packing."""
    workspace = Workspace(**given)
    if not any(goal_for(step, workspace.options).budget_s for step in workspace.all_steps):
        raise InputError("no budget", hint="Pass --budget 20m, or set `budget` in the settings.")
    results = backtest(workspace.all_steps, workspace.jobs, workspace.options, builds)
    if as_json:
        print_json(_as_json(results))
    else:
        _show(results)
    named_in_vain = any(result.key in workspace.steps and not result.replays for result in results)
    raise SystemExit(1 if named_in_vain else 0)


def _as_json(results: Sequence[StepBacktest]) -> dict[str, Any]:
    steps = []
    for result in results:
        replays = [asdict(replay) for replay in result.replays]
        steps.append({"key": result.key, **_summary(result.replays), "replays": replays})
    return {**_summary(_all_replays(results)), "steps": steps}


def _show(results: Sequence[StepBacktest]) -> None:
    rows = [_row(result.key, result.replays) for result in results if result.replays]
    if not rows:
        click.echo("Nothing to replay: no step has a build that shows most of its tests, after an earlier one.")
        return
    if len(rows) > 1:
        rows.append(_row("all", _all_replays(results)))
    terminal = Terminal()
    terminal.table(["step", "builds", "stated", "overruns", "shards", "GPU-min", ""], rows, left=1)
    terminal.line("In brackets: longest-first on medians. Each build is planned from those before it.")


def _row(name: str, replays: Sequence[Replay]) -> list[str]:
    ours = _summary(replays)
    rule = ours["longest_first"]
    return [
        name,
        str(ours["builds"]),
        f"{ours['stated_overrun']:.1%}",
        f"{ours['actual_overrun']:.1%} ({rule['actual_overrun']:.1%})",
        f"{ours['shards']:.1f} ({rule['shards']:.1f})",
        f"{show_number(ours['gpu_minutes'])} ({show_number(rule['gpu_minutes'])})",
        "",
    ]


def _all_replays(results: Sequence[StepBacktest]) -> list[Replay]:
    replays = []
    for result in results:
        replays += result.replays
    return replays


def _summary(replays: Sequence[Replay]) -> dict[str, Any]:
    return {
        "builds": len(replays),
        "stated_overrun": _mean([replay.stated_overrun for replay in replays]),
        **_mean_outcome([replay.ours for replay in replays]),
        "longest_first": _mean_outcome([replay.longest_first for replay in replays]),
    }


def _mean_outcome(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    return {
        "actual_overrun": _mean([outcome.overrun for outcome in outcomes]),
        "shards": _mean([outcome.shards for outcome in outcomes]),
        "gpu_minutes": _mean([outcome.gpu_minutes for outcome in outcomes]),
    }


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
