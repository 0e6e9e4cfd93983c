"""Works out what `inside` or `split_within` would gain for a step, and says so with the line to add."""

import glob
import math
from collections.abc import Callable
from dataclasses import replace
from statistics import mean, median

import numpy as np

from shardplan.commands import has_pytest_inside, line_to_add, obstacle_to_sharding, selections_inside
from shardplan.config import matches
from shardplan.history import gather
from shardplan.model import Command, Step, command_name
from shardplan.plan.count_only import plan_from_walls
from shardplan.plan.counting import TestCounter
from shardplan.plan.cutting import EVEN_ENOUGH
from shardplan.plan.forecast.observed import QueuePool
from shardplan.plan.forecast.own_sharding import PastBuild
from shardplan.plan.past_builds import past_builds
from shardplan.plan.problems import Problems, whole_units
from shardplan.plan.rules import StepRules
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.steps import plan_step
from shardplan.quantities import plural, show_chance, show_time

# Below this share of the present wall, a plan that still misses the budget is worth a setting.
_WORTH_A_SETTING = 0.8


def with_file_advice(
    family: list[StepPlan], problems_of: Callable[[Step], Problems], plan_parted: Callable[[], list[StepPlan]]
) -> list[StepPlan]:
    """`plan_parted` plans the same family as if every file were under `split_within`."""
    if not any(_waits_for_a_whole_file(plan, problems_of(plan.step)) for plan in family):
        return family
    parted = plan_parted()
    files: set[str] = set()
    for plan in parted:
        if not plan.step.inherits_commands:
            files.update(StepRules(problems_of(plan.step)).not_allowed(plan.units))
    if not files:
        return family
    names = sorted(files)
    whole = f"`{names[0]}` runs" if len(names) == 1 else f"{len(names)} files each run"
    line = line_to_add(family[0].step, "split_within", list(map(glob.escape, names)))

    advised = []
    for before, after in zip(family, parted, strict=True):
        if gain := _gain_by_parting(before, after, problems_of(before.step)):
            advice = f"{whole} whole. If no test there relies on another, `split_within` gives {gain}. {line}"
            before = before.with_advice(advice)
        advised.append(before)
    return advised


def _waits_for_a_whole_file(plan: StepPlan, problems: Problems) -> bool:
    """A quick look, which spares most steps a second plan."""
    if not plan.assignment or plan.goal.shards == 1 or not any(command.can_be_cut for command in plan.step.tests):
        return False
    if _misses_its_goal(plan):
        return True
    loads = plan.assignment.expected_test_s or _tests_by_shard(plan, problems)
    return bool(plan.goal.shards) and max(loads) > EVEN_ENOUGH * mean(loads)


def _gain_by_parting(before: StepPlan, after: StepPlan, problems: Problems) -> str | None:
    if not before.assignment or not after.assignment:
        return None
    if before.forecast:
        now_fits = before.status != "ok" and after.status == "ok"
        return _compared(after, before) if now_fits or _wall_s(after) < _wall_s(before) else None
    most_before = max(_tests_by_shard(before, problems))
    most_after = max(_tests_by_shard(after, problems))
    if most_after >= most_before:
        return None
    largest = f"about {plural(round(most_after), 'test')} on the largest"
    return f"{plural(after.count, 'shard')} with {largest}, against {round(most_before):,} on {before.count}"


def _tests_by_shard(plan: StepPlan, problems: Problems) -> list[float]:
    assert plan.assignment
    counter = TestCounter(problems, plan.count)
    return [sum(counter.tests_in(plan.units[unit]) for unit in shard) for shard in plan.assignment.shards]


def with_inside_advice(plan: StepPlan, queue: QueuePool | None) -> StepPlan:
    if plan.count_only or not _misses_its_goal(plan):
        return plan
    commands = [command for command in plan.step.commands if _could_be_inside(plan, command)]
    if not commands:
        return plan
    step = _with_inside(plan.step, commands)
    problems = Problems(step, gather(step, plan.evidence.records), queue)
    gain = _gain(plan, problems)
    if not gain:
        return plan
    line = line_to_add(step, "inside", [command.text for command in commands])
    return plan.with_advice(f"`inside` would split the pytest within it: {gain}. {line}")


def _compared(after: StepPlan, before: StepPlan, *, with_chance: bool = True) -> str:
    assert after.assignment
    gain = f"{plural(after.count, 'shard')} and a wall of {show_time(_wall_s(after))}"
    if with_chance and after.assignment.chance is not None:
        gain += f" ({show_chance(after.assignment.chance)} chance)"
    return f"{gain}, against {show_time(_wall_s(before))} on {before.count}"


def _misses_its_goal(plan: StepPlan) -> bool:
    return plan.status != "ok" or plan.count < (plan.goal.shards or 0)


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


def _with_inside(step: Step, commands: list[Command]) -> Step:
    """The step as it would be read with these commands under `inside`."""

    def reread(command: Command) -> Command:
        if command not in commands:
            return command
        calls = selections_inside(command.text, command.effects, command.folder)
        return replace(command, role="test", why="", calls=calls, can_be_cut=True)

    entries = tuple(replace(entry, commands=tuple(map(reread, entry.commands))) for entry in step.entries)
    inside = [*step.settings.inside, *(command.text for command in commands)]
    return replace(step, entries=entries, settings=step.settings.model_copy(update={"inside": inside}))


def _gain(present: StepPlan, problems: Problems) -> str | None:
    """None where there are no times, or too little to gain."""
    planned = plan_step(problems, present.goal, fresh=True)
    if planned.status == "refused":
        return None
    one_job = plan_step(problems, replace(present.goal, shards=1), fresh=True)
    is_a_guess = not any(parts.has_times for command, parts in problems.parts.items() if _is_inside(problems, command))
    if is_a_guess and (builds := _one_job_builds(problems)):
        # With times for whole commands or jobs alone, the step is forecast as one that deals its tests out unseen.
        blank = StepPlan(problems.step, present.goal, problems.evidence)
        planned = plan_from_walls(blank, builds, fewest=1)
        one_job = plan_from_walls(replace(blank, goal=one_job.goal), builds, fewest=1)
    before = present if present.assignment and present.assignment.tail_wall_s else one_job
    if planned.count == 1 or not _is_worth_it(planned, _wall_s(before)):
        return None

    gain = _compared(planned, before, with_chance=not is_a_guess)
    if is_a_guess:
        gain = f"about {gain}, as far as one can tell without times per file"
    cut = planned.cut or [command for command in problems.step.tests if _is_inside(problems, command)]
    if obstacle := obstacle_to_sharding(problems.step, cut):
        gain += f". It would then need this too: {obstacle.why}"
    return gain


def _is_inside(problems: Problems, command: Command) -> bool:
    return command.text in problems.step.settings.inside


def _one_job_builds(problems: Problems) -> list[PastBuild]:
    """Each past build as one job, from its commands' times, or else from its wall."""
    evidence = problems.evidence
    observed = problems.observe(whole_units(problems.step))
    if observed is None:
        return past_builds(evidence, problems.step.count)
    usual_setup_s = median(evidence.setup or [0.0])
    complete = [row for row in observed.seconds if not np.isnan(row).any()]
    return [PastBuild((float(row.sum()),), (usual_setup_s,)) for row in complete]


def _wall_s(plan: StepPlan) -> float:
    if plan.assignment is None or plan.assignment.tail_wall_s is None:
        return math.inf
    return plan.assignment.tail_wall_s


def _is_worth_it(planned: StepPlan, before_s: float) -> bool:
    if math.isinf(before_s) or math.isinf(_wall_s(planned)):
        return False
    return planned.status == "ok" or _wall_s(planned) < _WORTH_A_SETTING * before_s
