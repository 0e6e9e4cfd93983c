"""A fleet's capacity, and a build's dry run, in the terminal and as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardplan.fleet.build_plan import BuildPlan
from shardplan.fleet.capacity import Fleet, Queue
from shardplan.fleet.placement import PlacedJob
from shardplan.model.step import Step
from shardplan.quantities import plural, show_memory, show_time
from shardplan.report.console import Terminal
from shardplan.report.summary import show_number

_MOST_KEYS_NAMED = 3  # More steps than this are only counted, so that the summary stays short.


def status_as_json(fleet: Fleet, lanes: Mapping[Step, str]) -> dict[str, Any]:
    """`lanes` names the queue that each step's history ran on."""
    return {
        "queues": [_queue_status(queue) for queue in fleet.queues],
        "steps": [_step_status(fleet, step, lane) for step, lane in lanes.items()],
    }


def _queue_status(queue: Queue) -> dict[str, Any]:
    return {
        "name": queue.name,
        "agents": queue.agents,
        "busy": queue.busy,
        "idle": None if queue.busy is None else queue.agents - queue.busy,
        "gpus_per_agent": queue.gpus_per_agent,
        "gpus": None if queue.gpus_per_agent is None else queue.agents * queue.gpus_per_agent,
        "gpu": queue.gpu or None,
        "memory_bytes": queue.memory,
        "cost_per_hour": queue.cost_per_hour,
    }


def _step_status(fleet: Fleet, step: Step, lane: str) -> dict[str, Any]:
    queues = fleet.holding(step, lane)
    fit_at_once = sum(queue.agents for queue in queues)
    if step.concurrency:
        fit_at_once = min(fit_at_once, step.concurrency)
    return {
        "key": step.key,
        "queues": [queue.name for queue in queues],
        "gpus": step.gpus,
        "shards": step.count,
        "fit_at_once": fit_at_once,
        "reason": fleet.why_not(step, lane),
    }


def show_status(status: dict[str, Any]) -> None:
    """Prints what `status_as_json` returned."""
    terminal = Terminal()
    header = ["queue", "agents", "busy", "idle", "GPUs each", "GPUs", "memory", "model"]
    terminal.table(header, map(_queue_row, status["queues"]), left=1)
    if status["steps"]:
        terminal.line()
        terminal.table(["step", "GPUs a job", "shards", "fit at once", "on"], map(_step_row, status["steps"]), left=1)


def _queue_row(queue: dict[str, Any]) -> list[str]:
    counts = [_show_count(queue[name]) for name in ("agents", "busy", "idle", "gpus_per_agent", "gpus")]
    return [queue["name"], *counts, show_memory(queue["memory_bytes"]), queue["gpu"] or ""]


def _step_row(step: dict[str, Any]) -> list[str]:
    counts = [_show_count(step[name]) for name in ("gpus", "shards", "fit_at_once")]
    return [step["key"], *counts, step["reason"] or ", ".join(step["queues"])]


def _show_count(count: int | None) -> str:
    return "n/a" if count is None else str(count)


def job_name(build: BuildPlan, job: PlacedJob) -> str:
    plan = build.plans[job.step]
    if plan.count > 1:
        return f"{plan.step.key} shard {job.shard}"
    return plan.step.key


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
    return build.plans[job.step].step.key
