"""Progress and warnings, which go to stderr."""

import os
import sys

import click

from shardplan.report.text import visible

_SHORTEST_TOKEN = 8  # A shorter value is no real token, and hiding it would garble ordinary words.


def warn(message: str, *, prefix: str = "warning") -> None:
    inform(f"{prefix}: {message}")


def inform(message: str) -> None:
    click.echo(visible(without_token(message)), file=sys.stderr)


def without_token(text: str) -> str:
    """What Buildkite sends back is quoted in messages, and could hold the token."""
    token = os.environ.get("BUILDKITE_API_TOKEN", "").strip()
    if len(token) < _SHORTEST_TOKEN:
        return text
    return text.replace(token, "[token]")
