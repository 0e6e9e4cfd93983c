"""`shardplan backtest`: how often the plans would have missed the budget."""

from typing import Any

import click

from shardplan.cli.options import json_option
from shardplan.cli.output import print_report
from shardplan.cli.workspace import Workspace, planning_options
from shardplan.errors import InputError
from shardplan.plan import backtest, goal_for
from shardplan.report import BacktestReport


@click.command("backtest")
@planning_options
@click.option("--builds", type=click.IntRange(1), default=30, show_default=True, help="Replay the newest this many.")
@json_option
def command(builds: int, as_json: bool, **given: Any) -> None:
    """Replay past builds, to test the forecast.

    Did plans miss the budget as often as they said?
    """
    workspace = Workspace(**given)
    steps = workspace.all_steps
    if not any(goal_for(step, workspace.options).budget_s for step in steps):
        raise InputError("no budget", hint="Pass --budget 20m, or set `budget` in the settings.")
    results = backtest(steps, workspace.jobs, workspace.options, builds)
    print_report(BacktestReport(results, {step.key for step in steps if step.has_gpus}), as_json)
    named_in_vain = any(result.key in workspace.steps and not result.replays for result in results)
    raise SystemExit(int(named_in_vain))
