"""How a value is spelled in YAML."""

import json
import re

import yaml

_NOT_PLAIN = re.compile(r"^[\s\-?:,\[\]{}#&*!|>'\"%@`]|:(\s|$)|\s#|\s$|[\x00-\x1f\x7f-\xa0\u2028\u2029\ufeff]")
UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def escaped(text: str, style: str) -> str:
    return as_flow(text)[1:-1] if style == '"' else text.replace("'", "''") if style == "'" else text


def as_scalar(text: str, *, in_flow: bool) -> str:
    stays_text = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False)).endswith(":str")  # type: ignore[no-untyped-call]
    return text if stays_text and not in_flow and not _NOT_PLAIN.search(text) else as_flow(text)


def as_flow(value: object) -> str:
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def as_block(value: object, indent: str) -> str:
    """What follows a key's colon in a block mapping."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return "".join(f"\n{indent}  - {as_scalar(item, in_flow=False)}" for item in value)
    return " " + (as_scalar(value, in_flow=False) if isinstance(value, str) else as_flow(value))
