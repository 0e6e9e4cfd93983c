"""The names that report and cli use until they have moved. `PlacedJob.step` goes with this file."""

from dataclasses import dataclass
from typing import cast

from shardplan.build import planning
from shardplan.build.model import Build, DryRun, Track, quietly
from shardplan.build.parts import Part


class BuildGraph(Build):
    @property
    def work(self) -> list[Part]:
        return self.parts


class Today(Build):
    def as_written(self, track: Track = quietly) -> DryRun:
        return planning.plan_build(self, as_written=True, track=track).placement

    def as_planned(self, track: Track = quietly) -> DryRun:
        return planning.plan_build(self, track=track).placement


@dataclass(frozen=True)
class BuildPlan(planning.BuildPlan):
    @property
    def graph(self) -> BuildGraph:
        return cast(BuildGraph, self.placement.build)

    @property
    def untimed(self) -> list[str]:
        return self.placement.untimed

    @property
    def over_cap(self) -> bool:
        return self.placement.over_cap

    @property
    def max_gpus(self) -> int | None:
        return self.placement.build.max_gpus

    def gpu_minutes(self, run: DryRun) -> float:
        return run.gpu_minutes

    def cost(self, run: DryRun) -> float | None:
        return run.cost


def plan_build(
    build: Build, max_gpus: int | None = None, *, as_written: bool = False, track: Track = quietly
) -> BuildPlan:
    build.max_gpus = max_gpus or build.max_gpus
    result = planning.plan_build(build, as_written=as_written, track=track)
    return BuildPlan(result.plans, result.placement, result.alone)
