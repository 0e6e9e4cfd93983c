"""Puts together a command whose parts ran on several shards of one build."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from shardplan.model import Job, Run, command_name, file_of, is_within_a_file


class JobRun(NamedTuple):
    job: Job
    run: Run


class SplitCommand(NamedTuple):
    build: str
    command: str
    nth: int


class _Extent(NamedTuple):
    shards: int
    files: int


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


def whole_times(runs: Sequence[JobRun], incomplete: set[str]) -> dict[SplitCommand, float]:
    """What each split command would have taken in one job: its shards' times, with start-up paid once."""
    parts: dict[SplitCommand, dict[object, Run]] = defaultdict(dict)
    for job, run in runs:
        if run.command and run.partial and not job.retried and job.build not in incomplete:
            shard = job.job if job.shard is None else job.shard
            parts[SplitCommand(job.build, run.command, run.nth)][shard] = run

    found = {}
    latest: dict[tuple[str, int], _Extent] = {}
    for split, by_shard in parts.items():
        own = list(by_shard.values())
        if any(run.state != "passed" or run.seconds is None for run in own):
            continue
        # Manifests may not say how many shards there were. Fewer shards with fewer files means that one is missing.
        extent = _extent_of(own)
        before = latest.get((split.command, split.nth), extent)
        latest[split.command, split.nth] = extent
        if extent.shards == 1 or (extent.shards < before.shards and extent.files < before.files):
            continue
        startups = sorted(run.startup_s or 0.0 for run in own)
        found[split] = round(sum(run.seconds or 0.0 for run in own) - sum(startups[:-1]), 6)
    return found


def _extent_of(runs: list[Run]) -> _Extent:
    files: set[str] = set()
    for run in runs:
        files.update(map(file_of, chain(run.tests, run.skipped)))
    return _Extent(len(runs), len(files))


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
    # Where shards share work, one may have nothing to run, and the runs themselves say what they lack.
    shared = {job.build for job in jobs if job.is_shared}
    return {job.build for job in jobs if job.shards and len(passed[job.build]) < job.shards} - shared
