"""Puts together a build whose shards shared work. Its units' times come from any shard, and from any attempt."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from shardplan.history.split_runs import SplitCommand
from shardplan.model.job import LEFT_TO_OTHERS, PASSED_BEFORE, Job, Run
from shardplan.runners.ids import file_of, is_within_a_file, without_case


def with_earlier_passes(jobs: Sequence[Job]) -> list[Job]:
    """An attempt that was replaced gives no samples, but a shared retry does not run again what had passed.

    So each such attempt is followed by a record of just that work, with no shard, wall or set-up.
    """
    builds: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs:
        if job.is_shared:
            builds[job.step, job.build].append(job)
    found = []
    for job in jobs:
        of_the_build = builds[job.step, job.build] if job.is_shared else []
        later = [other for other in of_the_build if _is_later_attempt(other, job)]
        if not job.is_shared or not (job.retried or later):
            found.append(job)
            continue
        found.append(replace(job, retried=True))
        runs = [kept for run in job.runs if (kept := _not_run_again(run, later, of_the_build))]
        if runs:
            work = Job(job.step, job.build, f"passed in attempt {job.shared_attempt} of shard {job.shard}", runs=runs)
            found.append(replace(work, queue=job.queue, agent=job.agent, source=job.source, shared_attempt=0))
    return found


def _is_later_attempt(other: Job, job: Job) -> bool:
    return other.shard == job.shard and (other.shared_attempt or 0) > (job.shared_attempt or 0)


def _runs_like(run: Run, jobs: Iterable[Job]) -> list[Run]:
    """The jobs' runs of the same command."""
    runs = chain.from_iterable(job.runs for job in jobs)
    return [other for other in runs if (other.command, other.nth) == (run.command, run.nth) and other is not run]


def _not_run_again(run: Run, later: Sequence[Job], of_the_build: Sequence[Job]) -> Run | None:
    """The part of an earlier attempt's run that passed, and that no retry of its shard ran."""
    reruns = _runs_like(run, later)
    if not reruns and run.state == "passed":
        return run
    names = [*run.tests, *run.skipped]
    if reruns:
        names = _among(names, _passed_before(reruns))
    # A log may time only whole files. Such a time is no sample if another run had a part of the file.
    files_elsewhere: set[str] = set()
    for other in _runs_like(run, of_the_build):
        files_elsewhere.update(map(file_of, other.tests))
    kept = {name for name in names if is_within_a_file(name) or name not in files_elsewhere}
    return _cut_down(run, kept) if kept else None


def _passed_before(reruns: Iterable[Run]) -> set[str]:
    """What every retry skipped as passed. What a later one ran again has its sample there."""
    return set.intersection(*(set(rerun.left.get(PASSED_BEFORE, ())) for rerun in reruns))


def _among(names: Iterable[str], functions_and_cases: set[str]) -> list[str]:
    wanted = functions_and_cases | set(map(file_of, functions_and_cases))
    return [name for name in names if name in wanted or without_case(name) in wanted]


def _cut_down(run: Run, kept: set[str]) -> Run:
    tests = {name: seconds for name, seconds in run.tests.items() if name in kept}
    skipped = {name: seconds for name, seconds in run.skipped.items() if name in kept}
    seconds = sum(tests.values())
    wall_s = None
    if run.wall_s is not None and seconds:
        wall_s = run.wall_s * seconds / sum(chain(run.tests.values(), run.failed.values()))
    # A file's name stands for its tests that did not run, and says nothing that the file's other runs do not.
    unfinished = [name for name in chain(run.failed, run.cut_off) if is_within_a_file(name)]
    left = {LEFT_TO_OTHERS: [*chain.from_iterable(run.left.values()), *unfinished]}
    clock_s = seconds if wall_s is None else wall_s
    passed = replace(run, state="passed", seconds=round(clock_s, 6), startup_s=None, partial=True, wall_s=wall_s)
    return replace(passed, tests=tests, skipped=skipped, failed={}, cut_off={}, left=left)


def files_not_all_timed(jobs: Sequence[Job]) -> dict[SplitCommand, set[str]]:
    """The files of which some test has no time in a shared build, as when the attempt that passed it was lost.

    `jobs` have been through `with_earlier_passes`.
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
    for run in runs:
        timed.update(run.tests, run.skipped)
        left.update(*run.left.values())
        if not run.left:
            gaps.update(map(file_of, run.tests))  # It has no manifest to say what it left of these.
    left -= timed
    left -= set(map(file_of, timed))
    if left:
        left -= set(map(without_case, timed))
    return gaps | {file_of(name) for name in left if file_of(name) not in timed}
