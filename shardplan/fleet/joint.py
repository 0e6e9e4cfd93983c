"""Plans all the steps of a build for the agents that exist."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from shardplan.fleet.capacity import Fleet
from shardplan.fleet.placement import Placement, Work
from shardplan.fleet.search import Option, Search, Trial, with_pick
from shardplan.fleet.workload import job_seconds, usual_waits, work_of
from shardplan.model.assignment import Assignment
from shardplan.model.plan import StepPlan
from shardplan.model.step import Step
from shardplan.packing.count import evaluate_with_waits
from shardplan.planning.planner import Planner
from shardplan.quantities import plural, show_time

_SWEPT_IN_FULL_UP_TO = 30  # steps; each row of a sweep takes a dry run

Family = list[StepPlan]


@dataclass(frozen=True)
class BuildPlan:
    plans: list[StepPlan]  # of every step of the build, as `placement` numbers them
    work: list[Work]
    placement: Placement
    alone: Placement  # had each step been planned alone
    fleet: Fleet | None
    max_gpus: int | None

    @property
    def untimed(self) -> list[str]:
        return [plan.step.key for plan in self.plans if job_seconds(plan) is None]

    @property
    def over_cap(self) -> bool:
        return self.max_gpus is not None and self.placement.peak_gpus > self.max_gpus

    def gpu_minutes(self, placement: Placement) -> float:
        return sum((job.finish_s - job.start_s) * self.work[job.step].gpus for job in placement.jobs) / 60

    def cost(self, placement: Placement) -> float | None:
        """Of the jobs on queues that have a price."""
        prices = {
            q.name: q.cost_per_hour for q in (self.fleet.queues if self.fleet else []) if q.cost_per_hour is not None
        }
        costs = [
            (job.finish_s - job.start_s) / 3600 * prices[job.queue] for job in placement.jobs if job.queue in prices
        ]
        return sum(costs) if costs else None


def plan_build(planner: Planner, fleet: Fleet | None, max_gpus: int | None, *, as_written: bool = False) -> BuildPlan:
    """The steps that are not planned take part as they are written."""
    steps = list(planner.evidence)
    position = {step: at for at, step in enumerate(steps)}
    work = work_of(steps, planner.evidence, fleet)
    chosen = set() if as_written else set(planner.steps)
    candidates = [
        _candidates(planner, step, work[position[step]], fleet)
        if step in chosen
        else ([[planner.as_written(member) for member in (step, *step.mirrors)]], 0)
        for step in steps
        if not step.parent
    ]
    options = [[_option(planner, family, position, work) for family in families] for families, _ in candidates]
    search = Search(work, options, {queue.name: queue.agents for queue in fleet.queues} if fleet else {}, max_gpus)
    alone = [pick for _, pick in candidates]
    best = search.best(alone)
    finisher = _Finisher(planner, search, best, position, fleet)
    plans = [plan for at, (families, pick) in enumerate(candidates) for plan in finisher.family(at, families, pick)]
    return BuildPlan(plans, work, best.placement, search.trial(alone).placement, fleet, max_gpus)


def _candidates(planner: Planner, step: Step, work: Work, fleet: Fleet | None) -> tuple[list[Family], int]:
    """A family for each count that could serve, and which of them planning alone gives."""
    alone = planner.plan_family(step)
    for plan in alone if fleet else ():
        if fleet and (why := fleet.why_not(plan.step, plan.evidence.lane.name)) and plan.status != "refused":
            plan.refuse(why)
    head, goal = alone[0], alone[0].goal
    if head.status == "refused":
        for plan in alone:
            plan.refuse(
                plan.reason
                if plan.status == "refused" and plan.reason
                else f"it goes with {step.key}, which is refused"
            )
            plan.choice = None
    if not head.choice or not head.unit_seconds or goal.shards or not goal.budget_s:
        return [alone], 0
    families = [planner.family_at(head, len(o.shards)) for o in head.choice.sweep if len(o.shards) < head.count]
    families = [*(family for family in families if family[0].status != "refused"), alone]
    pick = len(families) - 1
    if 0 < work.usual_wait_s < goal.budget_s:
        hurried = planner.plan_family(step, replace(goal, budget_s=goal.budget_s - work.usual_wait_s))[0]
        hurried.goal = goal
        counts = [len(o.shards) for o in hurried.choice.sweep] if hurried.choice else []
        families += [planner.family_at(hurried, count) for count in counts if head.count < count <= hurried.count]
    return families, pick


def _option(planner: Planner, family: Family, position: dict[Step, int], work: Sequence[Work]) -> Option:
    seconds, slack, cost = {}, {}, 0.0
    for plan in family:
        at = position[plan.step]
        timed = plan if plan.assignment else planner.as_written(plan.step)
        seconds[at] = job_seconds(timed) or [0.0] * plan.count
        cost += (sum(seconds[at]) + len(seconds[at]) * 1e-3) * max(work[at].gpus, 1)
        assignment, budget = plan.assignment, plan.goal.budget_s
        if assignment and assignment.test_s and assignment.tail_wall_s is not None and budget:
            room = (
                budget * (1 - plan.goal.margin)
                - work[at].usual_wait_s
                - (assignment.tail_wall_s - max(assignment.test_s))
            )
            slack[at] = [-1.0 if assignment.failed else room - tests for tests in assignment.test_s]
    return Option(seconds, slack, cost)


class _Finisher:
    """Restates the chosen plans' figures with the waits that they would meet."""

    def __init__(
        self, planner: Planner, search: Search, best: Trial, position: dict[Step, int], fleet: Fleet | None
    ) -> None:
        self.search, self.best, self.position, self.fleet = search, best, position, fleet
        self.usual = usual_waits(planner.evidence)

    def family(self, at: int, families: list[Family], alone: int) -> Family:
        pick = self.best.picks[at]
        in_full = len(self.search.options) <= _SWEPT_IN_FULL_UP_TO
        picks = [other for other in range(len(families)) if in_full or other in (pick, alone)]
        trials = {
            other: self.search.trial(with_pick(self.best.picks, at, other)) if other != pick else self.best
            for other in picks
        }
        sweep = {other: self._waited(families[other][0], trial) for other, trial in trials.items()}
        for plan in families[pick]:
            waited = sweep[pick] if plan is families[pick][0] else self._waited(plan, self.best)
            if not waited or not plan.choice:
                continue
            was_fine = not plan.choice.assignment.failed
            rows = [row for row in sweep.values() if row] if plan is families[pick][0] else [waited]
            plan.choice = replace(plan.choice, assignment=waited, sweep=rows, fits=not waited.failed)
            plan.price_per_hour = self._price(plan)
            if waited.failed and was_fine:
                plan.status, plan.reason = (
                    "over_budget",
                    f"waiting for an agent binds: up to {show_time(waited.wait_s)}",
                )
        head = families[pick][0]
        for other, trial in trials.items():
            if other != pick:
                head.verdicts[families[other][0].count] = self._verdict(trial, sweep[other])
        if pick < alone:
            count = families[alone][0].count
            why = f"{plural(count, 'shard')} would suit it alone, but {head.verdicts[count]}"
            head.reason = why if head.status == "over_budget" else head.reason
            head.notes += [why] if head.status == "ok" else []
        return families[pick]

    def _waited(self, plan: StepPlan, trial: Trial) -> Assignment | None:
        if not (plan.assignment and plan.problem and plan.problem.forecast):
            return None
        at, usual = self.position[plan.step], self.usual[plan.step]
        own: dict[int, float] = defaultdict(float)
        for job in (job for job in trial.placement.jobs if job.step == at):
            own[job.shard] = max(job.start_s - job.ready_s - median(usual or [0.0]), 0.0)
        return evaluate_with_waits(
            plan.problem, plan.goal, plan.assignment, usual, [own[shard] for shard in range(plan.count)]
        )

    def _price(self, plan: StepPlan) -> float | None:
        queues = self.fleet.holding(plan.step, plan.evidence.lane.name) if self.fleet else []
        return queues[0].cost_per_hour if queues else None

    def _verdict(self, trial: Trial, assignment: Assignment | None) -> str:
        if trial.excess_gpus > self.best.excess_gpus:
            return "the build would pass --max-gpus"
        later = trial.placement.finish_s - self.best.placement.finish_s
        if later > 1:
            return f"the build would end {show_time(later)} later"
        if trial.missed > self.best.missed:
            return (
                "it would miss the budget"
                if assignment and assignment.failed
                else "other steps would miss their budgets"
            )
        return "the build would end no sooner"
