"""`shardplan fleet status` and `shardplan fleet place`."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from shardplan.build import Build, BuildPlan, Fleet, live_fleet, load_fleet, plan_build
from shardplan.cli.api import client_for, organization_options
from shardplan.cli.options import json_option
from shardplan.cli.output import print_report
from shardplan.cli.workspace import (
    Workspace,
    capacity_options,
    fleet_option,
    pipelines_argument,
    planning_options,
    settings_option,
    timings_option,
)
from shardplan.errors import InputError
from shardplan.history.api import ApiAgent, parsed
from shardplan.pipeline import Upload, local_job
from shardplan.report import FleetReport, PlacementReport
from shardplan.text import warn


@click.group("fleet")
def command() -> None:
    """GPU capacity, and where and when each shard would run."""


@command.command("status")
@pipelines_argument
@fleet_option
@organization_options
@timings_option
@settings_option
@json_option
def status(fleet: Path | None, org: str | None, api_url: str, as_json: bool, **given: Any) -> None:
    """Show the queues, and how many shards of each step fit at once. --org asks Buildkite for its agents."""
    workspace = Workspace(**given)
    history = workspace.history
    steps = workspace.all_steps if workspace.pipelines else workspace.local_steps
    past_queues = {step: history.records_of(step).name for step in steps}
    print_report(FleetReport(_fleet(fleet, org, api_url), past_queues), as_json)


@command.command("place")
@planning_options
@capacity_options
@organization_options
@click.option("--optional/--no-optional", default=True, help="Whether optional steps run.  [default: they do]")
@click.option("--commands", is_flag=True, help="Also print the line that runs each shard by hand.")
@json_option
def place(
    fleet: Path | None,
    max_gpus: int | None,
    org: str | None,
    api_url: str,
    optional: bool,
    commands: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Dry-run one build on the fleet.

    It takes the steps as planned, or with no budget as they are checked in. It launches nothing.
    """
    workspace = Workspace(**given)
    workspace.read.require_one_build()
    capacity = _fleet(fleet, org, api_url)
    whole = Build(workspace.planner(whole_build=True), workspace.read.others, capacity, max_gpus, optional)
    build = plan_build(whole, as_written=not workspace.has_goal)
    for step, why in build.homeless.items():
        warn(f"{step.key}: {why}")
    print_report(PlacementReport(build, _commands(build, capacity, workspace) if commands else []), as_json)
    raise SystemExit(int(build.is_stuck) or workspace.exit_code(build.asked_for, build))


def _fleet(path: Path | None, org: str | None, api_url: str) -> Fleet:
    known = load_fleet(path) if path else None
    from_environment = click.get_current_context().get_parameter_source("org") == click.core.ParameterSource.ENVIRONMENT
    if known and (not org or from_environment):
        return known
    if not org:
        raise InputError("no fleet", hint="Pass --fleet FILE, or --org to ask Buildkite.")
    agents = client_for(api_url).items(f"organizations/{quote(org, '')}/agents", "read_agents")
    return live_fleet((parsed(ApiAgent, agent) for agent in agents), known)


def _commands(build: BuildPlan, fleet: Fleet, workspace: Workspace) -> list[str]:
    """The line that runs each job of the dry run by hand."""
    steps = workspace.as_planned([plan for plan in build.plans if plan.planned])
    queues = {queue.name: queue for queue in fleet.queues}
    upload = Upload(interpolates=workspace.dollar == "$$")
    lines = []
    for job in build.placement.jobs:
        step = steps.get(job.key)
        if step is None or job.shard >= step.count * step.jobs_per_shard:
            lines.append("# The pipelines here do not say what this job runs.")
            continue
        host = queues[job.queue].host_of(job.agent) if job.queue else None
        combination, shard = divmod(job.shard, step.count)
        own = step.combinations[combination] if step.combinations else step
        lines.append(local_job(own, shard, upload).one_line(host))
    return lines
