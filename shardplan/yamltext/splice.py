"""Edits YAML text in place, so that every other byte stays. It knows nothing of pipelines."""

import json
import re
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from shardplan.yamltext.spelling import UNPRINTABLE, as_block, as_flow, as_scalar, escaped
from shardplan.yamltext.tree import Document, Node

_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")


class SharedNodeError(Exception):
    """The edit would also change another place, which reuses this one through an anchor."""

    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass
class Splicer:
    document: Document
    edits: list[tuple[int, int, str]] = field(default_factory=list)

    def result(self) -> str:
        pieces, at = [self.document.bom], 0
        for start, end, text in sorted(self.edits, key=lambda edit: edit[:2]):
            pieces += [self.document.text[at:start], text.replace("\n", self.document.newline)]
            at = max(at, end)
        return "".join([*pieces, self.document.text[at:]])

    def set_key(self, mapping: Node, key: str, value: object, before: str) -> None:
        """Sets a key of the mapping's own. A new one goes before the key `before`, or else first."""
        _must_be_unshared(mapping)
        name, old = mapping.entries.get(key, (None, None))
        if old and isinstance(value, str):
            self.set_text(old, value)
            return
        if not mapping.entries:
            self._replace(mapping.end - 1, mapping.end - 1, f"{key}: {as_flow(value)}, ")
            return
        start = (name or mapping.entries.get(before, next(iter(mapping.entries.values())))[0]).start
        indent = " " * self._column(start)
        written = as_flow(value) if mapping.style else as_block(value, indent)
        if name and old:
            _must_be_unshared(old)
            if old.line == name.line and old.start < old.end and not written.startswith("\n"):
                self._replace(old.start, self._end(old), written.lstrip())
            else:
                self._replace(name.end, self._end(old), f": {written}" if mapping.style else f":{written}")
        elif mapping.style:
            self._replace(start, start, f"{json.dumps(key) if self._text[start] == chr(34) else key}: {written}, ")
        else:
            start = self._above_comments(start)
            self._replace(start, start, f"{key}:{written}\n{indent}")

    def remove_key(self, mapping: Node, key: str) -> None:
        _must_be_unshared(mapping)
        name, value = mapping.entries[key]
        _must_be_unshared(value)
        self._remove(name.start, self._end(value), in_flow=bool(mapping.style))

    def set_text(self, node: Node, text: str) -> None:
        """Gives a scalar new text, keeping its style and layout where only its ends change."""
        if node.real.text == text:
            return
        _must_be_unshared(node)
        if node.kind == "scalar" and self._edit_ends(node, text):
            return
        in_flow = bool(node.parent and node.parent.style)
        if node.style in ("|", ">") and text.strip() and not UNPRINTABLE.search(text):
            header, body, end = self._block_parts(node)
            indent = " " * self._column(body)
            chomp = re.search(r"[-+]", self._text[header : header + 3])
            indicator = re.match(r"[|>][-+\d]*", self._text[header : header + 3])
            self._replace(header, header + len(indicator[0] if indicator else ""), "|" + (chomp[0] if chomp else ""))
            self._replace(body, end, _indented(text.strip(), indent))
        else:
            self._replace(node.start, self._end(node), as_scalar(text, in_flow=in_flow))

    def set_spans(self, node: Node, changes: list[tuple[int, int, str]]) -> None:
        """Replaces spans of a scalar's text. In a literal block, only those lines are touched."""
        if node.style != "|" or node.kind != "scalar":
            self.set_text(node, with_changes(node.real.text, changes))
            return
        _must_be_unshared(node)
        header, body, _ = self._block_parts(node)
        first_line = self._text.index("\n", header) + 1
        starts = [first_line + m.end() for m in re.finditer(r"\A|\n", self._text[first_line : node.end])]
        indent = self._column(body) - len(re.findall(r"(?m)^( *)\S", node.text)[0])

        def offset(at: int) -> int:
            line, column = node.text.count("\n", 0, at), at - node.text.rfind("\n", 0, at) - 1
            line_start = starts[min(line, len(starts) - 1)]
            margin = len(self._text[line_start : line_start + indent]) - len(
                self._text[line_start : line_start + indent].lstrip(" ")
            )
            return line_start + margin + column

        for start, end, text in changes:
            self._replace(offset(start), offset(end), text.replace("\n", "\n" + " " * indent))

    def insert_item(self, neighbour: Node, value: object, *, after: bool = False) -> None:
        """Adds a value to a list, beside one of its items."""
        assert neighbour.parent
        _must_be_unshared(neighbour.parent)
        written = as_scalar(value, in_flow=bool(neighbour.parent.style)) if isinstance(value, str) else as_flow(value)
        if neighbour.parent.style:
            at = neighbour.end if after else neighbour.start
            self._replace(at, at, f", {written}" if after else f"{written}, ")
            return
        dash = self._dash(neighbour)
        indent = " " * self._column(dash)
        if after:
            at = self._line_end(self._end(neighbour))
            self._replace(at, at, f"\n{indent}- {written}")
        else:
            at = self._above_comments(dash)
            self._replace(at, at, f"- {written}\n{indent}")

    def remove_item(self, item: Node) -> None:
        _must_be_unshared(item)
        in_flow = bool(item.parent and item.parent.style)
        self._remove(item.start if in_flow else self._dash(item), self._end(item), in_flow=in_flow)

    @property
    def _text(self) -> str:
        return self.document.text

    def _replace(self, start: int, end: int, text: str) -> None:
        self.edits.append((start, end, text))

    def _remove(self, start: int, end: int, *, in_flow: bool) -> None:
        """Takes the line too, unless a comment is left on it."""
        if in_flow:
            comma = re.compile(r"\s*,[ ]*").match(self._text, end)
            self._replace(start, comma.end() if comma else end, "")
            return
        line_start, line_end = start - self._column(start), self._line_end(end)
        if comment := self._text[end:line_end].strip():
            self._replace(start, line_end - len(comment), "")
        elif self._text[line_start:start].strip():
            following = re.compile(r"\s*").match(self._text, line_end)
            self._replace(start, following.end() if following else line_end, "")
        elif line_end == len(self._text):
            self._replace(line_start - len(self.document.newline), line_end, "")
        else:
            self._replace(line_start, self._text.index("\n", line_end) + 1, "")

    def _edit_ends(self, node: Node, text: str) -> bool:
        """Changes only what comes before and after the longest shared stretch."""
        old, new = node.text.strip(), text.strip()
        if node.style in ("|", ">"):
            _, start, end = self._block_parts(node)
        else:
            start = self._content_start(node) + bool(node.style)
            end = node.end - bool(node.style)
            old, new = node.text, text
        if not node.style and as_scalar(text, in_flow=bool(node.parent and node.parent.style)) != text:
            return False
        old_at, new_at, size = _shared_stretch(old, new)
        ends = [old[:old_at], old[old_at + size :], new[:new_at], new[new_at + size :]]
        if not size or (node.style != '"' and any("\n" in part or UNPRINTABLE.search(part) for part in ends)):
            return False
        old_head, old_tail, head, tail = (escaped(part, node.style) for part in ends)
        written = self._text[start:end]
        if not (written.startswith(old_head) and written.endswith(old_tail)):
            return False
        core = written[len(old_head) : len(written) - len(old_tail)]
        if core != core.strip() and "\n" in core:
            return False
        self._replace(start, start + len(old_head), head)
        self._replace(end - len(old_tail), end, tail)
        return True

    def _content_start(self, node: Node) -> int:
        properties = _PROPERTIES.match(self._text, node.start, node.end)
        return properties.end() if properties else node.start

    def _block_parts(self, node: Node) -> tuple[int, int, int]:
        """A block scalar's indicator, first character and end. Its mark runs on over the blank lines after it."""
        header = self._content_start(node)
        body = self._text[self._line_end(header) : node.end]
        start = self._line_end(header)
        return header, start + len(body) - len(body.lstrip()), start + len(body.rstrip())

    def _end(self, node: Node) -> int:
        while node.kind in ("list", "map") and not node.style:
            node = node.items[-1] if node.items else list(node.entries.values())[-1][1]
        return self._block_parts(node)[2] if node.style in ("|", ">") and node.text.strip() else node.end

    def _column(self, at: int) -> int:
        return at - self._text.rfind("\n", 0, at) - 1

    def _line_end(self, at: int) -> int:
        end = re.compile(r"\r?\n|\Z").search(self._text, at)
        return end.start() if end else at

    def _dash(self, item: Node) -> int:
        end = item.start
        while True:
            line_start = end - self._column(end)
            if dash := re.match(r"\s*(?=-(\s|$))", self._text[line_start:end]):
                return line_start + dash.end()
            end = line_start - 1

    def _above_comments(self, at: int) -> int:
        """Comments right above a line belong to it, so new lines go above them."""
        column = self._column(at)
        while not self._text[at - column : at].strip() and at > column:
            above = self._text.rfind("\n", 0, at - column - 1) + 1
            if not self._text.startswith(" " * column + "#", above):
                break
            at = above + column
        return at


def with_changes(text: str, changes: list[tuple[int, int, str]]) -> str:
    for start, end, new in sorted(changes, key=lambda change: change[:2])[::-1]:
        text = text[:start] + new + text[end:]
    return text


def _must_be_unshared(node: Node | None) -> None:
    while node:
        if node.reused_at:
            raise SharedNodeError(node)
        node = node.parent


def _shared_stretch(old: str, new: str) -> tuple[int, int, int]:
    if old in new:
        return 0, new.rindex(old) if not new.startswith(old) else 0, len(old)
    if new in old:
        return old.rindex(new) if not old.startswith(new) else 0, 0, len(new)
    match = SequenceMatcher(None, old, new, autojunk=len(old) > 4000).find_longest_match()
    return match.a, match.b, match.size


def _indented(text: str, indent: str) -> str:
    return re.sub(r"\n(?=[^\n])", "\n" + indent, text)
