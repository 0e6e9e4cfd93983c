"""The plans of all the steps of a build, with the dry run that they lead to."""

from dataclasses import dataclass

from shardplan.build.fleet.graph import BuildGraph, Timed
from shardplan.build.fleet.placement import Placement
from shardplan.plan import StepPlan


@dataclass(frozen=True)
class BuildPlan:
    plans: list[StepPlan]  # Of every command step of the build, as `graph` numbers them.
    graph: BuildGraph
    timed: list[Timed]  # The jobs of each step with its mirrors.
    placement: Placement
    alone: Placement  # What the build would do, had each step been planned alone.
    max_gpus: int | None

    @property
    def untimed(self) -> list[str]:
        return self.graph.untimed(self.timed)

    @property
    def over_cap(self) -> bool:
        return self.max_gpus is not None and self.placement.peak_gpus > self.max_gpus

    def gpu_minutes(self, placement: Placement) -> float:
        return self.graph.gpu_minutes(placement)

    def cost(self, placement: Placement) -> float | None:
        return self.graph.cost(placement)
