"""Past builds by the walls of their jobs. That is all there is to know of a step that shards itself."""

from collections import defaultdict
from statistics import median

from shardplan.history import Evidence
from shardplan.model import Job, file_of
from shardplan.plan.forecast.own_sharding import PastBuild

# Buildkite's API and a table show all the jobs of a build, while each of these may be one of many.
_SHOW_ONE_JOB = ("log", "manifest")
# A job whose timed files make up less than this share of it may have run a long file that has no time.
_MOST_OF_A_JOB = 0.75


def past_builds(evidence: Evidence, present_count: int) -> list[PastBuild]:
    """The builds of which every shard has a wall, oldest first. A set-up that is not known counts as the usual one."""
    jobs_of = defaultdict(list)
    for job in evidence.records.jobs:
        # A job that timed out ran at least that long, and leaving it out would hide the slowest builds.
        if job.step and not job.retried and job.state in ("passed", "timed_out") and _wall_s(job):
            jobs_of[job.build].append(job)
    failed = {job.build for job in evidence.records.jobs if not job.retried and job.state in ("failed", "canceled")}

    builds = []
    for build in evidence.builds:
        jobs = _one_for_each_shard(jobs_of[build])
        if jobs and build not in failed and _is_whole(jobs, present_count):
            builds.append(jobs)
    known = [job.setup_s for jobs in builds for job in jobs if job.setup_s is not None]
    usual_setup_s = median(known) if known else 0.0
    return [_past_build(jobs, usual_setup_s) for jobs in builds]


def _wall_s(job: Job) -> float:
    """A manifest shows no wall, only its command's time."""
    if job.is_shared_retry:
        return 0.0
    if job.wall_s is not None:
        return job.wall_s
    tests_s = sum(run.seconds or 0 for run in job.runs)
    if not tests_s:
        return 0.0
    return tests_s + (job.setup_s or 0)


def _one_for_each_shard(jobs: list[Job]) -> list[Job]:
    """A build that was both fetched and imported has two records of a job. Those with walls say more."""
    jobs = [job for job in jobs if job.wall_s is not None] or jobs
    jobs = [job for job in jobs if job.source == "buildkite"] or jobs
    if any(job.shard is None for job in jobs):
        return jobs
    return list({job.shard: job for job in jobs}.values())


def _is_whole(jobs: list[Job], present_count: int) -> bool:
    if stated := jobs[0].shards:
        return len(jobs) == stated
    return len(jobs) == present_count or jobs[0].source not in _SHOW_ONE_JOB


def _past_build(jobs: list[Job], usual_setup_s: float) -> PastBuild:
    setups = [usual_setup_s if job.setup_s is None else job.setup_s for job in jobs]
    tests = [max(_wall_s(job) - setup_s, 0.0) for job, setup_s in zip(jobs, setups, strict=True)]
    files_s = [_seconds_by_file(job) for job in jobs]
    longest_s = max(max(seconds, default=0.0) for seconds in files_s)
    shows_its_files = all(sum(shown) >= _MOST_OF_A_JOB * test_s for shown, test_s in zip(files_s, tests, strict=True))
    return PastBuild(tuple(sorted(tests, reverse=True)), tuple(setups), longest_s, shows_its_files)


def _seconds_by_file(job: Job) -> list[float]:
    """A table may list a whole command as a test. That has a blank in it, which the name of a file seldom has."""
    totals: dict[str, float] = defaultdict(float)
    own: dict[str, float] = {}
    for run in job.runs:
        for name, seconds in run.tests.items():
            totals[file_of(name)] += seconds
            if name == file_of(name):
                own[name] = seconds  # It holds its tests' times already.
    return [seconds for file, seconds in (totals | own).items() if " " not in file]
