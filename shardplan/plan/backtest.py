"""Replays a history: plans each build from those before it, and holds the plan against what that build took."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardplan.history import History, build_positions
from shardplan.model import Job, Step
from shardplan.plan.goals import goal_for
from shardplan.plan.options import Options
from shardplan.plan.planner import Planner
from shardplan.plan.replay import Replay, replay
from shardplan.plan.step_plan import StepPlan


@dataclass(frozen=True)
class StepBacktest:
    key: str
    replays: list[Replay] = field(default_factory=list)


def backtest(steps: Sequence[Step], jobs: Sequence[Job], options: Options, most_builds: int) -> list[StepBacktest]:
    options = replace(options, fresh=True)
    hindsight = Planner(steps, History(jobs), options)
    position = build_positions(job.build for job in jobs)
    # A step's first build has none before it to plan from.
    scored = {step: set(hindsight.evidence[step].builds[1:][-most_builds:]) for step in hindsight.steps}
    results = {step: StepBacktest(step.key) for step in hindsight.steps}

    for build, now in position.items():
        due = [step for step in hindsight.steps if build in scored[step]]
        if not due:
            continue
        earlier = History(job for job in jobs if position[job.build] < now)
        for plan in _plans_of(due, Planner(steps, earlier, options)):
            lane = hindsight.evidence[plan.step].records
            from_now = [job for job in lane.jobs if position[job.build] >= now]
            from_now.sort(key=lambda job: position[job.build])
            if replayed := replay(plan, build, from_now):
                results[plan.step].replays.append(replayed)
    return list(results.values())


def _plans_of(steps: list[Step], planner: Planner) -> list[StepPlan]:
    """A mirror can only be planned with the step that it mirrors."""
    wanted = set(steps)
    plans = []
    for head in dict.fromkeys(step.head for step in steps):
        plans += [plan for plan in planner.plan_family(head, goal_for(head, planner.options)) if plan.step in wanted]
    return plans
