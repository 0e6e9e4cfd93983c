"""The job's own pipeline, through Buildkite's REST API."""

import os
import threading
import time
from collections.abc import Sequence

from shardplan.errors import ServiceError
from shardplan.history.fetching import Fetched, Fetcher, Wanted
from shardplan.history.job_reader import JobReader
from shardplan.history.store import Store
from shardplan.ingest.buildkite.client import TOKEN_VARIABLE, Client
from shardplan.ingest.buildkite.pipeline_api import Address, PipelineApi, address_of
from shardplan.model.job import MAX_SECONDS
from shardplan.model.step import Step
from shardplan.planning.planner import select
from shardplan.plugin.options import PluginOptions
from shardplan.report.output import warn
from shardplan.workspace import Workspace


def job_reader(
    options: PluginOptions, workspace: Workspace, steps: Sequence[Step], build: int | None = None
) -> JobReader | None:
    """None where the job has no token."""
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        return None
    own = address_of(os.environ.get("BUILDKITE_ORGANIZATION_SLUG"), os.environ.get("BUILDKITE_PIPELINE_SLUG"))
    return JobReader(
        PipelineApi(Client(options.api_url, token), Address(own.org, own.pipeline, build)),
        steps,
        workspace.config,
        warn,
    )


def fetch_into(
    store: Store, reader: JobReader, options: PluginOptions, workspace: Workspace, timeout_s: float | None
) -> Fetched:
    """What was read before a failure or the timeout stays in the store."""
    keys = [step.key for step in select(workspace.all_steps, workspace.steps) if step.tests]
    branches = options.branch or list(filter(None, [os.environ.get("BUILDKITE_PIPELINE_DEFAULT_BRANCH")]))
    timer = threading.Timer(timeout_s or MAX_SECONDS, reader.api.client.pace.stopped.set)
    began = time.monotonic()
    timer.start()
    try:
        fetched = Fetcher(reader, store, lambda *_: None).fetch(
            Wanted(options.builds, branches, keys, workspace.exclusions)
        )
        if fetched.failures:
            raise fetched.failures[0]
        return fetched
    except ServiceError as error:
        if timeout_s and time.monotonic() - began >= timeout_s:
            raise ServiceError(
                "fetching took too long", hint="Raise `fetch-timeout`, or commit the history."
            ) from error
        raise
    finally:
        timer.cancel()
