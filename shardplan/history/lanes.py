"""Picks a step's lane: the records that are its own, and come from its own queue or device."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from shardplan.model.job import Job
from shardplan.model.names import key_from_label
from shardplan.model.step import Step

# Such as a100, h200, gb200, l4 or mi300, within the name of a device or a queue.
_GPU_MODEL = re.compile(r"(?<![a-z0-9])(g?[abh]\d{2,3}|l4|l40s?|t4|v100|mi\d{3})(?![0-9])")


@dataclass(frozen=True)
class Lane:
    name: str
    jobs: list[Job]
    problem: str = ""  # Why the step's records cannot be used.


class History:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._by_step: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            self._by_step[job.step].append(job)

    def lane_of(self, step: Step) -> Lane:
        """A record that names no step serves every step, and one that names no queue serves every queue."""
        jobs = self._own_jobs(step) + self._by_step.get("", [])
        recorded = sorted({job.queue for job in jobs if job.queue})
        named = _named_queue(step)
        fitting = _fitting_queues(recorded, named, step.device)
        if len(fitting) == 1:
            (queue,) = fitting
            return Lane(queue, [job for job in jobs if job.queue in ("", queue)])

        wanted = named or step.device
        problem = ""
        if recorded:
            fault = "and the step names none of them" if fitting else f"not from {wanted}"
            problem = f"its history is from {', '.join(recorded)}, {fault}; set steps.{step.key}.queue to use one"
        return Lane(wanted, [job for job in jobs if not job.queue], problem)

    def _own_jobs(self, step: Step) -> list[Job]:
        names = [step.key, step.generated_key]
        if not step.parent:
            # A step that gained a key keeps what was recorded under its label.
            names += [step.label, key_from_label(step.label)]
        for name in names:
            if name and name in self._by_step:
                return self._by_step[name]
        return []


def _named_queue(step: Step) -> str:
    """It is empty for a queue that a variable names, since that is known only at upload."""
    queue = step.settings.queue or step.queue
    return "" if "$" in queue else queue


def _fitting_queues(queues: list[str], named: str, device: str) -> list[str]:
    """The recorded queues that the step may run on."""
    if named:
        return [queue for queue in queues if queue == named]
    if device in queues:
        return [device]
    # A pipeline's generator maps a device to a queue by its own table, so we go by the GPU model in their names.
    models = _gpu_models(device)
    if not models:
        return queues
    same_model = [queue for queue in queues if _gpu_models(queue) & models]
    return same_model or [queue for queue in queues if not _gpu_models(queue)]


def _gpu_models(name: str) -> set[str]:
    return set(_GPU_MODEL.findall(name.lower()))
