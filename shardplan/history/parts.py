"""Puts together a command whose parts ran on several shards of one build."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from shardplan.model.job import Job, Run
from shardplan.model.names import command_name


def joined_runs(jobs: Sequence[Job]) -> list[tuple[Job, Run]]:
    """Every run, in order. Where shards each show their share of a file, the last of them holds the file's sum."""
    runs = [(job, run) for job in jobs for run in job.runs]
    parts: dict[tuple[str, str, int], dict[int | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, (job, run) in enumerate(runs):
        if run.partial and not job.retried and any("::" not in name for name in run.tests):
            parts[job.build, command_name(run.command), run.nth][job.shard].append(at)
    for by_shard in parts.values():
        files: dict[str, float] = defaultdict(float)
        for places in by_shard.values():
            for name, seconds in runs[places[-1]][1].tests.items():
                files[name] += seconds if "::" not in name else 0
        everywhere = [at for places in by_shard.values() for at in places]
        for at in everywhere:
            job, run = runs[at]
            tests = {name: seconds for name, seconds in run.tests.items() if "::" in name}
            tests |= {name: s for name, s in files.items() if "::" not in name} if at == max(everywhere) else {}
            runs[at] = job, dataclasses.replace(run, tests=tests)
    return runs


def builds_missing_a_shard(jobs: Sequence[Job]) -> set[str]:
    """In these, a file that was split may have lost a part."""
    passed: dict[str, set[int | None]] = defaultdict(set)
    for job in jobs:
        passed[job.build] |= {job.shard} if job.state == "passed" and job.runs and not job.retried else set()
    return {job.build for job in jobs if job.shards and len(passed[job.build]) < job.shards}
