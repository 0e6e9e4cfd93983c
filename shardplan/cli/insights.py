"""`shardplan insights`: where a build's time goes, and what a faster one costs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shardplan.build import Item, OutOfReach, Reached, Track, analyse
from shardplan.cli.options import fleet_option, max_gpus_option, planning_options
from shardplan.cli.output import format_option, json_option, print_json
from shardplan.cli.parsed import DURATION
from shardplan.cli.workspace import Workspace
from shardplan.errors import InputError
from shardplan.plan import settle
from shardplan.report import insights_as_json, insights_as_markdown, show_insights, some_of
from shardplan.text import warn


@click.command("insights")
@planning_options
@click.option("--target", type=DURATION, help="Find the cheapest budgets that end the build by this time, such as 30m.")
@click.option("--optional", is_flag=True, help="Count optional steps too.")
@fleet_option
@max_gpus_option
@click.option("--markdown", is_flag=True, help="The same as --format markdown.")
@format_option
@json_option
def command(
    target: float | None, optional: bool, markdown: bool, output_format: str, as_json: bool, **given: Any
) -> None:
    """Show what holds the build up, what got slower, what to speed up, and what a faster build costs."""
    workspace = Workspace(**given)
    if target and workspace.shards:
        raise InputError("--target chooses the counts, and --shards fixes them", hint="Give one of them.")
    with _progress_bar() as track:
        today = workspace.today(with_optional=optional)
        build = today.as_planned(track) if workspace.has_goal else today.as_written(track)
        insights = analyse(build, target, track)
    if isinstance(insights.target, Reached):
        _warn_of_unwritable_plans(insights.target, workspace)

    if as_json:
        print_json(insights_as_json(insights))
    elif markdown or output_format == "markdown":
        click.echo(insights_as_markdown(insights))
    else:
        show_insights(insights)
    raise SystemExit(int(isinstance(insights.target, OutOfReach)))


@contextmanager
def _progress_bar() -> Iterator[Track]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Reading the history", total=None)

        def track(items: Sequence[Item], description: str, /) -> Iterable[Item]:
            progress.reset(task, total=len(items), description=description)
            for item in items:
                yield item
                progress.advance(task)

        yield track


def _warn_of_unwritable_plans(target: Reached, workspace: Workspace) -> None:
    """Steps that share a reason share a line."""
    keys_by_reason: dict[str, list[str]] = {}
    for plan in settle(target.plans, workspace.to_plan, workspace.write_options):
        if not plan.writable and not plan.step.parent:
            keys_by_reason.setdefault(plan.reason or plan.status, []).append(plan.step.key)
    for reason, keys in keys_by_reason.items():
        warn(f"`balance --write` would leave {some_of(keys)} unchanged: {reason}")
