"""Edits YAML while noting what it should hold afterwards, so that the result can be proved."""

from typing import Any

from shardplan.yamltext.splice import Splicer
from shardplan.yamltext.tree import Document, Node

_REMOVED = object()


class Editor:
    def __init__(self, document: Document) -> None:
        self.splicer = Splicer(document)
        self._intended: dict[Node, dict[str, Any]] = {}  # The changed values of each edited mapping.

    def set(self, mapping: Node, key: str, value: Any, *, before: str) -> None:
        """Sets a key of the mapping's own. A new one goes before the key `before`."""
        self.splicer.set_key(mapping.real, key, value, before=before)
        self.intend(mapping, key, value)

    def remove(self, mapping: Node, key: str) -> None:
        self.splicer.remove_key(mapping.real, key)
        self.intend(mapping, key, _REMOVED)

    def intend(self, mapping: Node, key: str, value: Any) -> None:
        """Notes the value that finer edits, made on the splicer itself, should add up to."""
        self._intended.setdefault(mapping.real, {})[key] = value

    def intended_value(self, mapping: Node, key: str, default: Any) -> Any:
        return self._intended.get(mapping.real, {}).get(key, default)

    def take_edits_of(self, other: "Editor") -> None:
        self.splicer.edits += other.splicer.edits
        self._intended |= other._intended

    def intended_data(self, node: Node) -> Any:
        """What the node should hold once the edits are made."""
        node = node.real
        if node.kind == "list":
            return [self.intended_data(item) for item in node.items]
        if node.kind != "map":
            return node.data()
        data = {key: self.intended_data(value) for key, value in node.merged().items()}
        data |= self._intended.get(node, {})
        return {key: value for key, value in data.items() if value is not _REMOVED}
