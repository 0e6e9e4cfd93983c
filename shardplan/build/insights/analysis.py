"""Gathers all the insights into one build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardplan.build.fleet.graph import BuildGraph
from shardplan.build.insights.build import Build, Outcome
from shardplan.build.insights.curve import price_curve
from shardplan.build.insights.floors import FLOORS_FOUND, Floor, climb, floors_of
from shardplan.build.insights.ladder import Ladder
from shardplan.build.insights.long_pole import Link, long_pole
from shardplan.build.insights.progress import Track, quietly
from shardplan.build.insights.retries import Retries, retries_of
from shardplan.build.insights.savings import Saving, savings_of
from shardplan.build.insights.slower import Slower, find_slowdowns
from shardplan.build.insights.target import OutOfReach, Reached, reach


@dataclass(frozen=True)
class Gaps:
    """What the figures leave out, by step key."""

    untimed: Sequence[str]  # They have no history, and count as taking no time.
    unknown_keys: Sequence[str]  # Some step waits for them, but neither a pipeline nor the history has them.
    optional: Sequence[str]
    sharded_elsewhere: Sequence[str]  # They last ran on more shards than they have here.
    outside_the_fleet: Sequence[str]  # No agent of the fleet can hold them, so they never wait for one.


@dataclass(frozen=True)
class Insights:
    today: Outcome
    is_planned: bool  # False means that it is about the steps as they are checked in.
    long_pole: Sequence[Link]
    slower: Slower
    savings: Sequence[Saving]
    floors: Sequence[Floor]
    retries: Sequence[Retries]
    curve: Sequence[Outcome]
    gaps: Gaps
    max_gpus: int | None = None
    target: Reached | OutOfReach | None = None


def analyse(build: Build, target_s: float | None = None, track: Track = quietly) -> Insights:
    ladders = [Ladder(build, today) for today in build.today]
    climb(build, ladders, target_s, track)
    insights = Insights(
        today=build.outcome(build.placement),
        is_planned=any(plan.planned and plan.assignment for timed in build.today for plan in timed.plans),
        long_pole=long_pole(build),
        slower=_slower(build.graph),
        savings=savings_of(build, track),
        floors=floors_of(build, ladders)[:FLOORS_FOUND],
        retries=retries_of(build.graph),
        curve=price_curve(build, ladders),
        gaps=_gaps(build),
        max_gpus=build.max_gpus,
    )
    if not target_s:
        return insights
    # This comes last, since it changes the ladders.
    return replace(insights, target=reach(build, ladders, target_s, track))


def _slower(graph: BuildGraph) -> Slower:
    """Every step that runs is looked at, even with `--step`, since a slow day shows across steps."""
    planner = graph.planner
    evidence = {step: planner.evidence[step] for step in graph.steps if step not in graph.left_out}
    slower = find_slowdowns(evidence, graph.jobs_of_others)
    if not planner.options.steps:
        return slower
    keys = {step.key for step in planner.steps}
    return replace(
        slower,
        slowdowns=tuple(slowdown for slowdown in slower.slowdowns if slowdown.step in keys),
        judged_steps=tuple(key for key in slower.judged_steps if key in keys),
        thin_steps=tuple(key for key in slower.thin_steps if key in keys),
    )


def _gaps(build: Build) -> Gaps:
    graph = build.graph
    untimed = graph.untimed(build.today)
    unknown_keys = [key for key in graph.in_no_file if key in untimed]
    sharded_elsewhere = []
    outside_the_fleet = []
    for timed in build.today:
        for plan in timed.plans:
            at = graph.position[plan.step]
            jobs = len(timed.seconds[at])
            if not plan.planned and 0 < jobs < plan.evidence.attempts.latest_count:
                sharded_elsewhere.append(plan.step.key)
            if jobs and graph.fleet and not graph.work[at].queues:
                outside_the_fleet.append(plan.step.key)
    return Gaps(
        untimed=[key for key in untimed if key not in unknown_keys],
        unknown_keys=unknown_keys,
        optional=[step.key for step in graph.steps if step in graph.left_out],
        sharded_elsewhere=sharded_elsewhere,
        outside_the_fleet=outside_the_fleet,
    )
