"""Edits YAML text in place, so that every other byte stays.

YAML has more layouts than these edits know. Parse the result, and compare its data with what was intended, before
saving it.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property

from shardplan.pipeline.yamltext import scalars
from shardplan.pipeline.yamltext.layout import Edit, Layout, follows_block_scalar, is_in_flow
from shardplan.pipeline.yamltext.spelling import Spelled, as_block, as_flow, as_inline
from shardplan.yamltree import Document, Node, Pair

_COMMA = re.compile(r"\s*, *")
_BLANKS = re.compile(r"\s*")


class SharedNodeError(Exception):
    """The edit would also change another place, which reuses this one through an anchor."""

    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass
class Splicer:
    """Collects edits, whose offsets are all those of the unchanged document."""

    document: Document
    edits: list[Edit] = field(default_factory=list)

    def result(self) -> str:
        document = self.document
        pieces = [document.bom]
        at = 0
        for edit in sorted(self.edits, key=lambda edit: (edit.start, edit.end)):
            pieces.append(document.text[at : edit.start])
            pieces.append(edit.text.replace("\n", document.newline))
            at = max(at, edit.end)
        pieces.append(document.text[at:])
        return "".join(pieces)

    def set_key(self, mapping: Node, key: str, value: object, before: str) -> None:
        """Sets a key of the mapping's own. A new one goes before the key `before`, or else first."""
        must_be_unshared(mapping)
        pair = mapping.entries.get(key)
        if pair is None:
            self._insert_key(mapping, key, value, before)
        elif isinstance(value, str) and not isinstance(value, Spelled):
            self.set_text(pair.value, value)
        else:
            self._replace_value(pair, value)

    def remove_key(self, mapping: Node, key: str) -> None:
        """Removes its repeats too, or one of them would take its place."""
        must_be_unshared(mapping)
        for pair in mapping.pairs:
            if pair.key.real.text == key:
                must_be_unshared(pair.value)
                self._remove(pair.key.start, pair.value)

    def set_text(self, node: Node, text: str) -> None:
        """Gives a scalar new text, keeping its style and layout where only its ends change."""
        if node.real.kind == "scalar" and node.data() == text:
            return
        must_be_unshared(node)
        self.edits += scalars.text_edits(self.layout, node, text)

    def set_spans(self, node: Node, changes: list[tuple[int, int, str]]) -> None:
        """Replaces spans of a scalar's text. In a literal block, only those lines are touched."""
        if not scalars.can_edit_spans(node, changes):
            self.set_text(node, with_changes(node.real.text, changes))
            return
        must_be_unshared(node)
        self.edits += scalars.span_edits(self.layout, node, changes)

    def insert_item(self, neighbour: Node, value: object, *, after: bool = False) -> None:
        """Adds a value to a list, beside one of its items."""
        assert neighbour.parent
        must_be_unshared(neighbour.parent)
        written = as_inline(value, in_flow=is_in_flow(neighbour))
        if is_in_flow(neighbour):
            if after:
                self._insert(neighbour.end, f", {written}")
            else:
                self._insert(neighbour.start, f"{written}, ")
            return
        layout = self.layout
        dash = layout.dash(neighbour)
        indent = layout.indent(dash)
        if after:
            self.edits += scalars.edits_before_appending(layout, neighbour)
            self._insert(layout.line_end(layout.content_end(neighbour)), f"\n{indent}- {written}")
        else:
            self._insert(layout.above_comments(dash), f"- {written}\n{indent}")

    def insert_block(self, neighbour: Node, block: str) -> None:
        """Adds a value that is spelled in block style to a block list, after one of its items."""
        assert neighbour.parent
        must_be_unshared(neighbour.parent)
        layout = self.layout
        indent = layout.indent(layout.dash(neighbour))
        lines = re.sub(r"\n(?=.)", f"\n{indent}  ", block.rstrip("\n"))
        self._insert(layout.line_end(layout.content_end(neighbour)), f"\n{indent}- {lines}")

    def remove_item(self, item: Node) -> None:
        must_be_unshared(item)
        start = item.start if is_in_flow(item) else self.layout.dash(item)
        self._remove(start, item)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.document)

    def _insert(self, at: int, text: str) -> None:
        self.edits.append(Edit(at, at, text))

    def _delete(self, start: int, end: int) -> None:
        self.edits.append(Edit(start, end, ""))

    def _insert_key(self, mapping: Node, key: str, value: object, before: str) -> None:
        if not mapping.pairs:
            self._insert(mapping.end - 1, f"{key}: {as_flow(value)}, ")
            return
        layout = self.layout
        start = mapping.entries.get(before, mapping.pairs[0]).key.start
        if mapping.style:
            # A file that is JSON stays JSON.
            written_key = as_flow(key) if layout.text.startswith('"', start) else key
            self._insert(start, f"{written_key}: {as_flow(value)}, ")
        else:
            indent = layout.indent(start)
            self._insert(layout.above_comments(start), f"{key}:{as_block(value, indent)}\n{indent}")

    def _replace_value(self, pair: Pair, value: object) -> None:
        key, old = pair
        must_be_unshared(old)
        indent = self.layout.indent(key.start)
        written = f" {as_flow(value)}" if is_in_flow(old) else as_block(value, indent)
        end = self.layout.content_end(old)
        is_beside_key = old.line == key.line and old.start < old.end
        if is_beside_key and not written.startswith("\n"):
            self.edits.append(Edit(old.start, end, written.lstrip()))
        else:
            self.edits.append(Edit(key.end, end, f":{written}"))

    def _remove(self, start: int, last: Node) -> None:
        """Removes the text from `start` to the end of `last`."""
        if not is_in_flow(last):
            self._remove_lines(start, last)
        elif comma := _COMMA.match(self.layout.text, last.end):
            self._delete(start, comma.end())
        else:
            self._delete(start, last.end)

    def _remove_lines(self, start: int, last: Node) -> None:
        """Takes the line break too, unless a comment is left on the last line."""
        layout = self.layout
        text = layout.text
        end = layout.content_end(last)
        line_start = layout.line_start(start)
        line_end = layout.line_end(end)
        if comment := text[end:line_end].strip():
            self._delete(start, line_end - len(comment))
        elif not layout.starts_line(start):
            # It follows a dash, so the next line moves up to take its place.
            blanks = _BLANKS.match(text, line_end)
            self._delete(start, blanks.end() if blanks else line_end)
        elif line_end < len(text):
            self._delete(line_start, text.index("\n", line_end) + 1)
        elif follows_block_scalar(last):
            # The line break above is part of that scalar's text.
            self._delete(line_start, line_end)
        else:
            # The file has no final line break, and is left without one.
            text_above = text[:line_start].removesuffix("\n").removesuffix("\r")
            self._delete(len(text_above), line_end)


def with_changes(text: str, changes: list[tuple[int, int, str]]) -> str:
    """The text with each span replaced. The last goes first, so that no offset moves before it is used."""
    in_order = sorted(map(Edit._make, changes), key=lambda edit: (edit.start, edit.end))
    for start, end, new in reversed(in_order):
        text = text[:start] + new + text[end:]
    return text


def must_be_unshared(node: Node | None) -> None:
    while node:
        if node.reused_at:
            raise SharedNodeError(node)
        node = node.parent
