"""The forms that a result can be printed in."""

import json
from typing import Any

import click

from shardplan.model import STORE, without_passwords, without_the_stores_password

_JSON_FORMAT = 1  # Scripts check this number, so it changes only if a field is removed or changes its meaning.
_DECIMAL_PLACES = 6  # Further digits are only floating-point noise.

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown"]),
    default="text",
    help="Markdown fits a pull request.",
)


def print_json(result: dict[str, Any]) -> None:
    document = _as_shown({"format": _JSON_FORMAT, **result})
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def _as_shown(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _field_as_shown(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_shown(item) for item in value]
    if isinstance(value, str):
        return without_the_stores_password(value)
    if isinstance(value, float):
        return round(float(value), _DECIMAL_PLACES)
    return value


def _field_as_shown(key: object, value: Any) -> Any:
    return without_passwords(value) if key == STORE and isinstance(value, str) else _as_shown(value)
