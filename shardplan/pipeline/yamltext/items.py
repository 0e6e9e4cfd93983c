"""Copies, moves and removes whole list items as text, so that their comments and quoting go with them."""

import re
from collections.abc import Iterator, Sequence

from shardplan.pipeline.yamltext.layout import BLOCK_STYLES, Edit, Layout, is_in_flow
from shardplan.yamltree import Node

_ANCHOR = re.compile(r"&[^\s,\[\]{}]+ ?")
_BLANK_LINE = re.compile(r"\n[ \t]*\r?\n *(- |#)")


def span_of(layout: Layout, item: Node) -> tuple[int, int]:
    """The item with all that lies between it and the one before: a comma, or blank lines and comments."""
    assert item.parent
    at = item.parent.items.index(item)
    if at:
        return _end_of(layout, item.parent.items[at - 1]), _end_of(layout, item)
    if is_in_flow(item):
        return item.start, item.end
    start = layout.line_start(layout.dash(item))
    while start and _is_blank_or_comment(layout.text[layout.line_start(start - 1) : start]):
        start = layout.line_start(start - 1)
    return layout.line_end(layout.line_start(max(start - 1, 0))), _end_of(layout, item)


def text_of(layout: Layout, item: Node, beside: Node) -> str:
    """The text of an item's span, indented for the list that `beside` is in."""
    start, end = span_of(layout, item)
    text = layout.text[start:end].replace("\r\n", "\n")
    if is_in_flow(item):
        return text
    return text.replace("\n" + layout.indent(layout.dash(item)), "\n" + layout.indent(layout.dash(beside)))


def replacing_all(layout: Layout, listed: Node, texts: Sequence[str]) -> Edit:
    """Puts the texts of other spans in place of all the items of a block list."""
    start, _ = span_of(layout, listed.items[0])
    return Edit(start, _end_of(layout, listed.items[-1]), "".join(texts))


def copying(layout: Layout, item: Node, times: int) -> Edit:
    """Repeats an item after itself. An anchor may be defined only once, so the copies have none."""
    start = item.start if is_in_flow(item) else layout.dash(item)
    end = _end_of(layout, item)
    text = layout.text[start:end]
    for at in sorted({node.start - start for node in nodes_within(item)}, reverse=True):
        if anchor := _ANCHOR.match(text, at):
            text = text[:at] + text[anchor.end() :]
    return Edit(end, end, (_separator(layout, item) + text.replace("\r\n", "\n")) * times)


def can_be_moved(layout: Layout, items: Sequence[Node]) -> bool:
    """Whether the items, which are scalars of one list, would mean the same in each other's places."""
    blocks = [item for item in items if item.style in BLOCK_STYLES]
    if not blocks:
        return True
    # What follows a block scalar can become a part of it: a line break, a blank line, or a comment that is indented.
    for item in items:
        following = layout.text[_end_of(layout, item) :]
        margin = len(layout.indent(layout.dash(item)))
        if not following or re.match(rf"\s*\n {{{margin + 1},}}#", following):
            return False
    return all(layout.block_header(block)["chomping"] != "+" for block in blocks)


def moving(layout: Layout, item: Node, slot: Node) -> Edit:
    """Puts an item in the place of another of its list, each with its own comments."""
    start, end = _span_with_own_comments(layout, item)
    return Edit(*_span_with_own_comments(layout, slot), layout.text[start:end].replace("\r\n", "\n"))


def nodes_within(node: Node) -> Iterator[Node]:
    """The node and all that is written in it. Aliases are not followed."""
    yield node
    for child in (*node.items, *(pair.value for pair in node.pairs)):
        yield from nodes_within(child)


def _span_with_own_comments(layout: Layout, item: Node) -> tuple[int, int]:
    """With the comment on its last line, and those right above it that are indented no further than it is."""
    if is_in_flow(item):
        return item.start, item.end
    dash = layout.dash(item)
    start = layout.line_start(dash)
    while start:
        above = layout.line_start(start - 1)
        if not layout.text[above : above + layout.column(dash) + 1].lstrip(" ").startswith("#"):
            break
        start = above
    return start, _end_of(layout, item)


def _separator(layout: Layout, item: Node) -> str:
    if is_in_flow(item):
        return ", "
    assert item.parent
    is_spaced = _BLANK_LINE.search(layout.text, item.parent.start, item.parent.end)
    return ("\n\n" if is_spaced else "\n") + layout.indent(layout.dash(item))


def _end_of(layout: Layout, item: Node) -> int:
    return item.end if is_in_flow(item) else layout.line_end(layout.content_end(item))


def _is_blank_or_comment(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")
