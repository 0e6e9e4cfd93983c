"""Draws a document as Markdown in which users' text stays text, within the size that GitHub and Buildkite both take."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from shardplan.report.document import (
    Block,
    Bullets,
    Code,
    Facts,
    IfRoom,
    Line,
    Report,
    Section,
    SideBySide,
    Span,
    Table,
    Text,
    Timeline,
    and_more,
    blocks_of,
    spans_of,
)
from shardplan.text import shortened, visible

MAX_BYTES = 60_000  # A GitHub comment holds 65,536 characters, and a Buildkite annotation 1 MiB.
_LEFT_OUT = "The rest is left out for size. `--json` has it all, and `--step KEY` shows one step."
_ROOM_FOR_A_LIST = 0.6  # The fraction of what is left that one list or table may take.
# Longer text is cut, so that one huge command cannot use up the document.
_LONGEST_CODE = 400
_LONGEST_SENTENCE = 4 * _LONGEST_CODE

_BLANK_LINE = "\n\n"
_HEADINGS = ("### {}", "#### {}", "##### {}")
_MARKUP = re.compile(
    r"""
      [\\`*\[\]&|~$@\#!]           # These are special wherever they stand.
    | [<>](?![ \d])                # This could be a tag or a quotation, unlike the sign in ">99%".
    | (?<![^\W_])_ | _(?![^\W_])   # An underscore at either end of a word marks emphasis.
    | :(?=[a-z+-][\w+-]*:|//)      # This would start an emoji, or make a link of an address.
    | (?<=www)\.                   # So would the dot after "www".
    """,
    re.VERBOSE,
)
_UNSAFE_IN_BACKTICKS = re.compile(r"[`|\\<>&]")


def as_markdown(*parts: Block | Report) -> str:
    """Blocks get room in their order, but `IfRoom` last. The first that does not fit ends the document."""
    blocks = list(_unfolded(blocks_of(parts, "markdown"), 0))
    drawn = [""] * len(blocks)
    room = MAX_BYTES - _size(_LEFT_OUT)
    can_wait = [isinstance(block, IfRoom) for block, _ in blocks]
    for position in sorted(range(len(blocks)), key=can_wait.__getitem__):
        block, depth = blocks[position]
        text = _block(block, depth, room)
        room -= _size(text)
        if room < 0:
            return _paragraphs([*drawn, _LEFT_OUT])
        drawn[position] = text
    return _paragraphs(drawn)


def _unfolded(blocks: Sequence[Block], depth: int) -> Iterator[tuple[Block, int]]:
    """The blocks in a row, each with its depth. A closed section stays in one piece, since half of it is no HTML."""
    for block in blocks:
        if isinstance(block, SideBySide):
            yield from _unfolded(block.blocks, depth)
            continue
        yield block, depth
        if isinstance(block, Section) and block.fold != "closed":
            yield from _unfolded(block.blocks, depth + 1)


def _block(block: Block, depth: int, room: int) -> str:
    match block:
        case Line():
            return _inline(block.text)
        case Bullets():
            lines = [f"- {_inline(item)}" for item in block.items[: block.most]]
            return _leading([], lines, block.items, room)
        case Facts():
            return _block(block.as_bullets(), depth, room)
        case Code():
            return _fenced(block)
        case Table() if block.rows:
            return _table(block, room)
        case Timeline():
            return _timeline(block, room)
        case IfRoom():
            return _folded(block.section(), depth, room)
        case Section(fold="closed"):
            return _folded(block, depth, room)
        case Section():
            return _HEADINGS[min(depth, len(_HEADINGS) - 1)].format(_inline(block.title))
    return ""


def _folded(section: Section, depth: int, room: int) -> str:
    drawn = [f"<details><summary>{_inline(section.title, as_html=True)}</summary>"]
    for block, inner_depth in _unfolded(section.blocks, depth + 1):
        room -= _size(drawn[-1])
        drawn.append(_block(block, inner_depth, room))
    return _paragraphs([*drawn, "</details>"])


def _fenced(block: Code) -> str:
    """The fence is longer than any run of backticks in the text, so the text cannot close it."""
    longest_run = max(map(len, re.findall("`+", block.text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    lines = []
    for line in block.text.rstrip("\n").split("\n"):
        lines.append(visible(line.removesuffix("\r").expandtabs()))
    return "\n".join([fence + block.language, *lines, fence])


def _table(table: Table, room: int) -> str:
    columns = table.columns
    header = [_inline(column) for column in columns]
    rule = ["---" if column in table.text else "--:" for column in columns]
    has_remarks = any(row.remark for row in table.rows)
    if has_remarks:
        header.append("")
        rule.append("---")
    lines = []
    for row in table.rows[: table.most]:
        cells = row.under(columns)
        if has_remarks:
            cells.append(row.remark)
        lines.append(_row([_inline(cell) for cell in cells]))
    return _leading([_row(header), _row(rule)], lines, table.rows, room)


def _timeline(timeline: Timeline, room: int) -> str:
    lines = []
    for bar in timeline.bars:
        contents = []
        for name, time in bar.contents:
            contents.append(f"{_inline(name)} {time}".rstrip())
        cells = [_inline(bar.name), _inline(bar.total), "<br>".join(contents)]
        lines.append(_row(cells))
    header = [_row(timeline.header), "| --- | --: | --- |"]
    table = _leading(header, lines, timeline.bars, room)
    return _paragraphs([table, _inline(timeline.caption)])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _leading(header: list[str], lines: list[str], items: Sequence[object], room: int) -> str:
    """As many of the lines as there is room for, and then the number of the items that are left out."""
    room = int(room * _ROOM_FOR_A_LIST)
    kept = []
    for line in lines:
        room -= _size(line)
        if room < 0:
            break
        kept.append(line)
    more = [_inline(line.text) for line in and_more(items, len(kept))]
    return _paragraphs(["\n".join([*header, *kept]), *more])


def _inline(text: Text, *, as_html: bool = False) -> str:
    """Markdown is not read within a `<summary>`, which needs `as_html`."""
    return "".join(_span(span, as_html) for span in spans_of(text))


def _span(span: Span, as_html: bool) -> str:
    raw = shortened(visible(span.text), _LONGEST_CODE if span.is_code else _LONGEST_SENTENCE)
    shown = _MARKUP.sub(lambda found: f"&#{ord(found[0])};", raw)
    if as_html:
        shown = shown.replace("<", "&#60;")
    if span.is_code:
        needs_a_tag = as_html or not raw.strip() or _UNSAFE_IN_BACKTICKS.search(raw)
        shown = f"<code>{shown}</code>" if needs_a_tag else f"`{raw}`"
    if span.style == "strong":
        shown = f"<b>{shown}</b>" if as_html else f"**{shown}**"
    if span.url and not as_html:
        address = quote(span.url, safe=":/#?=%", errors="replace")
        shown = f"[{shown}]({address})"
    return shown


def _paragraphs(texts: Sequence[str]) -> str:
    return _BLANK_LINE.join(text for text in texts if text)


def _size(text: str) -> int:
    return len(text.encode()) + len(_BLANK_LINE)
