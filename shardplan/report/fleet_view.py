"""A build's dry run on a fleet, in the terminal and as JSON."""

from collections.abc import Sequence
from typing import Any

from shardplan.build import BuildPlan, PlacedJob
from shardplan.quantities import plural, show_time
from shardplan.report.console import Terminal
from shardplan.report.summary import show_number

_MOST_KEYS_NAMED = 3  # More steps than this are only counted, so that the summary stays short.


def job_name(build: BuildPlan, job: PlacedJob) -> str:
    key = _step_key(build, job)
    is_sharded = job.step < len(build.plans) and build.plans[job.step].count > 1
    return f"{key} shard {job.shard}" if is_sharded or job.shard else key


def agent_name(job: PlacedJob) -> str | None:
    return f"{job.queue}/{job.agent}" if job.queue else None


def build_line(build: BuildPlan) -> str:
    """A few sentences on the whole build."""
    placement = build.placement
    figures = [f"{show_number(build.gpu_minutes(placement))} GPU-minutes"]
    figures.append(f"{plural(placement.peak_gpus, 'GPU')} at the peak")
    cost = build.cost(placement)
    if cost is not None:
        figures.append(f"at a cost of {cost:,.2f}")
    sentences = [f"The build takes {show_time(placement.finish_s)}: {', '.join(figures)}."]

    if len(build.alone.jobs) != len(placement.jobs):
        finish = show_time(build.alone.finish_s)
        gpu_minutes = show_number(build.gpu_minutes(build.alone))
        sentences.append(f"With each step planned alone: {finish} and {gpu_minutes} GPU-minutes.")
    if build.over_cap:
        sentences.append(f"No count keeps it under --max-gpus {build.max_gpus}; set `concurrency` on the steps.")
    if untimed := build.untimed:
        steps = ", ".join(untimed) if len(untimed) <= _MOST_KEYS_NAMED else plural(len(untimed), "step")
        sentences.append(f"Not counted, for want of times: {steps}.")
    return " ".join(sentences)


def build_as_json(build: BuildPlan) -> dict[str, Any]:
    return {
        "finish_s": build.placement.finish_s,
        "gpu_minutes": build.gpu_minutes(build.placement),
        "peak_gpus": build.placement.peak_gpus,
        "cost": build.cost(build.placement),
        "untimed": build.untimed,
        "planned_alone": {"finish_s": build.alone.finish_s, "gpu_minutes": build.gpu_minutes(build.alone)},
    }


def placement_as_json(build: BuildPlan, commands: Sequence[str] | None) -> dict[str, Any]:
    """`commands`, if given, has the line that runs each job by hand."""
    untimed = set(build.untimed)
    jobs = []
    for position, job in enumerate(build.placement.jobs):
        key = _step_key(build, job)
        fields = {
            "step": key,
            "shard": job.shard,
            "queue": job.queue or None,
            "agent": agent_name(job),
            "wait_s": job.wait_s,
            "start_s": job.start_s,
            "finish_s": None if key in untimed else job.finish_s,
        }
        if commands:
            fields["command"] = commands[position]
        jobs.append(fields)
    critical_path = [{"step": _step_key(build, job), "shard": job.shard} for job in build.placement.critical_path]
    return {**build_as_json(build), "jobs": jobs, "critical_path": critical_path}


def show_placement(build: BuildPlan, commands: Sequence[str] | None) -> None:
    terminal = Terminal()
    terminal.line((build_line(build), "bold"))
    terminal.table(["job", "agent", "wait", "start", "finish", ""], _job_rows(build), left=2)
    critical_path = " -> ".join(job_name(build, job) for job in build.placement.critical_path)
    terminal.line(("Critical path: ", "bold"), critical_path)
    if commands:
        for job, command in zip(build.placement.jobs, commands, strict=True):
            terminal.line()
            terminal.line(f"# {job_name(build, job)}")
            for line in command.split("\n"):
                terminal.line(line)


def _job_rows(build: BuildPlan) -> list[list[str]]:
    critical = set(build.placement.critical_path)
    untimed = set(build.untimed)
    rows = []
    for job in build.placement.jobs:
        finish_s = None if _step_key(build, job) in untimed else job.finish_s
        row = [
            job_name(build, job),
            agent_name(job) or "(none in the fleet)",
            show_time(job.wait_s),
            show_time(job.start_s),
            show_time(finish_s),
            "critical" if job in critical else "",
        ]
        rows.append(row)
    return rows


def _step_key(build: BuildPlan, job: PlacedJob) -> str:
    return build.graph.work[job.step].key
