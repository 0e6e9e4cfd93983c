from pathlib import Path
from typing import Any

import click

from shardplan.cli.options import PATH, settings_option, store_option
from shardplan.cli.output import json_option, print_json
from shardplan.errors import InputError
from shardplan.formats.importer import Importer
from shardplan.history.evidence import gather
from shardplan.history.lanes import Lane
from shardplan.history.sources import read_source
from shardplan.history.store import Store
from shardplan.model.job import Job
from shardplan.model.step import Step
from shardplan.quantities import plural, show_time
from shardplan.report.output import warn
from shardplan.report.text import visible
from shardplan.schema import did_you_mean
from shardplan.workspace import Workspace


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@click.option("--step", default="", metavar="KEY", help="The step that ran them, where a file does not say.")
@click.option("--build", default="", help="The build that ran them.  [default: each file is a build]")
@click.option("--queue", default="", help="The queue that ran them, where a file does not say.")
@store_option
@settings_option
@json_option
def command(
    files: tuple[Path, ...], step: str, build: str, queue: str, store: Path, settings: Path | None, as_json: bool
) -> None:
    """Add job logs and test reports to the history."""
    workspace = Workspace(settings=settings)
    steps = workspace.local_steps
    if step and steps and step not in (keys := [known.key for known in steps]):
        warn(f"no pipeline here has a step {step!r}. {did_you_mean(step, keys)}")
    importer = Importer(step, build, steps, workspace.config, warn)
    read = [(path, *read_source(path, importer)) for path in files]
    for path, kind, jobs in read:
        if not jobs and path.is_dir():
            raise InputError("is a folder with no history in it", place=path, hint="Name the files.")
        if kind == "job log" and not jobs[0].step:
            warn(f"{path}: its step is not known, so its set-up time counts for every step; pass --step KEY")
        for job in jobs:
            job.queue = job.queue or queue
    new = Store(store).add(_not_yet_stored([job for _, _, jobs in read for job in jobs], Store(store)))
    results = [_summary(path, kind, jobs, steps) for path, kind, jobs in read]
    if as_json:
        print_json({"files": results, "new_jobs": new})
        return
    for result in results:
        matched = "" if result["matched"] is None else f"; {result['matched']:,} matched a step's commands"
        failed = f", {result['not_passed']:,} not passed" if result["not_passed"] else ""
        units = f"{plural(result['units'], 'unit')}{failed}, {show_time(result['total_s'])} in all"
        click.echo(visible(f"{result['file']}: {result['kind']}, {units}{matched}"))
    click.echo(visible(f"{plural(new, 'new job')} in {store}."))


def _not_yet_stored(jobs: list[Job], store: Store) -> list[Job]:
    """A manifest's build can depend on which others come with it, so it is told by its own id."""
    has_manifests = any(job.source == "manifest" for job in jobs)
    stored = {(job.step, job.job) for job in store.jobs() if job.source == "manifest"} if has_manifests else set()
    return [job for job in jobs if (job.step, job.job) not in stored]


def _summary(path: Path, kind: str, jobs: list[Job], steps: list[Step]) -> dict[str, Any]:
    runs = [run for job in jobs for run in job.runs]
    unpassed = {name for run in runs for name in (*run.failed, *run.cut_off)}
    unpassed |= {run.command for run in runs if run.command and run.state != "passed"}
    names = unpassed | {name for run in runs for name in (run.command, *run.tests) if name}
    total = sum(run.seconds or sum((*run.tests.values(), *run.failed.values(), *run.cut_off.values())) for run in runs)
    matched: set[str] = set()
    for step in steps:
        matched |= gather(step, Lane("", [job for job in jobs if job.step in ("", step.key)])).matched
    return {
        "file": str(path),
        "kind": kind,
        "units": len(names),
        "not_passed": len(unpassed),
        "total_s": total,
        "matched": len(names & matched) if steps else None,
    }
