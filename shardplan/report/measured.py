"""Builds as they were measured, shard by shard. What is missing stays missing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from shardplan.history.order import in_build_order
from shardplan.model.job import Job

_MOST_SHARDS = 500


@dataclass(frozen=True)
class MeasuredShard:
    wall_s: float | None = None  # only of a job that passed or timed out
    state: str = "missing"


@dataclass(frozen=True)
class MeasuredBuild:
    name: str
    url: str
    shards: list[MeasuredShard]
    setups: list[float]
    numbered: bool  # its source says which job was which shard

    @property
    def worst_s(self) -> float | None:
        return max((shard.wall_s for shard in self.shards if shard.wall_s is not None), default=None)

    def verdict(self, budget_s: float | None) -> str:
        """By the worst shard. One that is unknown might have been worse still."""
        if budget_s and (self.worst_s or 0) > budget_s:
            return "over"
        is_whole = all(shard.state == "passed" and shard.wall_s is not None for shard in self.shards)
        return "within" if budget_s and is_whole else "n/a"


def measured_builds(jobs: Iterable[Job]) -> list[MeasuredBuild]:
    """Oldest first."""
    by_build: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        by_build[job.build] += [job] if not job.retried else []
    return [_build(name, by_build[name]) for name in in_build_order(by_build)]


def _build(name: str, jobs: list[Job]) -> MeasuredBuild:
    whole = [job for job in jobs if job.wall_s is not None or job.shard is not None or job.state != "passed"]
    whole = whole or [job for job in jobs if len(jobs) == 1]
    samples: dict[int, list[MeasuredShard]] = defaultdict(list)
    for job in sorted(whole, key=lambda job: job.shard is None):
        free = next(index for index in range(len(whole) + 1) if index not in samples)
        samples[free if job.shard is None else job.shard].append(_shard(job))
    count = min(max(1, *(job.shards or 0 for job in jobs), *(index + 1 for index in samples), 1), _MOST_SHARDS)
    shards = [max(samples[index], key=lambda s: s.wall_s or -1, default=MeasuredShard()) for index in range(count)]
    url = next((job.url for job in jobs if job.url.startswith(("https://", "http://"))), "")
    setups = [job.setup_s for job in jobs if job.setup_s is not None]
    return MeasuredBuild(name, url, shards, setups, numbered=count == 1 or all(job.shard is not None for job in whole))


def _shard(job: Job) -> MeasuredShard:
    times = [job.setup_s, *(run.seconds if run.command else sum(run.tests.values()) for run in job.runs)]
    wall_s = job.wall_s if job.wall_s is not None or not job.runs or None in times else sum(filter(None, times))
    return MeasuredShard(wall_s if job.state in ("passed", "timed_out") else None, job.state.replace("_", " "))
