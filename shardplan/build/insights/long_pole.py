"""The long pole: the chain of steps that decides when the build ends."""

from dataclasses import dataclass, replace

from shardplan.build.insights.build import Build


@dataclass(frozen=True)
class Link:
    """One step on the critical path. It waits for an agent from when the link before it ends."""

    step: str  # Its key.
    jobs: int
    wait_s: float
    wall_s: float | None  # None where the step has no history.
    finish_s: float


def long_pole(build: Build) -> list[Link]:
    """Shards of one step that take turns on an agent are one link."""
    if not build.placement.finish_s:
        return []  # No step has a time, so any path would be a guess.
    graph = build.graph
    untimed = {part for timed in build.today for part in timed.untimed}
    links: list[Link] = []
    previous_part = None
    for job in build.placement.critical_path:
        end_s = links[-1].finish_s if links else 0.0
        if job.step == previous_part:
            wall_s = None if links[-1].wall_s is None else links[-1].wall_s + job.finish_s - end_s
            links[-1] = replace(links[-1], wall_s=wall_s, finish_s=job.finish_s)
            continue
        jobs = sum(other.step == job.step for other in build.placement.jobs)
        wall_s = None if job.step in untimed else job.finish_s - job.start_s
        links.append(Link(graph.work[job.step].key, jobs, job.start_s - end_s, wall_s, job.finish_s))
        previous_part = job.step
    return links
