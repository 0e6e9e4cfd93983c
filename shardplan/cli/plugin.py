import importlib

import click

from shardplan.plugin.options import read_options


@click.command("plugin", hidden=True)
def command() -> None:
    """What the Buildkite plugin's hook runs."""
    options = read_options()
    raise SystemExit(importlib.import_module(f"shardplan.plugin.{options.mode}").run(options))
