"""The plugin's options. plugin.yml must list the same ones, with dashes for the underscores."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError

from shardplan.cli.workspace import Workspace
from shardplan.config import MAX_SHARDS, Duration, Exclude, Patterns, ShardCount, Share, as_list
from shardplan.errors import InputError
from shardplan.history import Exclusion
from shardplan.history.api import DEFAULT_URL, TOKEN_VARIABLE, Address, Client, PipelineApi, address_of, endpoint_url
from shardplan.model import Style
from shardplan.schema import Strict, first_fault

Positive = Annotated[int, Field(ge=1)]


class PluginOptions(Strict):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    mode: Literal["upload", "generate", "audit", "check", "refresh"] = "upload"
    generator: Patterns = []
    pipeline: Patterns = []
    timings: Patterns = []
    endpoint: Annotated[str, AfterValidator(endpoint_url)] | None = None
    settings: str | None = None
    step: Patterns = []
    budget: Duration | None = None
    confidence: Share | None = None
    margin: Share | None = None
    max_shards: ShardCount | None = None
    shards: ShardCount | None = None
    exclude: Annotated[list[Exclude], BeforeValidator(as_list)] = []
    fleet: str | None = None
    max_gpus: Positive | None = None
    style: Style | None = None
    share: bool | None = None
    fresh: bool = False
    take_over: bool = False
    no_interpolation: bool = False
    queue: str | None = None
    max_jobs: Positive = MAX_SHARDS
    branch: Patterns = []
    builds: Positive = 10
    fetch_timeout: Duration | None = None
    api_url: str = DEFAULT_URL

    def workspace(self) -> Workspace:
        return Workspace(
            pipelines=tuple(map(Path, self.pipeline)),
            steps=tuple(self.step),
            timings=tuple(map(Path, self.timings)),
            exclude=tuple(map(Exclusion.parse, self.exclude)),
            settings=Path(self.settings) if self.settings else None,
            fleet=Path(self.fleet) if self.fleet else None,
            budget=self.budget,
            confidence=self.confidence,
            margin=self.margin,
            max_shards=self.max_shards,
            shards=self.shards,
            max_gpus=self.max_gpus,
            style=self.style,
            share=self.share,
            fresh=self.fresh,
            take_over=self.take_over,
            no_interpolation=self.no_interpolation,
        )

    def api(self, build: int | None = None) -> PipelineApi | None:
        """For the job's own pipeline. It is None if the job has no token."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not token:
            return None
        own = address_of(os.environ.get("BUILDKITE_ORGANIZATION_SLUG"), os.environ.get("BUILDKITE_PIPELINE_SLUG"))
        return PipelineApi(Client(self.api_url, token), Address(own.org, own.pipeline, build))


def read_options() -> PluginOptions:
    """The agent passes a plugin's options as JSON in one variable."""
    place = "the plugin's options"
    text = os.environ.get("BUILDKITE_PLUGIN_CONFIGURATION", "")
    try:
        given = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError("are not JSON", place=place, hint="Check BUILDKITE_PLUGIN_CONFIGURATION.") from error
    if not given:
        hint = "Give `pipeline` and `budget`, or a `mode`. One option with no value makes the agent drop them all."
        raise InputError("none arrived", place=place, hint=hint)
    try:
        return PluginOptions.model_validate(given)
    except ValidationError as error:
        _, message = first_fault(error)
        raise InputError(message, place=place) from error
