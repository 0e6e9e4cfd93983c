"""Finds the budgets from which the planner itself makes a rung that was only packed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from shardplan.build.insights.gates import GatedBuild
from shardplan.build.insights.ladder import Ladder, Rung
from shardplan.model import MAX_SECONDS
from shardplan.plan import OwnBudget

# A budget is rounded down to the roundest of these that the rung still passes.
_ROUNDINGS_S = (60, 10, 1)


def confirm(build: GatedBuild, ladder: Ladder, rung: Rung, spare_s: Mapping[int, float]) -> None:
    """Replaces the rung with what the planner makes of the budgets that call for it. That may be no rung at all.

    `spare_s` is how much longer each part may take.
    """
    made: list[Rung] = []
    for budgets in _budgets_to_try(build, rung, spare_s):
        planned = _planned(build, ladder, budgets)
        if planned and planned.count > rung.count:
            # The planner prefers today's shards, and whole commands. A cap on the count overrules both.
            made.append(planned)
            planned = _planned(build, ladder, budgets, max_shards=rung.count)
        if planned:
            made.append(planned)
            spans = planned.offer.spans.items()
            is_in_time = all(span <= rung.offer.spans[part] + spare_s[part] for part, span in spans)
            if is_in_time and planned.count == rung.count:
                break
    ladder.replace_rung(rung, made)


def _budgets_to_try(build: GatedBuild, rung: Rung, spare_s: Mapping[int, float]) -> Iterator[dict[str, OwnBudget]]:
    """The widest come first, since they last longest. With a fleet a budget also has to hold the wait for an agent."""
    timed = [plan for plan in rung.timed.plans if plan.assignment and plan.assignment.test_s]
    tried = []
    for with_spare, with_wait in ((True, True), (False, True), (True, False), (False, False)):
        budgets = {}
        for plan in timed:
            part = build.graph.position[plan.step]
            least_s = build.needed_s(plan) + with_wait * build.graph.work[part].usual_wait_s
            budgets[plan.step.key] = OwnBudget(_roundest_s(least_s, least_s + with_spare * spare_s[part]))
        if budgets not in tried:
            tried.append(budgets)
            yield budgets


def _roundest_s(least_s: float, most_s: float) -> float:
    for rounding_s in _ROUNDINGS_S:
        rounded_s = round(most_s, 3) // rounding_s * rounding_s
        if rounded_s >= least_s:
            return min(rounded_s, MAX_SECONDS)
    return min(math.ceil(least_s), MAX_SECONDS)


def _planned(
    build: GatedBuild, ladder: Ladder, budgets: dict[str, OwnBudget], max_shards: int | None = None
) -> Rung | None:
    """None unless the step meets its budget, since `balance --write` would then leave it as it is."""
    graph = build.graph
    own = replace(budgets[ladder.head.key], max_shards=max_shards)
    budgets = budgets | {ladder.head.key: own}
    family = graph.planner.trying(budgets).plan_family(ladder.head)
    head = family[0]
    if head.status != "ok" or not head.assignment:
        return None
    wait_s = graph.work[graph.position[ladder.head]].usual_wait_s
    if head.count < head.goal.max_shards and wait_s and build.needed_s(head) > own.budget_s - wait_s:
        # Planning for a fleet would otherwise add shards, to make up for the wait.
        return _planned(build, ladder, budgets, max_shards=head.count)
    timed = graph.timed(family)
    return Rung(timed, build.offer(timed), budgets)
