"""Works out the edits that give a YAML scalar new text, keeping as much of its style and layout as they can."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from typing import NamedTuple

from shardplan.pipeline.layout import BLOCK_STYLES, Edit, Layout, is_in_flow
from shardplan.pipeline.spelling import (
    Block,
    as_block,
    as_inline,
    as_quoted_lines,
    escaped,
    is_plain_in_flow,
    needs_escapes,
)
from shardplan.yamltree import Node

# The exact search for text in common takes quadratic time, so longer texts get difflib's quicker guess.
_LONGEST_EXACT_SEARCH = 4000
_LINE = re.compile(r"\r?\n(?P<text>[^\r\n]*)")


class _Ends(NamedTuple):
    """What comes before and after the text that two texts have in common."""

    head: str
    tail: str


def text_edits(layout: Layout, node: Node, text: str, *, in_flow: bool) -> list[Edit]:
    """`in_flow` says whether the scalar will stand inside [] or {}."""
    if node.style in BLOCK_STYLES:
        edits = _block_edits(layout, node, text)
    elif isinstance(text, Block) and not layout.is_json:
        edits = [_on_several_lines(layout, node, text)]
    else:
        edits = _edits_at_ends(layout, node, text) if _can_keep_its_style(node, text, in_flow) else []
    if edits:
        return edits
    written = as_inline(text, in_flow=in_flow or node.style == '"')
    if node.start == node.end:
        written = f" {written}"  # An empty value's place is right behind its colon or dash.
    return [Edit(node.start, layout.content_end(node), written)]


def _can_keep_its_style(node: Node, text: str, in_flow: bool) -> bool:
    if node.kind != "scalar":
        return False
    return bool(node.style) or (is_plain_in_flow(text) if in_flow else as_inline(text) == text)


def _on_several_lines(layout: Layout, node: Node, text: str) -> Edit:
    """A comment after the scalar goes behind the block's header."""
    end = layout.content_end(node)
    keeps_quotes = is_in_flow(node) or node.style == '"'
    block = None if keeps_quotes else as_block(text, layout.margin_within(node))
    if block:
        header, _, body = block.partition("\n")
        written = f"{header}{layout.raw[end : layout.line_end(end)]}\n{body}"
        end = layout.line_end(end)
    else:
        written = as_quoted_lines(text, layout.margin_within(node))
    return Edit(node.start, end, written.replace("\n", layout.newline))


def _block_edits(layout: Layout, node: Node, text: str) -> list[Edit]:
    """Empty if the block has no margin to go by, or cannot hold the text."""
    if not node.text.strip() or not text.strip() or needs_escapes(text):
        return []
    old_body, old_ending = _body_and_ending(node.text)
    body, ending = _body_and_ending(text)
    header = layout.block_header(node)
    digit = header[0].strip("|>-+")
    if ending != old_ending and (ending or old_ending.strip("\n")):
        return []  # The lines after its text stay, so at most they can be left out of it.
    if body.lstrip("\n")[0] in " \t" and not digit:
        return []  # Its first line would move the margin.

    chomping = header["chomping"] if ending == old_ending else "-"
    has_the_same_blanks = old_body.replace(old_body.strip(), body.strip()) == body
    edits = _edits_at_ends(layout, node, text) if node.style == ">" and has_the_same_blanks else []
    style = ">" if edits else "|"
    edits = edits or [_as_literal_lines(layout, node, body)]
    if (style, chomping) == (node.style, header["chomping"]):
        return edits
    return [Edit(*header.span(), style + digit + (chomping if ending else "-")), *edits]


def _body_and_ending(text: str) -> tuple[str, str]:
    """They meet at the end of the last line that is not blank."""
    at = len(text.rstrip())
    at += len(text[at:].partition("\n")[0])
    return text[:at], text[at:]


def _as_literal_lines(layout: Layout, node: Node, body: str) -> Edit:
    """A line that was there keeps its bytes."""
    first_line = next(line for line in node.text.split("\n") if line.strip())
    margin = layout.column(layout.block_start(node)) - (len(first_line) - len(first_line.lstrip()))
    start = layout.line_end(layout.content_start(node))
    end = layout.line_end(layout.content_end(node))
    old_lines: dict[str, deque[str]] = defaultdict(deque)
    for old in _LINE.finditer(layout.text, start, end):
        old_lines[old["text"][margin:]].append(layout.raw[old.start() : old.end()])
    lines = []
    for line in body.split("\n"):
        if old_lines[line]:
            lines.append(old_lines[line].popleft())
        else:
            lines.append(layout.newline + (line and " " * margin + line))
    return Edit(start, end, "".join(lines))


def _edits_at_ends(layout: Layout, node: Node, text: str) -> list[Edit]:
    """Changes only what comes before and after a text in common, the longest that will do. Empty if none does."""
    if node.style == ">":
        start = layout.block_start(node)
        end = layout.content_end(node)
        choices = _differing_ends(node.text.strip(), text.strip())
    else:
        quote_length = len(node.style)
        start = layout.content_start(node) + quote_length
        end = node.end - quote_length
        choices = _differing_ends(node.text, text)
    return next(filter(None, (_replacing_ends(layout, node, start, end, old, new) for old, new in choices)), [])


def _replacing_ends(layout: Layout, node: Node, start: int, end: int, old: _Ends, new: _Ends) -> list[Edit]:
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


def _differing_ends(old: str, new: str) -> Iterator[tuple[_Ends, _Ends]]:
    """Those of the old text and of the new one, for each text that the two have in common, longest first."""
    if not old or not new:
        return
    if old in new:
        yield _Ends("", ""), _ends_around(old, new)
        return
    if new in old:
        yield _ends_around(new, old), _Ends("", "")
        return
    matcher = SequenceMatcher(None, old, new, autojunk=len(old) > _LONGEST_EXACT_SEARCH)
    for old_at, new_at, size in _matches(matcher):
        # A blank at either end of it may be a folded line break, where the text cannot be cut.
        common = old[old_at : old_at + size]
        leading_blanks = len(common) - len(common.lstrip(" "))
        old_at += leading_blanks
        new_at += leading_blanks
        size = len(common.strip(" "))
        if size:
            yield _Ends(old[:old_at], old[old_at + size :]), _Ends(new[:new_at], new[new_at + size :])


def _matches(matcher: "SequenceMatcher[str]") -> Iterator[Match]:
    """The longest nearly always does, and costs less to find."""
    yield matcher.find_longest_match()
    yield from sorted(matcher.get_matching_blocks(), key=lambda match: -match.size)[1:]


def _ends_around(part: str, whole: str) -> _Ends:
    at = 0 if whole.startswith(part) else whole.rindex(part)
    return _Ends(whole[:at], whole[at + len(part) :])
