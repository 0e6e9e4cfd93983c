"""Users' text, made safe to show, and the notes and warnings that go to stderr."""

import os
import re
import sys

import click

from shardplan.model import without_the_stores_password

# Control characters, line separators, marks that reverse the direction of text, and lone surrogates.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ELLIPSIS = "..."
_SHORTEST_TOKEN = 8  # A shorter value is no real token, and hiding it would garble ordinary words.


def visible(text: object) -> str:
    """The text as one line, with terminal escapes and other control characters spelled out."""
    return _INVISIBLE.sub(_spelled_out, without_the_stores_password(str(text)))


def shortened(text: str, width: int) -> str:
    """Cuts out the middle, since commands differ at both ends."""
    if len(text) <= width:
        return text
    head = width // 3
    tail = width - head - len(_ELLIPSIS)
    return text[:head] + _ELLIPSIS + text[-tail:]


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the capitals in words such as GPU."""
    return text[:1].upper() + text[1:]


def _spelled_out(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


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
