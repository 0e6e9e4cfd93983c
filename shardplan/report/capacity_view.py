"""A fleet's queues and what fits on them, in the terminal and as JSON."""

from collections.abc import Mapping
from typing import Any

from shardplan.build import Fleet, Queue
from shardplan.model import Step
from shardplan.quantities import show_memory
from shardplan.report.console import Terminal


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
    if step.scheduling.concurrency:
        fit_at_once = min(fit_at_once, step.scheduling.concurrency)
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
