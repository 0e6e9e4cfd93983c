"""The job's own pipeline, through Buildkite's REST API."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.workspace import Workspace
from shardplan.errors import ServiceError
from shardplan.history import Store
from shardplan.history.api import (
    TOKEN_VARIABLE,
    Address,
    Client,
    Fetched,
    Fetcher,
    JobReader,
    PipelineApi,
    Wanted,
    address_of,
)
from shardplan.model import MAX_SECONDS, Step
from shardplan.plan import select
from shardplan.text import warn


def job_reader(
    options: PluginOptions, workspace: Workspace, steps: Sequence[Step], build: int | None = None
) -> JobReader | None:
    """A reader of this pipeline's jobs, or None if the job has no API token."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token:
        return None
    own = address_of(os.environ.get("BUILDKITE_ORGANIZATION_SLUG"), os.environ.get("BUILDKITE_PIPELINE_SLUG"))
    api = PipelineApi(Client(options.api_url, token), Address(own.org, own.pipeline, build))
    return JobReader(api, steps, workspace.config, warn)


def fetch_into(
    store: Store,
    reader: JobReader,
    options: PluginOptions,
    workspace: Workspace,
    timeout_s: float | None,
    also: Sequence[str] = (),
) -> Fetched:
    """Fetches recent builds of the steps that have tests, and of the keys in `also`.

    What was read before a failure or the timeout stays in the store.
    """
    keys = [step.key for step in select(workspace.all_steps, workspace.steps) if step.tests]
    wanted = Wanted(options.builds, _branches(options), list(dict.fromkeys([*keys, *also])), workspace.exclusions)
    with _time_limit(reader.api.client, timeout_s):
        fetched = Fetcher(reader, store, _show_no_progress).fetch(wanted)
        if fetched.failures:
            raise fetched.failures[0]
    return fetched


def _branches(options: PluginOptions) -> list[str]:
    """An empty list stands for every branch."""
    if options.branch:
        return options.branch
    if default := os.environ.get("BUILDKITE_PIPELINE_DEFAULT_BRANCH"):
        return [default]
    return []


def _show_no_progress(*_: object) -> None:
    """A job's log has no use for a progress bar."""


@contextmanager
def _time_limit(client: Client, timeout_s: float | None) -> Iterator[None]:
    """Stops the client's requests once the time is up, and names the limit as the cause of the error that follows."""
    timer = threading.Timer(timeout_s or MAX_SECONDS, client.pace.stopped.set)
    began = time.monotonic()
    timer.start()
    try:
        yield
    except ServiceError as error:
        if timeout_s and time.monotonic() - began >= timeout_s:
            hint = "Raise `fetch-timeout`, or commit the history."
            raise ServiceError("fetching took too long", hint=hint) from error
        raise
    finally:
        timer.cancel()
