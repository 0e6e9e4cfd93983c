"""One node of a YAML tree, with the place where it is written and the data that it stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

# What a node counts for, in bytes, beside its text. Without it, a bomb of empty nodes would weigh nothing.
NODE_WEIGHT = 32

_WORDS = {
    **dict.fromkeys(["", "~", "null"], None),
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"[-+]?[0-9]*\.[0-9]+")


class Pair(NamedTuple):
    key: "Node"
    value: "Node"

    @property
    def is_merge(self) -> bool:
        """A quoted "<<" is an ordinary key."""
        key = self.key.real
        return key.text == "<<" and not key.style


@dataclass(eq=False, slots=True)
class Node:
    kind: Literal["scalar", "list", "map", "alias"]
    start: int
    end: int
    line: int
    text: str = ""
    style: str = ""  # a scalar's quote or block indicator; "flow" for [] and {}
    items: list["Node"] = field(default_factory=list)
    pairs: Sequence[Pair] = ()  # a mapping as written, with its repeats
    entries: dict[str, Pair] = field(default_factory=dict)  # by key: the last of a repeated key, and the first `<<`
    target: "Node | None" = None  # what an alias stands for
    parent: "Node | None" = None
    reused_at: int = 0  # the line of an alias to this node
    weight: int = NODE_WEIGHT  # its size in bytes, with its aliases written out
    height: int = 1  # the levels in it, with its aliases written out

    @property
    def real(self) -> "Node":
        return self.target or self

    @property
    def repeated(self) -> dict[str, int]:
        """Each ordinary key that the mapping gives more than once, with the line where it is first repeated."""
        seen = set()
        lines: dict[str, int] = {}
        for pair in self.real.pairs:
            if pair.is_merge:
                continue
            name = pair.key.real.text
            if name in seen:
                lines.setdefault(name, pair.key.line)
            seen.add(name)
        return lines

    def merge_sources(self) -> list["Node"]:
        """The mappings that its own `<<` keys bring. Where two have the same key, the earlier one wins."""
        sources = []
        for pair in self.real.pairs:
            if pair.is_merge:
                sources += _mappings_in(pair.value)
        return sources

    def merged(self) -> dict[str, "Node"]:
        """A mapping's values by key, with those that `<<` brings, as the Buildkite agent takes them."""
        return _merged(self.real, is_source=False)

    def data(self) -> Any:
        node = self.real
        if node.kind == "map":
            return {key: value.data() for key, value in node.merged().items()}
        if node.kind == "list":
            return [item.data() for item in node.items]
        if node.style:
            return node.text
        return _plain_value(node.text)


def _merged(mapping: Node, *, is_source: bool) -> dict[str, Node]:
    """Of a repeated key the agent takes the last value, but the first in a mapping that `<<` brings."""
    if "<<" not in mapping.entries and not is_source:
        return {name: pair.value for name, pair in mapping.entries.items()}
    found: dict[str, Node] = {}
    own_keys = set()
    for pair in mapping.pairs:
        name = pair.key.real.text
        if pair.is_merge:
            for source in _mappings_in(pair.value):
                found = _merged(source, is_source=True) | found
        elif not (is_source and name in own_keys):
            found[name] = pair.value
            own_keys.add(name)
    return found


def _mappings_in(node: Node) -> list[Node]:
    node = node.real
    if node.kind == "map":
        return [node]
    mappings = []
    for item in node.items:
        mappings += _mappings_in(item)
    return mappings


def _plain_value(text: str) -> Any:
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return text
