"""`shardplan plugin`: hands over to the module of `shardplan.plugin` that the `mode` option names."""

import importlib

import click

from shardplan.plugin.options import read_options


@click.command("plugin", hidden=True)
def command() -> None:
    """What the Buildkite plugin's hook runs."""
    options = read_options()
    mode = importlib.import_module(f"shardplan.plugin.{options.mode}")
    raise SystemExit(mode.run(options))
