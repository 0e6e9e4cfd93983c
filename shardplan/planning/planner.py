"""Plans every step: its goal, its units, its count, and its mirrors."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from shardplan.errors import InputError
from shardplan.forecast.observed import Observed, QueuePool, pool
from shardplan.history.evidence import Evidence, gather
from shardplan.history.lanes import History
from shardplan.model.assignment import Assignment
from shardplan.model.plan import Options, StepPlan, Unit
from shardplan.model.step import Step
from shardplan.packing.count import Choice, choose, evaluate
from shardplan.packing.problem import Goal
from shardplan.planning import explain
from shardplan.planning.cutting import Cutter, present_units
from shardplan.planning.problems import Problems, whole_units, written_shards
from shardplan.safety.obstacles import Obstacle, obstacle_to_planning, obstacle_to_sharding
from shardplan.schema import did_you_mean


def select(steps: Sequence[Step], keys: Sequence[str]) -> list[Step]:
    """The named steps, or all. A step and its mirrors share a count, so naming one takes them all."""
    by_name = {step.label: step for step in steps} | {step.key: step for step in steps}
    for key in keys:
        if key not in by_name:
            files = sorted({str(step.path) for step in steps})
            place = files[0] if len(files) == 1 else None
            raise InputError(f"no step {key!r}", place=place, hint=did_you_mean(key, (step.key for step in steps)))
    heads = {by_name[key].parent or by_name[key] for key in keys}
    return [step for step in steps if not keys or (step.parent or step) in heads]


def goal_for(step: Step, options: Options) -> Goal:
    """A step's own setting outranks a flag, unless `--step` names the step."""
    settings = step.settings
    named = step.key in options.steps or step.label in options.steps

    def pick(name: str, flag: float | None) -> float | None:
        setting: float | None = getattr(settings, name)
        return setting if flag is None or (name in step.settings.own and not named) else flag

    return Goal(
        pick("budget", options.budget_s),
        pick("confidence", options.confidence) or 0.0,
        pick("margin", options.margin) or 0.0,
        int(pick("max_shards", options.max_shards) or 1),
        options.shards,
        settings.budget_includes_setup,
    )


class Planner:
    def __init__(self, steps: Sequence[Step], history: History, options: Options, *, whole_build: bool = False) -> None:
        """`whole_build`: gather the evidence of the steps that are not planned too."""
        self.options = options
        self.steps = select(steps, options.steps)
        lanes = {step: history.lane_of(step) for step in steps}
        wanted = {lanes[step].name for step in self.steps} - {""}
        chosen = set(steps if whole_build else self.steps)
        self.evidence = {s: gather(s, lane) for s, lane in lanes.items() if s in chosen or lane.name in wanted}
        self._pools = _pools(self.evidence)

    def plan_all(self) -> list[StepPlan]:
        return [plan for step in self.steps if not step.parent for plan in self.plan_family(step)]

    def plan_family(self, step: Step, goal: Goal | None = None) -> list[StepPlan]:
        return self._with_mirrors(self._plan(step, goal or goal_for(step, self.options)))

    def family_at(self, plan: StepPlan, count: int) -> list[StepPlan]:
        """The same units on another count."""
        assert plan.problem and plan.choice
        other = StepPlan(plan.step, plan.goal, plan.evidence, units=plan.units, problem=plan.problem)
        swept = next(assignment for assignment in plan.choice.sweep if len(assignment.shards) == count)
        if plan.problem.present:
            other.choice = choose(plan.problem, dataclasses.replace(plan.goal, shards=count))
        else:
            other.choice = _fixed(evaluate(plan.problem, plan.goal, swept.shards))
        other.choice = dataclasses.replace(other.choice, binds=None)
        _conclude(other)
        return self._with_mirrors(other)

    def _with_mirrors(self, plan: StepPlan) -> list[StepPlan]:
        step = plan.step
        family = [plan, *(self._plan_mirror(mirror, plan) for mirror in step.mirrors)]
        for member in family:
            _refuse_if_unsafe(member)
        for mirror in family[1:]:
            if mirror.status == "refused" and plan.status != "refused" and plan.count > 1:
                plan.refuse(f"its mirror {mirror.step.key} would inherit the count, but {mirror.reason}")
                plan.choice = None
        for mirror in family[1:]:
            if plan.status == "refused" and mirror.follows and mirror.status != "refused":
                mirror.refuse(f"it takes its count from {step.key}, which is refused")
                mirror.choice = None
        owner = next((member.step for member in family if member.step.automatic_shard), None)
        for member in family if owner and not self.options.take_over else ():
            member.held_back = "vLLM's automatic_shard owns it; pass --take-over to opt it out and write it"
        return family

    def _plan(self, step: Step, goal: Goal) -> StepPlan:
        plan = StepPlan(step, goal, self.evidence[step])
        if (obstacle := obstacle_to_planning(step)) or (obstacle := self._unreplaceable(step, goal)):
            _refuse(plan, obstacle)
        elif goal.shards is None and goal.budget_s is None:
            plan.status, plan.reason = "no_history", "it has no budget; give --budget, or set one for it"
        elif goal.shards is None and not plan.evidence.has_times:
            plan.status, plan.reason = "no_history", explain.missing_history(plan)
        elif not step.tests:
            plan.choice, plan.reason = _fixed(Assignment([[]])), "it has no test command"
        else:
            self._choose(plan)
            _conclude(plan)
        return plan

    def as_written(self, step: Step) -> StepPlan:
        """The forecast for the step as it is checked in. It has no assignment unless each test has one shard."""
        plan = StepPlan(step, goal_for(step, self.options), self.evidence[step], planned=False)
        problems = self.problems(step)
        plan.units = present_units(problems, whole_units(step))
        shards = written_shards(step, plan.units)
        if shards is None or not plan.units or not plan.evidence.has_times:
            plan.status = "no_history"
            plan.reason = (
                "its guards do not give each test one shard" if shards is None else explain.missing_history(plan)
            )
            return plan
        plan.goal = dataclasses.replace(plan.goal, shards=step.count)
        plan.problem = problems.build(plan.units, fresh=True)
        plan.choice = _fixed(evaluate(plan.problem, plan.goal, shards))
        _conclude(plan)
        return plan

    def problems(self, step: Step) -> Problems:
        return Problems(step, self.evidence[step], self._pools.get(self.evidence[step].lane.name))

    def _unreplaceable(self, step: Step, goal: Goal) -> Obstacle | None:
        """Another plugin's sharding gives way only where we have the times to do as well."""
        for command in (command for command in step.tests if command.foreign_flags and goal.shards != 1):
            if not self.problems(step).parts[command].can_split:
                why = "already shards by the index; to replace that, import its per-file times and make it a plain call"
                return Obstacle(command.line, f"`{command.foreign_flags}` {why}")
        return None

    def _choose(self, plan: StepPlan) -> None:
        cutter = Cutter(self.problems(plan.step), plan.goal, fresh=self.options.fresh)
        try:
            best = cutter.best()
        except InputError as conflict:
            raise InputError(conflict.message, place=f"the rules of {plan.step.key}", hint=conflict.hint) from conflict
        plan.units, plan.problem, plan.choice = best.units, best.problem, best.choice
        plan.notes += [f"the rule for {pattern!r} matches no unit" for pattern in cutter.rules.unmatched(best.units)]

    def _plan_mirror(self, mirror: Step, parent: StepPlan) -> StepPlan:
        goal = goal_for(mirror, self.options)
        if goal.budget_s is None or ("budget" in parent.step.settings.own and "budget" not in mirror.settings.own):
            goal = dataclasses.replace(goal, budget_s=parent.goal.budget_s)
        own_count = mirror.settings.mirror_parallelism or parent.step.settings.mirror_parallelism
        if own_count and not mirror.inherits_commands and (goal.shards or self.evidence[mirror].has_times):
            return self._plan(mirror, goal)
        if mirror.inherits_commands:
            plan = self._plan_inheriting(mirror, goal, parent)
        else:
            plan = self._plan_at_count(mirror, dataclasses.replace(goal, shards=parent.count), parent)
        plan.follows = parent
        if plan.status != "refused" and self.options.shards is None and not plan.evidence.has_times:
            plan.status, plan.reason = "no_history", explain.missing_history(plan)
            plan.choice = plan.choice if parent.choice else None
        elif plan.status == "over_budget":
            plan.reason = f"it inherits {parent.step.key}'s count of {parent.count}, which does not fit its own times"
        return plan

    def _plan_inheriting(self, mirror: Step, goal: Goal, parent: StepPlan) -> StepPlan:
        """It runs its step's guards, so all that is left is to hold them against its own history."""
        plan = StepPlan(mirror, goal, self.evidence[mirror])
        if obstacle := obstacle_to_planning(mirror):
            _refuse(plan, obstacle)
        elif parent.assignment is None:
            plan.status, plan.reason = "no_history", f"it runs the guards of {parent.step.key}, which has no plan"
        else:
            own = dict(zip(parent.step.tests, mirror.tests, strict=True))
            plan.units = [Unit(own[unit.command], unit.part) for unit in parent.units]
            plan.problem = self.problems(mirror).build(plan.units, fresh=True, weights=parent.unit_seconds)
            plan.choice = _fixed(evaluate(plan.problem, goal, parent.assignment.shards))
            _conclude(plan)
        return plan

    def _plan_at_count(self, mirror: Step, goal: Goal, parent: StepPlan) -> StepPlan:
        plan = self._plan(mirror, goal)
        if not plan.choice:
            return plan
        if not plan.evidence.has_times and parent.evidence.has_times and plan.units:
            # The step's own times still say which of the mirror's commands are long.
            borrowed = Problems(mirror, gather(mirror, parent.evidence.lane))
            weighted = borrowed.build(
                plan.units, fresh=self.options.fresh, rules=plan.problem.rules if plan.problem else None
            )
            choice = choose(weighted, dataclasses.replace(goal, budget_s=None))
            plan.choice = dataclasses.replace(_fixed(Assignment(choice.assignment.shards)), moved=choice.moved)
        if idle := parent.count - plan.count:
            shards = plan.choice.assignment.shards + [[] for _ in range(idle)]
            plan.choice = _fixed(evaluate(plan.problem, goal, shards) if plan.problem else Assignment(shards))
            hint = "if the generator accepts mirror.amd.parallelism, set mirror_parallelism: true"
            plan.notes.append(f"{idle} of its {parent.count} inherited shards would run set-up alone; {hint}")
        return plan


def _pools(evidence: dict[Step, Evidence]) -> dict[str, QueuePool]:
    by_lane: dict[str, list[Observed]] = defaultdict(list)
    for step, known in evidence.items():
        if known.lane.name and (observed := Problems(step, known).observe(whole_units(step))):
            by_lane[known.lane.name].append(observed)
    return {lane: pool(steps) for lane, steps in by_lane.items()}


def _fixed(assignment: Assignment) -> Choice:
    return Choice(assignment, [assignment], not assignment.failed, None, [], False)


def _conclude(plan: StepPlan) -> None:
    if plan.choice and not plan.choice.fits:
        plan.status, plan.reason = "over_budget", explain.what_binds(plan)
    plan.notes += explain.gaps(plan) + explain.cuts(plan)


def _refuse(plan: StepPlan, obstacle: Obstacle) -> None:
    plan.refuse(f"{plan.step.path}:{obstacle.line}: {obstacle.why}")
    plan.choice = None


def _refuse_if_unsafe(plan: StepPlan) -> None:
    if plan.choice and plan.count > 1 and (obstacle := obstacle_to_sharding(plan.step)):
        _refuse(plan, obstacle)
