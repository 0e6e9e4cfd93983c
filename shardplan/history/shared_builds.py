"""Puts together a build whose shards shared work. Its units' times come from any shard."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shardplan.history.split_runs import SplitCommand
from shardplan.model import WHOLE_COLLECTION, Job, Run, file_of, without_case


def with_retries_marked(jobs: Sequence[Job]) -> list[Job]:
    """A log or a manifest does not say that its job was retried, but the retry's does."""
    last: dict[tuple[str, str, int | None], int] = defaultdict(int)
    for job in jobs:
        place = (job.step, job.build, job.shard)
        last[place] = max(last[place], job.shared_attempt or 0)
    marked = []
    for job in jobs:
        was_retried = job.shared_attempt is not None and job.shared_attempt < last[job.step, job.build, job.shard]
        marked.append(replace(job, retried=True) if was_retried else job)
    return marked


def files_not_all_timed(jobs: Sequence[Job]) -> dict[SplitCommand, set[str]]:
    """The files of which some test has no time in a shared build, as when the job that ran it left nothing.

    WHOLE_COLLECTION is among them if any test has none. `jobs` have been through `with_retries_marked`.
    """
    runs_of: dict[SplitCommand, list[Run]] = defaultdict(list)
    for job in jobs:
        if job.is_shared and not job.retried:
            for run in job.runs:
                if run.partial:
                    runs_of[SplitCommand(job.build, run.command, run.nth)].append(run)
    return {split: files for split, runs in runs_of.items() if (files := _files_with_gaps(runs))}


def _files_with_gaps(runs: Sequence[Run]) -> set[str]:
    timed: set[str] = set()
    left: set[str] = set()
    gaps: set[str] = set()
    sizes: dict[str, float] = {}
    for run in runs:
        timed.update(run.tests, run.skipped)
        left.update(*run.left.values())
        sizes |= run.sizes
        if not run.left and not run.sizes:
            gaps.update(map(file_of, run.tests))  # It has no manifest to say what it left of these.
    counts = Counter(map(file_of, timed))
    counts[WHOLE_COLLECTION] = len(timed)
    gaps.update(name for name, size in sizes.items() if counts[name] < size)
    left -= timed
    left -= set(map(file_of, timed))
    if left:
        left -= set(map(without_case, timed))
    return gaps | {file_of(name) for name in left if file_of(name) not in timed}
