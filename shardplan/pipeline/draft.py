"""The data that a YAML document should come to hold, in which each value that stays remembers where it is written.

A wanted value is one of these:

- A `Node`, which stays as it is written.
- An `Edited` node, which keeps its style and comments, and gets new content.
- `Moved` data, which puts the value of one key under another.
- `Folded` items, which take the place of a block list.
- Plain data, or `Dumped` or `Verbatim` data, which is new.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from shardplan.pipeline.notes import Notes
from shardplan.pipeline.spelling import Dumped, Plain, Verbatim, as_written
from shardplan.yamltree import Node

Wanted = Any


@dataclass(frozen=True)
class Edited:
    node: Node
    content: str | list[Wanted] | dict[str, Wanted]  # A mapping's has only its own keys, in order.
    leaving: Collection[Node] = ()  # The items that take their comments away. Any other that goes leaves them behind.
    notes: Mapping[str, Notes] = field(default_factory=dict)  # By a mapping's key.
    as_block_list: bool = False  # The node is one text, or a list in brackets, and its items get lines of their own.


@dataclass(frozen=True)
class Placed:
    """An item of a list that does not stand in its own place. The blank lines above a place stay with the place."""

    value: Wanted
    place: Node | None  # With none, it comes right after the item before it.


@dataclass(frozen=True)
class Moved:
    """A key's new value: a node that is another key's value today, or new mappings round one. Its text is kept."""

    value: Wanted


@dataclass(frozen=True)
class Folded:
    """Undoes `as_block_list`. With no closing bracket, the one item is the value itself."""

    items: list[Wanted]
    opening: str  # What follows the key's colon.
    closing: str


class Reused(Exception):
    """An edit would also change another place, which reuses the same text through an anchor. Its text says where."""


def reused_at(line: int) -> str:
    return f"line {line} reuses it through an anchor; write that place out, or shard both"


def origin_of(value: Wanted) -> Node | None:
    if isinstance(value, Edited):
        return value.node
    if isinstance(value, Verbatim):
        return value.replaces
    return value if isinstance(value, Node) else None


def data_of(value: Wanted) -> Any:
    """What `as_written` gives once the value is written."""
    match value:
        case Node():
            return as_written(value)
        case Edited(node, dict(own)):
            changeable = node.real.entries.keys() - {"<<"}
            inherited = {key: item for key, item in node.merged().items() if key not in changeable}
            for key in changeable - own.keys():
                if uncovered := inherited_value(node, key):
                    inherited[key] = uncovered
            return data_of(inherited | {key: item for key, item in own.items() if key != "<<"})
        case Edited(_, inner) | Placed(inner) | Moved(inner) | Dumped(inner):
            return data_of(inner)
        case Folded(items, _, closing):
            return data_of(items if closing else items[0])
        case Verbatim(_, data):
            return data
        case dict():
            return {key: data_of(item) for key, item in value.items()}
        case list():
            return [data_of(item) for item in value]
        case int():
            return Plain(json.dumps(value))
    return value


class Draft:
    """Gathers changes to the mappings and lists within one node."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self._edited: dict[Node, Edited] = {}
        self._around_an_edit: set[Node] = set()
        self._notes: dict[Node, dict[str, Notes]] = {}

    def wanted(self, value: Wanted) -> Wanted:
        """The value, with the changes so far."""
        if isinstance(value, Node) and value in self._around_an_edit:
            value = replace(self._edited.get(value) or _unchanged(value), notes=self._notes.get(value, {}))
        match value:
            case Edited(_, list(items)):
                return replace(value, content=[self.wanted(item) for item in items])
            case Edited(_, dict(own)):
                return replace(value, content={key: self.wanted(item) for key, item in own.items()})
        return value

    def data(self, value: Wanted) -> Any:
        return data_of(self.wanted(value))

    def own(self, mapping: Node) -> dict[str, Wanted]:
        """The mapping's own keys and values, with the changes so far."""
        edited = self._edited.get(mapping.real) or _unchanged(mapping.real)
        assert isinstance(edited.content, dict)
        return edited.content

    def put(self, edited: Edited) -> None:
        """Raises Reused if the node is not written within the root, but only reached through an alias."""
        around = list(edited.node.and_parents())
        if self.root not in around:
            raise Reused(reused_at(edited.node.first_reuse()))
        self._edited[edited.node] = edited
        self._around_an_edit.update(around)

    def set(self, mapping: Node, key: str, value: Wanted, *, before: str = "") -> None:
        """A key that is new, or that `<<` brought, goes before the key `before`, or else before all that were there."""
        own = self.own(mapping)
        present = own.get(key, mapping.merged().get(key))
        if isinstance(present, Node) and self._holds(present, value):
            return
        keys = list(own)
        if key not in own:
            followers = [before] if before in own else [other for other in own if other in mapping.real.entries]
            keys.insert(keys.index(followers[0]) if followers else len(keys), key)
        elif isinstance(value, str):
            value = Edited(origin, value) if (origin := origin_of(present)) else value
        self.put(Edited(mapping.real, {other: value if other == key else own[other] for other in keys}))

    def remove(self, mapping: Node, key: str) -> None:
        own = self.own(mapping)
        if key in own:
            self.put(Edited(mapping.real, {other: value for other, value in own.items() if other != key}))

    def note(self, mapping: Node, key: str, **notes: Any) -> None:
        """Sets fields of the key's `Notes`. A mapping in braces, or one that is written elsewhere, gets none."""
        around = list(mapping.and_parents())
        if mapping.kind != "map" or mapping.style or self.root not in around:
            return
        by_key = self._notes.setdefault(mapping, {})
        by_key[key] = by_key.get(key, Notes())._replace(**notes)
        self._around_an_edit.update(around)

    def set_items(self, mapping: Node, key: str, items: list[Wanted], *, before: str = "") -> None:
        """Sets a list that may also be absent, one bare value, or inherited. `items_of` gives what it has now."""
        if items == items_of(mapping, key):
            return
        written = own_value(mapping, key)
        if written and written.kind == "list" and any(map(origin_of, items)):
            self.set(mapping, key, Edited(written, [item if origin_of(item) else Dumped(item) for item in items]))
        elif not items and can_be_removed(mapping, key):
            self.remove(mapping, key)
        else:
            self.set(mapping, key, Dumped([self.data(item) for item in items]), before=before)

    def _holds(self, node: Node, value: Wanted) -> bool:
        if isinstance(value, str | int):
            return bool(node.data() == value)
        return bool(self.data(node) == self.data(value))


def own_value(mapping: Node, key: str) -> Node | None:
    """The value, if it is written in the mapping itself. One that an alias or `<<` brings can only be overridden."""
    pair = mapping.real.entries.get(key)
    return pair.value if pair and pair.value.kind != "alias" else None


def inherited_value(mapping: Node, key: str) -> Node | None:
    """What `<<` brings for the key, whether or not the mapping overrides it."""
    return next((source.merged()[key] for source in mapping.merge_sources() if key in source.merged()), None)


def items_of(mapping: Node, key: str) -> list[Node]:
    written = mapping.merged().get(key)
    if written is None or not as_written(written):
        return []
    return list(written.real.items) or [written]


def can_be_removed(mapping: Node, key: str) -> bool:
    """Whether the mapping would then have no such key, and would still have others."""
    return inherited_value(mapping, key) is None and len(mapping.real.entries) > 1


def _unchanged(node: Node) -> Edited:
    if node.kind == "list":
        return Edited(node, list(node.items))
    return Edited(node, {key: pair.value for key, pair in node.entries.items()})
