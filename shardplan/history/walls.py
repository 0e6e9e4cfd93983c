"""Past builds by the walls of their jobs. This is the one definition of a measured wall; a missing one is None."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from shardplan.history.order import in_build_order
from shardplan.history.shared_builds import with_retries_marked
from shardplan.model import Job

_MOST_SHARDS = 500  # Each is a column of a table, and an imported file can state any count.


@dataclass(frozen=True)
class MeasuredShard:
    wall_s: float | None = None  # Only a job that passed or timed out has one.
    state: str = "missing"
    job: Job | None = None


@dataclass(frozen=True)
class MeasuredBuild:
    name: str
    url: str
    shards: list[MeasuredShard]
    setups: list[float]
    numbered: bool  # Whether its source says which job was which shard.
    is_shared: bool = False  # Its shards shared work, so none need have run its planned units.

    @property
    def worst_s(self) -> float | None:
        return max((shard.wall_s for shard in self.shards if shard.wall_s is not None), default=None)

    def verdict(self, budget_s: float | None) -> str:
        """A build is "within" its budget only if every shard is known to be. One slow shard makes it "over"."""
        if not budget_s:
            return "n/a"
        if self.worst_s is not None and self.worst_s > budget_s:
            return "over"
        if all(shard.state == "passed" and shard.wall_s is not None for shard in self.shards):
            return "within"
        return "n/a"


def measured_builds(jobs: Iterable[Job]) -> list[MeasuredBuild]:
    """The builds of these jobs, oldest first. An attempt that was retried is left out."""
    by_build: dict[str, list[Job]] = {}
    for job in with_retries_marked(list(jobs)):
        final_attempts = by_build.setdefault(job.build, [])
        if not job.retried:
            final_attempts.append(job)
    return [_measured_build(name, by_build[name]) for name in in_build_order(by_build)]


def _measured_build(name: str, jobs: list[Job]) -> MeasuredBuild:
    whole_jobs = _whole_jobs(jobs)
    by_index = _by_shard_index(whole_jobs)
    count = _shard_count(jobs, by_index)
    return MeasuredBuild(
        name=name,
        url=next((job.url for job in jobs if job.url.startswith(("https://", "http://"))), ""),
        shards=[_slowest(by_index.get(index, [])) for index in range(count)],
        setups=[job.setup_s for job in jobs if job.setup_s is not None],
        numbered=count == 1 or all(job.shard is not None for job in whole_jobs),
        is_shared=any(job.is_shared for job in jobs),
    )


def _whole_jobs(jobs: list[Job]) -> list[Job]:
    """The records that each stand for one shard. The rest hold only loose times of tests or of set-up."""
    if len(jobs) == 1:
        return jobs
    return [job for job in jobs if job.wall_s is not None or job.shard is not None or job.state != "passed"]


def _by_shard_index(jobs: list[Job]) -> dict[int, list[Job]]:
    """A job that names no shard takes the lowest index that is left."""
    by_index: dict[int, list[Job]] = defaultdict(list)
    for job in jobs:
        if job.shard is not None:
            by_index[job.shard].append(job)
    free_index = 0
    for job in jobs:
        if job.shard is None:
            while free_index in by_index:
                free_index += 1
            by_index[free_index].append(job)
    return by_index


def _shard_count(jobs: list[Job], indexes: Iterable[int]) -> int:
    stated = max((job.shards or 0 for job in jobs), default=0)
    seen = max(indexes, default=0) + 1
    return min(max(stated, seen), _MOST_SHARDS)


def _slowest(jobs: list[Job]) -> MeasuredShard:
    shards = [MeasuredShard(_wall_s(job), _state(job), job) for job in jobs]
    return max(shards, key=lambda shard: shard.wall_s or -1, default=MeasuredShard())


def _state(job: Job) -> str:
    state = job.state.replace("_", " ")
    return f"{state} on a retry" if job.is_shared_retry else state


def _wall_s(job: Job) -> float | None:
    """The wall that was recorded, or else the sum of the job's parts if all of them are known."""
    if job.state not in ("passed", "timed_out"):
        return None  # It stopped early, so its time says nothing about the budget.
    if job.is_shared_retry:
        return None
    if job.wall_s is not None:
        return job.wall_s
    if job.setup_s is None or not job.runs:
        return None
    parts = [job.setup_s]
    for run in job.runs:
        seconds = run.seconds if run.command else sum(run.tests.values())
        if seconds is None:
            return None
        parts.append(seconds)
    return sum(parts)
