"""Plans all the steps of a build, and chooses their counts together where they compete for agents or GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardplan.build.model import ROUNDING_S, Build, DryRun, Option
from shardplan.build.search import Search
from shardplan.model import Step
from shardplan.plan import (
    Assignment,
    Family,
    StepPlan,
    affordable_waits,
    counts_to_try,
    figures_with_waits,
    plans_that_run,
    with_waits,
)
from shardplan.progress import track
from shardplan.quantities import plural, show_time

# Each row of a step's sweep takes a dry run, so a build with more steps than this shows only the rows that matter.
_SWEPT_IN_FULL_UP_TO = 30


@dataclass(frozen=True)
class BuildPlan:
    plans: list[StepPlan]  # Of every command step.
    placement: DryRun
    alone: DryRun  # What the build would do, had each step been planned alone.

    @property
    def asked_for(self) -> list[StepPlan]:
        """The plans of the steps that run, and that `--step` names if it is given."""
        build = self.placement.build
        steps = set(build.planner.steps) - build.left_out
        return [plan for plan in self.plans if plan.step in steps]

    @property
    def homeless(self) -> dict[Step, str]:
        """Each step that runs but that no agent of the fleet can hold, with the reason."""
        build = self.placement.build
        reasons = {}
        for plan in self.plans:
            why = _why_homeless(build, plan)
            if why and plan.step not in build.left_out:
                reasons[plan.step] = why
        return reasons

    @property
    def is_stuck(self) -> bool:
        """A step on a queue that the fleet does not list may well run. One that its queue cannot hold never will."""
        fleet = self.placement.build.fleet
        homeless = self.homeless
        for plan in self.plans:
            for gpus in set(plan.gpus_by_shard) if plan.step in homeless else ():
                job = plan.step.of_size(gpus), plan.evidence.queue_of(gpus)
                if fleet and fleet.serving(*job) and not fleet.holding(*job):
                    return True
        return False


def plan_build(build: Build, *, as_written: bool = False) -> BuildPlan:
    """The steps that are not planned take part as they are written."""
    planner = build.planner
    to_plan = set() if as_written else set(planner.steps)
    planned = []
    running = []
    # All that needs a step's history is done right after that is read, while it is still in memory.
    for head, steps in track(list(planner.families.items()), "Forecasting steps"):
        if build.left_out.issuperset(steps):
            family = [planner.blank(step) for step in steps]
        elif head in to_plan:
            family = _planned_alone(build, head)
        else:
            family = [planner.as_written(step) for step in steps]
        planned.append(family)
        running.append(plans_that_run(planner, family))

    alone = DryRun(build, [build.option(family) for family in running])
    if build.is_limited and to_plan:
        return _Together(alone, planned).plan()
    return BuildPlan([plan for family in planned for plan in family], alone, alone)


def _planned_alone(build: Build, head: Step) -> Family:
    """A step that no agent can hold is refused, and a refused head takes its whole family with it."""
    family = build.planner.plan_family(head)
    if not build.is_limited:
        return family
    for position, plan in enumerate(family):
        if plan.status != "refused" and (why := _why_homeless(build, plan)):
            family[position] = plan.unwritable(why)
    if family[0].status != "refused":
        return family
    refused = []
    for plan in family:
        own_reason = plan.reason if plan.status == "refused" else None
        refused.append(plan.refused(own_reason or f"it goes with {head.key}, which is refused"))
    return refused


def _why_homeless(build: Build, plan: StepPlan) -> str | None:
    for gpus in sorted(set(plan.gpus_by_shard), reverse=True):
        if why := build.fleet and build.fleet.why_not(plan.step.of_size(gpus), plan.evidence.queue_of(gpus)):
            return why if gpus == plan.step.gpus else f"for its jobs on {plural(gpus, 'GPU')}, {why}"
    return None


class _Together:
    """Searches from each step planned alone, and restates the chosen plans with the waits that they would meet."""

    def __init__(self, alone: DryRun, planned: Sequence[Family]) -> None:
        self.build = alone.build
        self.alone = alone
        self.family_of: dict[Option, Family] = {}
        # How long each job of each part may wait behind the build's others, and still meet its budget.
        self.affordable_s: dict[Option, dict[int, list[float]]] = {}
        self.options = [self._options(family, option) for family, option in zip(planned, alone.options, strict=True)]
        self.best = Search(alone, self.options, missed=self._missed).best()

    def plan(self) -> BuildPlan:
        plans = []
        for family in range(len(self.options)):
            plans += self._chosen(family)
        return BuildPlan(plans, self.best, self.alone)

    def _options(self, alone: Family, option_alone: Option) -> list[Option]:
        build = self.build
        usual_wait_s = build.part_of(alone[0].step).usual_wait_s
        options = []
        families = counts_to_try(build.planner, alone, usual_wait_s) if alone[0].planned else [alone]
        for family in families:
            option = option_alone if family is alone else build.option(family)
            options.append(option)
            self.family_of[option] = family
            self.affordable_s[option] = self._affordable_s(family, option)
        return options

    def _affordable_s(self, family: Family, option: Option) -> dict[int, list[float]]:
        """A step that has no budget, or whose jobs are not its plan's shards, never counts as missing one."""
        found = {}
        for plan in family:
            part = self.build.position[plan.step]
            waits = affordable_waits(
                plan, [self.build.parts[part].of_size(gpus).usual_wait_s for gpus in plan.gpus_by_shard]
            )
            if waits and len(waits) == len(option.seconds[part]):
                found[part] = waits
        return found

    def _missed(self, run: DryRun) -> int:
        """How many steps miss their budgets."""
        affordable_s = {}
        for option in run.options:
            affordable_s.update(self.affordable_s[option])
        missed = set()
        for job in run.jobs:
            waits = affordable_s.get(job.part)
            if waits and run.behind_s(job) > waits[job.shard % len(waits)] + ROUNDING_S:
                missed.add(job.part)
        return len(missed)

    def _chosen(self, family: int) -> Family:
        """Its first plan also says why each other count was passed over."""
        chosen = self.best.options[family]
        alone = self.alone.options[family]
        head, *rest = self.family_of[chosen]
        if not head.planned:
            return [head, *rest]

        sweep = {}
        verdicts = {}
        for option in self.options[family]:
            plan = self.family_of[option][0]
            if option is chosen:
                sweep[option] = self._figures(plan, self.best)
            elif option is alone or len(self.options) <= _SWEPT_IN_FULL_UP_TO:
                run = DryRun(self.build, self.best.options_with({family: option}))
                sweep[option] = self._figures(plan, run)
                verdicts[plan.count] = self._why_not(run, sweep[option])

        head = self._restated(head, sweep[chosen], list(sweep.values()))
        head = replace(head, verdicts=verdicts)
        if chosen.count < alone.count:
            why = f"{plural(alone.count, 'shard')} would suit it alone, but {verdicts[alone.count]}"
            if head.status == "over_budget":
                head = replace(head, reason=why)
            elif head.status == "ok":
                head = head.with_notes(why)
        return [head, *(self._restated(plan, self._figures(plan, self.best)) for plan in rest)]

    def _figures(self, plan: StepPlan, run: DryRun) -> Assignment | None:
        """The plan's figures with its queue's past waits, and with the time that this run keeps each shard waiting."""
        position = self.build.position[plan.step]
        part = run.parts[position]
        behind_s: dict[int, float] = {}
        for job in run.jobs:
            if job.part == position:
                shard = job.shard % plan.count  # A matrix has each shard once for each combination.
                behind_s[shard] = max(run.behind_s(job), behind_s.get(shard, 0.0))
        past_waits = [part.of_size(gpus).past_waits for gpus in plan.gpus_by_shard]
        return figures_with_waits(plan, past_waits, [behind_s.get(shard, 0.0) for shard in range(plan.count)])

    def _restated(self, plan: StepPlan, waited: Assignment | None, sweep: Sequence[Assignment | None] = ()) -> StepPlan:
        if not waited:
            return plan
        plan = with_waits(plan, waited, [row for row in sweep or [waited] if row])
        part = self.build.part_of(plan.step)
        prices = {gpus: self.build.price_per_hour(part.of_size(gpus)) for gpus in (plan.step.gpus, *part.smaller)}
        return replace(plan, prices_per_hour=prices)

    def _why_not(self, run: DryRun, waited: Assignment | None) -> str:
        """Why the search passed over the count that this run has."""
        if run.excess_gpus > self.best.excess_gpus:
            return "the build would pass --max-gpus"
        later_s = run.finish_s - self.best.finish_s
        if later_s > 1:
            return f"the build would end {show_time(later_s)} later"
        if self._missed(run) <= self._missed(self.best):
            return "the build would end no sooner"
        if waited and waited.failed:
            return "it would miss the budget"
        return "other steps would miss their budgets"
