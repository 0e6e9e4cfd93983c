"""How long each job of a step typically takes, with its set-up. None means that the history does not say."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median, median_high

from shardplan.commands import follow_up_work, shows_its_sharding
from shardplan.history import measured_builds
from shardplan.model import Job, command_name
from shardplan.plan.packing import last_end_s
from shardplan.plan.step_plan import StepPlan

# Walls are the medians of this many builds. With fewer one slow build would count, and with more a change shows late.
_RECENT_BUILDS = 9


def typical_wall_s(plan: StepPlan) -> float | None:
    """When the plan's last job ends, with each at its typical time. Every report and dry run has this same wall."""
    job_s = job_seconds(plan) if plan.figures and plan.figures.test_s else None
    if job_s and len(job_s) != plan.job_count:
        job_s = forecast_seconds(plan)  # Another sharder chose the past jobs, so they are not this plan's.
    return last_end_s(job_s, plan.goal.at_once) if job_s else None


def slow_wall_s(plan: StepPlan) -> float | None:
    """The wall with a slow set-up, to show beside the typical one. That may hold more than the budget counts."""
    if not plan.figures or plan.figures.tail_wall_s is None:
        return None
    uncounted_s = plan.forecast.slow_setup_s if plan.forecast and not plan.goal.count_setup else 0.0
    return max(plan.figures.tail_wall_s + uncounted_s, typical_wall_s(plan) or 0.0)


def job_seconds(plan: StepPlan) -> list[float] | None:
    """A step with no forecast, or with one that does not cover its jobs, takes as long as its past jobs did."""
    step = plan.step
    if not plan.planned and _walls_say_more(plan):
        picks_its_own_count = step.other_sharder or not step.count_is_known
        if walls := past_walls(plan.evidence.records.outlines, None if picks_its_own_count else plan.job_count):
            return walls

    if plan.assignment and plan.assignment.job_s:
        return list(plan.assignment.job_s)
    if seconds := forecast_seconds(plan):
        return seconds
    if plan.walls and plan.walls.test_s:
        return plan.walls.test_s * step.jobs_per_shard
    return past_walls(plan.evidence.records.outlines, plan.job_count) or _recorded_seconds(plan)


def forecast_seconds(plan: StepPlan) -> list[float] | None:
    """One time for each shard of the plan. A step of one job also runs its `after` commands."""
    if not (plan.assignment and plan.assignment.expected_test_s and plan.forecast):
        return None
    after_s = _after_commands_s(plan) if not plan.is_sharded else 0.0
    jobs = zip(plan.assignment.expected_test_s, plan.forecasts, strict=True)
    return [seconds + forecast.typical_setup_s + after_s for seconds, forecast in jobs]


def follow_up_seconds(plan: StepPlan, past_jobs: Sequence[Job]) -> list[float] | None:
    """The list is empty if the plan has no follow-up job. One that never ran takes its step's set-up and commands."""
    if plan.planned:
        has_one = plan.is_sharded and follow_up_work(plan.step, plan.cut) is not None
    else:
        has_one = plan.step.follow_up is not None
    if not has_one:
        return []
    if walls := past_walls(past_jobs, plan.step.jobs_per_shard):
        return walls
    if plan.forecast is None:
        return None
    return [plan.forecast.typical_setup_s + _after_commands_s(plan)] * plan.step.jobs_per_shard


def past_walls(jobs: Sequence[Job], count: int | None = None) -> list[float] | None:
    """The walls of `count` jobs, the slowest first. With no count, of as many as the recent builds mostly had."""
    builds = [build for build in measured_builds(jobs, with_jobs=False) if build.is_own and build.walls_s]
    builds = builds[-_RECENT_BUILDS:]
    if not builds:
        return None
    count = count or median_high(len(build.walls_s) for build in builds)

    ranked = []
    totals = []
    for build in builds:
        if len(build.walls_s) == count and (build.count == count or build.is_matrix or not build.count_is_stated):
            ranked.append(sorted(build.walls_s, reverse=True))
        totals += [wall_s * (build.count if build.count_is_stated else 1) for wall_s in build.walls_s]
    if ranked:
        return [median(walls) for walls in zip(*ranked, strict=True)]
    return [median(totals) / count] * count


def _recorded_seconds(plan: StepPlan) -> list[float] | None:
    """A CSV file may time the commands of an image build, or of a step that shards by the index, and give no wall."""
    step = plan.step
    if step.tests and not (plan.evidence.has_times and shows_its_sharding(step)):
        return None
    jobs = []
    for job in plan.evidence.records.jobs:
        if job.runs:
            jobs.append(replace(job, wall_s=sum(run.seconds or sum(run.tests.values()) for run in job.runs)))
    commands_s = past_walls(jobs, plan.count)
    if not commands_s:
        return None
    setups = [job.setup_s for job in jobs if job.setup_s is not None]
    setup_s = median(setups[-_RECENT_BUILDS:] or [0.0])
    return [seconds + setup_s for seconds in commands_s]


def _walls_say_more(plan: StepPlan) -> bool:
    """A forecast covers test commands and set-up, in the jobs that the file asks for. Some steps run more than that."""
    step = plan.step
    if plan.count_only:
        return False
    has_unclear_command = any(command.role == "unclear" for command in step.commands)
    return has_unclear_command or bool(step.other_sharder) or not step.count_is_known


def _after_commands_s(plan: StepPlan) -> float:
    """The usual time of the commands that follow all of the step's tests."""
    texts = [command.text for command in plan.step.commands if command.role == "after"]
    if plan.step.follow_up:
        texts += plan.step.follow_up.commands
    if not texts:
        return 0.0
    samples: dict[str, list[float]] = {command_name(text): [] for text in texts}
    for job in plan.evidence.records.jobs:
        for run in job.runs:
            timed = run.tests if run.seconds is None else {run.command: run.seconds}
            for name, seconds in timed.items():
                if command_name(name) in samples and run.state == "passed":
                    samples[command_name(name)].append(seconds)
    return sum(median(seconds[-_RECENT_BUILDS:]) for seconds in samples.values() if seconds)
