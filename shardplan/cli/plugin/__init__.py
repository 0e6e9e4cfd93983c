"""The Buildkite plugin: one module for each mode, named after it, and what they share."""

import importlib

import click

from shardplan.cli.plugin.options import read_options


@click.command("plugin", hidden=True)
def command() -> None:
    """What the Buildkite plugin's hook runs."""
    options = read_options()
    mode = importlib.import_module(f"shardplan.cli.plugin.{options.mode}")
    raise SystemExit(mode.run(options))
