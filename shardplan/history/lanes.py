"""Picks a step's lane: the records that are its own, and come from its own queue or device."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardplan.errors import InputError
from shardplan.model import Job, Step, key_from_label

# Such as a100, h200, gb200, l4, mi300 or gfx1201, within the name of a device or a queue.
_GPU_MODEL = re.compile(r"(?<![a-z0-9])(g?[abh]\d{2,3}|l4|l40s?|t4|v100|mi\d{3}|gfx\d{2,3}[\da-f])(?![0-9])")


@dataclass(frozen=True)
class Records:
    name: str
    jobs: Sequence[Job]
    problem: str = ""  # Why the step's records cannot be used.
    has_conflict: bool = False  # The problem is a merge conflict in the step's own records.

    @property
    def outlines(self) -> Sequence[Job]:
        """The jobs, for a reader that needs no test's time. They may lack those, and so cost far less to read."""
        return self.jobs.outlines() if isinstance(self.jobs, _LaneJobs) else self.jobs


class History:
    def __init__(self, jobs: Iterable[Job], conflicts: Mapping[str, InputError] | None = None) -> None:
        self.conflicts = dict(conflicts or {})  # By step. A conflict is known once its step has been read.
        self._jobs = list(jobs)
        self._by_step: dict[str, list[Job]] = defaultdict(list)
        for job in self._jobs:
            self._by_step[job.step].append(job)

    @cached_property
    def jobs(self) -> list[Job]:
        """Every job of every step. Prefer `records_of`, which holds only a few steps in memory."""
        return self._jobs

    def jobs_of(self, key: str) -> list[Job]:
        return self._by_step.get(key, [])

    def outlines_of(self, key: str) -> list[Job]:
        return self.jobs_of(key)

    def records_of(self, step: Step) -> Records:
        """A record that names no step serves every step, and one that names no queue serves every queue."""
        keys = [*self._own_key(step), ""]
        recorded = sorted({job.queue for job in _jobs_under(keys, self.outlines_of) if job.queue})
        named = _named_queue(step)
        wanted = named or step.scheduling.device
        if conflict := self.conflicts.get(keys[0]):
            return Records(wanted, [], conflict.with_hint().removesuffix("."), has_conflict=True)

        fitting = _fitting_queues(recorded, named, step.scheduling.device)
        if len(fitting) == 1:
            (queue,) = fitting
            return Records(queue, _LaneJobs(self, keys, queue))

        problem = ""
        if recorded:
            fault = "and the step names none of them" if fitting else f"not from {wanted}"
            problem = f"its history is from {', '.join(recorded)}, {fault}; set steps.{step.key}.queue to use one"
        return Records(wanted, _LaneJobs(self, keys, ""), problem)

    def _own_key(self, step: Step) -> list[str]:
        """The name that the step's records are under, if it has any."""
        names = [step.key, step.generated_key]
        if not step.parent:
            # A step that gained a key keeps what was recorded under its label.
            names += [step.label, key_from_label(step.label)]
        for name in names:
            if name and (self.outlines_of(name) or name in self.conflicts):
                return [name]
        return []


class _LaneJobs(Sequence[Job]):
    """It asks the history at each use, so that a plan does not hold its step's jobs in memory."""

    def __init__(self, history: History, keys: list[str], queue: str) -> None:
        self._history = history
        self._keys = keys
        self._queue = queue

    def outlines(self) -> list[Job]:
        return self._on_queue(self._history.outlines_of)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._on_queue(self._history.jobs_of))

    def __getitem__(self, index: Any) -> Any:
        return self._on_queue(self._history.jobs_of)[index]

    def __len__(self) -> int:
        return len(self._on_queue(self._history.jobs_of))

    def _on_queue(self, jobs_of: Callable[[str], list[Job]]) -> list[Job]:
        return [job for job in _jobs_under(self._keys, jobs_of) if job.queue in ("", self._queue)]


def _jobs_under(keys: list[str], jobs_of: Callable[[str], list[Job]]) -> list[Job]:
    jobs = []
    for key in keys:
        jobs += jobs_of(key)
    return jobs


def _named_queue(step: Step) -> str:
    """It is empty for a queue that a variable names, since that is known only at upload."""
    queue = step.settings.queue or step.scheduling.queue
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
