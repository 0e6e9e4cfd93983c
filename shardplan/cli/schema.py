"""`shardplan schema`: describes the settings to an editor."""

import json

import click

from shardplan.config import Settings


@click.command("schema")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)  # Every command takes it.
def command() -> None:
    """Print the JSON schema of the settings, for editors."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Settings.model_json_schema()}
    click.echo(json.dumps(schema, indent=2))
