import os
import shutil
import subprocess
from typing import Any

import click

from shardplan.cli.options import planning_options
from shardplan.cli.output import json_option, print_json
from shardplan.dialects.local_job import local_job
from shardplan.errors import InputError
from shardplan.model.step import Step
from shardplan.model.variables import COUNT, INDEX
from shardplan.planning.planner import select
from shardplan.quantities import plural
from shardplan.report.output import inform, warn
from shardplan.report.text import visible
from shardplan.workspace import Workspace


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
    if len(workspace.steps) != 1:
        raise InputError("run takes one step", hint="Name it with --step KEY.")
    family = select(workspace.all_steps, workspace.steps)
    step = next(step for step in family if workspace.steps[0] in (step.key, step.label))
    step = _as_planned(step, workspace) if workspace.budget or workspace.shards else step
    if step.unreadable:
        raise InputError(step.unreadable[1], place=f"{step.path}:{step.unreadable[0]}")
    if shard >= step.count:
        hint = "Shards count from 0. To try a plan that is not written yet, pass --budget or --shards."
        raise InputError(f"{step.key} has {plural(step.count, 'shard')}, so no shard {shard}", hint=hint)
    outside = {name: value for name, value in os.environ.items() if name not in (INDEX, COUNT)}
    job = local_job(step, shard, outside if workspace.dollar == "$$" else None)
    status = None
    if not dry_run:
        if not job.folder.is_dir():
            raise InputError(
                f"{step.key} runs in {job.folder}, which is not here", hint="Run it from the checkout's root."
            )
        if step.fields.get("plugins"):
            warn("the step's plugins, such as docker, are not run")
        inform(f"Running {step.key}, shard {shard} of {step.count}.")
        arguments = [shutil.which("bash") or "sh", "-e", "-c", job.script]
        status = subprocess.run(
            arguments, cwd=job.folder, env=outside | job.env, stdout=2 if as_json else None
        ).returncode
    if as_json:
        result = {"step": step.key, "shard": shard, "folder": str(job.folder), "env": job.env}
        print_json(result | {"commands": job.own_commands, "exit_status": status})
    elif dry_run:
        click.echo("\n".join(map(visible, job.preview.split("\n"))))
    raise SystemExit(128 - status if status and status < 0 else status or 0)


def _as_planned(step: Step, workspace: Workspace) -> Step:
    plans = workspace.planner().plan_all()
    planned = workspace.as_planned(plans)[step]
    plan = next(plan for plan in plans if plan.step is step)
    if not plan.written:
        warn(f"{step.key} has no plan: {plan.reason}", prefix="error")
        raise SystemExit(1)
    return planned
