"""The ways in which one step, with its mirrors, could run: from few shards and slow to many and fast."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from shardplan.build.fleet.graph import Timed
from shardplan.build.insights.build import Build
from shardplan.build.insights.cheapest import Offer
from shardplan.build.insights.splitting import Splitter, is_faster
from shardplan.commands import obstacle_to_planning, works_as_one_job
from shardplan.model import Command, Step
from shardplan.plan import (
    Assignment,
    OwnBudget,
    StepPlan,
    goal_for,
    irreplaceable_sharding,
    only_choice,
    refused_if_unsafe,
)


@dataclass(frozen=True, eq=False)
class Rung:
    timed: Timed
    offer: Offer
    # The settings, by step key, from which the planner made these very plans. None where they were only packed.
    budgets: Mapping[str, OwnBudget] | None = None

    @property
    def count(self) -> int:
        return self.timed.plans[0].count


class Ladder:
    """Its first rung is the family as it is today, which needs no settings. The others are made when asked for."""

    def __init__(self, build: Build, today: Timed) -> None:
        self.build = build
        self.today = today
        self.head = today.plans[0].step
        self.rungs = [Rung(today, build.offer(today), budgets={})]
        self._planner = build.graph.planner
        self._enough_s: Mapping[int, float] = {}
        self._safe_cuts: set[tuple[Step, tuple[Command, ...]]] = set()
        self.refusal = self._why_fixed()  # Why it cannot go faster than its last rung, where that is not its times.
        self.is_complete = bool(self.refusal)
        self._families = self._faster_families()

    @property
    def offers(self) -> list[Offer]:
        return [rung.offer for rung in self.rungs]

    def extend(self, enough_s: Mapping[int, float]) -> None:
        """Adds rungs until each part takes no longer than is enough for it, or the family can go no faster."""
        self._enough_s = enough_s
        # A step that is sharded today may have cheaper rungs that are fast enough too, so today's does not count.
        is_sharded = self.today.plans[0].count > 1
        while not self.is_complete and not any(map(self._is_fast_enough, self.rungs[1:] if is_sharded else self.rungs)):
            family = next(self._families, None)
            if family is None:
                self.is_complete = True
            elif is_sharded or family[0].count > 1:
                timed = self.build.graph.timed(family)
                self.rungs.append(Rung(timed, self.build.offer(timed)))

    def move_to(self, build: Build) -> None:
        """From here on, its rungs take as long as this build says."""
        self.build = build
        self.rungs = [replace(rung, offer=build.offer(rung.timed)) for rung in self.rungs]
        head = self.today.plans[0]
        if head.planned and head.status == "over_budget" and not self.refusal:
            # `balance --write` would not write today's plan, so it needs a budget like any other.
            self.rungs[0] = replace(self.rungs[0], budgets=None)

    def replace_rung(self, old: Rung, new: list[Rung]) -> None:
        """The new ones may be slower, and then the ladder must go on."""
        self.rungs.remove(old)
        self.rungs += new
        self.extend(self._enough_s)
        if not self.rungs:
            self.rungs = [Rung(self.today, self.build.offer(self.today), budgets={})]

    def _is_fast_enough(self, rung: Rung) -> bool:
        return all(span <= self._enough_s[part] for part, span in rung.offer.spans.items() if span)

    def _why_fixed(self) -> str:
        planner = self._planner
        head = self.today.plans[0]
        if self.head not in planner.steps:
            return "`--step` does not name it"
        if planner.options.shards:
            return "`--shards` fixes its count"
        if all(plan.step in self.build.graph.left_out for plan in self.today.plans):
            return "it is optional"
        if self.head.settings.shards_itself:
            return ""
        if not self.head.tests:
            return "it has no test command"
        for plan in self.today.plans:
            step = plan.step
            if obstacle := obstacle_to_planning(step) or irreplaceable_sharding(planner.problems(step), plan.goal):
                return self._refused(step, f"{step.path}:{obstacle.line}: {obstacle.why}")
        if head.evidence.is_from_walls or not head.evidence.has_times:
            return head.evidence.records.problem or "its tests have no times, which sharding needs"
        return ""

    def _refused(self, step: Step, reason: str | None) -> str:
        who = "it" if step is self.head else f"its mirror {step.key}"
        return f"{who} is refused: {reason}"

    def _faster_families(self) -> Iterator[list[StepPlan]]:
        if any(plan.step.settings.shards_itself for plan in self.today.plans):
            yield from self._counted_families()
            return
        head, *mirrors = map(self._splitter, self.today.plans)
        for family in _split_together(head, mirrors):
            if not all(map(self._is_safe, family)):
                return
            yield family

    def _counted_families(self) -> Iterator[list[StepPlan]]:
        """A step that shards itself has only its count to change. One plan holds the forecasts of all lower counts."""
        goal = goal_for(self.head, self._planner.options)
        family = self._planner.plan_family(self.head, replace(goal, budget_s=None, shards=goal.max_shards))
        for plan in family:
            if plan.status == "refused":
                self.refusal = self._refused(plan.step, plan.reason)
                return
        head = family[0]
        if not (head.choice and head.choice.assignment.test_s):
            self.refusal = "no build has a wall for each of its shards"
            return
        fewest = 1 if works_as_one_job(self.head) else 2
        for assignment in head.choice.sweep:
            if fewest <= len(assignment.shards) <= goal.max_shards:
                yield [_at_swept_count(plan, len(assignment.shards)) for plan in family]

    def _splitter(self, plan: StepPlan) -> Splitter:
        return Splitter(self._planner.problems(plan.step), goal_for(plan.step, self._planner.options), plan)

    def _is_safe(self, plan: StepPlan) -> bool:
        """The answer depends only on which commands are cut, so it is worked out once for each such set."""
        cuts = (plan.step, tuple(plan.cut))
        if plan.count == 1 or cuts in self._safe_cuts:
            return True
        checked = refused_if_unsafe(plan)
        if checked.status == "refused":
            self.refusal = self._refused(plan.step, checked.reason)
            return False
        self._safe_cuts.add(cuts)
        return True


def _split_together(head: Splitter, mirrors: list[Splitter]) -> Iterator[list[StepPlan]]:
    """Once the step can go no faster, the count still rises for as long as a mirror gains by it."""
    latest: list[StepPlan] = []
    for plan in head.faster_and_faster():
        latest = [plan, *(_mirror_plan(mirror, plan) for mirror in mirrors)]
        yield latest
    while mirrors and latest[0].count < min(head.goal.max_shards, head.goal.at_once or head.goal.max_shards):
        plan = head.at_count(latest[0].count + 1)
        if plan.assignment and not all(plan.assignment.shards):
            return  # The planner gives the step itself no idle shard.
        family = [plan, *(_mirror_plan(mirror, plan) for mirror in mirrors)]
        if not any(map(is_faster, family[1:], latest[1:])):
            return
        latest = family
        yield latest


def _mirror_plan(mirror: Splitter, parent: StepPlan) -> StepPlan:
    problems = mirror.problems
    if not problems.evidence.has_times:
        return StepPlan(problems.step, mirror.goal, problems.evidence, choice=only_choice(_blank(parent.count)))
    if problems.step.inherits_commands:
        return mirror.with_the_guards_of(parent)
    return mirror.at_count(parent.count)


def _at_swept_count(plan: StepPlan, count: int) -> StepPlan:
    sweep = plan.choice.sweep if plan.choice else []
    swept = next((assignment for assignment in sweep if len(assignment.shards) == count), _blank(count))
    return replace(plan, choice=only_choice(swept))


def _blank(count: int) -> Assignment:
    return Assignment([[] for _ in range(count)])
