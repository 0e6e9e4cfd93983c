"""YAML as a tree that remembers where each node is written, with limits on size and nesting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from shardplan.errors import InputError
from shardplan.files import MIB, read_utf8

MAX_BYTES = 32 * MIB
MAX_DEPTH = 64
MAX_EXPANDED_BYTES = 64 * MIB
_NODE_WEIGHT = 32  # so that a bomb of empty nodes counts too

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "yes": True, "on": True}
_WORDS |= {"false": False, "no": False, "off": False}


@dataclass(eq=False, slots=True)
class Node:
    kind: Literal["scalar", "list", "map", "alias"]
    start: int
    end: int
    line: int
    text: str = ""
    style: str = ""  # a scalar's quote or block indicator; "flow" for [] and {}
    items: list["Node"] = field(default_factory=list)
    entries: dict[str, tuple["Node", "Node"]] = field(default_factory=dict)  # as written: no merged keys
    target: "Node | None" = None
    parent: "Node | None" = None
    reused_at: int = 0  # the line of an alias to this node
    weight: int = _NODE_WEIGHT
    height: int = 1

    @property
    def real(self) -> "Node":
        return self.target or self

    def merged(self) -> dict[str, "Node"]:
        """A mapping's values by key, with those that `<<` brings."""
        found: dict[str, Node] = {}
        for key, (_, value) in self.real.entries.items():
            if key != "<<":
                found[key] = value
                continue
            for source in value.real.items or [value]:
                found = source.merged() | found
        return found

    def data(self) -> Any:
        node = self.real
        if node.kind == "map":
            return {key: value.data() for key, value in node.merged().items()}
        if node.kind == "list":
            return [item.data() for item in node.items]
        return node.text if node.style else _plain_value(node.text)


@dataclass(frozen=True)
class Document:
    path: Path
    text: str  # without the BOM, so that offsets are exact
    bom: str
    root: Node | None

    @property
    def newline(self) -> str:
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    def place(self, node: Node) -> str:
        return f"{self.path}:{node.line}"


def load(path: Path) -> Document:
    return parse(read_utf8(path, MAX_BYTES), path)


def parse(text: str, path: Path) -> Document:
    body = text.removeprefix("\ufeff")
    try:
        root = _build(yaml.parse(body, Loader=_LOADER), path)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        opened = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        place = f"{path}:{mark.line + 1}" if mark else path
        hint = "Check the indentation and quotes there."
        raise InputError(f"is not valid YAML: {error.problem}{opened}", place=place, hint=hint) from error
    except yaml.YAMLError as error:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", body)
        line = body.count("\n", 0, control.start() if control else 0) + 1
        raise InputError("holds a control character", place=f"{path}:{line}", hint="Remove it.") from error
    return Document(path, body, text[: len(text) - len(body)], root)


def _plain_value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,17})", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?[0-9]*\.[0-9]+", text) else text


def _build(events: Iterator[Any], path: Path) -> Node | None:
    # Built from events, because PyYAML's composer recurses without a limit and drops an alias's own place.
    anchors: dict[str, Node] = {}
    opened: list[tuple[Node, str | None]] = []
    root = None
    for event in events:
        start, end, line = event.start_mark.index, event.end_mark.index, event.start_mark.line + 1
        place = f"{path}:{line}"
        if isinstance(event, yaml.CollectionStartEvent):
            kind: Any = "map" if isinstance(event, yaml.MappingStartEvent) else "list"
            opened.append((Node(kind, start, end, line, style="flow" if event.flow_style else ""), event.anchor))
            _check_limits(opened[-1][0], len(opened), place)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node, anchor = opened.pop()
            node.end = end if node.style else node.items[-1].end
            if node.kind == "map":
                _pair_up(node, path)
        elif isinstance(event, yaml.ScalarEvent):
            node, anchor = Node("scalar", start, end, line, event.value, event.style or ""), event.anchor
            node.weight += len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                hint = "Define the anchor above it, and outside it."
                raise InputError(f"the alias *{event.anchor} has no finished anchor", place=place, hint=hint)
            target, anchor = anchors[event.anchor], None
            target.reused_at = target.reused_at or line
            node = Node("alias", start, end, line, target=target, weight=target.weight, height=target.height)
        else:
            continue
        if anchor:
            anchors[anchor] = node
        if opened:
            parent = node.parent = opened[-1][0]
            parent.items.append(node)
            parent.weight += node.weight
            parent.height = max(parent.height, node.height + 1)
            _check_limits(parent, len(opened), place)
        elif root is None:
            root = node
        elif node.kind != "scalar" or node.text:
            raise InputError("a second YAML document starts", place=f"{path}:{node.line}", hint="Keep one in a file.")
    return root


def _check_limits(node: Node, depth: int, place: str) -> None:
    if depth + node.height > MAX_DEPTH + 1:
        raise InputError(f"nests deeper than the limit of {MAX_DEPTH} levels", place=place, hint="Flatten it.")
    if node.weight > MAX_EXPANDED_BYTES:
        message = f"aliases expand past the limit of {MAX_EXPANDED_BYTES // MIB} MiB"
        raise InputError(message, place=place, hint="Nest fewer aliases in one another.")


def _pair_up(node: Node, path: Path) -> None:
    for key, value in zip(node.items[::2], node.items[1::2], strict=True):
        place, name = f"{path}:{key.line}", key.real.text
        if key.real.kind != "scalar":
            raise InputError("a key is not plain text", place=place, hint="Quote text that starts with { or [.")
        if name in node.entries:
            message = f"duplicate key {name!r}, first given on line {node.entries[name][0].line}"
            raise InputError(message, place=place, hint="Keep one of them.")
        node.entries[name] = key, value
    node.items = []
