"""`shardplan fetch`: adds Buildkite's finished jobs to the history."""

from pathlib import Path
from typing import Any

import click

from shardplan.cli.api import pipeline_api, pipeline_options
from shardplan.cli.options import json_option
from shardplan.cli.output import print_result
from shardplan.cli.workspace import Workspace, exclude_option, folder_option, settings_option, step_option
from shardplan.history import HistoryFolder
from shardplan.history.api import Fetcher, JobReader, Wanted
from shardplan.progress import progress_bar
from shardplan.quantities import plural
from shardplan.schema import did_you_mean
from shardplan.text import warn


@click.command("fetch")
@click.argument("url", required=False)
@pipeline_options
@click.option("--branch", "branches", multiple=True, help="Only builds of this branch. Repeatable.")
@step_option
@click.option("--builds", type=click.IntRange(1, 10_000), default=20, show_default=True, help="The newest this many.")
@exclude_option
@folder_option
@settings_option
@json_option
def command(
    url: str | None,
    org: str | None,
    pipeline: str | None,
    api_url: str,
    branches: tuple[str, ...],
    builds: int,
    folder: Path,
    as_json: bool,
    **given: Any,
) -> None:
    """Add finished Buildkite jobs to the history. URL names a pipeline or one build."""
    workspace = Workspace(**given)
    api = pipeline_api(org, url or pipeline, api_url)
    reader = JobReader(api, workspace.local_steps, workspace.config, warn)
    wanted = Wanted(builds, branches, workspace.steps, workspace.exclusions)
    with progress_bar("Job logs") as update:
        fetched = Fetcher(reader, HistoryFolder(folder), update).fetch(wanted)
    fields = {"builds": fetched.builds, "new_jobs": fetched.new, "known_jobs": fetched.known}
    counts = f"{plural(fetched.new, 'new job')} in {folder}, {fetched.known:,} already there"
    print_result(fields, f"{plural(fetched.builds, 'build')}: {counts}.", as_json=as_json)
    if fetched.failures:
        raise fetched.failures[0]
    unseen = [key for key in workspace.steps if key not in fetched.keys]
    for key in unseen:
        warn(f"these builds have no finished job of a step {key!r}. {did_you_mean(key, sorted(fetched.keys))}")
    raise SystemExit(1 if unseen else 0)
