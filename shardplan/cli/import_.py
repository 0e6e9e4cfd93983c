"""`shardplan import`: adds saved logs and reports to the history."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import click

from shardplan.cli.options import PATH, json_option
from shardplan.cli.output import print_result
from shardplan.cli.workspace import Workspace, folder_option, settings_option
from shardplan.commands import rivals, selections
from shardplan.errors import InputError
from shardplan.history import (
    FILES_THAT_SHOW_A_COPY,
    Imported,
    Importer,
    Records,
    Store,
    gather,
    job_log,
    read_source,
    total_seconds,
)
from shardplan.model import Job, Run, Step, file_of
from shardplan.quantities import plural, show_time
from shardplan.schema import did_you_mean
from shardplan.text import warn


@dataclass(frozen=True)
class _Summary:
    """What one file held. These fields are those of `--json`."""

    file: str
    kind: str
    units: int
    walls: int
    not_passed: int
    total_s: float
    matched: int | None  # None where the checkout has no pipeline to match them to.


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@click.option("--step", default="", metavar="KEY", help="The step that ran them, where a file does not say.")
@click.option("--build", default="", help="The build that ran them.  [default: each file is a build]")
@click.option("--queue", default="", help="The queue that ran them, where a file does not say.")
@click.option("--agent", default="", metavar="NAME", help="The machine that ran them, where a file does not say.")
@folder_option
@settings_option
@json_option
def command(
    files: tuple[Path, ...],
    step: str,
    build: str,
    queue: str,
    agent: str,
    folder: Path,
    settings: Path | None,
    as_json: bool,
) -> None:
    """Add job logs and test reports to the history."""
    workspace = Workspace(settings=settings)
    steps = workspace.local_steps
    keys = [known.key for known in steps]
    if step and keys and step not in keys:
        warn(f"no pipeline here has a step {step!r}. {did_you_mean(step, keys)}")

    # Every file is read before any is stored, so that one bad file stores nothing.
    importer = Importer(step, build, steps, workspace.config, warn)
    sources = [_placed(read_source(path, importer), queue, agent) for path in files]
    jobs = []
    for path, source in zip(files, sources, strict=True):
        _check(path, source)
        _warn_of_rivals(path, source, steps)
        jobs += source.jobs
    _warn_of_copies(files, sources, build)
    new = Store(folder).add(_not_yet_stored(jobs, Store(folder)))

    summaries = [_summary(path, source, steps) for path, source in zip(files, sources, strict=True)]
    fields = {"files": [asdict(summary) for summary in summaries], "new_jobs": new}
    print_result(fields, *map(_line, summaries), f"{plural(new, 'new job')} in {folder}.", as_json=as_json)


def _placed(source: Imported, queue: str, agent: str) -> Imported:
    jobs = [replace(job, queue=job.queue or queue, agent=job.agent or agent) for job in source.jobs]
    return Imported(source.kind, jobs)


def _check(path: Path, source: Imported) -> None:
    if not source.jobs and path.is_dir():
        raise InputError("is a folder with no history in it", place=path, hint="Name the files.")
    if source.kind == job_log.FORMAT.name and not source.jobs[0].step:
        warn(f"{path}: its step is not known, so its set-up time counts for every step; pass --step KEY")


def _warn_of_rivals(path: Path, source: Imported, steps: Sequence[Step]) -> None:
    """A command gets no times from a report in which two folders could each be the one that it names."""
    for key, job in _as_one_build(source.jobs).items():
        files = {file_of(test) for run in job.runs if not run.command for test in run.tests}
        for target in _targets_of(step for step in steps if key in ("", step.key)):
            if found := rivals(files, target):
                hint = "Import a report whose paths start where the command runs"
                warn(f"{path}: {target} is ambiguous, and gets no time: it could be {' or '.join(found[:2])}. {hint}")
                return


def _targets_of(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        for test in step.tests:
            for call in test.calls or selections(test.text):
                yield from map(file_of, call.targets)


def _warn_of_copies(files: Sequence[Path], sources: Sequence[Imported], build: str) -> None:
    """Each shard of pytest-split saves the whole durations file, with new times for its own tests alone."""
    tables = []
    for path, source in zip(files, sources, strict=True):
        if len(source.jobs) == 1 and source.jobs[0].source == "json":
            tables.append((path, source.jobs[0].runs[0].tests))
    if len(tables) < 2 or (build and len(tables) >= FILES_THAT_SHOW_A_COPY):
        return
    (path, tests), (other_path, others) = tables[:2]
    in_both = tests.keys() & others.keys()
    differing = [test for test in in_both if tests[test] != others[test]]
    # Separate builds differ in nearly every time.
    if differing and (build or len(differing) <= 0.9 * len(in_both)):
        hint = "if each shard saved the whole file, some times are old. Save it with --clean-durations"
        warn(f"{path} and {other_path} disagree on {plural(len(differing), 'test')}; {hint}")


def _not_yet_stored(jobs: list[Job], store: Store) -> list[Job]:
    """A manifest's build can depend on which others come with it, so it is told by its own id."""
    if not any(job.source == "manifest" for job in jobs):
        return jobs
    stored = {(job.step, job.job) for job in store.outlines() if job.source == "manifest"}
    return [job for job in jobs if (job.step, job.job) not in stored]


def _summary(path: Path, source: Imported, steps: Sequence[Step]) -> _Summary:
    runs: list[Run] = []
    for job in source.jobs:
        runs += job.runs
    names: set[str] = set()
    not_passed: set[str] = set()
    for run in runs:
        names.update(filter(None, [run.command, *run.tests, *run.skipped]))
        not_passed.update(run.failed, run.cut_off)
        if run.command and run.state != "passed":
            not_passed.add(run.command)
    names.update(not_passed)
    return _Summary(
        file=str(path),
        kind=source.kind,
        units=len(names),
        walls=sum(job.wall_s is not None for job in source.jobs),
        not_passed=len(not_passed),
        total_s=sum(map(_seconds_of, runs)),
        matched=len(names & _matched_names(source.jobs, steps)) if steps else None,
    )


def _seconds_of(run: Run) -> float:
    return run.seconds or total_seconds(run)


def _matched_names(jobs: list[Job], steps: Sequence[Step]) -> set[str]:
    by_step = _as_one_build(jobs)
    matched: set[str] = set()
    for step in steps:
        if own := [by_step[key] for key in ("", step.key) if key in by_step]:
            matched.update(gather(step, Records("", own)).matched)
    return matched


def _as_one_build(jobs: list[Job]) -> dict[str, Job]:
    """One job for each step, with all the names that it recorded. A name is then matched once, not once a build."""
    runs: dict[str, dict[tuple[str, int], Run]] = defaultdict(dict)
    for job in jobs:
        for run in job.runs:
            joined = runs[job.step].setdefault((run.command, run.nth), Run(run.command, run.nth, seconds=run.seconds))
            joined.tests.update(run.tests | run.failed | run.cut_off)
    return {step: Job(step, "1", runs=list(own.values())) for step, own in runs.items()}


def _line(summary: _Summary) -> str:
    if summary.walls and not summary.units:
        return f"{summary.file}: {summary.kind}, the walls of {plural(summary.walls, 'job')}, and no times per test"
    line = f"{summary.file}: {summary.kind}, {plural(summary.units, 'unit')}"
    if summary.not_passed:
        line += f", {summary.not_passed:,} not passed"
    line += f", {show_time(summary.total_s)} in all"
    if summary.matched is not None:
        line += f"; {summary.matched:,} matched a step's commands"
    return line
