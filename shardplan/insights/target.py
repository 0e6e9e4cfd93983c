"""The cheapest budgets with which the build ends by a given time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from shardplan.fleet.joint import plan_build
from shardplan.insights.budgets import confirm
from shardplan.insights.build import Build, Outcome
from shardplan.insights.curve import Priced, caps_to_try, cheapest_by, deadlines, fastest_within
from shardplan.insights.floors import Floor, floors_of
from shardplan.insights.ladder import Ladder
from shardplan.insights.progress import Track
from shardplan.model.options import OwnBudget
from shardplan.model.plan import StepPlan

# Where jobs wait for one another's agents, the steps must aim at an earlier finish. This many are tried.
_DEADLINES = 12

_Search = Callable[[], Priced | None]


@dataclass(frozen=True)
class Reached:
    target_s: float
    outcome: Outcome
    budgets: Mapping[str, OwnBudget]  # By step key. The other steps keep their settings.
    plans: Sequence[StepPlan]  # Of the steps whose settings change, with their mirrors.


@dataclass(frozen=True)
class OutOfReach:
    target_s: float
    floors: Sequence[Floor]  # Those that end the build too late. With none, it is waiting for agents that does.


def reach(build: Build, ladders: Sequence[Ladder], target_s: float, track: Track) -> Reached | OutOfReach:
    """Every figure of the result comes from the planner's own plans for the budgets."""
    if not build.placement.finish_s:
        return OutOfReach(target_s, [])  # No step has a time, so no finish can be promised.
    for search in _searches(build, ladders, target_s):
        found = _confirmed(build, ladders, search, target_s, track)
        if found and (reached := _as_settings(build, found, target_s)):
            return reached
    return OutOfReach(target_s, [floor for floor in floors_of(build, ladders) if floor.finish_s > target_s])


def _searches(build: Build, ladders: Sequence[Ladder], target_s: float) -> Iterator[_Search]:
    """The cheapest come first."""
    for deadline_s in deadlines(build, ladders, target_s, _DEADLINES):
        yield partial(cheapest_by, build, ladders, deadline_s)
    for most_shards in caps_to_try(build, ladders):
        yield partial(fastest_within, build, ladders, most_shards)


def _confirmed(
    build: Build, ladders: Sequence[Ladder], search: _Search, target_s: float, track: Track
) -> Priced | None:
    """Searches again until every rung that it picks is one that the planner has made."""
    while found := search():
        if not _is_in_time(build, found.outcome, target_s):
            return None
        only_packed = [pair for pair in zip(ladders, found.rungs, strict=True) if pair[1].budgets is None]
        if not only_packed:
            return found
        for ladder, rung in track(only_packed, "Planning for the target"):
            confirm(ladder, rung)
    return None


def _as_settings(build: Build, found: Priced, target_s: float) -> Reached | None:
    budgets: dict[str, OwnBudget] = {}
    plans: list[StepPlan] = []
    for rung in found.rungs:
        if rung.budgets:
            budgets.update(rung.budgets)
            plans += rung.timed.plans

    outcome = found.outcome
    if budgets and (build.graph.fleet or build.max_gpus):
        # The counts are then chosen together, and may differ from those that each budget calls for alone.
        together = plan_build(build.graph.trying(budgets), build.max_gpus)
        outcome = build.outcome(together.placement)
        changed = {plan.step for plan in plans}
        plans = [plan for plan in together.plans if plan.step in changed]
    if not _is_in_time(build, outcome, target_s):
        return None
    return Reached(target_s, outcome, budgets, plans)


def _is_in_time(build: Build, outcome: Outcome, target_s: float) -> bool:
    return round(outcome.finish_s, 3) <= target_s and build.is_within_the_cap(outcome)
