"""The counts that the joint search may choose among, for one step and its mirrors."""

from dataclasses import dataclass, replace

from shardplan.build.fleet.capacity import Fleet
from shardplan.build.fleet.graph import BuildGraph, Timed
from shardplan.build.fleet.search import Option
from shardplan.model import Step
from shardplan.plan import Planner, StepPlan

Family = list[StepPlan]  # A step's plan, and then its mirrors'.

# Each job costs this much more than its time, so that of two counts that cost the same the lower wins.
_TIE_BREAK_S = 1e-3


@dataclass(frozen=True)
class Candidates:
    families: list[Family]  # One for each count, ascending.
    alone: int = 0  # Which of them planning the step alone gives.


def as_written(planner: Planner, step: Step) -> Candidates:
    return Candidates([[planner.as_written(member) for member in planner.families[step]]])


def candidates_for(planner: Planner, step: Step, usual_wait_s: float, fleet: Fleet | None) -> Candidates:
    alone = planner.plan_family(step)
    if fleet:
        alone = [_refused_if_homeless(plan, fleet) for plan in alone]
    head = alone[0]
    if head.status == "refused":
        return Candidates([[_refused_with(plan, step) for plan in alone]])
    if not head.choice or not head.unit_seconds or head.goal.shards or not head.goal.budget_s:
        return Candidates([alone])
    fewer = []
    for count in _swept_counts(head):
        if count < head.count:
            family = planner.family_at(head, count)
            if family[0].status != "refused":
                fewer.append(family)
    return Candidates([*fewer, alone, *_making_up_for_the_wait(planner, head, usual_wait_s)], alone=len(fewer))


def option_for(family: Family, timed: Timed, graph: BuildGraph) -> Option:
    """The family as the plain numbers that the search takes."""
    cost = 0.0
    for at, seconds in timed.seconds.items():
        cost += (sum(seconds) + len(seconds) * _TIE_BREAK_S) * max(graph.work[at].gpus, 1)
    slack = {}
    for plan in family:
        at = graph.position[plan.step]
        waits = _affordable_waits(plan, graph.work[at].usual_wait_s)
        if waits and len(waits) == len(timed.seconds[at]):
            slack[at] = waits
    return Option(timed.seconds, slack, cost)


def _refused_if_homeless(plan: StepPlan, fleet: Fleet) -> StepPlan:
    why = fleet.why_not(plan.step, plan.evidence.records.name)
    if why and plan.status != "refused":
        return plan.unwritable(why)
    return plan


def _refused_with(plan: StepPlan, head: Step) -> StepPlan:
    if plan.status == "refused" and plan.reason:
        return plan.refused(plan.reason)
    return plan.refused(f"it goes with {head.key}, which is refused")


def _swept_counts(plan: StepPlan) -> list[int]:
    if plan.choice is None:
        return []
    return [len(assignment.shards) for assignment in plan.choice.sweep]


def _making_up_for_the_wait(planner: Planner, plan: StepPlan, usual_wait_s: float) -> list[Family]:
    """The higher counts, up to the one that meets the budget even after the queue's usual wait."""
    goal = plan.goal
    if not goal.budget_s or not 0 < usual_wait_s < goal.budget_s:
        return []
    hurried = planner.plan_family(plan.step, replace(goal, budget_s=goal.budget_s - usual_wait_s))[0]
    hurried = replace(hurried, goal=goal)
    counts = [count for count in _swept_counts(hurried) if plan.count < count <= hurried.count]
    return [planner.family_at(hurried, count) for count in counts]


def _affordable_waits(plan: StepPlan, usual_wait_s: float) -> list[float]:
    """How long each shard may wait behind the build's other jobs and still meet the budget."""
    assignment = plan.assignment
    if not assignment or not assignment.test_s or assignment.tail_wall_s is None or not plan.goal.budget_s:
        return []
    if assignment.failed:
        return [-1.0] * len(assignment.test_s)
    if assignment.claims:
        # The others make up for one late shard, but not for all of them. So each may wait as long as all could.
        spare_s = plan.goal.budget_s * (1 - plan.goal.margin) - usual_wait_s - assignment.tail_wall_s
        return [spare_s] * plan.count
    slow_setup_s = assignment.tail_wall_s - max(assignment.test_s)
    room = plan.goal.budget_s * (1 - plan.goal.margin) - usual_wait_s - slow_setup_s
    return [room - tests for tests in assignment.test_s]
