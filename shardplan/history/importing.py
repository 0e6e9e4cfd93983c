"""Adds files to the history folder, and says what each held and what may be wrong with it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from shardplan.commands import selections
from shardplan.errors import InputError
from shardplan.history.builds import FILES_THAT_SHOW_A_COPY, names_in, tidied
from shardplan.history.folder import HistoryFolder
from shardplan.history.formats import Importer, total_seconds
from shardplan.history.matching import Matcher
from shardplan.history.paths import rivals
from shardplan.history.records import read_path
from shardplan.model import Job, Run, Step, file_of
from shardplan.progress import track
from shardplan.quantities import plural

# Two separate builds differ in more than this fraction of their times.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class ImportedFile:
    """What one file held. These fields are those of `import --json`."""

    file: str
    kind: str
    units: int
    walls: int
    not_passed: int
    total_s: float
    matched: int | None  # None where the checkout has no pipeline to match them to.


class _Source(NamedTuple):
    path: Path
    kind: str
    jobs: list[Job]


def import_files(
    paths: Sequence[Path], importer: Importer, folder: HistoryFolder, queue: str = "", agent: str = ""
) -> tuple[list[ImportedFile], int]:
    """Also returns the number of new jobs. `queue` and `agent` are for the records that name none."""
    # Every file is read before any is stored, so that one bad file stores nothing.
    sources = [_read(path, importer, queue, agent) for path in track(paths, "Reading files")]
    warnings = [_doubt_of(source, importer.steps) for source in sources]
    warnings.append(_doubt_of_copies(sources, importer.build))
    for warning in filter(None, warnings):
        importer.warn(warning)

    jobs = []
    for source in sources:
        jobs += source.jobs
    if any(job.source == "manifest" for job in jobs):
        # A manifest's build can depend on which others come with it, so it is told by its own id.
        stored = {(job.step, job.job) for job in folder.outlines() if job.source == "manifest"}
        jobs = [job for job in jobs if (job.step, job.job) not in stored]
    new_jobs = folder.add(jobs)
    return [_summary(source, importer.steps) for source in sources], new_jobs


def _read(path: Path, importer: Importer, queue: str, agent: str) -> _Source:
    kind, records = read_path(path, importer)
    jobs = []
    for record in records:
        jobs += [record] if isinstance(record, Job) else record.jobs()
    if not jobs and path.is_dir():
        raise InputError("is a folder with no history in it", place=path, hint="Name the files.")
    jobs = [replace(job, queue=job.queue or queue, agent=job.agent or agent) for job in jobs]
    return _Source(path, kind, jobs)


def _doubt_of(source: _Source, steps: Sequence[Step]) -> str:
    if any(job.source == "log" and not job.step for job in source.jobs):
        return f"{source.path}: its step is not known, so its set-up time counts for every step; pass --step KEY"

    # A command gets no times from a report in which two folders could each be the one that it names.
    for key, job in _as_one_build(source.jobs).items():
        files: set[str] = set()
        for run in job.runs:
            if not run.command:
                files.update(map(file_of, run.tests))
        for target in _targets_of(step for step in steps if key in ("", step.key)):
            if found := rivals(files, target):
                doubt = f"{target} is ambiguous, and gets no time: it could be {' or '.join(found[:2])}"
                return f"{source.path}: {doubt}. Import a report whose paths start where the command runs"
    return ""


def _targets_of(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        for test in step.tests:
            for call in test.calls or selections(test.text):
                yield from map(file_of, call.targets)


def _doubt_of_copies(sources: list[_Source], build: str) -> str:
    """Each shard of pytest-split saves the whole durations file, with new times for its own tests alone."""
    tables = []
    for source in sources:
        if [job.source for job in source.jobs] == ["json"]:
            tables.append(source)
    if len(tables) < 2 or (build and len(tables) >= FILES_THAT_SHOW_A_COPY):
        return ""
    tests, others = (table.jobs[0].runs[0].tests for table in tables[:2])
    in_both = tests.keys() & others.keys()
    differing = sum(tests[test] != others[test] for test in in_both)
    if not differing or (not build and differing > _NEARLY_ALL * len(in_both)):
        return ""
    hint = "if each shard saved the whole file, some times are old. Save it with --clean-durations"
    return f"{tables[0].path} and {tables[1].path} disagree on {plural(differing, 'test')}; {hint}"


def _summary(source: _Source, steps: Sequence[Step]) -> ImportedFile:
    runs = []
    for job in source.jobs:
        runs += job.runs
    names: set[str] = set()
    not_passed: set[str] = set()
    for run in runs:
        names.update(filter(None, [run.command, *names_in(run)]))
        not_passed.update(run.failed, run.cut_off)
        if run.command and run.state != "passed":
            not_passed.add(run.command)
    return ImportedFile(
        file=str(source.path),
        kind=source.kind,
        units=len(names),
        walls=sum(job.wall_s is not None for job in source.jobs),
        not_passed=len(not_passed),
        total_s=sum(run.seconds or total_seconds(run) for run in runs),
        matched=len(names & _matched_names(source.jobs, steps)) if steps else None,
    )


def _matched_names(jobs: list[Job], steps: Sequence[Step]) -> set[str]:
    by_step = _as_one_build(jobs)
    matched: set[str] = set()
    for step in steps:
        if own := [by_step[key] for key in ("", step.key) if key in by_step]:
            matcher = Matcher(step, tidied(own))
            for command in step.tests:
                matcher.times_of(command)
            matched |= matcher.matched
    return matched


def _as_one_build(jobs: list[Job]) -> dict[str, Job]:
    """One job for each step, with all the names that it recorded. A name is then matched once, not once a build."""
    runs: dict[str, dict[tuple[str, int], Run]] = defaultdict(dict)
    for job in jobs:
        for run in job.runs:
            empty = Run(run.command, run.nth, seconds=run.seconds)
            joined = runs[job.step].setdefault((run.command, run.nth), empty)
            joined.tests.update(run.tests | run.failed | run.cut_off)
    return {step: Job(step, "1", runs=list(own.values())) for step, own in runs.items()}
