"""The cheapest budgets that the steps meet, and that add up to a given time along every path of the build."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from shardplan.build import search
from shardplan.build.model import Build, DryRun, Option, Outcome
from shardplan.build.parts import Spans
from shardplan.build.planning import plan_build
from shardplan.build.speed import FamilyOptions, Floor, extend_all, floors_of, options_of
from shardplan.model import MAX_SECONDS, Step
from shardplan.plan import Options, OwnBudget, StepPlan, least_budget_s
from shardplan.progress import track

# Where jobs wait for one another's agents, the steps must aim at an earlier finish. This many are tried.
_DEADLINES = 12
# A budget is rounded down to the roundest of these that the plan still passes.
_ROUNDINGS_S = (60, 10, 1)

_Search = Callable[[], DryRun | None]


@dataclass(frozen=True)
class Reached:
    target_s: float
    outcome: Outcome  # Of a typical build.
    needed_s: float  # The least target that these plans meet.
    budgets: Mapping[str, OwnBudget]  # By step key. The other steps keep their settings.
    plans: Sequence[StepPlan]  # Of the families whose settings change.
    options: Options  # The flags that the plans also rest on.


@dataclass(frozen=True)
class OutOfReach:
    target_s: float
    floors: Sequence[Floor]  # Those that end the build too late. With none, it is waiting for agents that does.
    needed_s: float | None = None  # The least target that any counts were seen to meet.


def reach(today: DryRun, families: Sequence[FamilyOptions], target_s: float) -> Reached | OutOfReach:
    """Every figure of the result comes from the planner's own plans for the budgets. It changes `families`."""
    if not today.finish_s:
        return OutOfReach(target_s, [])  # No step has a time, so no finish can be promised.
    build = today.build
    for family in families:
        family.hold_to_budgets()
    extend_all(build, families, target_s)
    options = options_of(families)
    for find in _searches(build, options, target_s):
        run = _with_known_budgets(families, find, target_s)
        if run and (reached := _as_settings(run, target_s)):
            return reached

    soonest = [search.fastest(build, options)]
    if build.is_limited:
        soonest.append(search.quick_search(build, options).best())
    needed_s = min((run.needed_s for run in soonest if not run.over_cap), default=None)
    floors = [floor for floor in floors_of(build, families) if floor.finish_s > target_s]
    return OutOfReach(target_s, floors, needed_s)


def _searches(build: Build, options: search.Options, target_s: float) -> Iterator[_Search]:
    """The cheapest come first."""
    for deadline_s in search.deadlines(build, options, target_s, _DEADLINES):
        yield partial(search.cheapest_by, build, options, deadline_s)
    if build.is_limited and search.earliest_finish_s(build, options) <= target_s:
        yield lambda: search.quick_search(build, options, target_s).best()


def _meets(run: DryRun, target_s: float) -> bool:
    return run.needed_s <= target_s and not run.over_cap


def _with_known_budgets(families: Sequence[FamilyOptions], find: _Search, target_s: float) -> DryRun | None:
    """Searches again until every option that it picks is one that the planner has made, and not only packed."""
    while (run := find()) and _meets(run, target_s):
        packed = [pair for pair in zip(families, run.options, strict=True) if pair[1].budgets is None]
        if not packed:
            return run
        spare_s = _spare_s(run, target_s)
        for family, option in track(packed, "Planning for the target"):
            family.swap(option, _made_by_the_planner(run.build, option, spare_s))
    return None


def _spare_s(run: DryRun, target_s: float) -> Spans:
    """How much longer each part may take. What a path has left of the target goes to its parts by their lengths."""
    spans = run.spans
    through = run.paths.longest_through(spans)
    spare_s = dict.fromkeys(spans, 0.0)
    for part, span in spans.items():
        if span:
            spare_s[part] = span * max(target_s / through[part] - 1, 0.0)
    return spare_s


def _made_by_the_planner(build: Build, packed: Option, spare_s: Spans) -> list[Option]:
    """What the planner makes of the budgets that call for this option. That may be nothing at all."""
    head = packed.plans[0].step
    made = []
    for budgets in _budgets_to_try(build, packed, spare_s):
        option = _planned(build, head, budgets)
        if option and option.count > packed.count:
            # The planner prefers today's shards, and whole commands. A cap on the count overrules both.
            made.append(option)
            option = _planned(build, head, budgets, max_shards=packed.count)
        if option:
            made.append(option)
            spans = option.spans.items()
            is_in_time = all(span <= packed.spans[part] + spare_s[part] for part, span in spans)
            if is_in_time and option.count == packed.count:
                break
    return made


def _budgets_to_try(build: Build, option: Option, spare_s: Spans) -> Iterator[dict[str, OwnBudget]]:
    """The widest come first, since they last longest. With a fleet a budget also has to hold the wait for an agent."""
    timed = [plan for plan in option.plans if plan.assignment and plan.assignment.test_s]
    tried = []
    for with_spare, with_wait in ((True, True), (False, True), (True, False), (False, False)):
        budgets = {}
        for plan in timed:
            part = build.position[plan.step]
            least_s = least_budget_s(plan) + with_wait * build.parts[part].usual_wait_s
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


def _planned(build: Build, step: Step, budgets: dict[str, OwnBudget], max_shards: int | None = None) -> Option | None:
    """None unless the step meets its budget, since `balance --write` would then leave it as it is."""
    own = replace(budgets[step.key], max_shards=max_shards)
    budgets = budgets | {step.key: own}
    family = build.planner.trying(budgets).plan_family(step)
    head = family[0]
    if head.status != "ok" or not head.assignment:
        return None
    wait_s = build.part_of(step).usual_wait_s
    if head.count < head.goal.max_shards and wait_s and least_budget_s(head) > own.budget_s - wait_s:
        # Planning for a fleet would otherwise add shards, to make up for the wait.
        return _planned(build, step, budgets, max_shards=head.count)
    return replace(build.held_to_budgets(build.option(family)), budgets=budgets)


def _as_settings(run: DryRun, target_s: float) -> Reached | None:
    build = run.build
    budgets: dict[str, OwnBudget] = {}
    plans: list[StepPlan] = []
    for option in run.options:
        if option.budgets:
            budgets.update(option.budgets)
            plans += option.plans

    if budgets and build.is_limited:
        # The counts are then chosen together, and may differ from those that each budget calls for alone.
        together = plan_build(build.trying(budgets))
        run = DryRun(build, [build.held_to_budgets(option) for option in together.placement.options])
        changed = {plan.step for plan in plans}
        plans = [plan for plan in together.plans if plan.step in changed]
    if not _meets(run, target_s):
        return None
    return Reached(target_s, run.outcome, run.needed_s, budgets, plans, build.planner.options)
