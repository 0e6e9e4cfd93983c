"""The build as `fleet place` would run it: as it is planned, or else as it is checked in."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardplan.build.fleet.capacity import Fleet
from shardplan.build.fleet.graph import BuildGraph, optional_steps, plans_that_run
from shardplan.build.fleet.joint import plan_build
from shardplan.build.insights.build import Build
from shardplan.build.insights.progress import Track, quietly
from shardplan.model import OtherStep, Step
from shardplan.plan import Planner, StepPlan, goal_for


@dataclass(frozen=True)
class Today:
    planner: Planner  # It has the evidence of every step.
    others: Sequence[OtherStep]
    fleet: Fleet | None = None
    max_gpus: int | None = None
    with_optional: bool = False

    def as_written(self, track: Track = quietly) -> Build:
        return self.with_plans(self._plans(set(), track))

    def as_planned(self, track: Track = quietly) -> Build:
        if not (self.fleet or self.max_gpus):
            return self.with_plans(self._plans(set(self.planner.steps), track))
        for step in track(list(self.planner.evidence), "Reading the history"):
            self.planner.evidence.get(step)  # The graph would gather it anyway, but with no progress to show.
        graph = self._graph()
        return Build(graph, plan_build(graph, self.max_gpus).timed, self.max_gpus)

    def with_plans(self, plans: Sequence[StepPlan]) -> Build:
        """There is a plan for each step."""
        graph = self._graph()
        plan_of = {plan.step: plan for plan in plans}
        today = [graph.timed(plan_of[step] for step in family) for family in self.planner.families.values()]
        return Build(graph, today, self.max_gpus)

    def _graph(self) -> BuildGraph:
        return BuildGraph(self.planner, self.others, self.fleet, with_optional=self.with_optional)

    def _plans(self, to_plan: set[Step], track: Track) -> list[StepPlan]:
        """Each step is forecast right after its history is read, while that is still in memory."""
        planner = self.planner
        left_out = set() if self.with_optional else optional_steps(planner)
        plans: list[StepPlan] = []
        for head, family in track(list(planner.families.items()), "Forecasting steps"):
            if left_out.issuperset(family):
                plans += map(self._blank_plan, family)
            elif head in to_plan:
                plans += plans_that_run(planner, planner.plan_family(head))
            else:
                plans += map(planner.as_written, family)
        return plans

    def _blank_plan(self, step: Step) -> StepPlan:
        return StepPlan(step, goal_for(step, self.planner.options), self.planner.evidence[step], planned=False)
