from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from shardplan.build import BuildGraph, BuildPlan, Fleet, live_fleet, load_fleet, plan_build
from shardplan.cli.api import client_for, organization_options
from shardplan.cli.options import PATH, fleet_option, max_gpus_option, planning_options, settings_option, timings_option
from shardplan.cli.output import json_option, print_json
from shardplan.cli.workspace import Workspace
from shardplan.errors import InputError
from shardplan.history.api import ApiAgent, parsed
from shardplan.pipeline import Upload, local_job
from shardplan.plan import Planner, StepPlan
from shardplan.report import placement_as_json, show_placement, show_status, status_as_json
from shardplan.text import warn


@click.group("fleet")
def command() -> None:
    """GPU capacity, and where and when each shard would run."""


@command.command("status")
@click.argument("pipelines", nargs=-1, type=PATH, metavar="[PIPELINE]...")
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
    result = status_as_json(_fleet(fleet, org, api_url), {step: history.records_of(step).name for step in steps})
    if as_json:
        print_json(result)
    else:
        show_status(result)


@command.command("place")
@planning_options
@fleet_option
@max_gpus_option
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
    """Dry-run one build: as planned, or with no budget as it is checked in. It launches nothing."""
    workspace = Workspace(**given)
    capacity = _fleet(fleet, org, api_url)
    planner = Planner(workspace.to_plan.steps, workspace.history, workspace.options, whole_build=True)
    graph = BuildGraph(planner, workspace.read.others, capacity, with_optional=optional)
    build = plan_build(graph, max_gpus, as_written=not workspace.has_goal)
    homeless = _warn_of_homeless_steps(build, capacity)
    lines = _commands(build, capacity, workspace) if commands else None
    if as_json:
        print_json(placement_as_json(build, lines))
    else:
        show_placement(build, lines)
    # A step on a queue that the fleet does not list may well run. One that its own queue cannot hold never will.
    is_stuck = any(capacity.serving(plan.step, plan.evidence.records.name) for plan in homeless)
    asked_for = [plan for plan in build.plans if plan.step in planner.steps and plan.step not in graph.left_out]
    raise SystemExit(int(is_stuck or build.over_cap or workspace.exit_code(asked_for)))


def _warn_of_homeless_steps(build: BuildPlan, fleet: Fleet) -> list[StepPlan]:
    """Returns the plans of the steps that no agent of the fleet can hold."""
    homeless = []
    for plan in build.plans:
        why = fleet.why_not(plan.step, plan.evidence.records.name)
        if why and plan.step not in build.graph.left_out:
            warn(f"{plan.step.key}: {why}")
            homeless.append(plan)
    return homeless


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
        step = steps.get(build.graph.work[job.step].key)
        if step is None or job.shard >= step.count:
            lines.append("# The pipelines here do not say what this job runs.")
            continue
        host = queues[job.queue].host_of(job.agent) if job.queue else None
        lines.append(local_job(step, job.shard, upload).one_line(host))
    return lines
