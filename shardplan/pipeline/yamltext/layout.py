"""Finds the places in YAML text that the parser does not mark, such as a list item's dash."""

import re
from typing import NamedTuple

from shardplan.yamltree import Document, Node

BLOCK_STYLES = ("|", ">")

_ANCHORS_AND_TAGS = re.compile(r"(?:[&!][^ \t\r\n]*(?:[ \t\r\n\ufeff]|#.*)+)*")
_BLOCK_HEADER = re.compile(r"[|>]\d?(?P<chomping>[-+]?)\d?")
_LINE_END = re.compile(r"\r?\n")
_UP_TO_LAST_DASH = re.compile(r"(?:\s*[-?:](?=\s))*\s*-(?=\s|$)")


class Edit(NamedTuple):
    """Replaces a span of the document. Each LF in the text becomes the document's own line break."""

    start: int
    end: int
    text: str


class BlockScalar(NamedTuple):
    indicator: int  # the offset of the `|` or `>`
    start: int  # its first character that is not blank
    end: int  # after its last character that is not blank


class Layout:
    """In `text`, every line ends in LF or CR LF, and the offsets are the document's."""

    def __init__(self, document: Document) -> None:
        self.text = document.text_with_plain_breaks

    def line_start(self, at: int) -> int:
        return self.text.rfind("\n", 0, at) + 1

    def line_end(self, at: int) -> int:
        """Before the line break."""
        line_break = _LINE_END.search(self.text, at)
        return line_break.start() if line_break else len(self.text)

    def column(self, at: int) -> int:
        return at - self.line_start(at)

    def indent(self, at: int) -> str:
        """The spaces that put a new line's text in the same column."""
        return " " * self.column(at)

    def starts_line(self, at: int) -> bool:
        return not self.text[self.line_start(at) : at].strip()

    def content_start(self, node: Node) -> int:
        """After the node's anchor and tag, and any comment behind them."""
        properties = _ANCHORS_AND_TAGS.match(self.text, node.start, node.end)
        return properties.end() if properties else node.start

    def content_end(self, node: Node) -> int:
        """The parser's mark for a block scalar runs on over the blank lines after it. This one does not."""
        node = last_value(node)
        if node.style not in BLOCK_STYLES:
            return node.end
        if node.text.strip():
            return self.block_scalar(node).end
        return self.block_header(node).end()

    def block_header(self, node: Node) -> re.Match[str]:
        header = _BLOCK_HEADER.search(self.text, self.content_start(node))
        assert header
        return header

    def block_scalar(self, node: Node) -> BlockScalar:
        indicator = self.content_start(node)
        header_end = self.line_end(indicator)
        body = self.text[header_end : node.end]
        leading_blanks = len(body) - len(body.lstrip())
        return BlockScalar(indicator, header_end + leading_blanks, header_end + len(body.rstrip()))

    def dash(self, item: Node) -> int:
        """The offset of the dash that starts an item of a block list. It may be on an earlier line."""
        end = item.start
        while end > 0:
            start = self.line_start(end)
            if dashes := _UP_TO_LAST_DASH.match(self.text, start, end):
                return dashes.end() - 1
            end = start - 1
        raise ValueError(f"line {item.line} holds no item of a block list")

    def above_comments(self, at: int) -> int:
        """Comments right above a line belong to it, so new lines go above them."""
        column = self.column(at)
        while self.starts_line(at) and at > column:
            line_above = self.line_start(at - column - 1)
            if not self.text.startswith(" " * column + "#", line_above):
                break
            at = line_above + column
        return at


def last_value(node: Node) -> Node:
    """The scalar, alias, [] or {} that the node ends with."""
    while node.kind in ("list", "map") and not node.style:
        node = _values(node)[-1]
    return node


def follows_block_scalar(node: Node) -> bool:
    """Whether the item or value before this one ends with a block scalar."""
    siblings = _values(node.parent) if node.parent else [node]
    index = siblings.index(node)
    return index > 0 and last_value(siblings[index - 1]).style in BLOCK_STYLES


def _values(collection: Node) -> list[Node]:
    return collection.items or [pair.value for pair in collection.pairs]


def is_in_flow(node: Node) -> bool:
    """Whether it stands inside [] or {}."""
    return node.parent is not None and bool(node.parent.style)
