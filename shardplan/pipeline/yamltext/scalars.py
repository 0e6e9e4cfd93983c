"""Works out the edits that give a scalar new text, keeping as much of its style and layout as they can."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

from shardplan.pipeline.yamltext.layout import BLOCK_STYLES, Edit, Layout, is_in_flow, last_value
from shardplan.pipeline.yamltext.spelling import as_scalar, escaped, needs_escapes
from shardplan.yamltree import Node, with_plain_breaks

# The exact search for shared text takes quadratic time, so longer texts get difflib's quicker guess.
_LONGEST_EXACT_SEARCH = 4000


class _Ends(NamedTuple):
    """What comes before and after the stretch that two texts share."""

    head: str
    tail: str


def text_edits(layout: Layout, node: Node, text: str) -> list[Edit]:
    if node.kind == "scalar" and (edits := _edits_at_ends(layout, node, text)):
        if node.style in BLOCK_STYLES and _loses_its_last_newline(node, text):
            edits.append(Edit(*layout.block_header(node).span("chomping"), "-"))
        return edits
    if node.style in BLOCK_STYLES and node.text.strip() and text.strip() and not needs_escapes(text):
        return _as_literal_block(layout, node, text)
    written = as_scalar(text, in_flow=is_in_flow(node))
    if node.start == node.end:
        written = f" {written}"  # An empty value's place is right behind its colon or dash.
    return [Edit(node.start, layout.content_end(node), written)]


def can_edit_spans(node: Node, changes: list[tuple[int, int, str]]) -> bool:
    """Whether it is a literal block that has a margin to go by, and that can hold the new text."""
    if node.style != "|" or not node.text.strip():
        return False
    return not any(needs_escapes(text) for _, _, text in changes)


def span_edits(layout: Layout, node: Node, changes: list[tuple[int, int, str]]) -> list[Edit]:
    """For a literal block, whose lines are the text's own lines behind a margin."""
    block = layout.block_scalar(node)
    value = with_plain_breaks(node.text)
    leading_blanks = value[: len(value) - len(value.lstrip())]
    _, _, own_indent = leading_blanks.rpartition("\n")
    margin = layout.column(block.start) - len(own_indent)
    line_starts = []
    for line_break in re.compile("\n").finditer(layout.text, block.indicator, node.end):
        line_starts.append(line_break.end())

    def offset_in_document(at: int) -> int:
        line = min(value.count("\n", 0, at), len(line_starts) - 1)
        column = at - (value.rfind("\n", 0, at) + 1)
        # A blank line may have less than the whole margin.
        written = layout.text[line_starts[line] : line_starts[line] + margin]
        own_margin = len(written) - len(written.lstrip(" "))
        return line_starts[line] + own_margin + column

    edits = []
    for start, end, text in changes:
        indented = text.replace("\n", "\n" + " " * margin)
        edits.append(Edit(offset_in_document(start), offset_in_document(end), indented))
    return edits


def edits_before_appending(layout: Layout, node: Node) -> list[Edit]:
    """A block scalar that ends the file without a line break would gain one from a line that is put after it."""
    last = last_value(node)
    if last.style not in BLOCK_STYLES or layout.line_end(layout.content_end(last)) < len(layout.text):
        return []
    chomping_start, chomping_end = layout.block_header(last).span("chomping")
    return [Edit(chomping_start, chomping_end, "-")]


def _as_literal_block(layout: Layout, node: Node, text: str) -> list[Edit]:
    block = layout.block_scalar(node)
    header = layout.block_header(node)
    body = re.sub(r"\n(?=[^\n])", "\n" + layout.indent(block.start), text.strip())
    chomping = "-" if _loses_its_last_newline(node, text) else header["chomping"]
    return [Edit(header.start(), header.end(), "|" + chomping), Edit(block.start, block.end, body)]


def _loses_its_last_newline(node: Node, text: str) -> bool:
    return node.text.endswith("\n") and not text.endswith("\n")


def _edits_at_ends(layout: Layout, node: Node, text: str) -> list[Edit]:
    """Changes only what comes before and after the longest shared stretch. Empty if that cannot be done."""
    if not node.style and as_scalar(text, in_flow=is_in_flow(node)) != text:
        return []
    if node.style in BLOCK_STYLES:
        if needs_escapes(text):
            return []
        _, start, end = layout.block_scalar(node)
        ends = _differing_ends(node.text.strip(), text.strip())
    else:
        quote_length = len(node.style)
        start = layout.content_start(node) + quote_length
        end = node.end - quote_length
        ends = _differing_ends(node.text, text)
    if ends is None:
        return []
    old, new = ends
    if not all(_can_be_written(part, node.style) for part in (*old, *new)):
        return []

    old_head = escaped(old.head, node.style)
    old_tail = escaped(old.tail, node.style)
    written = layout.text[start:end]
    if not written.startswith(old_head) or not written.endswith(old_tail):
        return []
    kept = written[len(old_head) : len(written) - len(old_tail)]
    if "\n" in kept and kept != kept.strip():
        return []  # The cut may fall on a folded line break, where blanks have another meaning.
    return [
        Edit(start, start + len(old_head), escaped(new.head, node.style)),
        Edit(end - len(old_tail), end, escaped(new.tail, node.style)),
    ]


def _can_be_written(part: str, style: str) -> bool:
    """Only double quotes have escapes."""
    return style == '"' or not ("\n" in part or needs_escapes(part))


def _differing_ends(old: str, new: str) -> tuple[_Ends, _Ends] | None:
    """Those of the old text and of the new one, or None if the two share nothing."""
    if not old or not new:
        return None
    if old in new:
        return _Ends("", ""), _ends_around(old, new)
    if new in old:
        return _ends_around(new, old), _Ends("", "")
    matcher = SequenceMatcher(None, old, new, autojunk=len(old) > _LONGEST_EXACT_SEARCH)
    old_at, new_at, size = matcher.find_longest_match()
    # A blank at either end of the stretch may be a folded line break, where the text cannot be cut.
    shared = old[old_at : old_at + size]
    leading_blanks = len(shared) - len(shared.lstrip(" "))
    old_at += leading_blanks
    new_at += leading_blanks
    size = len(shared.strip(" "))
    if not size:
        return None
    return _Ends(old[:old_at], old[old_at + size :]), _Ends(new[:new_at], new[new_at + size :])


def _ends_around(part: str, whole: str) -> _Ends:
    at = 0 if whole.startswith(part) else whole.rindex(part)
    return _Ends(whole[:at], whole[at + len(part) :])
