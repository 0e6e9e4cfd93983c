"""Progress and warnings, which go to stderr."""

import os
import sys

import click

from shardplan.report.text import visible


def warn(message: str, *, prefix: str = "warning") -> None:
    inform(f"{prefix}: {message}")


def inform(message: str) -> None:
    click.echo(visible(without_token(message)), file=sys.stderr)


def without_token(text: str) -> str:
    """What Buildkite sends back is quoted in messages, and could hold the token."""
    token = os.environ.get("BUILDKITE_API_TOKEN", "").strip()
    return text.replace(token, "[token]") if len(token) >= 8 else text
