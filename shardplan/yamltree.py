"""Reads YAML as a tree that remembers where each node is written.

PyYAML's own composer recurses without a limit, and drops an alias's own place.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from shardplan.errors import InputError
from shardplan.files import MIB, conflict_line, read_utf8

# The tree takes many times the file's size in memory, so a file that is no pipeline is stopped early.
MAX_BYTES = 32 * MIB
# Far deeper than any pipeline, and shallow enough for the code that walks the tree by recursion.
MAX_DEPTH = 64
# Twice the largest file that is read, which leaves room for honest aliases.
MAX_EXPANDED_BYTES = 64 * MIB
# What a node counts for, in bytes, beside its text. Without it, a bomb of empty nodes would weigh nothing.
NODE_WEIGHT = 32

_BOM = "\ufeff"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_UNUSUAL_BREAK = re.compile("\r(?!\n)|[\x85\u2028\u2029]")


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
    def values(self) -> list["Node"]:
        """A list's items, or the values of a mapping's pairs."""
        return self.items or [pair.value for pair in self.pairs]

    def and_within(self) -> Iterator["Node"]:
        """The node and all the values that are written in it. Aliases are not followed."""
        yield self
        for value in self.values:
            yield from value.and_within()

    def and_parents(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def first_reuse(self) -> int:
        """The line of an alias to this node, or to one that holds it. It is 0 if there is none."""
        return next((node.reused_at for node in self.and_parents() if node.reused_at), 0)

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


class _Unfinished(NamedTuple):
    node: Node
    anchor: str | None


class _Builder:
    def __init__(self, path: Path, allow_repeats: bool) -> None:
        self.root: Node | None = None
        self.aliases: list[Node] = []
        self._path = path
        self._allow_repeats = allow_repeats
        self._anchors: dict[str, Node] = {}
        self._unfinished: list[_Unfinished] = []

    def add(self, event: Any) -> None:
        if isinstance(event, yaml.ScalarEvent):
            self._add_scalar(event)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._start_collection(event)
        elif isinstance(event, yaml.CollectionEndEvent):
            self._end_collection(event)
        elif isinstance(event, yaml.AliasEvent):
            self._add_alias(event)

    def _add_scalar(self, event: Any) -> None:
        start = event.start_mark
        node = Node("scalar", start.index, event.end_mark.index, start.line + 1, event.value, event.style or "")
        node.weight += len(event.value)
        self._attach(node, event.anchor, node.line)

    def _add_alias(self, event: Any) -> None:
        node = _node_at(event, "alias")
        target = self._anchors.get(event.anchor)
        if target is None:
            hint = "Define the anchor above it, and outside it."
            raise self._error(f"the alias *{event.anchor} has no finished anchor", node.line, hint)
        target.reused_at = target.reused_at or node.line
        node.target = target
        node.weight = target.weight
        node.height = target.height
        self.aliases.append(node)
        self._attach(node, None, node.line)

    def _start_collection(self, event: Any) -> None:
        node = _node_at(event, "map" if isinstance(event, yaml.MappingStartEvent) else "list")
        if event.flow_style:
            node.style = "flow"
        self._unfinished.append(_Unfinished(node, event.anchor))
        self._check_depth(node, node.line)

    def _end_collection(self, event: Any) -> None:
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


@dataclass(frozen=True)
class Document:
    path: Path
    text: str  # without the BOM, so that offsets are exact
    bom: str
    root: Node | None  # None for a file with no data
    aliases: Sequence[Node] = ()

    def place(self, node: Node) -> str:
        return f"{self.path}:{node.line}"


def load(path: Path, *, allow_repeats: bool = False) -> Document:
    return parse(read_utf8(path, MAX_BYTES), path, allow_repeats=allow_repeats)


def parse(text: str, path: Path, *, allow_repeats: bool = False) -> Document:
    """With `allow_repeats`, a mapping may repeat a key or `<<`, as the Buildkite agent lets it."""
    body = text.lstrip(_BOM)
    bom = text[: len(text) - len(body)]
    builder = _Builder(path, allow_repeats)
    try:
        for event in yaml.parse(body, Loader=_LOADER):
            builder.add(event)
    except yaml.MarkedYAMLError as error:
        if marker_line := conflict_line(body):
            raise InputError("has a merge conflict", place=f"{path}:{marker_line}", hint="Resolve it.") from error
        raise _syntax_error(error, path) from error
    except yaml.YAMLError as error:
        control = _CONTROL_CHARACTER.search(body)
        line = with_plain_breaks(body).count("\n", 0, control.start()) + 1 if control else 1
        raise InputError("holds a control character", place=f"{path}:{line}", hint="Remove it.") from error
    return Document(path, body, bom, builder.root, builder.aliases)


def with_plain_breaks(text: str) -> str:
    """The text with LF for each break but CR LF. No offset moves, and every line then ends in LF."""
    return _UNUSUAL_BREAK.sub("\n", text)


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> InputError:
    message = f"is not valid YAML: {error.problem}"
    if error.context_mark:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    mark = error.problem_mark or error.context_mark
    place = f"{path}:{mark.line + 1}" if mark else path
    return InputError(message, place=place, hint="Check the indentation and quotes there.")
