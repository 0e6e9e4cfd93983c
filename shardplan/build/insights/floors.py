"""How fast each step can be made, and the floors that no count of shards gets past."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardplan.build.insights.build import Build
from shardplan.build.insights.cheapest import shortest_spans
from shardplan.build.insights.ladder import Ladder
from shardplan.build.insights.progress import Track
from shardplan.plan import StepPlan, explain
from shardplan.quantities import plural, show_time

FLOORS_FOUND = 5
"""Steps are split only as far as it takes to know this many of the highest floors."""

# The longest unit explains a wall if it is at least this share of the slowest shard's tests.
_MOST_OF_THE_SHARD = 0.8


@dataclass(frozen=True)
class Floor:
    step: str  # Its key.
    wall_s: float  # The step's wall at its fastest.
    finish_s: float  # The build cannot end before this while it has the step.
    why: str
    unit: str | None = None  # The unit that binds, if one does.


def climb(build: Build, ladders: Sequence[Ladder], target_s: float | None, track: Track) -> None:
    """Extends each ladder as high as can matter: a step need not be faster than other steps let the build be."""
    network = build.network
    others = build.other_offers()
    slowest = shortest_spans(others)
    for ladder in ladders:
        ladder.extend(dict.fromkeys(ladder.today.seconds, float("inf")))
        for part in ladder.today.seconds:
            slowest[part] = max(offer.spans[part] for offer in ladder.offers)
    through = network.longest_through(slowest)

    def slowest_path_s(ladder: Ladder) -> float:
        return max(through[part] for part in ladder.today.seconds)

    aim_s = _aim_s(build, ladders, target_s)
    to_climb = sorted((ladder for ladder in ladders if not ladder.is_complete), key=slowest_path_s, reverse=True)
    for ladder in track(to_climb, "Trying shard counts"):
        ladder.extend({part: aim_s - (through[part] - slowest[part]) for part in ladder.today.seconds})
        if ladder.is_complete:
            aim_s = _aim_s(build, ladders, target_s)


def floors_of(build: Build, ladders: Sequence[Ladder]) -> list[Floor]:
    """The parts that can go no faster. The one that holds the build up longest comes first."""
    graph = build.graph
    shortest = shortest_spans([*(ladder.offers for ladder in ladders), *build.other_offers()])
    through = build.network.longest_through(shortest)
    floors = []
    for part, seconds in graph.others.seconds.items():
        if any(seconds):
            floors.append(Floor(graph.work[part].key, max(seconds), through[part], "it has no test command here"))
    for ladder in ladders:
        if ladder.is_complete:
            floors += _floors_of_family(ladder, through)
    return sorted(floors, key=lambda floor: (-round(floor.finish_s, 3), -floor.wall_s))


def _aim_s(build: Build, ladders: Sequence[Ladder], target_s: float | None) -> float:
    """The finish below which nothing needs to be known, going by the floors that have been found so far."""
    spans = dict.fromkeys(range(len(build.graph.work)), 0.0)
    spans |= shortest_spans([*(ladder.offers for ladder in ladders if ladder.is_complete), *build.other_offers()])
    through = build.network.longest_through(spans)
    floors = sorted((through[part] for part, span in spans.items() if span), reverse=True)
    aim_s = floors[FLOORS_FOUND - 1] if len(floors) >= FLOORS_FOUND else 0.0
    return aim_s if target_s is None else min(aim_s, target_s)


def _floors_of_family(ladder: Ladder, through: Sequence[float]) -> list[Floor]:
    graph = ladder.build.graph
    floors = []
    for part in ladder.today.seconds:
        fastest = min(ladder.rungs, key=lambda rung: rung.offer.spans[part]).timed
        if not any(fastest.seconds[part]):
            continue
        plan = next((plan for plan in fastest.plans if graph.position[plan.step] == part), None)
        if plan is None:
            why, unit = "it runs once, after all of its step's shards", None
        elif ladder.refusal:
            why, unit = ladder.refusal, None
        else:
            why, unit = _what_binds(plan, ladder.head.key)
        floors.append(Floor(graph.work[part].key, max(fastest.seconds[part]), through[part], why, unit))
    return floors


def _what_binds(plan: StepPlan, head_key: str) -> tuple[str, str | None]:
    """Why the plan, which is the step's fastest, is no faster. With it comes the unit that binds, if one does."""
    if not (plan.assignment and plan.assignment.test_s and plan.forecast):
        return explain.missing_history(plan), None
    tests_s = max(plan.assignment.test_s)
    setup_s = plan.forecast.typical_setup_s
    longest = explain.floor(plan)
    if setup_s > tests_s:
        return f"set-up takes {show_time(setup_s)} on every shard", None
    if longest and longest.seconds >= _MOST_OF_THE_SHARD * tests_s:
        why = f"one unit takes {show_time(longest.seconds)}: `{longest.unit}`"
        unit = next(unit for unit in plan.units if unit.name == longest.unit)
        if explain.is_kept_whole(plan, unit):
            why += ", which is not under `split_within`"
        return why, longest.unit
    if plan.goal.at_once and plan.goal.at_once <= plan.count:
        return f"`concurrency: {plan.goal.at_once}` binds", None
    if plan.count >= plan.goal.max_shards:
        return f"`max_shards: {plan.goal.max_shards}` binds", None
    if plan.step.parent:
        return f"it takes its count from `{head_key}`, which stops at {plural(plan.count, 'shard')}", None
    if plan.problem and plan.problem.rules.together:
        return "a `together` rule binds", None
    return f"more than {plural(plan.count, 'shard')} would gain next to nothing", None
