"""The insights as Markdown, for a pull request or an annotation."""

from shardplan.build import Insights
from shardplan.report import insights_tables as tables
from shardplan.report import markdown
from shardplan.report.insights_target import settings_yaml, target_lines, target_verdict

_LEFT_OUT = "The rest is left out, for want of room. `shardplan insights` prints it all."


def insights_as_markdown(insights: Insights) -> str:
    blocks = [f"### {markdown.prose(tables.headline(insights))}", _sentences(tables.caveats(insights))]
    for section in tables.sections(insights, tables.A_PAGE):
        blocks.append(_section(section))
    if insights.target:
        blocks += [f"#### {markdown.prose(target_verdict(insights))}", _sentences(target_lines(insights))]
        if settings := settings_yaml(insights.target):
            blocks.append(markdown.fenced(settings, "yaml"))
    return markdown.document(blocks, _LEFT_OUT)


def _sentences(sentences: list[str]) -> str:
    return markdown.bullets(map(markdown.prose, sentences))


def _section(section: tables.Section) -> str:
    blocks = [f"#### {section.title}"]
    if section.rows:
        blocks.append(_table(section))
    blocks.append(markdown.prose(section.footer))
    return markdown.paragraphs(blocks)


def _table(section: tables.Section) -> str:
    has_units = any(row.unit for row in section.rows)
    has_remarks = any(row.remark for row in section.rows)
    names = ["step" if section.names_steps else "finish"]
    if has_units:
        names.append("unit")
    header = [*names, *section.columns]
    if has_remarks:
        header.append("")

    rows = []
    for row in section.rows:
        cells = [markdown.code(row.step) if section.names_steps else row.step]
        if has_units:
            cells.append(markdown.code(row.unit))
        cells += row.figures
        if has_remarks:
            cells.append(markdown.prose(row.remark))
        rows.append(cells)
    return markdown.table(header, rows, figures=range(len(names), len(names) + len(section.columns)))
