"""`shardplan run`: runs a step's shards on this machine."""

import os
import subprocess
from dataclasses import replace
from typing import Any

import click

from shardplan.cli.options import json_option
from shardplan.cli.output import print_json
from shardplan.cli.workspace import Workspace, planning_options
from shardplan.errors import InputError
from shardplan.model import COUNT, INDEX, Step
from shardplan.pipeline import LocalJob, Upload, local_job
from shardplan.plan import is_named, select
from shardplan.quantities import plural
from shardplan.run.local import (
    Gpus,
    announce,
    as_a_shell_reports,
    gpus_for,
    new_build,
    obstacle_to_follow_up,
    outcome_as_json,
    refuse_escapes,
    run_whole_step,
    shell_for,
    show_failures,
    show_outcome,
    warnings_for,
)
from shardplan.text import inform, visible, warn
from shardplan.verify import add_forecasts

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
    """Run one shard of --step here, as an agent would, or all of them.

    It runs the step as it is checked in, or as --budget, --shards or --share would plan it.
    """
    if every_shard == (shard is not None):
        raise InputError("run takes one of --shard and --all", hint="Pass --shard 0 for the first shard, or --all.")
    if not every_shard and (devices is not None or at_once or no_follow_up):
        raise InputError("--devices, --at-once and --no-follow-up go with --all", hint="Pass it in place of --shard.")
    workspace = Workspace(**given)
    step = _step_to_run(workspace)
    if shard is not None:
        raise SystemExit(_run_one(step, shard, workspace, dry_run=dry_run, as_json=as_json))
    gpus = _gpus_for_all(step, devices, at_once)
    if dry_run:
        _preview_all(step, gpus, workspace, as_json=as_json)
        return
    raise SystemExit(_run_all(step, gpus, workspace, no_follow_up=no_follow_up, as_json=as_json))


def _step_to_run(workspace: Workspace) -> Step:
    if len(workspace.steps) != 1:
        raise InputError("run takes one step", hint="Name it with --step KEY.")
    family = select(workspace.all_steps, workspace.steps)
    step = next(step for step in family if is_named(step, workspace.steps))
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


def _run_one(step: Step, shard: int, workspace: Workspace, *, dry_run: bool, as_json: bool) -> int:
    if shard >= step.count:
        hint = "Shards count from 0. To try a plan that is not written yet, pass --budget or --shards."
        raise InputError(f"{step.key} has {plural(step.count, 'shard')}, so no shard {shard}", hint=hint)
    job = local_job(step, shard, _upload(workspace))
    status = None
    if not dry_run:
        _check_it_can_run(step)
        inform(f"Running {step.key}, shard {shard} of {step.count}.")
        stdout = _STDERR if as_json else None
        env = _outside() | job.env
        status = subprocess.run(shell_for(job.script), cwd=job.folder, env=env, stdout=stdout).returncode
    if as_json:
        print_json({"step": step.key, "shard": shard, **_job_as_json(job), "exit_status": status})
    elif dry_run:
        _print_shell(job.preview)
    return as_a_shell_reports(status or 0)


def _gpus_for_all(step: Step, devices: str | None, at_once: int | None) -> Gpus:
    if step.is_matrix:
        hint = "Try one combination in a copy of the step that has its values written in."
        raise InputError(f"{step.key} has a matrix, which --all does not expand", place=_place(step), hint=hint)
    if not step.count_is_known:
        raise InputError(f"the count of {step.key} is not a whole number", place=_place(step), hint="Pass --shards N.")
    if not step.entries:
        raise InputError(f"{step.key} has no commands", place=_place(step), hint="Its plugins run only on an agent.")
    gpus = gpus_for(step, devices, min(at_once or step.count, step.count))
    refuse_escapes(step, gpus)
    for message in dict.fromkeys(warnings_for(step, gpus)):
        warn(message)
    return gpus


def _run_all(step: Step, gpus: Gpus, workspace: Workspace, *, no_follow_up: bool, as_json: bool) -> int:
    _check_it_can_run(step)
    history = workspace.jobs  # A bad store is better found before the tests than after them.
    build = new_build(step, interpolates=workspace.dollar == "$$")
    announce(step, gpus)
    why_no_follow_up = ""
    if step.follow_up:
        why_no_follow_up = "--no-follow-up was given" if no_follow_up else obstacle_to_follow_up(step)
        if step.follow_up.commands and not why_no_follow_up:
            commands = "; ".join(step.follow_up.commands)
            inform(f"If all pass, the follow-up job runs `{commands}`. --no-follow-up leaves it out.")
    inform(f"Logs: {build.folder}")
    outcome = run_whole_step(build, gpus, workspace.config, why_no_follow_up)
    add_forecasts(outcome.audits, list(dict.fromkeys([step.head, step])), history)
    show_failures(outcome)
    if as_json:
        print_json(outcome_as_json(outcome))
    else:
        show_outcome(outcome)
    return outcome.exit_status


def _preview_all(step: Step, gpus: Gpus, workspace: Workspace, *, as_json: bool) -> None:
    """A shard that must wait is shown on the GPUs that it would get if shards ended in order."""
    shards = []
    for index in range(step.count):
        slot = gpus.slots[index % len(gpus.slots)]
        job = local_job(step, index, _upload(workspace))
        job = replace(job, env=gpus.confine(job.env, slot))
        shards.append({"index": index, "devices": slot, **_job_as_json(job)})
        if not as_json:
            _print_shell(f"# Shard {index}\n(\n{job.preview}\n)")
    if as_json:
        print_json({"step": step.key, "shared": step.shares_today, "exit_status": None, "shards": shards})


def _check_it_can_run(step: Step) -> None:
    if not step.folder.path.is_dir():
        hint = "Run it from the checkout's root."
        raise InputError(f"{step.key} runs in {step.folder.path}, which is not here", hint=hint)
    if step.plugins or (step.follow_up and step.follow_up.plugins):
        warn("the step's plugins, such as docker, are not run")


def _outside() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in (INDEX, COUNT)}


def _upload(workspace: Workspace) -> Upload:
    return Upload(interpolates=workspace.dollar == "$$", env=_outside())


def _place(step: Step) -> str:
    return f"{step.path}:{step.line}"


def _job_as_json(job: LocalJob) -> dict[str, Any]:
    return {"folder": str(job.folder), "env": job.env, "commands": job.own_commands}


def _print_shell(script: str) -> None:
    click.echo("\n".join(map(visible, script.split("\n"))))
