"""Finds the places in YAML text that the parser does not mark, such as a list item's dash and its comments."""

import re
from typing import NamedTuple

from shardplan.yamltree import Document, Node, with_plain_breaks

BLOCK_STYLES = ("|", ">")

_ANCHORS_AND_TAGS = re.compile(r"(?:[&!][^ \t\r\n]*(?:[ \t\r\n\ufeff]|#.*)+)*")
_BLOCK_HEADER = re.compile(r"[|>]\d?(?P<chomping>[-+]?)\d?")
_LINE_END = re.compile(r"\r?\n")
_BLANK_LINES = re.compile(r"(?:\r?\n *(?=\r?\n))*")
_UP_TO_LAST_DASH = re.compile(r"(?:\s*[-?:](?=\s))*\s*-(?=\s|$)")


class Edit(NamedTuple):
    """Replaces a span of the document."""

    start: int
    end: int
    text: str


class Lines(NamedTuple):
    """Where an item or a pair of a block collection stands. Each of its parts begins with a line break."""

    gap: int  # The blank lines and loose comments since the one before.
    comments: int  # The comments right above it.
    first_line: int
    start: int  # Its dash or its key.
    end: int  # Before its last line's break.

    @property
    def has_a_line_of_its_own(self) -> bool:
        """A first one has none where it follows a dash, or starts the document."""
        return self.first_line < self.start


class Layout:
    """In `text`, every line ends in LF or CR LF, and the offsets are the document's."""

    def __init__(self, document: Document) -> None:
        self.raw = document.text
        self.text = with_plain_breaks(document.text)
        self.newline = _commonest_break(document.text)
        self.is_json = document.text.lstrip().startswith(("{", "["))  # Or at least, it may have to stay JSON.
        self._lines: dict[Node, Lines] = {}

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

    def margin_within(self, node: Node) -> str:
        """The column of the nearest dash or key of a block collection, which the node's further lines must pass."""
        outermost = next(around for around in node.and_parents() if not is_in_flow(around))
        return self.indent(self.lines_of(outermost).start) if outermost.parent else ""

    def content_start(self, node: Node) -> int:
        """After the node's anchor and tag, and any comment behind them."""
        return _end_of_match(_ANCHORS_AND_TAGS, self.text, node.start, node.end)

    def content_end(self, node: Node) -> int:
        """The parser's mark for a block scalar runs on over the blank lines after it. This one does not."""
        node = last_value(node)
        if node.style not in BLOCK_STYLES:
            return node.end
        if node.text.strip():
            return node.start + len(self.text[node.start : node.end].rstrip())
        return self.block_header(node).end()

    def block_header(self, node: Node) -> re.Match[str]:
        header = _BLOCK_HEADER.search(self.text, self.content_start(node))
        assert header
        return header

    def block_start(self, node: Node) -> int:
        """The first character of a block scalar's text that is not blank."""
        body = self.text[self.line_end(self.content_start(node)) : node.end]
        return node.end - len(body.lstrip())

    def keeps_blank_lines(self, node: Node) -> bool:
        return node.style in BLOCK_STYLES and self.block_header(node)["chomping"] == "+"

    def lines_of(self, value: Node) -> Lines:
        """Those of an item of a block list, or of the pair that has this value."""
        if value not in self._lines:
            assert value.parent
            self._lay_out(value.parent)
        return self._lines[value]

    def _lay_out(self, collection: Node) -> None:
        starts = [self._dash(item) for item in collection.items] or [pair.key.start for pair in collection.pairs]
        gap = self._gap_above(starts[0])
        for start, value in zip(starts, collection.values, strict=True):
            end = self._end_of(value)
            if gap is None:
                self._lines[value] = Lines(start, start, start, start, end)
            else:
                # Above a first item, or a key, a comment further to the left is about more than that one.
                may_be_to_the_left = collection.kind == "list" and start != starts[0]
                comments = self._above_comments(start, gap, may_be_to_the_left=may_be_to_the_left)
                self._lines[value] = Lines(gap, comments, self._break_before(start), start, end)
            gap = end

    def _dash(self, item: Node) -> int:
        """It may be on an earlier line than its item."""
        end = item.start
        while end > 0:
            start = self.line_start(end)
            if dashes := _UP_TO_LAST_DASH.match(self.text, start, end):
                return dashes.end() - 1
            end = start - 1
        raise ValueError(f"line {item.line} holds no item of a block list")

    def _break_before(self, at: int) -> int:
        """Where the line above ends."""
        return self.line_end(self.line_start(max(self.line_start(at) - 1, 0)))

    def _gap_above(self, start: int) -> int | None:
        """The end of the last line with content. There is none if that is its own line, or if no line has any."""
        if self.text[self.line_start(start) : start].strip():
            return None
        while self.line_start(start):
            start = self._break_before(start)
            if self.text[self.line_start(start) : start].lstrip()[:1] not in ("", "#"):
                return start
        return None

    def _above_comments(self, start: int, gap: int, *, may_be_to_the_left: bool) -> int:
        margin = self.indent(start)
        at = self._break_before(start)
        while at > gap:
            indent, is_a_comment, _ = self.text[self.line_start(at) : at].partition("#")
            is_in_line = margin.startswith(indent) if may_be_to_the_left else margin == indent
            if not is_a_comment or not is_in_line:
                break
            at = self._break_before(at)
        return at

    def _end_of(self, value: Node) -> int:
        """With the lines that would become part of a block scalar, if they came to stand right after one."""
        last = last_value(value)
        end = self.line_end(self.content_end(last))
        if self.keeps_blank_lines(last):
            end = _end_of_match(_BLANK_LINES, self.text, end, len(self.text))
        assert last.parent
        if last.parent.kind == "list":
            indented_comments = re.compile(rf"(?:\s*\n {self.indent(self._dash(last))} *#[^\r\n]*)*")
            after_them = _end_of_match(indented_comments, self.text, end, len(self.text))
            if after_them > end and any(item.style in BLOCK_STYLES for item in last.parent.items):
                return after_them
        return end


def last_value(node: Node) -> Node:
    """The scalar, alias, [] or {} that the node ends with."""
    while node.kind in ("list", "map") and not node.style:
        node = node.values[-1]
    return node


def is_in_flow(node: Node) -> bool:
    """Whether it stands inside [] or {}."""
    return node.parent is not None and bool(node.parent.style)


def _end_of_match(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    found = pattern.match(text, start, end)
    return found.end() if found else start


def _commonest_break(text: str) -> str:
    """U+2028 and U+2029 never count: in a script, YAML hands them to the shell in place of a newline."""
    crlf = text.count("\r\n")
    counts = {"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": text.count("\r") - crlf, "\x85": text.count("\x85")}
    return max(counts, key=lambda line_break: counts[line_break])
