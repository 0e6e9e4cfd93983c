"""Finds the budgets from which the planner itself makes a rung that was only packed."""

import math
from collections.abc import Iterator
from dataclasses import replace

from shardplan.insights.ladder import Ladder, Rung
from shardplan.model.job import MAX_SECONDS
from shardplan.model.options import OwnBudget
from shardplan.model.plan import StepPlan
from shardplan.packing.count import evaluate
from shardplan.planning.count_only import plan_count

# A budget is rounded up to one of these, the roundest first. A finer one is used where that lets fewer shards pass.
_ROUNDINGS_S = (60, 10, 1)
# The planner's own packing may be this much slower than the rung's, as it gives some evenness for a better chance.
_ABOUT_AS_FAST = 1.02


def confirm(ladder: Ladder, rung: Rung) -> None:
    """Replaces the rung with what the planner makes of the budgets that call for it. That may be no rung at all."""
    count = rung.count
    made: list[Rung] = []
    for budgets in _budgets_to_try(ladder, rung):
        planned = _planned(ladder, budgets)
        if planned and planned.count > count:
            # The planner prefers today's shards, and whole commands. A cap on the count overrules both.
            made.append(planned)
            planned = _planned(ladder, budgets, max_shards=count)
        if planned:
            made.append(planned)
            if all(span <= rung.offer.spans[part] * _ABOUT_AS_FAST for part, span in planned.offer.spans.items()):
                break
    ladder.replace_rung(rung, made)


def _budgets_to_try(ladder: Ladder, rung: Rung) -> Iterator[dict[str, OwnBudget]]:
    """With a fleet a budget also has to hold the wait for an agent, so the first ones leave room for that."""
    graph = ladder.build.graph
    timed = [plan for plan in rung.timed.plans if plan.assignment and plan.assignment.test_s]
    needed_s = {plan.step: _needed_budget_s(_with_its_forecast(plan)) for plan in timed}
    waits_s = {step: graph.work[graph.position[step]].usual_wait_s for step in needed_s}
    tried = []
    for with_wait in (True, False):
        for rounding_s in _ROUNDINGS_S:
            budgets = {}
            for step, seconds in needed_s.items():
                wanted_s = seconds + waits_s[step] if with_wait else seconds
                budgets[step.key] = OwnBudget(min(math.ceil(wanted_s / rounding_s) * rounding_s, MAX_SECONDS))
            if budgets not in tried:
                tried.append(budgets)
                yield budgets


def _with_its_forecast(plan: StepPlan) -> StepPlan:
    """A step that shards itself has another forecast for each count, and a rung keeps only the figures."""
    if not plan.count_only:
        return plan
    return plan_count(plan.step, plan.evidence, replace(plan.goal, shards=plan.count))


def _needed_budget_s(plan: StepPlan) -> int:
    """The least whole number of seconds at which the plan's assignment passes both gates."""
    assert plan.assignment and plan.assignment.test_s
    failing = int(max(plan.assignment.test_s))
    passing = failing + 1
    while passing < MAX_SECONDS and not _passes(plan, passing):
        failing, passing = passing, passing * 2
    while passing - failing > 1:
        middle = (failing + passing) // 2
        if _passes(plan, middle):
            passing = middle
        else:
            failing = middle
    return passing


def _passes(plan: StepPlan, budget_s: float) -> bool:
    assert plan.problem and plan.assignment
    return not evaluate(plan.problem, replace(plan.goal, budget_s=budget_s), plan.assignment.shards).failed


def _planned(ladder: Ladder, budgets: dict[str, OwnBudget], max_shards: int | None = None) -> Rung | None:
    """None unless the step meets its budget, since `balance --write` would then leave it as it is."""
    graph = ladder.build.graph
    own = replace(budgets[ladder.head.key], max_shards=max_shards)
    budgets = budgets | {ladder.head.key: own}
    family = graph.planner.trying(budgets).plan_family(ladder.head)
    head = family[0]
    if head.status != "ok" or not head.assignment:
        return None
    wait_s = graph.work[graph.position[ladder.head]].usual_wait_s
    if head.count < head.goal.max_shards and wait_s and not _passes(head, own.budget_s - wait_s):
        # Planning for a fleet would otherwise add shards, to make up for the wait.
        return _planned(ladder, budgets, max_shards=head.count)
    timed = graph.timed(family)
    return Rung(timed, ladder.build.offer(timed), budgets)
