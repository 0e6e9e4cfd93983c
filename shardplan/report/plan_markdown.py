"""Plans as Markdown, for a pull request or an annotation. The verdict comes first."""

from collections.abc import Sequence

from shardplan.fleet.build_plan import BuildPlan
from shardplan.report import markdown as md
from shardplan.report.comparison_view import CHANGE_COLUMNS, change_row, comparison_verdict
from shardplan.report.fleet_view import build_line
from shardplan.report.step_markdown import ROWS_SHOWN, and_more, step_sections
from shardplan.report.step_report import StepReport, worst_first
from shardplan.report.summary import MOST_STEPS_IN_FULL, OVERVIEW_COLUMNS, headline, overview_row, tally
from shardplan.verify.base import Comparison

_OVERVIEW_BYTES = md.MAX_BYTES * 2 // 3  # This leaves a third of the document for the worst steps' details.
_LONGEST_KEY = 200  # In the summary line of a folded step.
_LEFT_OUT = "The rest is left out for size. `--step KEY` shows one step, and `shardplan report` all of them."


def plans_as_markdown(
    reports: Sequence[StepReport],
    build: BuildPlan | None = None,
    *,
    diff: str | None = None,
    comparison: Comparison | None = None,
) -> str:
    blocks = _comparison(comparison) if comparison else []
    whole_build = md.prose(build_line(build)) if build else ""
    if 0 < len(reports) <= MOST_STEPS_IN_FULL:
        for report in reports:
            blocks.append(f"### {md.code(report.plan.step.key)}: {md.text(headline(report.plan))}")
            blocks += step_sections(report)
        blocks.append(whole_build)
    else:
        reports = worst_first(reports)
        blocks.append(f"### {tally([report.plan for report in reports])}")
        blocks.append(whole_build)
        blocks += _overview(reports)
        blocks += _folded_steps(reports, room=md.MAX_BYTES - sum(map(len, blocks)))
    if diff:
        blocks.append(md.folded("The change", md.fenced(diff, "diff")))
    return md.document(blocks, _LEFT_OUT)


def _comparison(comparison: Comparison) -> list[str]:
    blocks = [f"### {md.text(comparison_verdict(comparison))}"]
    rows = []
    for change in comparison.changes[:ROWS_SHOWN]:
        key, *cells = change_row(change)
        rows.append([md.code(key), *map(md.prose, cells)])
    if rows:
        blocks.append(md.table(CHANGE_COLUMNS, rows, figures=range(1, 4)))
    blocks.append(and_more(len(comparison.changes) - len(rows), "step"))
    return blocks


def _overview(reports: Sequence[StepReport]) -> list[str]:
    rows = []
    for report in reports:
        key, *cells = overview_row(report.plan)
        rows.append([md.code(key), *map(md.text, cells)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    shown = len(md.leading(lines, _OVERVIEW_BYTES))
    table = md.table(OVERVIEW_COLUMNS, rows[:shown], figures=range(1, 6))
    if shown > ROWS_SHOWN:
        table = md.folded("All steps, worst first", table)
    return [table, and_more(len(rows) - shown, "step")]


def _folded_steps(reports: Sequence[StepReport], room: int) -> list[str]:
    """Stops at the first step that overflows the room, since `md.document` would drop all that follow it."""
    blocks = []
    for report in reports:
        plan = report.plan
        if plan.status == "no_history":
            continue  # Its row in the overview says all that there is to say.
        summary = f"<b>{md.text(plan.step.key[:_LONGEST_KEY])}</b>: {md.text(headline(plan))}"
        block = md.folded(summary, md.paragraphs(step_sections(report)))
        blocks.append(block)
        room -= len(block)
        if room < 0:
            break
    return blocks
