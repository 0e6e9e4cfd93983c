"""`shardplan insights`: where a build's time goes, and what a faster one costs."""

from typing import Any

import click

from shardplan.build import OutOfReach, Reached, analyse, plan_build
from shardplan.cli.options import DURATION, format_option, json_option
from shardplan.cli.output import print_report
from shardplan.cli.workspace import Workspace, capacity_options, planning_options
from shardplan.errors import InputError
from shardplan.plan import settle
from shardplan.report import InsightsReport, some_of
from shardplan.text import warn


@click.command("insights")
@planning_options
@click.option("--target", type=DURATION, help="Find the cheapest budgets that end the build by this time, such as 30m.")
@click.option("--optional", is_flag=True, help="Count optional steps too.")
@capacity_options
@click.option("--markdown", is_flag=True, help="The same as --format markdown.")
@format_option
@json_option
def command(target: float | None, optional: bool, markdown: bool, form: str, as_json: bool, **given: Any) -> None:
    """Show where a build's time goes.

    That is what holds it up, what got slower, what to speed up, and what a faster build costs.
    """
    workspace = Workspace(**given)
    if target and workspace.shards:
        raise InputError("--target chooses the counts, and --shards fixes them", hint="Give one of them.")
    build = plan_build(workspace.build(with_optional=optional), as_written=not workspace.has_goal)
    insights = analyse(build.placement, target)
    if isinstance(insights.target, Reached):
        _warn_of_unwritable_plans(insights.target, workspace)
    print_report(InsightsReport(insights), as_json, "markdown" if markdown else form)
    raise SystemExit(int(isinstance(insights.target, OutOfReach)))


def _warn_of_unwritable_plans(target: Reached, workspace: Workspace) -> None:
    """Steps with the same reason get one line."""
    keys_by_reason: dict[str, list[str]] = {}
    for plan in settle(target.plans, workspace.to_plan, workspace.write_options):
        if not plan.writable and not plan.step.parent:
            keys_by_reason.setdefault(plan.reason or plan.status, []).append(plan.step.key)
    for reason, keys in keys_by_reason.items():
        warn(f"`balance --write` would leave {some_of(keys)} unchanged: {reason}")
