"""Prints a result as text, Markdown or JSON."""

import json
from typing import TYPE_CHECKING, Any

import click

from shardplan.model import STORE, without_passwords, without_the_stores_password
from shardplan.text import visible

if TYPE_CHECKING:  # These load rich, which the commands that run in a test job do without.
    from shardplan.report import Report

_JSON_FORMAT = 1  # Scripts check this number, so it changes only if a field is removed or changes its meaning.
_DECIMAL_PLACES = 6  # Further digits are only floating-point noise.


def print_report(report: "Report", as_json: bool, form: str = "text") -> None:
    from shardplan import report as drawers

    if as_json:
        print_json(report.as_json())
    elif form == "markdown":
        click.echo(drawers.as_markdown(report))
    else:
        drawers.show(report)


def print_result(fields: dict[str, Any], *lines: str, as_json: bool) -> None:
    """For a result that needs no more than a few plain lines."""
    if as_json:
        print_json(fields)
    else:
        click.echo("\n".join(map(visible, lines)))


def print_json(fields: dict[str, Any]) -> None:
    document = _as_shown({"format": _JSON_FORMAT, **fields})
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def _as_shown(value: Any, key: object = None) -> Any:
    if isinstance(value, dict):
        return {name: _as_shown(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_shown(item) for item in value]
    if isinstance(value, str):
        return without_passwords(value) if key == STORE else without_the_stores_password(value)
    if isinstance(value, float):
        return round(float(value), _DECIMAL_PLACES)
    return value
