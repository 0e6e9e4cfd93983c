"""Lists all that keeps a step from its goal, and says what `split_within` or `inside` would gain."""

import glob
import math
from dataclasses import replace
from statistics import mean, median

import numpy as np

from shardplan.commands import doubts_of, has_pytest_inside, line_to_add, obstacle_to_sharding, worded
from shardplan.config import matches
from shardplan.history import gather
from shardplan.model import Answer, Command, command_name
from shardplan.pipeline import with_answers
from shardplan.plan.cutting import EVEN_ENOUGH
from shardplan.plan.families import Family, FamilyPlanner
from shardplan.plan.forecast import PastBuild, without_empty_builds
from shardplan.plan.step_plan import StepPlan, whole_units
from shardplan.plan.steps import plan_step
from shardplan.plan.suite import Suite
from shardplan.plan.walls import past_builds, plan_from_walls
from shardplan.quantities import plural, show_chance, show_time

# Below this fraction of the present wall, a plan that still misses the budget is worth a setting.
_WORTH_A_SETTING = 0.8


def with_advice(family: Family, planner: FamilyPlanner) -> Family:
    if any(plan.count_only for plan in family):
        return family
    waits = any(map(_waits_for_a_whole_file, family, planner.suites))
    if waits and any(suite.rules.keeps_a_file_whole for suite in planner.suites):
        family = _with_file_advice(family, planner)
    return list(map(_with_all_doubts, [_with_inside_advice(family[0], planner.suites[0]), *family[1:]]))


def _with_all_doubts(plan: StepPlan) -> StepPlan:
    """A refusal names only the first, and a plan with too few shards only what holds one command whole."""
    is_short_of_shards = bool(plan.units) and plan.count < (plan.goal.shards or 0)
    is_too_slow = plan.status == "over_budget" and not plan.goal.shards
    if plan.goal.shards == 1 or plan.step.inherits_commands:
        return plan
    if not (plan.doubts or is_short_of_shards or is_too_slow):
        return plan

    cut = {unit.command for unit in plan.units if unit.part}
    wanted = len(plan.step.commands) + 1 if is_too_slow else plan.goal.shards or 2
    doubts = doubts_of(plan.step, wanted, cut, with_answers)
    known = {(doubt.line, doubt.why) for doubt in doubts}
    doubts[:0] = [first for first in plan.doubts if (first.line, first.why) not in known]
    plan = replace(plan, doubts=tuple(doubts))
    if is_too_slow:
        return plan  # Its advice is only what is seen to gain time.
    for doubt in doubts:
        if doubt.why not in (plan.reason or ""):
            plan = plan.with_advice(plan.in_words(doubt))
    return plan


def _with_file_advice(family: Family, planner: FamilyPlanner) -> Family:
    suites = [suite.with_any_file_parted() for suite in planner.suites]
    parted = FamilyPlanner(suites, planner.options).plan(family[0].goal)
    files: set[str] = set()
    for plan, suite in zip(parted, planner.suites, strict=True):
        if not plan.step.inherits_commands:
            files.update(suite.rules.not_allowed(plan.units))
    if not files:
        return family
    names = sorted(files)
    whole = f"`{names[0]}` runs" if len(names) == 1 else f"{len(names)} files each run"
    line = line_to_add(family[0].step, "split_within", list(map(glob.escape, names)))

    advised = []
    for before, after, suite in zip(family, parted, suites, strict=True):
        if gain := _gain_by_parting(before, after, suite):
            advice = f"{whole} whole. If no test there relies on another, `split_within` gives {gain}. {line}"
            before = before.with_advice(advice)
        advised.append(before)
    return advised


def _waits_for_a_whole_file(plan: StepPlan, suite: Suite) -> bool:
    """A quick look, which spares most steps a second plan."""
    if not plan.assignment or plan.goal.shards == 1 or not any(command.can_be_cut for command in plan.step.tests):
        return False
    if _misses_its_goal(plan):
        return True
    loads = plan.assignment.expected_test_s or _tests_by_shard(plan, suite)
    return bool(plan.goal.shards) and max(loads) > EVEN_ENOUGH * mean(loads)


def _gain_by_parting(before: StepPlan, after: StepPlan, suite: Suite) -> str | None:
    if not before.assignment or not after.assignment:
        return None
    if before.forecast:
        now_fits = before.status != "ok" and after.status == "ok"
        return _compared(after, before) if now_fits or _wall_s(after) < _wall_s(before) else None
    most_before = max(_tests_by_shard(before, suite))
    most_after = max(_tests_by_shard(after, suite))
    if most_after >= most_before:
        return None
    largest = f"about {plural(round(most_after), 'test')} on the largest"
    return f"{plural(after.count, 'shard')} with {largest}, against {round(most_before):,} on {before.count}"


def _tests_by_shard(plan: StepPlan, suite: Suite) -> list[float]:
    assert plan.assignment
    counts = suite.test_counts(plan.units)
    return [sum(counts[unit] for unit in shard) for shard in plan.assignment.shards]


def _with_inside_advice(plan: StepPlan, suite: Suite) -> StepPlan:
    commands = [command for command in plan.step.commands if _misses_its_goal(plan) and _could_be_inside(plan, command)]
    if not commands:
        return plan
    step = with_answers(plan.step, [Answer("inside", command.text) for command in commands])
    gain = _gain_by_inside(plan, Suite(step, gather(step, plan.evidence.records), suite.queue))
    if not gain:
        return plan
    line = line_to_add(step, "inside", [command.text for command in commands])
    return plan.with_advice(f"`inside` would split the pytest within it: {gain}. {line}")


def _could_be_inside(plan: StepPlan, command: Command) -> bool:
    settings = plan.step.settings
    if command.role not in ("test", "unclear") or command.can_be_cut or command.changes_shell:
        return False
    if matches(command.text, settings.never_split):
        return False
    return has_pytest_inside(command) or _history_shows_pytest(plan, command)


def _history_shows_pytest(plan: StepPlan, command: Command) -> bool:
    name = command_name(command.text)
    for job in plan.evidence.records.jobs:
        for run in job.runs:
            if command_name(run.command) == name and any(".py" in test for test in run.tests):
                return True
    return False


def _gain_by_inside(present: StepPlan, suite: Suite) -> str | None:
    """None where there are no times, or too little to gain."""
    step = suite.step
    inside = [command for command in step.tests if matches(command.text, step.settings.inside)]
    is_a_guess = not any(suite.parts[command].has_times for command in inside)
    goals = present.goal, replace(present.goal, shards=1)
    planned, one_job = (plan_step(suite, goal, fresh=True) for goal in goals)
    if planned.status == "refused":
        return None
    if is_a_guess and (builds := _one_job_builds(suite)):
        # With times for whole commands or jobs alone, the step is forecast as one that deals its tests out unseen.
        planned, one_job = (plan_from_walls(StepPlan(step, goal, suite.evidence), builds) for goal in goals)
    before = one_job if math.isinf(_wall_s(present)) else present
    if planned.count == 1 or math.isinf(_wall_s(before) + _wall_s(planned)):
        return None
    if planned.status != "ok" and _wall_s(planned) >= _WORTH_A_SETTING * _wall_s(before):
        return None

    gain = _compared(planned, before, with_chance=not is_a_guess)
    if is_a_guess:
        gain = f"about {gain}, as far as one can tell without times per file"
    if obstacle := obstacle_to_sharding(step, planned.cut or inside):
        gain += f". It would then need this too: {worded(step, obstacle)}"
    return gain


def _one_job_builds(suite: Suite) -> list[PastBuild]:
    """Each past build as one job, from its commands' times, or else from its wall."""
    seconds = without_empty_builds(suite.observe(whole_units(suite.step)).seconds)
    if not seconds.size:
        return past_builds(suite.evidence, suite.step.count)
    usual_setup_s = median(suite.evidence.setup or [0.0])
    return [PastBuild((float(row.sum()),), (usual_setup_s,)) for row in seconds if not np.isnan(row).any()]


def _compared(after: StepPlan, before: StepPlan, *, with_chance: bool = True) -> str:
    assert after.assignment
    gain = f"{plural(after.count, 'shard')} and a wall of {show_time(_wall_s(after))}"
    if with_chance and after.assignment.chance is not None:
        gain += f" ({show_chance(after.assignment.chance)} chance)"
    return f"{gain}, against {show_time(_wall_s(before))} on {before.count}"


def _misses_its_goal(plan: StepPlan) -> bool:
    return plan.status != "ok" or plan.count < (plan.goal.shards or 0)


def _wall_s(plan: StepPlan) -> float:
    if plan.assignment is None or plan.assignment.tail_wall_s is None:
        return math.inf
    return plan.assignment.tail_wall_s
