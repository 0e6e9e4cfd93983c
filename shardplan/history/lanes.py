"""Picks the records that speak for a step: its own, from its own queue or device."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from shardplan.model.job import Job
from shardplan.model.names import key_from_label
from shardplan.model.step import Step

_GPU_MODEL = re.compile(r"(?<![a-z0-9])(g?[abh]\d{2,3}|l4|l40s?|t4|v100|mi\d{3})(?![0-9])")


@dataclass(frozen=True)
class Lane:
    name: str
    jobs: list[Job]
    problem: str = ""  # why the step's records cannot be used


class History:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._by_step: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            self._by_step[job.step].append(job)

    def lane_of(self, step: Step) -> Lane:
        # A step that gained a key keeps what was recorded under its label.
        names = [step.key] if step.parent else [step.key, step.label, key_from_label(step.label)]
        own = next((self._by_step[name] for name in names if name and name in self._by_step), [])
        jobs = own + self._by_step.get("", [])
        lanes = sorted({job.queue for job in jobs if job.queue})
        named = step.settings.queue or step.queue
        if "$" in named:
            named = ""
        fitting = [lane for lane in lanes if lane == named] if named else _lanes_of_device(step.device, lanes)
        if len(fitting) == 1:
            return Lane(fitting[0], [job for job in jobs if job.queue in ("", fitting[0])])
        problem = ""
        if lanes:
            wanted = f"not from {named or step.device}" if not fitting else "and the step names none of them"
            problem = f"its history is from {', '.join(lanes)}, {wanted}; set steps.{step.key}.queue to use one"
        return Lane(named or step.device, [job for job in jobs if not job.queue], problem)


def _lanes_of_device(device: str, lanes: list[str]) -> list[str]:
    """vLLM's generator maps a device to a queue by its own table, so all we have is the GPU model in the names."""
    if device in lanes:
        return [device]
    models = set(_GPU_MODEL.findall(device.lower()))
    if not models:
        return lanes
    models_of = {lane: set(_GPU_MODEL.findall(lane.lower())) for lane in lanes}
    same_model = [lane for lane in lanes if models_of[lane] & models]
    return same_model or [lane for lane in lanes if not models_of[lane]]
