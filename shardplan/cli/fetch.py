"""`shardplan fetch`: adds Buildkite's finished jobs, or the times that vLLM's endpoint has, to the history."""

from pathlib import Path
from typing import Any

import click

from shardplan.cli.api import pipeline_api, pipeline_options
from shardplan.cli.options import DURATION, Parsed, json_option
from shardplan.cli.output import print_result
from shardplan.cli.workspace import Workspace, exclude_option, folder_option, settings_option, step_option
from shardplan.errors import InputError, ServiceError
from shardplan.history import HistoryFolder
from shardplan.history.api import DEADLINE_S, Fetcher, JobReader, Wanted, ask_endpoint, endpoint_url
from shardplan.plan import select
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
@click.option("--endpoint", type=Parsed("url", endpoint_url), help="Read vLLM's timing endpoint, and not Buildkite.")
@click.option("--deadline", type=DURATION, help="Time for all of the endpoint's replies.  [default: 60s]")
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
    endpoint: str | None,
    deadline: float | None,
    folder: Path,
    as_json: bool,
    **given: Any,
) -> None:
    """Add finished Buildkite jobs to the history. URL names a pipeline or one build."""
    workspace = Workspace(**given)
    if endpoint:
        if url or branches:
            raise InputError("--endpoint chooses its own builds", hint="Leave out the URL and --branch.")
        _fetch_from_endpoint(endpoint, deadline or DEADLINE_S, workspace, folder, as_json=as_json)
        return
    if deadline:
        raise InputError("--deadline is for --endpoint", hint="Leave it out.")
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


def _fetch_from_endpoint(url: str, deadline_s: float, workspace: Workspace, folder: Path, *, as_json: bool) -> None:
    replies = ask_endpoint(url, select(workspace.all_steps, workspace.steps), deadline_s, warn)
    if not replies.jobs and replies.has_faults:
        raise ServiceError(replies.summary.removesuffix("."), hint="Check --endpoint, or raise --deadline.")
    if replies.jobs:
        HistoryFolder(folder).add(replies.jobs)
    fields = {"steps": [job.step for job in replies.jobs], "missed": replies.missed}
    print_result(fields, replies.summary, as_json=as_json)
    raise SystemExit(0 if replies.jobs else 1)
