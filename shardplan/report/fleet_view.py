"""A fleet's capacity, and a build's dry run, in the terminal and as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardplan.fleet.capacity import Fleet
from shardplan.fleet.joint import BuildPlan
from shardplan.fleet.placement import Placed
from shardplan.model.step import Step
from shardplan.quantities import plural, show_memory, show_time
from shardplan.report.console import Terminal
from shardplan.report.summary import show_number


def status_as_json(fleet: Fleet, lanes: Mapping[Step, str]) -> dict[str, Any]:
    queues = [
        {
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
        for queue in fleet.queues
    ]
    steps = []
    for step, lane in lanes.items():
        holding = fleet.holding(step, lane)
        at_once = min(sum(queue.agents for queue in holding), step.concurrency or 10**9)
        figures = {"gpus": step.gpus, "shards": step.count, "fit_at_once": at_once}
        steps.append(
            {"key": step.key, "queues": [q.name for q in holding], **figures, "reason": fleet.why_not(step, lane)}
        )
    return {"queues": queues, "steps": steps}


def show_status(status: dict[str, Any]) -> None:
    terminal = Terminal()
    rows = []
    for queue in status["queues"]:
        counts = [
            "n/a" if queue[name] is None else str(queue[name])
            for name in ("agents", "busy", "idle", "gpus_per_agent", "gpus")
        ]
        rows.append([queue["name"], *counts, show_memory(queue["memory_bytes"]), queue["gpu"] or ""])
    terminal.table(["queue", "agents", "busy", "idle", "GPUs each", "GPUs", "memory", "model"], rows, left=1)
    rows = [
        [
            step["key"],
            *(str(step[name]) for name in ("gpus", "shards", "fit_at_once")),
            step["reason"] or ", ".join(step["queues"]),
        ]
        for step in status["steps"]
    ]
    if rows:
        terminal.line()
        terminal.table(["step", "GPUs a job", "shards", "fit at once", "on"], rows, left=1)


def job_name(build: BuildPlan, job: Placed) -> str:
    plan = build.plans[job.step]
    return plan.step.key + (f" shard {job.shard}" if plan.count > 1 else "")


def agent_name(job: Placed) -> str | None:
    return f"{job.queue}/{job.agent}" if job.queue else None


def build_line(build: BuildPlan) -> str:
    ours, alone, cost = build.placement, build.alone, build.cost(build.placement)
    line = f"The build takes {show_time(ours.finish_s)}: {show_number(build.gpu_minutes(ours))} GPU-minutes"
    line += f", {plural(ours.peak_gpus, 'GPU')} at the peak" + ("" if cost is None else f", at a cost of {cost:,.2f}")
    if len(alone.jobs) != len(ours.jobs):
        line += f". With each step planned alone: {show_time(alone.finish_s)}"
        line += f" and {show_number(build.gpu_minutes(alone))} GPU-minutes"
    if build.over_cap:
        line += f". No count keeps it under --max-gpus {build.max_gpus}; set `concurrency` on the steps"
    if untimed := build.untimed:
        names = ", ".join(untimed) if len(untimed) <= 3 else plural(len(untimed), "step")
        line += f". Not counted, for want of times: {names}"
    return line + "."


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
    untimed = set(build.untimed)
    jobs = [
        {
            "step": (key := build.plans[job.step].step.key),
            "shard": job.shard,
            "queue": job.queue or None,
            "agent": agent_name(job),
            "wait_s": job.start_s - job.ready_s,
            "start_s": job.start_s,
            "finish_s": None if key in untimed else job.finish_s,
            **({"command": commands[at]} if commands else {}),
        }
        for at, job in enumerate(build.placement.jobs)
    ]
    path = [{"step": build.plans[job.step].step.key, "shard": job.shard} for job in build.placement.critical_path]
    return {**build_as_json(build), "jobs": jobs, "critical_path": path}


def show_placement(build: BuildPlan, commands: Sequence[str] | None) -> None:
    terminal, path, untimed = Terminal(), build.placement.critical_path, set(build.untimed)
    terminal.line((build_line(build), "bold"))
    rows = []
    for job in build.placement.jobs:
        finish = None if build.plans[job.step].step.key in untimed else job.finish_s
        times = map(show_time, (job.start_s - job.ready_s, job.start_s, finish))
        rows.append(
            [job_name(build, job), agent_name(job) or "(none in the fleet)", *times, "critical" * (job in path)]
        )
    terminal.table(["job", "agent", "wait", "start", "finish", ""], rows, left=2)
    terminal.line(("Critical path: ", "bold"), " -> ".join(job_name(build, job) for job in path))
    for job, command in zip(build.placement.jobs, commands or (), strict=False):
        terminal.line()
        for line in (f"# {job_name(build, job)}", *command.split("\n")):
            terminal.line(line)
