"""Buildkite's REST API, and vLLM's timing endpoint."""

from shardplan.history.api.client import DEFAULT_URL, TOKEN_VARIABLE, Client
from shardplan.history.api.endpoint import DEADLINE_S, ask_endpoint, endpoint_url
from shardplan.history.api.fetching import Fetched, Fetcher, Wanted
from shardplan.history.api.job_reader import JobReader
from shardplan.history.api.pipeline_api import Address, PipelineApi, address_of
from shardplan.history.formats.builds import ApiAgent, ApiBuild, ApiJob, has_ended, parsed, record_of, step_key

__all__ = [
    "DEADLINE_S",
    "DEFAULT_URL",
    "TOKEN_VARIABLE",
    "Address",
    "ApiAgent",
    "ApiBuild",
    "ApiJob",
    "Client",
    "Fetched",
    "Fetcher",
    "JobReader",
    "PipelineApi",
    "Wanted",
    "address_of",
    "ask_endpoint",
    "endpoint_url",
    "has_ended",
    "parsed",
    "record_of",
    "step_key",
]
