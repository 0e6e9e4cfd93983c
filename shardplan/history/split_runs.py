"""Puts together a command whose parts ran on several shards of one build."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shardplan.model.job import Job, Run
from shardplan.model.names import command_name
from shardplan.runners.ids import is_within_a_file


class JobRun(NamedTuple):
    job: Job
    run: Run


def joined_runs(jobs: Sequence[Job]) -> list[JobRun]:
    """Every run, in order. Where shards each show their share of a file, the last of them holds the file's sum."""
    runs: list[JobRun] = []
    # For each split command of each build, where its runs are in `runs`.
    places: dict[tuple[str, str, int], list[int]] = defaultdict(list)
    for job in jobs:
        for run in job.runs:
            if run.partial and not job.retried and not all(map(is_within_a_file, run.tests)):
                places[job.build, command_name(run.command), run.nth].append(len(runs))
            runs.append(JobRun(job, run))

    for own_places in places.values():
        file_sums = _file_sums([runs[place] for place in own_places])
        for place in own_places:
            job, run = runs[place]
            tests = {name: seconds for name, seconds in run.tests.items() if is_within_a_file(name)}
            if place == own_places[-1]:
                tests |= file_sums
            runs[place] = JobRun(job, replace(run, tests=tests))
    return runs


def _file_sums(runs: list[JobRun]) -> dict[str, float]:
    """A shard that was recorded twice counts once, by its later record."""
    by_shard = {job.shard: run for job, run in runs}
    sums: dict[str, float] = defaultdict(float)
    for run in by_shard.values():
        for name, seconds in run.tests.items():
            if not is_within_a_file(name):
                sums[name] += seconds
    return sums


def builds_missing_a_shard(jobs: Sequence[Job]) -> set[str]:
    """In these builds, a file that was split may have lost a part of its time."""
    passed: dict[str, set[int | None]] = defaultdict(set)
    for job in jobs:
        if job.state == "passed" and job.runs and not job.retried:
            passed[job.build].add(job.shard)
    return {job.build for job in jobs if job.shards and len(passed[job.build]) < job.shards}
