"""Spells new values in YAML, such that each scalar means to any reader what it meant where it was read."""

import json
import re
from dataclasses import dataclass
from typing import Any

import yaml

from shardplan.yamltree import Node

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
_NEVER_FOLDED = 10**9


class Plain(str):
    """A scalar that was written with no quotes. Readers differ on `on` or `3.10`, so it is written the same way."""


class Block(str):
    """A text that people should read line by line, whichever style its scalar had."""


@dataclass(frozen=True)
class Dumped:
    """Data that may hold what `as_written` gave. It goes on one line, unless it is a mapping in a block list."""

    data: Any


class BlockMapping(dict[str, Any]):
    """A new mapping that gets a line for each key."""


@dataclass(frozen=True)
class Verbatim:
    """A value whose YAML is given, on one line."""

    text: str
    data: Any
    replaces: Node | None = None  # In a list, the item whose place and comments it takes.


def as_written(node: Node) -> Any:
    """The node's data with aliases and merges expanded, and with every scalar but null left as text."""
    node = node.real
    if node.kind == "map":
        return {key: as_written(value) for key, value in node.merged().items()}
    if node.kind == "list":
        return [as_written(item) for item in node.items]
    if node.style:
        return node.text
    return None if node.data() is None else Plain(node.text)


def needs_escapes(text: str) -> bool:
    """Whether it holds a character that only double quotes can carry. Tabs and newlines are not such characters."""
    return bool(_UNPRINTABLE.search(text) or _CONTROL.search(text))


def escaped(text: str, style: str) -> str:
    """The text as it is written inside a scalar of that style."""
    if style == '"':
        return _as_json(text)[1:-1]
    if style == "'":
        return text.replace("'", "''")
    return text


def as_inline(value: Any, *, in_flow: bool = False) -> str:
    """Any value, on one line. A text gets no quotes where it reads back the same without them."""
    if isinstance(value, Verbatim):
        return value.text
    if isinstance(value, Dumped):
        in_a_list = dump(Dumped([value.data]))
        return in_a_list.strip()[1:-1]
    if isinstance(value, str) and not in_flow and _can_be_plain(value):
        return value
    return _as_json(value)


def is_plain_in_flow(text: str) -> bool:
    return _can_be_plain(text) and not re.search(r"[,\[\]{}?]", text)


def as_block(text: str, indent: str) -> str | None:
    """A `|` scalar whose lines stand further in than `indent`. None for any text but a Block that one can hold."""
    if not isinstance(text, Block) or needs_escapes(text) or text != text.strip():
        return None
    return "|-" + "".join("\n" + (line and f"{indent}  {line}") for line in text.split("\n"))


def as_quoted_lines(text: str, indent: str) -> str:
    """For where no `|` may stand. A backslash at the end of a line, or before a blank, means nothing more."""
    lines = [re.sub("^ ", r"\\ ", escaped(line, '"')) for line in text.split("\n")]
    return '"' + f"\\n\\\n{indent}  ".join(lines) + '"'


def after_a_key(value: Any, indent: str) -> str:
    """What follows a key's colon in a block mapping."""
    if isinstance(value, BlockMapping):
        inner = indent + "  "
        return "".join(f"\n{inner}{as_inline(key)}:{after_a_key(item, inner)}" for key, item in value.items())
    if is_a_list_of_texts(value):
        return "".join(f"\n{indent}  - {after_a_dash(item, indent + '  ')}" for item in value)
    return " " + (as_block(value, indent) or as_inline(value))


def after_a_dash(value: Any, indent: str) -> str:
    """What follows a dash and its blank in a block list."""
    if isinstance(value, Dumped) and isinstance(value.data, dict):
        return re.sub(r"\n(?=.)", f"\n{indent}  ", dump(value.data).rstrip("\n"))
    return as_block(value, indent) or as_inline(value)


def is_a_list_of_texts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)


def dump(data: Any, *, for_a_program: bool = False) -> str:
    """Block YAML, with no line folded. For a program it is written far faster, but with escapes for emoji."""
    dumper = _QuickDumper if for_a_program else _Dumper
    return yaml.dump(data, Dumper=dumper, sort_keys=False, allow_unicode=True, width=_NEVER_FOLDED)


def _as_json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _can_be_plain(text: str) -> bool:
    """A number, a date, a boolean or null cannot."""
    if _NEEDS_QUOTES.search(text):
        return False
    tag: str = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return tag.endswith(":str")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_plain(dumper: Any, value: Plain) -> Any:
    tag = dumper.resolve(yaml.ScalarNode, value, (True, False))
    return dumper.represent_scalar(tag, str(value))


def _represent_text(dumper: Any, value: str) -> Any:
    # A short word may be a number or a boolean to another reader, so only a phrase goes without quotes.
    is_a_plain_phrase = " " in value and value[0].isalpha() and _can_be_plain(value)
    style = None if is_a_plain_phrase else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, style=style)


def _represent_mapping(dumper: Any, value: dict[str, Any]) -> Any:
    return dumper.represent_dict({Plain(key) if key.isidentifier() else key: item for key, item in value.items()})


def _represent_on_one_line(dumper: Any, value: Dumped) -> Any:
    node = dumper.represent_data(value.data)
    node.flow_style = True
    return node


_Dumper.add_representer(Plain, _represent_plain)
_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(dict, _represent_mapping)
_Dumper.add_representer(Dumped, _represent_on_one_line)


class _QuickDumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    ignore_aliases = _Dumper.ignore_aliases
    yaml_representers = _Dumper.yaml_representers
