"""The forms that a result can be printed in."""

import json
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown"]),
    default="text",
    help="Markdown fits a pull request.",
)


def print_json(result: dict[str, Any]) -> None:
    click.echo(json.dumps(_rounded({"format": 1, **result}), indent=2, allow_nan=False))


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return round(float(value), 6) if isinstance(value, float) else value
