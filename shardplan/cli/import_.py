"""`shardplan import`: adds saved logs and reports to the history."""

from dataclasses import asdict
from pathlib import Path

import click

from shardplan.cli.options import PATH, json_option
from shardplan.cli.output import print_result
from shardplan.cli.workspace import Workspace, folder_option, settings_option
from shardplan.history import HistoryFolder, ImportedFile, Importer, import_files
from shardplan.quantities import plural, show_time
from shardplan.schema import did_you_mean
from shardplan.text import warn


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

    importer = Importer(step, build, steps, workspace.config, warn)
    summaries, new = import_files(files, importer, HistoryFolder(folder), queue, agent)
    fields = {"files": [asdict(summary) for summary in summaries], "new_jobs": new}
    print_result(fields, *map(_line, summaries), f"{plural(new, 'new job')} in {folder}.", as_json=as_json)


def _line(summary: ImportedFile) -> str:
    if summary.walls and not summary.units:
        return f"{summary.file}: {summary.kind}, the walls of {plural(summary.walls, 'job')}, and no times per test"
    line = f"{summary.file}: {summary.kind}, {plural(summary.units, 'unit')}"
    if summary.not_passed:
        line += f", {summary.not_passed:,} not passed"
    line += f", {show_time(summary.total_s)} in all"
    if summary.matched is not None:
        line += f"; {summary.matched:,} matched a step's commands"
    return line
