"""What the commands that call Buildkite share."""

import os
from dataclasses import replace

import click

from shardplan.cli.options import stacked
from shardplan.history.api import DEFAULT_URL, TOKEN_VARIABLE, Client, PipelineApi, address_of
from shardplan.text import inform

organization_options = stacked(
    click.option("--org", envvar="BUILDKITE_ORGANIZATION_SLUG", help="The organization's slug."),
    click.option("--api-url", default=DEFAULT_URL, show_default=True, help=f"The token is read from {TOKEN_VARIABLE}."),
)
pipeline_options = stacked(
    organization_options,
    click.option("--pipeline", envvar="BUILDKITE_PIPELINE_SLUG", help="Its slug, or a pipeline's or a build's URL."),
)


def client_for(api_url: str) -> Client:
    token = os.environ.get(TOKEN_VARIABLE, "")
    return Client(api_url, token, lambda seconds: inform(f"Waiting {seconds:.0f}s for Buildkite's rate limit."))


def pipeline_api(org: str | None, pipeline: str | None, api_url: str, build: int | None = None) -> PipelineApi:
    address = address_of(org, pipeline)
    if build is not None:
        address = replace(address, build=build)
    return PipelineApi(client_for(api_url), address)
