"""Draws a document as one HTML file, with no script and no outside request. page.css has its looks."""

from collections.abc import Sequence
from importlib.resources import files

from markupsafe import Markup

from shardplan.report import charts
from shardplan.report.charts import lines, tag
from shardplan.report.document import (
    Block,
    Bullets,
    Code,
    Curve,
    Facts,
    Histogram,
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

_PAGE = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{title}
<style>
{style}</style>
</head>
<body>
{body}
</body>
</html>
""")


def as_html(*parts: Block | Report) -> str:
    """The page takes the title of its first section."""
    blocks = blocks_of(parts, "html")
    title = next(block.title for block in blocks if isinstance(block, Section))
    style = files("shardplan.report").joinpath("page.css").read_text(encoding="utf-8")
    page = _PAGE.format(
        title=tag("title", *(span.text for span in spans_of(title))),
        style=Markup(style),
        body=_blocks(blocks, 1),
    )
    return str(page)


def _blocks(blocks: Sequence[Block], depth: int) -> Markup:
    return lines(_block(block, depth) for block in blocks)


def _block(block: Block, depth: int) -> Markup:
    match block:
        case Line():
            return tag("p", _inline(block.text), class_=block.style)
        case Bullets():
            items = lines(tag("li", _inline(item)) for item in block.items[: block.most])
            return tag("ul", items) + _blocks(and_more(block.items, block.most), depth)
        case Facts():
            return _block(block.as_bullets(), depth)
        case Code():
            return tag("pre", lines(tag("code", line) for line in block.text.splitlines()))
        case Table() if block.rows:
            return _table(block) + _blocks(and_more(block.rows, block.most), depth)
        case Timeline():
            return charts.timeline(block)
        case Histogram():
            return charts.histogram(block)
        case Curve():
            return charts.curve(block)
        case SideBySide():
            return tag("div", _blocks(block.blocks, depth), class_="side-by-side")
        case IfRoom():
            return _section(block.section(), depth)
        case Section():
            return _section(block, depth)
    return Markup()


def _section(section: Section, depth: int) -> Markup:
    heading = tag(f"h{depth}", _inline(section.title))
    # A browser opens a closed section for a link to what is within it, and not for a link to the section.
    body = tag("div", _blocks(section.blocks, depth + 1), id=section.anchor)
    class_ = "part" if depth == 2 else ""
    if not section.fold:
        return tag("section", heading, body, class_=class_)
    is_open = "open" if section.fold == "open" else ""
    return tag("details", tag("summary", heading), body, class_=class_, open=is_open)


def _table(table: Table) -> Markup:
    columns = table.columns
    classes = [_classes_of(column, table) for column in columns]

    def cells(name: str, texts: Sequence[Text]) -> Markup:
        drawn = []
        for text, class_ in zip(texts, classes, strict=True):
            drawn.append(tag(name, _inline(text), class_=class_))
        return lines(drawn)

    rows = [tag("tr", cells("th", columns))]
    for row in table.rows[: table.most]:
        rows.append(tag("tr", cells("td", row.under(columns)), class_=row.style))
        if row.remark:
            remark = tag("td", _inline(row.remark), colspan=len(columns), class_="text")
            rows.append(tag("tr", remark, class_="remark"))
    return tag("div", tag("table", lines(rows)), class_="scroll")


def _classes_of(column: str, table: Table) -> str:
    classes = []
    if column in table.text:
        classes.append("text")
    if column in table.wide_only:
        classes.append("wide-only")
    return " ".join(classes)


def _inline(text: Text) -> Markup:
    return Markup().join(map(_span, spans_of(text)))


def _span(span: Span) -> Markup:
    if span.url:
        shown = tag("a", span.text, href=span.url, rel="noreferrer")
    elif span.is_code:
        shown = tag("code", span.text)
    elif span.style:
        shown = tag("span", span.text, class_=span.style)
    else:
        shown = charts.escaped(span.text)
    if span.fraction is not None:
        shown += charts.meter(span.fraction)
    if span.samples:
        shown = charts.sparkline(span.samples) + shown
    return shown
