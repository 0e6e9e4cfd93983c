from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import click

from shardplan.cli.options import planning_options
from shardplan.cli.output import json_option, print_json
from shardplan.errors import InputError
from shardplan.planning.backtest import Replay, backtest, mean_outcome
from shardplan.planning.planner import goal_for
from shardplan.report.console import Terminal
from shardplan.report.summary import show_number
from shardplan.workspace import Workspace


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
    replays = [replay for result in results for replay in result.replays]
    if as_json:
        steps = [{"key": r.key, **_summary(r.replays), "replays": [asdict(one) for one in r.replays]} for r in results]
        print_json({**_summary(replays), "steps": steps})
    elif replays:
        rows = [_row(result.key, result.replays) for result in results if result.replays]
        terminal = Terminal()
        header = ["step", "builds", "stated", "overruns", "shards", "GPU-min", ""]
        terminal.table(header, rows + [_row("all", replays)] * (len(rows) > 1), left=1)
        terminal.line("In brackets: longest-first on medians. Each build is planned from those before it.")
    else:
        click.echo("Nothing to replay: no step has a build that shows most of its tests, after an earlier one.")
    raise SystemExit(int(any(not result.replays and result.key in workspace.steps for result in results)))


def _summary(replays: Sequence[Replay]) -> dict[str, Any]:
    return {
        "builds": len(replays),
        "stated_overrun": fmean(replay.stated_overrun for replay in replays) if replays else None,
        **mean_outcome([replay.ours for replay in replays]),
        "longest_first": mean_outcome([replay.longest_first for replay in replays]),
    }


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
