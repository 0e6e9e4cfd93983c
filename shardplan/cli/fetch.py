"""`shardplan fetch`."""

from pathlib import Path

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shardplan.cli.api import pipeline_api, pipeline_options
from shardplan.cli.options import exclude_option, settings_option, step_option, store_option
from shardplan.cli.output import json_option, print_json
from shardplan.cli.workspace import Workspace
from shardplan.history import Exclusion, Store
from shardplan.history.api import Fetched, Fetcher, JobReader, Wanted
from shardplan.quantities import plural
from shardplan.schema import did_you_mean
from shardplan.text import visible, warn


@click.command("fetch")
@click.argument("url", required=False)
@pipeline_options
@click.option("--branch", "branches", multiple=True, help="Only builds of this branch. Repeatable.")
@step_option
@click.option("--builds", type=click.IntRange(1, 10_000), default=20, show_default=True, help="The newest this many.")
@exclude_option
@store_option
@settings_option
@json_option
def command(
    url: str | None,
    org: str | None,
    pipeline: str | None,
    api_url: str,
    branches: tuple[str, ...],
    steps: tuple[str, ...],
    builds: int,
    exclude: tuple[Exclusion, ...],
    store: Path,
    settings: Path | None,
    as_json: bool,
) -> None:
    """Add finished Buildkite jobs to the history. URL names a pipeline or one build."""
    workspace = Workspace(settings=settings, exclude=exclude)
    api = pipeline_api(org, url or pipeline, api_url)
    reader = JobReader(api, workspace.local_steps, workspace.config, warn)
    fetched = _fetch_with_progress(reader, Store(store), Wanted(builds, branches, steps, workspace.exclusions))
    if as_json:
        print_json({"builds": fetched.builds, "new_jobs": fetched.new, "known_jobs": fetched.known})
    else:
        counts = f"{plural(fetched.new, 'new job')} in {store}, {fetched.known:,} already there"
        click.echo(visible(f"{plural(fetched.builds, 'build')}: {counts}."))
    if fetched.failures:
        raise fetched.failures[0]
    unseen = [key for key in steps if key not in fetched.keys]
    for key in unseen:
        warn(f"these builds have no finished job of a step {key!r}. {did_you_mean(key, sorted(fetched.keys))}")
    raise SystemExit(1 if unseen else 0)


def _fetch_with_progress(reader: JobReader, store: Store, wanted: Wanted) -> Fetched:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Job logs", total=None)

        def show(done: int, total: int) -> None:
            progress.update(task, completed=done, total=total)

        return Fetcher(reader, store, show).fetch(wanted)
