"""The build with each step held to the gates of a budget. A target is met only if those budgets add up to it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from shardplan.build.fleet.graph import Timed
from shardplan.build.insights.build import Build
from shardplan.build.insights.cheapest import Offer
from shardplan.model import MAX_SECONDS
from shardplan.plan import StepPlan, evaluate, last_end_s, plan_count


class GatedBuild(Build):
    """Each step takes as long as the least budget that its plan would pass. Its outcomes are still typical builds'."""

    def __init__(self, build: Build) -> None:
        super().__init__(build.graph, build.today, build.max_gpus)
        self._needed_s: dict[StepPlan, int] = {}

    def offer(self, timed: Timed) -> Offer:
        offer = super().offer(timed)
        extra_s = self._extra_s([timed])
        return offer._replace(spans={part: span + extra_s.get(part, 0.0) for part, span in offer.spans.items()})

    def spans(self, parts: Sequence[Timed]) -> dict[int, float]:
        """As in the offers, but with each wait for an agent that a dry run shows."""
        spans = dict.fromkeys(range(len(self.graph.work)), 0.0)
        for job in self.graph.place(parts).jobs:
            spans[job.step] = max(spans[job.step], job.finish_s - job.ready_s)
        for part, extra_s in self._extra_s(parts).items():
            spans[part] += extra_s
        return spans

    def finish_s(self, parts: Sequence[Timed]) -> float:
        return round(self.network.finish_s(self.spans(parts)), 3)

    def needed_s(self, plan: StepPlan) -> int:
        """The least budget, in whole seconds, at which the plan passes both gates. It must have a forecast."""
        if plan not in self._needed_s:
            self._needed_s[plan] = _least_budget_s(plan)
        return self._needed_s[plan]

    def _extra_s(self, parts: Sequence[Timed]) -> dict[int, float]:
        """What the gates add to each step's typical wall."""
        extra_s = {}
        for timed in parts:
            for plan in timed.plans:
                part = self.graph.position[plan.step]
                if any(timed.seconds[part]):
                    extra_s[part] = max(self._extra_of(plan, timed.seconds[part]), 0.0)
        return extra_s

    def _extra_of(self, plan: StepPlan, job_s: Sequence[float]) -> float:
        test_s = plan.assignment.expected_test_s if plan.assignment else None
        if not (test_s and plan.forecast and len(test_s) == len(job_s)):
            slow_s = max(*job_s, (plan.walls and plan.walls.tail_wall_s) or 0.0)
            return slow_s / (1 - plan.goal.margin) - max(job_s)
        setup_left_out_s = 0.0 if plan.goal.count_setup else plan.forecast.slow_setup_s
        typical_s = last_end_s([seconds + plan.forecast.typical_setup_s for seconds in test_s], plan.goal.at_once)
        return self.needed_s(plan) + setup_left_out_s - typical_s


def _least_budget_s(plan: StepPlan) -> int:
    if plan.count_only:
        # A step that shards itself has another forecast for each count, and a rung keeps only the figures.
        plan = plan_count(plan.step, plan.evidence, replace(plan.goal, shards=plan.count))
    problem, assignment = plan.problem, plan.assignment
    assert problem and assignment

    def passes(budget_s: int) -> bool:
        return not evaluate(problem, replace(plan.goal, budget_s=budget_s), assignment.shards, assignment.claims).failed

    # No budget under this one passes the slow set-up gate.
    slow_wall_s = evaluate(problem, plan.goal, assignment.shards, assignment.claims).tail_wall_s or 0.0
    passing = max(math.ceil(round(slow_wall_s / (1 - plan.goal.margin), 3)), 1)
    failing = passing - 1
    step_s = passing // 16 + 1
    while passing < MAX_SECONDS and not passes(passing):
        failing, passing, step_s = passing, passing + step_s, step_s * 2
    while passing - failing > 1:
        middle = (failing + passing) // 2
        if passes(middle):
            passing = middle
        else:
            failing = middle
    return passing
