"""Plans all the steps of a build for the agents that exist."""

from dataclasses import replace
from statistics import median

from shardplan.build.fleet import candidates
from shardplan.build.fleet.build_plan import BuildPlan
from shardplan.build.fleet.candidates import Candidates, Family
from shardplan.build.fleet.capacity import Fleet
from shardplan.build.fleet.graph import BuildGraph
from shardplan.build.fleet.search import Search, Trial, with_pick
from shardplan.build.fleet.workload import usual_waits
from shardplan.model import Step
from shardplan.plan import Assignment, Planner, StepPlan, evaluate_with_waits
from shardplan.quantities import plural, show_time

# Each row of a step's sweep takes a dry run, so a build with more steps than this shows only the rows that matter.
_SWEPT_IN_FULL_UP_TO = 30


def plan_build(graph: BuildGraph, max_gpus: int | None, *, as_written: bool = False) -> BuildPlan:
    """The steps that are not planned take part as they are written."""
    planner = graph.planner
    fleet = graph.fleet
    to_plan = set() if as_written else set(planner.steps)
    all_candidates = []
    for head in planner.families:
        if head in to_plan:
            usual_wait_s = graph.work[graph.position[head]].usual_wait_s
            all_candidates.append(candidates.candidates_for(planner, head, usual_wait_s, fleet))
        else:
            all_candidates.append(candidates.as_written(planner, head))

    timed = [list(map(graph.timed, own.families)) for own in all_candidates]
    options = []
    for own, own_timed in zip(all_candidates, timed, strict=True):
        options.append([candidates.option_for(*pair, graph) for pair in zip(own.families, own_timed, strict=True)])
    search = Search(graph.work, options, graph.agents, max_gpus, graph.others.seconds)
    alone = [own.alone for own in all_candidates]
    best = search.best(alone)

    restater = _Restater(planner, search, best, graph.position, fleet)
    plans = []
    for at, own in enumerate(all_candidates):
        plans += restater.chosen_family(at, own)
    chosen = [own[pick] for own, pick in zip(timed, best.picks, strict=True)]
    return BuildPlan(plans, graph, chosen, best.placement, search.trial(alone).placement, max_gpus)


class _Restater:
    """Restates the chosen plans' figures with the waits that they would meet."""

    def __init__(
        self, planner: Planner, search: Search, best: Trial, position: dict[Step, int], fleet: Fleet | None
    ) -> None:
        self.search = search
        self.best = best
        self.position = position
        self.fleet = fleet
        self.usual_waits = usual_waits(planner.evidence)

    def chosen_family(self, at: int, own: Candidates) -> Family:
        chosen = self.best.picks[at]
        sweep = {}
        verdicts = {}
        for pick in self._picks_to_show(chosen, own):
            plan = own.families[pick][0]
            trial = self.best if pick == chosen else self.search.trial(with_pick(self.best.picks, at, pick))
            sweep[pick] = self._with_waits(plan, trial)
            if pick != chosen:
                verdicts[plan.count] = self._why_not(trial, sweep[pick])

        head, *mirrors = own.families[chosen]
        head = self._restated(head, sweep[chosen], [row for row in sweep.values() if row])
        head = replace(head, verdicts=verdicts)
        if chosen < own.alone:
            head = _with_fewer_explained(head, own.families[own.alone][0].count)
        return [head, *(self._restated(mirror, self._with_waits(mirror, self.best)) for mirror in mirrors)]

    def _picks_to_show(self, chosen: int, own: Candidates) -> list[int]:
        if len(self.search.options) <= _SWEPT_IN_FULL_UP_TO:
            return list(range(len(own.families)))
        return sorted({chosen, own.alone})

    def _restated(self, plan: StepPlan, waited: Assignment | None, sweep: list[Assignment] | None = None) -> StepPlan:
        if not waited or not plan.choice:
            return plan
        if waited.failed and not plan.choice.assignment.failed:
            reason = f"waiting for an agent binds: up to {show_time(waited.wait_s)}"
            plan = replace(plan, status="over_budget", reason=reason)
        assert plan.choice
        # The count that guards would need was found without the waits, so it is no fair comparison.
        choice = replace(
            plan.choice, assignment=waited, sweep=sweep or [waited], fits=not waited.failed, with_guards=None
        )
        return replace(plan, choice=choice, price_per_hour=self._price(plan))

    def _with_waits(self, plan: StepPlan, trial: Trial) -> Assignment | None:
        if not (plan.assignment and plan.problem and plan.problem.forecast):
            return None
        at = self.position[plan.step]
        usual = self.usual_waits[plan.step]
        usual_s = median(usual or [0.0])
        behind_own_jobs = {}
        for job in trial.placement.jobs:
            if job.step == at:
                behind_own_jobs[job.shard] = max(job.start_s - job.ready_s - usual_s, 0.0)
        own = [behind_own_jobs.get(shard, 0.0) for shard in range(plan.count)]
        return evaluate_with_waits(plan.problem, plan.goal, plan.assignment, usual, own)

    def _price(self, plan: StepPlan) -> float | None:
        queues = self.fleet.holding(plan.step, plan.evidence.records.name) if self.fleet else []
        return queues[0].cost_per_hour if queues else None

    def _why_not(self, trial: Trial, assignment: Assignment | None) -> str:
        """Why the search passed over the count that this trial has."""
        if trial.excess_gpus > self.best.excess_gpus:
            return "the build would pass --max-gpus"
        later = trial.placement.finish_s - self.best.placement.finish_s
        if later > 1:
            return f"the build would end {show_time(later)} later"
        if trial.missed <= self.best.missed:
            return "the build would end no sooner"
        if assignment and assignment.failed:
            return "it would miss the budget"
        return "other steps would miss their budgets"


def _with_fewer_explained(plan: StepPlan, count_alone: int) -> StepPlan:
    why = f"{plural(count_alone, 'shard')} would suit it alone, but {plan.verdicts[count_alone]}"
    if plan.status == "over_budget":
        return replace(plan, reason=why)
    if plan.status == "ok":
        return plan.with_notes(why)
    return plan
