"""How a value is spelled in YAML."""

import json
import re

import yaml

# Characters that JSON leaves as they are, but that YAML refuses or reads as a line break.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]")

_NEEDS_QUOTES = re.compile(
    r"""
      ^[\s\-?:,\[\]{}\#&*!|>'"%@`]                # It starts with a blank or an indicator.
    | :(\s|$)                                     # It would read as a key.
    | \s\#                                        # It would start a comment.
    | \s$                                         # Its last blank would be dropped.
    | [\x00-\x1f\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]
    """,
    re.VERBOSE,
)
_RESOLVER = yaml.resolver.Resolver()


def needs_escapes(text: str) -> bool:
    """Whether it holds a character that only double quotes can carry. Tabs and newlines are not such characters."""
    return bool(_UNPRINTABLE.search(text) or _CONTROL.search(text))


class Spelled(str):
    """A value that is already YAML, in flow style on one line."""


def escaped(text: str, style: str) -> str:
    """The text as it is written inside a scalar of that style."""
    if style == '"':
        return as_flow(text)[1:-1]
    if style == "'":
        return text.replace("'", "''")
    return text


def as_scalar(text: str, *, in_flow: bool) -> str:
    """Without quotes, where that reads back as the same text."""
    if in_flow or _NEEDS_QUOTES.search(text) or not _reads_as_text(text):
        return as_flow(text)
    return text


def as_flow(value: object) -> str:
    if isinstance(value, Spelled):
        return value
    as_json = json.dumps(value, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", as_json)


def as_inline(value: object, *, in_flow: bool) -> str:
    """Any value, on one line."""
    if isinstance(value, str) and not isinstance(value, Spelled):
        return as_scalar(value, in_flow=in_flow)
    return as_flow(value)


def as_block(value: object, indent: str) -> str:
    """What follows a key's colon in a block mapping."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return "".join(f"\n{indent}  - {as_scalar(item, in_flow=False)}" for item in value)
    return " " + as_inline(value, in_flow=False)


def _reads_as_text(plain: str) -> bool:
    """Whether it is no number, date, boolean or null."""
    tag: str = _RESOLVER.resolve(yaml.ScalarNode, plain, (True, False))  # type: ignore[no-untyped-call]
    return tag.endswith(":str")
