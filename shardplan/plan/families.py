"""Plans and writes together the steps that share a count. No other module here knows what a mirror is.

A mirror runs a step again on other hardware. It takes that step's count, and often its commands and their guards too.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardplan.commands import obstacle_to_planning
from shardplan.history import gather
from shardplan.model import Obstacle, Step
from shardplan.plan.baseline import gain_over_the_baseline, with_any_loss
from shardplan.plan.cutting import by_stand_in_times
from shardplan.plan.explain import explained, what_binds
from shardplan.plan.goals import Options, WriteOptions, goal_for, is_named
from shardplan.plan.packing import Assignment, Choice, Goal, Variant, choose, evaluate, with_owners
from shardplan.plan.step_plan import StepPlan, Unit, status_of
from shardplan.plan.steps import at_another_count, plan_step, refused_if_unsafe
from shardplan.plan.suite import Suite
from shardplan.plan.walls import plan_count
from shardplan.quantities import plural

Family = list[StepPlan]  # A step's plan, and then those of the steps that take its count.

# A mirror that runs its step's guards may need a few more shards than it would alone, since they are not its own best.
_MOST_EXTRA_SHARDS = 2
_OWN_COUNT_HINT = "if the generator accepts mirror.amd.parallelism, set mirror_parallelism: true"


class FamilyPlanner:
    def __init__(self, suites: Sequence[Suite], options: Options) -> None:
        """The step's own suite comes first."""
        self.suites = suites
        self.options = options
        self._alone: dict[Step, StepPlan] = {}  # The plan that a mirror would have, where its step's count is too low.

    def plan(self, goal: Goal) -> Family:
        family = self._around(self._on_its_own(self.suites[0], goal))
        if not any(plan.count_only for plan in family):
            family = self._with_enough_shards(family)
        return list(map(explained, family, self.suites))

    def at_count(self, head: StepPlan, count: int) -> Family:
        """With the step's units on another count."""
        return list(map(explained, self._around(at_another_count(self.suites[0], head, count)), self.suites))

    def _on_its_own(self, suite: Suite, goal: Goal) -> StepPlan:
        step = suite.step
        has_other_shards = step.count > 1 and any(command.foreign_flags for command in step.tests)
        is_asked_for = step.settings.shards_itself or is_named(step, self.options.steps)
        if goal.shards == 1 and has_other_shards and not is_asked_for:
            why = f"its {step.count} shards are not shardplan's, so they stay; --step {step.key} takes them off"
            return StepPlan(step, goal, suite.evidence).refused(why)
        return plan_step(suite, goal, fresh=self.options.fresh)

    def _around(self, head: StepPlan) -> Family:
        """A refusal of one member also holds for those that share its count."""
        mirrors = [self._mirror(suite, head) for suite in self.suites[1:]]
        if head.smaller:
            mirrors = [replace(mirror, mirrors_a_smaller_job=True) for mirror in mirrors]
        mirrors = list(map(refused_if_unsafe, mirrors))
        head = refused_if_unsafe(head)
        refused = [mirror for mirror in mirrors if mirror.status == "refused" and not _has_own_shards(mirror.step)]
        if refused and head.status != "refused" and head.is_sharded:
            head = head.refused(f"its mirror {refused[0].step.key} would inherit the count, but {refused[0].reason}")
        family = [head]
        for mirror in mirrors:
            if head.status == "refused" and mirror.follows and mirror.status != "refused":
                mirror = mirror.refused(f"it takes its count from {head.step.key}, which is refused")
            family.append(mirror)
        return family

    def _mirror(self, suite: Suite, head: StepPlan) -> StepPlan:
        mirror = suite.step
        goal = head.goal if head.goal.is_upkeep else goal_for(mirror, self.options)
        if goal.is_upkeep and not mirror.inherits_count:
            goal = replace(goal, shards=mirror.count)
        if head.count_only or mirror.settings.shards_itself:
            return _that_shards_itself(suite, goal, head)
        if goal.budget_s is None or (self._has_own_budget(head.step) and not self._has_own_budget(mirror)):
            goal = replace(goal, budget_s=head.goal.budget_s)

        has_times = suite.evidence.has_times
        may_have_own_count = mirror.settings.mirror_parallelism or head.step.settings.mirror_parallelism
        if mirror.inherits_commands:
            plan = _with_inherited_commands(suite, goal, head)
        elif _has_own_shards(mirror) or (may_have_own_count and mirror.needs_index and (goal.shards or has_times)):
            return self._on_its_own(suite, goal)
        else:
            plan = self._with_own_commands(suite, replace(goal, shards=head.count), head)

        if plan.status != "refused" and goal.shards is None and not has_times:
            choice = plan.choice if head.choice else None
            return replace(plan, follows=head.step, status="no_history", reason=None, choice=choice)
        reason = plan.reason
        if plan.choice and not plan.choice.fits and plan.choice.binds not in ("unit", "set-up"):
            reason = f"it inherits {head.step.key}'s count of {head.count}, which does not fit its own times"
        return replace(plan, follows=head.step, reason=reason)

    def _has_own_budget(self, step: Step) -> bool:
        return "budget" in step.settings.own or step.key in self.options.tried

    def _with_own_commands(self, suite: Suite, goal: Goal, head: StepPlan) -> StepPlan:
        alone = self._alone.get(suite.step)
        if alone and alone.choice and alone.status == "ok" and alone.count == goal.shards:
            return replace(alone, goal=goal)
        plan = plan_step(suite, goal, fresh=self.options.fresh)
        choice = plan.choice
        if choice and plan.problem and not suite.evidence.has_times and head.evidence.has_times:
            # The step's own times still say which of the mirror's commands are long, though they forecast nothing.
            borrowed = Suite(suite.step, gather(suite.step, head.evidence.records))
            problem = replace(borrowed.problem(plan.units), rules=plan.problem.rules)
            choice = by_stand_in_times(problem if self.options.fresh else suite.from_today(problem, plan.units), goal)
            plan = replace(plan, choice=choice)
        if not choice or plan.count >= head.count:
            return plan

        idle = head.count - plan.count
        shards = choice.assignment.shards + [[] for _ in range(idle)]
        assignment = with_owners(plan.problem, goal, shards) if plan.problem else Assignment(shards)
        choice = Choice(assignment, binds=choice.binds if assignment.failed else None)
        note = f"{idle} of its {head.count} inherited shards would run set-up alone; {_OWN_COUNT_HINT}"
        return replace(plan, status=status_of(choice), choice=choice, notes=(note,))

    def _with_enough_shards(self, family: Family) -> Family:
        """The family at the fewest shards that meet every budget, or else as it is, with what binds each mirror."""
        head = family[0]
        if not head.choice or head.goal.shards:
            return family
        alone = self._alone = {}
        for plan, suite in zip(family, self.suites, strict=True):
            if plan.follows and plan.status == "over_budget":
                alone[plan.step] = plan_step(suite, replace(plan.goal, shards=None), fresh=self.options.fresh)

        could_fit = [plan for plan in alone.values() if plan.status == "ok"]
        if could_fit and head.status == "ok":
            neediest = max(could_fit, key=lambda plan: plan.count)
            must_fit = {plan.step for plan in (head, *could_fit)}
            heads = (plan for plan in self._heads_to_try(head, neediest) if plan.status == "ok")
            for raised in map(self._around, heads):
                if all(plan.status == "ok" for plan in raised if plan.step in must_fit):
                    family = [_raised_for(neediest.step, raised[0], head), *raised[1:]]
                    break
        return [_with_what_binds(plan, alone.get(plan.step), family[0]) for plan in family]

    def _heads_to_try(self, head: StepPlan, mirror: StepPlan) -> Iterator[StepPlan]:
        """Plans for the step, by ascending count. `mirror` is the mirror's plan, were it alone."""
        suite = self.suites[0]
        fewest = max(head.count, mirror.count)
        for count in range(fewest, min(fewest + _MOST_EXTRA_SHARDS, head.goal.max_shards) + 1):
            if count > head.count:
                forced = plan_step(suite, replace(head.goal, shards=count), fresh=self.options.fresh)
                if forced.count == count:
                    yield replace(forced, goal=head.goal)
            if count == mirror.count and mirror.step.inherits_commands:
                same = _with_the_guards_of(mirror, suite, head.goal)
                if not suite.rules.not_allowed(same.units):
                    yield same
            if mirror.step.inherits_commands:
                yield from self._balanced_for_both(head, mirror, count)

    def _balanced_for_both(self, head: StepPlan, mirror: StepPlan, count: int) -> Iterator[StepPlan]:
        """Shards that are even by the times of each, as a matrix's are for each combination."""
        suite = self.suites[0]
        of_the_mirror = next(each for each in self.suites if each.step is mirror.step)
        finest = max(head, mirror, key=lambda plan: len(plan.units))
        units = same_units(finest, suite.step)
        if len(units) < count or suite.rules.not_allowed(units):
            return
        problem = replace(suite.problem(units), rules=suite.rules.over(units))
        places = np.arange(len(units))
        variants = [Variant(places), Variant(places, of_the_mirror.problem(same_units(finest, mirror.step)))]
        both = choose(replace(problem, variants=variants, sharing=None, sizes={}), replace(head.goal, shards=count))
        yield suite.plan(head.goal, units, problem, Choice(with_owners(problem, head.goal, both.assignment.shards)))


def _has_own_shards(mirror: Step) -> bool:
    """Its `parallelism` shows that the generator accepts one, so it is planned apart from its step."""
    return not mirror.inherits_count and not mirror.inherits_commands and mirror.needs_index


def same_units(plan: StepPlan, step: Step) -> list[Unit]:
    """The plan's units, in another step that has the same commands."""
    own_command = dict(zip(plan.step.tests, step.tests, strict=True))
    return [Unit(own_command[command], part) for command, part in plan.units]


def who_is(step: Step) -> str:
    """How a message about a family names one of its members."""
    return f"its mirror {step.key}" if step.parent else "it"


def _with_the_guards_of(other: StepPlan, suite: Suite, goal: Goal) -> StepPlan:
    assert other.assignment
    units = same_units(other, suite.step)
    problem = suite.problem(units, other.unit_seconds)
    shards, claims = other.assignment.shards, other.assignment.claims
    # A mirror's claims know nothing of sizes, so with those the step's jobs are all full-size.
    assignment = evaluate(problem, goal, shards, claims, () if claims else problem.smallest_sizes(shards))
    return suite.plan(goal, units, problem, Choice(assignment))


def _with_inherited_commands(suite: Suite, goal: Goal, head: StepPlan) -> StepPlan:
    """It runs its step's guards, so all that is left is to hold them against its own history."""
    if obstacle := obstacle_to_planning(suite.step, only_to_restore=goal.shards == 1):
        return StepPlan(suite.step, goal, suite.evidence).refused_for(obstacle)
    if head.assignment is None:
        reason = f"it runs the guards of {head.step.key}, which has no plan"
        return StepPlan(suite.step, goal, suite.evidence, "no_history", reason=reason)
    return _with_the_guards_of(head, suite, goal)


def _that_shards_itself(suite: Suite, goal: Goal, head: StepPlan) -> StepPlan:
    """For a family in which the step or this mirror does."""
    mirror = suite.step
    if not mirror.settings.shards_itself:
        why = f"it has commands of its own, beside a step that shards itself; set steps.{mirror.key}.shards_itself"
        return StepPlan(mirror, goal, suite.evidence).refused_for(Obstacle(mirror.line, why))
    if not mirror.inherits_count:
        return plan_count(mirror, suite.evidence, goal)
    inherited = replace(goal, shards=head.count, budget_s=goal.budget_s or head.goal.budget_s)
    return replace(plan_count(mirror, suite.evidence, inherited), follows=head.step)


def _raised_for(mirror: Step, raised: StepPlan, alone: StepPlan) -> StepPlan:
    if raised.count == alone.count:
        return raised.with_notes(f"its shards are balanced so that its mirror {mirror.key} meets its budget too")
    verdicts = dict.fromkeys(range(alone.count, raised.count), "its mirror would miss the budget")
    note = f"{plural(alone.count, 'shard')} would suit it, but its mirror {mirror.key} shares the count and needs more"
    return replace(raised, verdicts=verdicts).with_notes(note)


def _with_what_binds(plan: StepPlan, alone: StepPlan | None, head: StepPlan) -> StepPlan:
    if alone is None or plan.status != "over_budget":
        return plan
    if alone.status != "ok":
        return replace(plan, reason=alone.reason or what_binds(alone))
    why = f"it needs {plural(alone.count, 'shard')}, but it shares the count of {head.step.key}, "
    if head.status != "ok":
        return replace(plan, reason=why + "which misses its own budget")
    if plan.step.inherits_commands:
        return replace(plan, reason=why + "and no one set of guards meets both budgets")
    return replace(plan, reason=why + f"which cannot be split into that many; {_OWN_COUNT_HINT}")


def wanted_in_writing(family: Family, refusals: Mapping[Step, str], options: WriteOptions) -> Family:
    """Each plan marked as writable or not, on its own merits. `refusals` are the pipeline's."""
    marked: Family = []
    for plan in family:
        if plan.step in refusals:
            marked.append(plan.unwritable(refusals[plan.step]))
            continue
        is_wanted = plan.status == "ok" or (plan.status == "over_budget" and options.over_budget_too)
        if why := _why_it_would_be_worse(plan):
            marked.append(plan.unwritable(why))
            continue
        if plan.follows:
            # A mirror goes with its step. Alone, it can only be balanced anew at the count that it has.
            step = plan.step
            can_go_alone = step.needs_index and not step.inherits_commands and not step.jobs
            is_wanted = marked[0].writable or (is_wanted and can_go_alone and plan.count == step.count)
        marked.append(replace(plan, writable=is_wanted and bool(plan.choice) and plan.status != "refused"))
    return marked


def _why_it_would_be_worse(plan: StepPlan) -> str | None:
    """Shards that a step has without us give way only to a plan that reaches its goal."""
    step = plan.step
    if step.standing_goal or plan.count_only or not plan.assignment or plan.count >= step.count:
        return None
    if not any(command.foreign_flags for command in step.tests):
        return None
    if plan.status == "ok" and plan.count >= (plan.goal.shards or 0):
        return None
    return f"its own {step.count} shards stay, since the plan has only {plan.count}, and misses its goal"


def written_together(family: Family, options: WriteOptions) -> Family:
    """Takes back what cannot be written without the rest of the family, or without leave of its sharder."""
    owners = [plan.step.other_sharder for plan in family if plan.step.other_sharder]
    is_sharded = any(plan.is_sharded or plan.step.is_sharded for plan in family)
    if owners and is_sharded and not options.take_over:
        return [_held_back(plan, owners[0], options) for plan in family]
    if reason := _why_not_together(family):
        return [plan.unwritable(reason) if plan.writable else plan for plan in family]
    if owners and options.take_over and any(plan.writable for plan in family):
        return _taken_over_or_left(family, owners[0], options)
    return family


def _taken_over_or_left(family: Family, owner: str, options: WriteOptions) -> Family:
    written = [plan for plan in family if plan.writable]
    is_sharded = any(plan.is_sharded for plan in written)
    gain = gain_over_the_baseline(written) if is_sharded else None
    if gain:
        return [replace(plan, gain=gain) if plan.writable else plan for plan in family]
    # A step that is not split stays with its sharder, and our timeout would not suit that one's shards.
    stays_as_it_is = not is_sharded and not any(plan.step.is_sharded for plan in written)
    if not stays_as_it_is and not (options.only_where_better and any(plan.baseline for plan in written)):
        return [with_any_loss(plan) if plan.writable else plan for plan in family]
    reason = f"it stays with {owner}" + (", which does as well; --step KEY takes it over anyway" if is_sharded else "")
    return [replace(plan, writable=False, reason=plan.reason or reason) if plan.writable else plan for plan in family]


def _held_back(plan: StepPlan, owner: str, options: WriteOptions) -> StepPlan:
    """Another sharder's step may be planned, to compare the two. Only a request to write it is refused."""
    reason = f"{owner} owns it; pass --take-over to opt it out and write it"
    if plan.writable and options.is_asked_for:
        return plan.unwritable(reason)
    if plan.reason or not plan.assignment:
        return replace(plan, writable=False)
    return replace(plan, writable=False, reason=reason)


def _why_not_together(family: Family) -> str | None:
    head, *mirrors = family
    if head.writable and (head.step.jobs or (head.step.style == "jobs" and head.is_sharded)):
        for mirror in mirrors:
            if not mirror.writable:
                return f"its mirror {mirror.step.key} is a part of each named job, but {mirror.reason or 'has no plan'}"
    if head.writable and head.count != head.step.count:
        for mirror in mirrors:
            if mirror.step.inherits_count and not mirror.writable:
                return f"its mirror {mirror.step.key} would inherit the count, and has no plan to write"
    return None
