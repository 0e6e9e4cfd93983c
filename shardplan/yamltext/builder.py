"""Builds the tree from the parser's events, with limits on size and nesting.

PyYAML's own composer recurses without a limit, and drops an alias's own place.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from shardplan.errors import InputError
from shardplan.files import MIB
from shardplan.yamltext.node import Node, Pair

# Far deeper than any pipeline, and shallow enough for the code that walks the tree by recursion.
MAX_DEPTH = 64
# Twice the largest file that is read, which leaves room for honest aliases.
MAX_EXPANDED_BYTES = 64 * MIB


class _Unfinished(NamedTuple):
    node: Node
    anchor: str | None


def build(events: Iterable[Any], path: Path, *, allow_repeats: bool) -> Node | None:
    """The root, or None for a file with no data."""
    builder = _Builder(path, allow_repeats)
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            builder.add_scalar(event)
        elif isinstance(event, yaml.CollectionStartEvent):
            builder.start_collection(event)
        elif isinstance(event, yaml.CollectionEndEvent):
            builder.end_collection(event)
        elif isinstance(event, yaml.AliasEvent):
            builder.add_alias(event)
    return builder.root


class _Builder:
    def __init__(self, path: Path, allow_repeats: bool) -> None:
        self.root: Node | None = None
        self._path = path
        self._allow_repeats = allow_repeats
        self._anchors: dict[str, Node] = {}
        self._unfinished: list[_Unfinished] = []

    def add_scalar(self, event: Any) -> None:
        start = event.start_mark
        node = Node("scalar", start.index, event.end_mark.index, start.line + 1, event.value, event.style or "")
        node.weight += len(event.value)
        self._attach(node, event.anchor, node.line)

    def add_alias(self, event: Any) -> None:
        node = _node_at(event, "alias")
        target = self._anchors.get(event.anchor)
        if target is None:
            hint = "Define the anchor above it, and outside it."
            raise self._error(f"the alias *{event.anchor} has no finished anchor", node.line, hint)
        target.reused_at = target.reused_at or node.line
        node.target = target
        node.weight = target.weight
        node.height = target.height
        self._attach(node, None, node.line)

    def start_collection(self, event: Any) -> None:
        node = _node_at(event, "map" if isinstance(event, yaml.MappingStartEvent) else "list")
        if event.flow_style:
            node.style = "flow"
        self._unfinished.append(_Unfinished(node, event.anchor))
        self._check_depth(node, node.line)

    def end_collection(self, event: Any) -> None:
        node, anchor = self._unfinished.pop()
        if node.style:
            node.end = event.end_mark.index
        else:
            # The parser ends a block at the next token, which is past the comments that follow it.
            node.end = node.items[-1].end
        if node.kind == "map":
            self._pair_up(node)
        self._attach(node, anchor, event.start_mark.line + 1)

    def _attach(self, node: Node, anchor: str | None, line: int) -> None:
        if anchor:
            self._anchors[anchor] = node
        if self._unfinished:
            parent = self._unfinished[-1].node
            node.parent = parent
            parent.items.append(node)
            parent.weight += node.weight
            if node.height >= parent.height:
                parent.height = node.height + 1
                self._check_depth(parent, line)
            if parent.weight > MAX_EXPANDED_BYTES:
                message = f"aliases expand past the limit of {MAX_EXPANDED_BYTES // MIB} MiB"
                raise self._error(message, line, "Nest fewer aliases in one another.")
        elif self.root is None:
            self.root = node
        elif node.kind != "scalar" or node.text:
            raise self._error("a second YAML document starts", node.line, "Keep one in a file.")

    def _check_depth(self, innermost: Node, line: int) -> None:
        levels_above = len(self._unfinished) - 1
        if levels_above + innermost.height > MAX_DEPTH:
            raise self._error(f"nests deeper than the limit of {MAX_DEPTH} levels", line, "Flatten it.")

    def _pair_up(self, mapping: Node) -> None:
        """Until now, a mapping's keys and values have taken turns in its `items`."""
        mapping.pairs = list(map(Pair, mapping.items[::2], mapping.items[1::2]))
        mapping.items.clear()
        for pair in mapping.pairs:
            key = pair.key.real
            if key.kind != "scalar":
                raise self._error("a key is not plain text", pair.key.line, "Quote text that starts with { or [.")
            earlier = mapping.entries.get(key.text)
            if earlier and not self._allow_repeats:
                message = f"duplicate key {key.text!r}, first given on line {earlier.key.line}"
                raise self._error(message, pair.key.line, "Keep one of them.")
            if not (earlier and pair.is_merge):
                mapping.entries[key.text] = pair

    def _error(self, message: str, line: int, hint: str) -> InputError:
        return InputError(message, place=f"{self._path}:{line}", hint=hint)


def _node_at(event: Any, kind: Literal["list", "map", "alias"]) -> Node:
    start = event.start_mark
    return Node(kind, start.index, event.end_mark.index, start.line + 1)
