"""The time that goes to attempts which a retry replaces."""

from dataclasses import dataclass

from shardplan.build.fleet.graph import BuildGraph


@dataclass(frozen=True)
class Retries:
    step: str  # Its key.
    attempts: int  # Those that were replaced.
    builds: int  # All that the step's history has.
    seconds: float  # This and the GPU-minutes are the mean for one build.
    gpu_minutes: float


def retries_of(graph: BuildGraph) -> list[Retries]:
    """The steps that lose the most GPU-minutes come first."""
    found = []
    for step in graph.planner.steps:
        attempts = graph.planner.evidence[step].attempts
        if attempts.retried_s and step not in graph.left_out:
            seconds = sum(attempts.retried_s) / attempts.builds
            gpu_minutes = seconds * graph.work[graph.position[step]].gpus / 60
            found.append(Retries(step.key, len(attempts.retried_s), attempts.builds, seconds, gpu_minutes))
    return sorted(found, key=lambda retries: (-retries.gpu_minutes, -retries.seconds))
