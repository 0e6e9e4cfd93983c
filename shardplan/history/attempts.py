"""How a step's jobs were run: how many there were, and which had to be tried again."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardplan.model import Job

_LATER_ROW = "row-"  # A table of jobs marks no retry. Its second row for one job gets an id that starts so.


@dataclass(frozen=True)
class Attempts:
    builds: int = 0  # Those that have a job's wall.
    retried_s: tuple[float, ...] = ()  # The wall of each attempt that a later one replaced.
    latest_count: int = 1  # How many shards the step last ran on.


def attempts_in(jobs: Sequence[Job]) -> Attempts:
    """The jobs are oldest first."""
    own = [job for job in jobs if job.step and job.wall_s is not None]
    if not own:
        return Attempts()
    listed_again = {(job.build, job.shard) for job in own if job.job.startswith(_LATER_ROW)}
    last_attempts = {(job.build, job.shard): job for job in sorted(own, key=_passed)}
    retried_s = []
    for job in own:
        place = (job.build, job.shard)
        was_replaced = place in listed_again and not _passed(job) and job is not last_attempts[place]
        if job.retried or was_replaced:
            retried_s.append(job.wall_s or 0.0)
    return Attempts(len({job.build for job in own}), tuple(retried_s), own[-1].shards or 1)


def _passed(job: Job) -> bool:
    return job.state == "passed"
