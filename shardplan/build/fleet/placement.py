"""What a dry run of a build takes and gives. Steps and jobs are referred to by their positions in a list."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Work:
    """What Buildkite's scheduler needs to know about one step."""

    key: str
    queues: tuple[str, ...]  # With none, the step runs outside the fleet and never waits for an agent.
    gpus: int = 0
    after: tuple[int, ...] = ()  # The steps that must finish first.
    priority: int = 0
    group: str = ""  # Its concurrency group.
    limit: int = 0  # How many of the group's jobs may run at once.
    ordered: bool = True  # Whether the group's jobs start in the pipeline's order.
    usual_wait_s: float = 0.0  # What a job waits for an agent, apart from this build's own jobs.


class PlacedJob(NamedTuple):
    """Where and when one shard runs."""

    step: int
    shard: int
    queue: str  # Empty for a job outside the fleet.
    agent: int
    ready_s: float  # When its step's dependencies had finished.
    start_s: float
    finish_s: float
    waited_for: int | None  # The job whose end let this one start.

    @property
    def wait_s(self) -> float:
        return self.start_s - self.ready_s


@dataclass(frozen=True)
class Placement:
    jobs: list[PlacedJob]  # In the order that they start.
    finish_s: float
    peak_gpus: int

    @property
    def critical_path(self) -> list[PlacedJob]:
        """The chain of jobs, each waiting for the one before, that ends with the last job to finish."""
        if not self.jobs:
            return []
        job = max(self.jobs, key=lambda job: job.finish_s)
        path = [job]
        while job.waited_for is not None:
            job = self.jobs[job.waited_for]
            path.append(job)
        path.reverse()
        return path
