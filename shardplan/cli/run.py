import os
import shutil
import subprocess
from typing import Any

import click

from shardplan.cli.options import planning_options
from shardplan.cli.output import json_option, print_json
from shardplan.dialects.local_job import LocalJob, Upload, local_job
from shardplan.errors import InputError
from shardplan.model.step import Step
from shardplan.model.variables import COUNT, INDEX
from shardplan.planning.goals import is_named, select
from shardplan.quantities import plural
from shardplan.report.output import inform, warn
from shardplan.report.text import visible
from shardplan.workspace import Workspace

_STDERR = 2
_SHELL_STATUS_OF_SIGNALS = 128  # A shell reports death by signal N as this plus N.


@click.command("run")
@click.option("--shard", type=click.IntRange(0), required=True, help="Its index, from 0.")
@click.option("--dry-run", is_flag=True, help="Print the shard's commands instead.")
@planning_options
@json_option
def command(shard: int, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Run one shard of --step here, as an agent would, and exit with its status.

    It runs the step as it is checked in, or as --budget or --shards would plan it.
    """
    workspace = Workspace(**given)
    step = _step_to_run(workspace)
    if shard >= step.count:
        hint = "Shards count from 0. To try a plan that is not written yet, pass --budget or --shards."
        raise InputError(f"{step.key} has {plural(step.count, 'shard')}, so no shard {shard}", hint=hint)
    outside = {name: value for name, value in os.environ.items() if name not in (INDEX, COUNT)}
    job = local_job(step, shard, Upload(interpolates=workspace.dollar == "$$", env=outside))
    status = None
    if not dry_run:
        _announce(step, shard, job)
        arguments = [shutil.which("bash") or "sh", "-e", "-c", job.script]
        stdout = _STDERR if as_json else None
        status = subprocess.run(arguments, cwd=job.folder, env=outside | job.env, stdout=stdout).returncode
    if as_json:
        result = {"step": step.key, "shard": shard, "folder": str(job.folder), "env": job.env}
        print_json(result | {"commands": job.own_commands, "exit_status": status})
    elif dry_run:
        click.echo("\n".join(map(visible, job.preview.split("\n"))))
    if status and status < 0:
        raise SystemExit(_SHELL_STATUS_OF_SIGNALS - status)
    raise SystemExit(status or 0)


def _step_to_run(workspace: Workspace) -> Step:
    if len(workspace.steps) != 1:
        raise InputError("run takes one step", hint="Name it with --step KEY.")
    family = select(workspace.all_steps, workspace.steps)
    step = next(step for step in family if is_named(step, workspace.steps))
    if workspace.budget or workspace.shards:
        step = _as_planned(step, workspace)
    if step.unreadable:
        raise InputError(step.unreadable.why, place=f"{step.path}:{step.unreadable.line}")
    return step


def _as_planned(step: Step, workspace: Workspace) -> Step:
    plans = workspace.plan(workspace.rehearsal_options).plans
    plan = next(plan for plan in plans if plan.step.key == step.key)
    if not plan.writable:
        warn(f"{step.key} has no plan: {plan.reason}", prefix="error")
        raise SystemExit(1)
    return workspace.as_planned(plans)[step.key]


def _announce(step: Step, shard: int, job: LocalJob) -> None:
    if not job.folder.is_dir():
        hint = "Run it from the checkout's root."
        raise InputError(f"{step.key} runs in {job.folder}, which is not here", hint=hint)
    if step.plugins:
        warn("the step's plugins, such as docker, are not run")
    inform(f"Running {step.key}, shard {shard} of {step.count}.")
