"""Plans from the walls of past jobs alone: for a step that shards itself, or one whose commands have no times."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

import numpy as np

from shardplan.commands import obstacle_to_counting, why_not_one_job, works_as_one_job
from shardplan.history import CommandTimes, Evidence, MeasuredBuild, MeasuredShard, measured_builds
from shardplan.model import Command, Obstacle, Step, file_of
from shardplan.plan.forecast import SLOW_PERCENTILE, PastBuild, WallModel
from shardplan.plan.packing import Assignment, Binds, Choice, Goal, Problem, evaluate
from shardplan.plan.step_plan import StepPlan, Unit, status_of

# A step gives up a shard only if the lower count risks this fraction of what the gate allows, so that it stays put.
_RISK_TO_GO_DOWN = 0.5
# Where no count meets the budget, the lowest is taken whose wall is within this factor of the shortest.
_ABOUT_AS_FAST = 1.05
UNSET = "Buildkite leaves the index and count unset in a step of one job"
# Buildkite's API and a table show all the jobs of a build, while each of these may be one of many.
_SHOW_ONE_JOB = ("log", "manifest")
# A job whose timed files make up less than this fraction of it may have run a long file that has no time.
_MOST_OF_A_JOB = 0.75


def plan_count(step: Step, evidence: Evidence, goal: Goal, *, fewest: int = 1) -> StepPlan:
    """The plan of a step that shards itself. No count under `fewest` is compared."""
    blank = StepPlan(step, goal, evidence, "no_history", count_only=True)
    if obstacle := obstacle_to_counting(step, goal.shards or step.count):
        return blank.refused_for(obstacle)
    if (goal.shards or goal.max_shards) == 1 and (why := why_not_one_job(step)):
        return blank.refused_for(Obstacle(step.line_of("parallelism"), f"{UNSET}, and {why}"))
    if goal.shards is None and goal.budget_s is None:
        return blank

    if builds := past_builds(evidence, step.count):
        plan = plan_from_walls(blank, builds, fewest if goal.shards or works_as_one_job(step) else 2)
    elif goal.shards:
        assignment = Assignment([[shard] for shard in range(goal.shards)])
        choice = Choice(assignment, kept=goal.shards == step.count)
        plan = StepPlan(
            step, goal, replace(evidence, times={}), "ok", _parts(goal.shards), None, choice, count_only=True
        )
    else:
        return blank
    obstacle = obstacle_to_counting(step, plan.count)
    return plan.refused_for(obstacle) if obstacle else plan


def count_as_written(step: Step, evidence: Evidence, goal: Goal) -> StepPlan:
    blank = StepPlan(step, replace(goal, shards=step.count), evidence, "no_history", planned=False, count_only=True)
    builds = past_builds(evidence, step.count)
    return plan_from_walls(blank, builds) if builds else blank


def plan_from_walls(blank: StepPlan, builds: list[PastBuild], fewest: int = 1) -> StepPlan:
    """The blank plan, with the count that these builds call for."""
    model = WallModel(builds)
    goal = blank.goal
    most = goal.shards or max(goal.max_shards, fewest)
    tried = {count: _at_a_count(model, goal, count) for count in range(fewest, most + 2)}
    count = goal.shards or _best_count({count: tried[count][1] for count in range(fewest, most + 1)}, blank)

    problem, assignment = tried[count]
    sweep = [tried[other][1] for other in range(fewest, count + 2)]
    binds = _what_binds(problem, goal, count) if assignment.failed else None
    choice = Choice(assignment, sweep.copy, binds, kept=count == blank.step.count)
    # The walls hold any set-up that was not measured apart, so the timeout and the reports may rely on them alone.
    evidence = replace(blank.evidence, times={}, setup=model.setup_s)
    return replace(
        blank, evidence=evidence, status=status_of(choice), units=_parts(count), problem=problem, choice=choice
    )


def _at_a_count(model: WallModel, goal: Goal, count: int) -> tuple[Problem, Assignment]:
    problem = Problem([unit.name for unit in _parts(count)], model.forecast(count))
    assignment = evaluate(problem, goal, [[shard] for shard in range(count)])
    if count > model.latest_count and count not in model.counts_seen:
        # The rare wall sets the timeout, which must not fall before a build has shown that the tests do divide.
        assignment = replace(assignment, rare_wall_s=max(assignment.rare_wall_s or 0, model.builds[-1].slowest_wall_s))
    return problem, assignment


def _parts(count: int) -> list[Unit]:
    """Which tests a shard picks is its own affair, so each shard gets one unit that stands for them."""
    command = Command("the step's own split", line=0, role="test")
    return [Unit(command, f"part {rank} of {count}, by length") for rank in range(1, count + 1)]


def _best_count(assignments: dict[int, Assignment], blank: StepPlan) -> int:
    present = blank.step.count
    passing = [count for count, assignment in assignments.items() if not assignment.failed]
    if present in passing:
        needed = 1 - _RISK_TO_GO_DOWN * (1 - blank.goal.confidence)
        return min(count for count in passing if count == present or (assignments[count].chance or 0) >= needed)
    if passing:
        return min(passing)
    walls = {count: assignment.tail_wall_s or 0 for count, assignment in assignments.items()}
    return min(count for count, wall_s in walls.items() if wall_s <= _ABOUT_AS_FAST * min(walls.values()))


def _what_binds(problem: Problem, goal: Goal, count: int) -> Binds | None:
    assert problem.forecast and goal.budget_s
    if goal.count_setup and problem.forecast.slow_setup_s > goal.budget_s * (1 - goal.margin):
        return "set-up"
    return "max-shards" if count >= goal.max_shards else None


def past_builds(evidence: Evidence, present_count: int) -> list[PastBuild]:
    """The builds of which every shard has a wall, oldest first. A set-up that is not known counts as the usual one."""
    recent = set(evidence.builds)
    builds = []
    for build in measured_builds(job for job in evidence.records.jobs if job.step and job.build in recent):
        may_lack_jobs = any(shard.job and shard.job.source in _SHOW_ONE_JOB for shard in build.shards)
        has_all_jobs = build.count_is_stated or len(build.shards) == present_count or not may_lack_jobs
        # A job that timed out ran at least that long, and leaving it out would hide the slowest builds.
        if has_all_jobs and all(map(_wall_s, build.shards)):
            builds.append(build.shards)
    known = [shard.setup_s for shards in builds for shard in shards if shard.setup_s is not None]
    usual_setup_s = median(known or [0.0])
    return [_past_build(shards, usual_setup_s) for shards in builds]


def _wall_s(shard: MeasuredShard) -> float:
    """A manifest shows no wall, only its command's time."""
    return shard.wall_s or shard.commands_s or 0.0


def _past_build(shards: list[MeasuredShard], usual_setup_s: float) -> PastBuild:
    setups = [usual_setup_s if shard.setup_s is None else shard.setup_s for shard in shards]
    tests = [max(_wall_s(shard) - setup_s, 0.0) for shard, setup_s in zip(shards, setups, strict=True)]
    files_s = list(map(_seconds_by_file, shards))
    return PastBuild(
        test_s=tuple(sorted(tests, reverse=True)),
        setup_s=tuple(setups),
        longest_file_s=max(max(seconds, default=0.0) for seconds in files_s),
        shows_its_files=all(
            sum(shown) >= _MOST_OF_A_JOB * test_s for shown, test_s in zip(files_s, tests, strict=True)
        ),
        timed_out=any(shard.timed_out for shard in shards),
    )


def _seconds_by_file(shard: MeasuredShard) -> list[float]:
    """A table may list a whole command as a test. That has a blank in it, which the name of a file seldom has."""
    totals: dict[str, float] = defaultdict(float)
    own: dict[str, float] = {}
    for run in shard.job.runs if shard.job else []:
        for name, seconds in run.tests.items():
            totals[file_of(name)] += seconds
            if name == file_of(name):
                own[name] = seconds  # It holds its tests' times already.
    return [seconds for file, seconds in (totals | own).items() if " " not in file]


def present_walls(step: Step, evidence: Evidence) -> list[MeasuredBuild]:
    """For a step with no times, the builds that have a wall for each of today's shards."""
    if evidence.has_times or any(job.runs for job in evidence.records.jobs if job.step):
        return []  # Times of other commands show that the step has changed since these walls.
    own = [build for build in evidence.measured if build.is_own and build.count == step.count]
    return [build for build in own if all(shard.wall_s is not None for shard in build.by_index)]


def forecast_of_walls(builds: list[MeasuredBuild], goal: Goal) -> Assignment:
    """The figures of the step's present jobs. No unit is assigned."""
    walls = np.array([[shard.wall_s for shard in build.by_index] for build in builds])
    past = []
    for build, own in zip(builds, walls.tolist(), strict=True):
        timed_out = any(shard.timed_out for shard in build.by_index)
        # A wall has its set-up in it. Samples of none add only the cold start that few builds may not have shown.
        past.append(PastBuild(tuple(sorted(own, reverse=True)), (0.0,), timed_out=timed_out))
    _, figures = _at_a_count(WallModel(past), goal, builds[-1].count)
    assert figures.test_s and figures.tail_wall_s is not None

    # The forecast has the slowest shard first, and each shard gets the time of its usual rank.
    ranks = np.argsort(np.argsort(-np.median(walls, axis=0), kind="stable"))
    tail_wall_s = max(float(np.percentile(walls.max(axis=1), SLOW_PERCENTILE)), figures.tail_wall_s)
    test_s = [figures.test_s[rank] for rank in ranks]
    if totals := [build.total_s for build in builds if build.is_matrix and build.total_s]:
        figures = replace(figures, job_seconds=median(totals))
    return replace(figures, shards=[[] for _ in ranks], test_s=test_s, tail_wall_s=tail_wall_s)


def with_wall_as_time(step: Step, evidence: Evidence, goal: Goal) -> Evidence:
    """A job with one test command spends its wall on that. Walls that meet the budget need no such guess."""
    if len(step.tests) != 1 or step.count != 1 or step.settings.shards_itself:
        return evidence
    builds = present_walls(step, evidence)
    if not builds or (goal.budget_s and not goal.shards and not forecast_of_walls(builds, goal).failed):
        return evidence
    usual_setup_s = median(evidence.setup or [0.0])
    times = CommandTimes()
    for position, build in enumerate(evidence.measured):
        shard = build.by_index[0]
        if build.is_own and build.count == 1 and shard.passed and shard.wall_s is not None:
            times.measured[position] = max(shard.wall_s - (shard.setup_s or usual_setup_s), 0)
    return replace(evidence, times={step.tests[0]: times}, is_from_walls=True) if times.measured else evidence
