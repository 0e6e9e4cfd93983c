"""What each build's jobs say of it as a whole: its commit and day, its set-up, and its jobs' walls."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from shardplan.model import Job


class BuildSummary(NamedTuple):
    """Whatever the history does not show is None or empty."""

    commit: str
    date: str
    versions: Mapping[str, str]
    shards: int
    setup_s: float | None  # That of its median job.
    walls_s: float | None  # The sum over its shards, if all of them passed.


def summaries_of(
    builds: Sequence[str], jobs: Sequence[Job], setup_samples: Callable[[list[Job]], list[float]]
) -> list[BuildSummary]:
    """One for each of the builds, in their order."""
    jobs_of = defaultdict(list)
    for job in jobs:
        jobs_of[job.build].append(job)
    return [_summary(jobs_of[build], setup_samples(jobs_of[build])) for build in builds]


def _summary(jobs: list[Job], setups: list[float]) -> BuildSummary:
    commit = ""
    date = ""
    versions: dict[str, str] = {}
    shards = 1
    walls: dict[int, float] = {}
    all_passed = True
    for job in jobs:
        # A log abbreviates the commit, and a build may run past midnight.
        if len(job.commit) > len(commit):
            commit = job.commit
        if job.date and (not date or job.date < date):
            date = job.date
        versions.update(job.versions)
        if job.retried or not job.step:
            continue
        shard = job.shard or 0
        shards = max(shards, job.shards or shard + 1)
        all_passed = all_passed and job.state == "passed"
        if job.wall_s is not None and not job.is_shared_retry:
            # A matrix has many jobs with no shard, and the slowest decides its wall.
            walls[shard] = max(job.wall_s, walls.get(shard, 0.0))
    walls_s = sum(walls.values()) if all_passed and len(walls) == shards else None
    return BuildSummary(commit, date, versions, shards, median(setups) if setups else None, walls_s)
