"""Edits YAML while noting what it should hold afterwards, so that the result can be proved."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from shardplan.config import as_list
from shardplan.pipeline.yamltext import items
from shardplan.pipeline.yamltext.dump import as_written, dump, dump_flow
from shardplan.pipeline.yamltext.layout import Edit, Layout, is_in_flow
from shardplan.pipeline.yamltext.splice import SharedNodeError, Splicer, must_be_unshared
from shardplan.yamltree import Document, Node, parse

_REMOVED = object()


class Editor:
    def __init__(self, document: Document) -> None:
        self.splicer = Splicer(document)
        self._intended: dict[Node, dict[str, Any]] = {}  # The changed values of each edited mapping.
        self._inserted_after: dict[Node, list[Any]] = {}
        self._removed_items: set[Node] = set()
        self._item_texts: dict[Node, str] = {}

    def set(self, mapping: Node, key: str, value: Any, *, before: str) -> None:
        """Sets a key of the mapping's own. A new one goes before the key `before`."""
        self.splicer.set_key(mapping.real, key, value, before=before)
        self.intend(mapping, key, value)

    def remove(self, mapping: Node, key: str) -> None:
        self.splicer.remove_key(mapping.real, key)
        self.intend(mapping, key, _REMOVED)

    def set_written(self, mapping: Node, key: str, written: Any, *, before: str) -> None:
        """As `set`, for a value that holds what `as_written` gave."""
        self.splicer.set_key(mapping.real, key, dump_flow(written), before=before)
        self.intend(mapping, key, _data_of(written))

    def insert_after(self, item: Node, written: Any) -> None:
        if is_in_flow(item) or not isinstance(written, dict):
            self.splicer.insert_item(item, dump_flow(written), after=True)
        else:
            self.splicer.insert_block(item, dump(written))
        self._inserted_after.setdefault(item, []).append(_data_of(written))

    def remove_item(self, item: Node) -> None:
        self.splicer.remove_item(item)
        self._removed_items.add(item)

    def remove_with_comments(self, item: Node) -> None:
        """For an item that is not its list's first. Raises SharedNodeError."""
        for node in items.nodes_within(item):
            if node.reused_at:
                raise SharedNodeError(node)
        self.splicer.edits.append(Edit(*items.span_of(Layout(self.splicer.document), item), ""))
        self._removed_items.add(item)

    def copy(self, item: Node, times: int) -> None:
        self.splicer.edits.append(items.copying(Layout(self.splicer.document), item, times))
        self._inserted_after[item] = [item.data()] * times

    def move_items(self, arrivals: Mapping[Node, Node]) -> None:
        """Each key's place in a list of texts goes to its value. Raises SharedNodeError."""
        for slot, item in arrivals.items():
            must_be_unshared(item)
            self.splicer.edits.append(items.moving(self.splicer.layout, item, slot))
            self._item_texts[slot] = item.data()

    def set_item(self, item: Node, text: str) -> None:
        self.splicer.set_text(item, text)
        self._item_texts[item] = text

    def edit_list(
        self, mapping: Node, key: str, *, add: list[Any], is_removed: Callable[[Any], bool], before: str = ""
    ) -> None:
        """Adds and removes items of a field that may also be absent, one bare value, or inherited."""
        written = mapping.merged().get(key)
        present = as_list(as_written(written) or []) if written else []
        kept = [item for item in present if not is_removed(item)]
        if kept == present and not add:
            return
        is_own = key in mapping.real.entries
        if written and is_own and written.kind == "list" and kept:
            removed = [node for node in written.items if is_removed(as_written(node))]
            last_kept = [node for node in written.items if node not in removed][-1]
            for item in add:
                self.insert_after(last_kept, item)
            for node in removed:
                self.remove_item(node)
        elif is_own and not kept and not add and not any(key in other.merged() for other in mapping.merge_sources()):
            self.remove(mapping, key)
        else:
            self.set_written(mapping, key, kept + add, before=before)

    def intend(self, mapping: Node, key: str, value: Any) -> None:
        """Notes the value that finer edits, made on the splicer itself, should add up to."""
        self._intended.setdefault(mapping.real, {})[key] = value

    def intended_value(self, mapping: Node, key: str, default: Any) -> Any:
        return self._intended.get(mapping.real, {}).get(key, default)

    def take_edits_of(self, other: "Editor") -> None:
        self.splicer.edits += other.splicer.edits
        self._intended |= other._intended
        self._inserted_after |= other._inserted_after
        self._removed_items |= other._removed_items
        self._item_texts |= other._item_texts

    def intended_data(self, node: Node) -> Any:
        """What the node should hold once the edits are made."""
        if node in self._item_texts:
            return self._item_texts[node]
        node = node.real
        if node.kind == "list":
            return self._intended_items(node)
        if node.kind != "map":
            return node.data()
        data = {key: self.intended_data(value) for key, value in node.merged().items()}
        data |= self._intended.get(node, {})
        return {key: value for key, value in data.items() if value is not _REMOVED}

    def _intended_items(self, listed: Node) -> list[Any]:
        items = []
        for item in listed.items:
            if item not in self._removed_items:
                items.append(self.intended_data(item))
            items += self._inserted_after.get(item, [])
        return items


def _data_of(written: Any) -> Any:
    root = parse(dump([written]), Path()).root
    assert root
    return root.data()[0]
