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
from shardplan.run.local import Outcome, WholeStep, run_each_combination, run_shard
from shardplan.text import warn

_STDERR = 2


@click.command("run")
@click.option("--shard", type=click.IntRange(0), help="Run this shard. Its index, from 0.")
@click.option("--all", "every_shard", is_flag=True, help="Run all shards side by side, and audit them.")
@click.option("--combination", metavar="NAME=VALUE,...", help="Of a matrix step: only this one, or those that fit.")
@click.option("--devices", metavar="0,1,...", help="With --all: the GPUs, by index or UUID.  [default: all visible]")
@click.option("--at-once", type=click.IntRange(1), metavar="N", help="With --all: the most shards that run at once.")
@click.option("--no-follow-up", is_flag=True, help="With --all: leave out the job that runs after all shards.")
@click.option("--dry-run", is_flag=True, help="Print the commands instead.")
@planning_options
@json_option
def command(
    shard: int | None,
    every_shard: bool,
    combination: str | None,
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
    # A bad file is better found before the tests than after them.
    history = History(workspace.jobs if every_shard and not dry_run else [])

    def run(step: Step) -> Outcome:
        if shard is not None:
            stdout = _STDERR if as_json else None
            return run_shard(step, shard, interpolates=interpolates, dry_run=dry_run, stdout=stdout)
        whole = WholeStep(step, interpolates=interpolates, devices=devices, at_once=at_once)
        return whole.preview() if dry_run else whole.run(workspace.config, history, with_follow_up=not no_follow_up)

    chosen = _combinations_to_run(step, combination, needs_one=not every_shard)
    outcome = run_each_combination(chosen, run) if step.combinations and every_shard else run(chosen[0])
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


def _combinations_to_run(step: Step, wanted: str | None, *, needs_one: bool) -> list[Step]:
    """A step with no matrix stands for itself. `wanted` is a combination's name, or some of its values."""
    if not step.matrix or not step.combinations:
        if wanted is not None:
            raise InputError(f"{step.key} has no matrix", hint="Leave --combination out.")
        return [step]
    if named := step.combination_named(wanted or ""):
        return [named]
    chosen = []
    for each, combination in zip(step.combinations, step.matrix.combinations, strict=True):
        words = {*combination.values.values(), *map("=".join, combination.values.items())}
        if wanted is None or words.issuperset(wanted.split(",")):
            chosen.append(each)
    if len(chosen) == 1 or (chosen and not needs_one):
        return chosen
    names = "; ".join(combination.name for combination in step.matrix.combinations)
    fault = f"{len(chosen)} combinations to choose from" if chosen else f"no combination {wanted!r}"
    raise InputError(f"{step.key} has {fault}", hint=f"Pass --combination with one of: {names}")


def _as_planned(step: Step, workspace: Workspace) -> Step:
    plans = workspace.plan(workspace.rehearsal_options).plans
    plan = next(plan for plan in plans if plan.step.key == step.key)
    if not plan.writable:
        warn(f"{step.key} has no plan: {plan.reason}", prefix="error")
        raise SystemExit(1)
    return workspace.as_planned(plans)[step.key]
