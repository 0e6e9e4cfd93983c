"""The cheapest budgets that the steps meet, and that add up to a given time along every path of the build."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from shardplan.build.fleet.graph import Timed
from shardplan.build.fleet.joint import plan_build
from shardplan.build.insights.budgets import confirm
from shardplan.build.insights.build import Build, Outcome
from shardplan.build.insights.curve import Priced, caps_to_try, cheapest_by, deadlines, fastest, fastest_within
from shardplan.build.insights.floors import Floor, climb, floors_of
from shardplan.build.insights.gates import GatedBuild
from shardplan.build.insights.ladder import Ladder
from shardplan.build.insights.progress import Track
from shardplan.plan import Options, OwnBudget, StepPlan

# Where jobs wait for one another's agents, the steps must aim at an earlier finish. This many are tried.
_DEADLINES = 12

_Search = Callable[[], Priced | None]


@dataclass(frozen=True)
class Reached:
    target_s: float
    outcome: Outcome  # Of a typical build.
    needed_s: float  # The least target that these plans meet.
    budgets: Mapping[str, OwnBudget]  # By step key. The other steps keep their settings.
    plans: Sequence[StepPlan]  # Of the steps whose settings change, with their mirrors.
    options: Options  # The flags that the plans also rest on.


@dataclass(frozen=True)
class OutOfReach:
    target_s: float
    floors: Sequence[Floor]  # Those that end the build too late. With none, it is waiting for agents that does.
    needed_s: float | None = None  # The least target that any counts were seen to meet.


def reach(typical: Build, ladders: Sequence[Ladder], target_s: float, track: Track) -> Reached | OutOfReach:
    """Every figure of the result comes from the planner's own plans for the budgets."""
    if not typical.placement.finish_s:
        return OutOfReach(target_s, [])  # No step has a time, so no finish can be promised.
    build = GatedBuild(typical)
    for ladder in ladders:
        ladder.move_to(build)
    climb(build, ladders, target_s, track)
    for search in _searches(build, ladders, target_s):
        found = _confirmed(build, ladders, search, target_s, track)
        if found and (reached := _as_settings(build, found, target_s)):
            return reached
    floors = [floor for floor in floors_of(build, ladders) if floor.finish_s > target_s]
    return OutOfReach(target_s, floors, _least_target_s(build, ladders))


def _least_target_s(build: GatedBuild, ladders: Sequence[Ladder]) -> float | None:
    found = [fastest(build, ladders), *(fastest_within(build, ladders, most) for most in caps_to_try(build, ladders))]
    allowed = [point for point in found if build.is_within_the_cap(point.outcome)]
    return min((build.finish_s(_timed(point)) for point in allowed), default=None)


def _searches(build: Build, ladders: Sequence[Ladder], target_s: float) -> Iterator[_Search]:
    """The cheapest come first."""
    for deadline_s in deadlines(build, ladders, target_s, _DEADLINES):
        yield partial(cheapest_by, build, ladders, deadline_s)
    for most_shards in caps_to_try(build, ladders):
        yield partial(fastest_within, build, ladders, most_shards)


def _confirmed(
    build: GatedBuild, ladders: Sequence[Ladder], search: _Search, target_s: float, track: Track
) -> Priced | None:
    """Searches again until every rung that it picks is one that the planner has made."""
    while found := search():
        if build.finish_s(_timed(found)) > target_s or not build.is_within_the_cap(found.outcome):
            return None
        only_packed = [pair for pair in zip(ladders, found.rungs, strict=True) if pair[1].budgets is None]
        if not only_packed:
            return found
        spare_s = _spare_s(build, found, target_s)
        for ladder, rung in track(only_packed, "Planning for the target"):
            confirm(build, ladder, rung, spare_s)
    return None


def _spare_s(build: GatedBuild, found: Priced, target_s: float) -> dict[int, float]:
    """Shares out what each path has left of the target, by the length of its parts."""
    spans = build.spans(_timed(found))
    through = build.network.longest_through(spans)
    return {part: span and span * max(target_s / through[part] - 1, 0.0) for part, span in spans.items()}


def _as_settings(build: GatedBuild, found: Priced, target_s: float) -> Reached | None:
    budgets: dict[str, OwnBudget] = {}
    plans: list[StepPlan] = []
    for rung in found.rungs:
        if rung.budgets:
            budgets.update(rung.budgets)
            plans += rung.timed.plans

    timed = _timed(found)
    outcome = found.outcome
    if budgets and (build.graph.fleet or build.max_gpus):
        # The counts are then chosen together, and may differ from those that each budget calls for alone.
        together = plan_build(build.graph.trying(budgets), build.max_gpus)
        timed = together.timed
        outcome = build.outcome(together.placement)
        changed = {plan.step for plan in plans}
        plans = [plan for plan in together.plans if plan.step in changed]
    needed_s = build.finish_s(timed)
    if needed_s > target_s or not build.is_within_the_cap(outcome):
        return None
    return Reached(target_s, outcome, needed_s, budgets, plans, build.graph.planner.options)


def _timed(point: Priced) -> list[Timed]:
    return [rung.timed for rung in point.rungs]
