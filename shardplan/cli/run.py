"""`shardplan run`: runs a step's shards on this machine."""

from typing import Any

import click

from shardplan.cli.options import json_option
from shardplan.cli.output import print_report
from shardplan.cli.workspace import Workspace, planning_options
from shardplan.errors import InputError
from shardplan.history import History
from shardplan.model import Step
from shardplan.plan import is_named, select
from shardplan.run.local import WholeStep, run_shard
from shardplan.text import warn

_STDERR = 2


@click.command("run")
@click.option("--shard", type=click.IntRange(0), help="Run this shard. Its index, from 0.")
@click.option("--all", "every_shard", is_flag=True, help="Run all shards side by side, and audit them.")
@click.option("--devices", metavar="0,1,...", help="With --all: the GPUs, by index or UUID.  [default: all visible]")
@click.option("--at-once", type=click.IntRange(1), metavar="N", help="With --all: the most shards that run at once.")
@click.option("--no-follow-up", is_flag=True, help="With --all: leave out the job that runs after all shards.")
@click.option("--dry-run", is_flag=True, help="Print the commands instead.")
@planning_options
@json_option
def command(
    shard: int | None,
    every_shard: bool,
    devices: str | None,
    at_once: int | None,
    no_follow_up: bool,
    dry_run: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Run a step's shards here, as an agent would.

    It runs the step as it is checked in, or as --budget, --shards or --share would plan it.
    """
    if every_shard == (shard is not None):
        raise InputError("run takes one of --shard and --all", hint="Pass --shard 0 for the first shard, or --all.")
    if not every_shard and (devices is not None or at_once or no_follow_up):
        raise InputError("--devices, --at-once and --no-follow-up go with --all", hint="Pass it in place of --shard.")
    workspace = Workspace(**given)
    step = _step_to_run(workspace)
    interpolates = workspace.dollar == "$$"
    if shard is not None:
        stdout = _STDERR if as_json else None
        outcome = run_shard(step, shard, interpolates=interpolates, dry_run=dry_run, stdout=stdout)
    else:
        whole = WholeStep(step, interpolates=interpolates, devices=devices, at_once=at_once)
        if dry_run:
            outcome = whole.preview()
        else:
            history = History(workspace.jobs)  # A bad file is better found before the tests than after them.
            outcome = whole.run(workspace.config, history, with_follow_up=not no_follow_up)
    print_report(outcome, as_json)
    raise SystemExit(outcome.exit_status)


def _step_to_run(workspace: Workspace) -> Step:
    if len(workspace.steps) != 1:
        raise InputError("run takes one step", hint="Name it with --step KEY.")
    family = select(workspace.all_steps, workspace.steps)
    step, *others = (step for step in family if is_named(step, workspace.steps))
    if others and others[0].path != step.path:
        raise InputError(f"both {step.path} and {others[0].path} have that step", hint="Name one of the two files.")
    changes_sharing = workspace.share not in (None, step.shares_today)
    if changes_sharing and not workspace.has_goal:
        if step.count == 1:
            raise InputError(f"{step.key} has 1 shard, which cannot share", hint="Pass --budget or --shards too.")
        workspace.shards = step.count
    if workspace.budget or workspace.shards or changes_sharing:
        step = _as_planned(step, workspace)
    if step.limits.unreadable:
        raise InputError(step.limits.unreadable.why, place=f"{step.path}:{step.limits.unreadable.line}")
    return step


def _as_planned(step: Step, workspace: Workspace) -> Step:
    plans = workspace.plan(workspace.rehearsal_options).plans
    plan = next(plan for plan in plans if plan.step.key == step.key)
    if not plan.writable:
        warn(f"{step.key} has no plan: {plan.reason}", prefix="error")
        raise SystemExit(1)
    return workspace.as_planned(plans)[step.key]
