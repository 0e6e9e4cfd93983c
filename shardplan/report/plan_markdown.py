"""Plans as Markdown, for a pull request or an annotation. The totals come first, and then the steps that change."""

from collections.abc import Sequence

from shardplan.build import BuildPlan
from shardplan.plan import how_to_get_times
from shardplan.quantities import show_chance
from shardplan.report import markdown as md
from shardplan.report import totals
from shardplan.report.comparison_view import CHANGE_COLUMNS, change_row, comparison_verdict
from shardplan.report.fleet_view import build_line
from shardplan.report.step_markdown import ROWS_SHOWN, and_more, step_sections
from shardplan.report.step_report import StepReport, worst_first
from shardplan.report.summary import MOST_STEPS_IN_FULL, OVERVIEW_COLUMNS, STATUS_WORDS, headline, overview_row, tally
from shardplan.verify import Comparison

_CHANGED_COLUMNS = ["Step", "Jobs", "Wall", "GPU-minutes", "Chance", "Status"]
_SHARE_FOR_A_TABLE = 0.6  # Of the room that is left. The changed steps' details get the rest.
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
    blocks.append(f"### {md.text(totals.totals_line(reports))}")
    blocks.append(md.text(" ".join(totals.caveats(reports))))
    advice = md.paragraphs(map(md.prose, how_to_get_times([report.plan for report in reports])))
    if build:
        blocks.append(md.prose(build_line(build)))
    if 0 < len(reports) <= MOST_STEPS_IN_FULL:
        blocks += _few_steps(reports)
    else:
        room = md.MAX_BYTES - len(md.paragraphs([*blocks, advice, _LEFT_OUT]).encode())
        blocks += _many_steps(worst_first(reports), room)
    blocks.append(advice)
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


def _few_steps(reports: Sequence[StepReport]) -> list[str]:
    """Those that change come in full. So does a lone step, since it is what was asked about."""
    in_full = []
    folded = []
    for report in reports:
        if report.is_changed or len(reports) == 1:
            in_full += _in_full(report)
        else:
            folded.append(_folded(report))
    return in_full + folded


def _many_steps(reports: Sequence[StepReport], room: int) -> list[str]:
    changed = [report for report in reports if report.is_changed]
    unchanged = [report for report in reports if not report.is_changed]
    blocks = []
    if changed:
        blocks.append(f"**Changed:** {tally([report.plan for report in changed])}")
        blocks.append(_table(_CHANGED_COLUMNS, list(map(_changed_row, changed)), room))
    room -= len(md.paragraphs([*blocks, _LEFT_OUT]).encode())
    last = _unchanged_steps(unchanged, room) if unchanged else ""
    room -= len(last.encode())

    # A step that stays as it is needs no more than its row, unless a build was given to hold against it.
    worth_details = changed + [report for report in unchanged if report.actual]
    details = _as_many_as_fit(worth_details, room)
    blocks += [*details, last]
    if len(details) < len(worth_details):
        blocks.append(_LEFT_OUT)
    return blocks


def _changed_row(report: StepReport) -> list[str]:
    plan = report.plan
    chance = show_chance(plan.figures.chance if plan.figures else None)
    return [md.code(plan.step.key), *map(md.text, [*totals.change_row(report), chance, STATUS_WORDS[plan.status]])]


def _unchanged_steps(reports: Sequence[StepReport], room: int) -> str:
    summary = f"<b>Unchanged:</b> {tally([report.plan for report in reports])}"
    return md.folded(summary, _table([*OVERVIEW_COLUMNS, "why"], list(map(_unchanged_row, reports)), room))


def _unchanged_row(report: StepReport) -> list[str]:
    """The figures are of the step as it stays, and not of a plan that is held back."""
    plan = report.plan
    key, *figures, _ = overview_row(report.after)
    needs_a_reason = plan.status in ("refused", "over_budget") or plan.count != plan.step.count
    reasons = [plan.reason] if needs_a_reason and plan.reason else []
    why = md.prose(". ".join([*reasons, *plan.advice]))
    return [md.code(key), *map(md.text, figures), STATUS_WORDS[plan.status], why]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], room: int) -> str:
    """Its figures stand between the step and the status."""
    shown = len(md.leading([f"| {' | '.join(row)} |" for row in rows], int(room * _SHARE_FOR_A_TABLE)))
    status_column = [name.lower() for name in header].index("status")
    table = md.table(header, rows[:shown], figures=range(1, status_column))
    return md.paragraphs([table, and_more(len(rows) - shown, "step")])


def _as_many_as_fit(reports: Sequence[StepReport], room: int) -> list[str]:
    blocks = []
    for report in reports:
        block = _folded(report)
        room -= len(block.encode()) + len("\n\n")
        if room < 0:
            break
        blocks.append(block)
    return blocks


def _in_full(report: StepReport) -> list[str]:
    return [f"#### {md.code(report.plan.step.key)}: {md.text(headline(report.plan))}", *step_sections(report)]


def _folded(report: StepReport) -> str:
    summary = f"<b>{md.text(report.plan.step.key[:_LONGEST_KEY])}</b>: {md.text(headline(report.plan))}"
    return md.folded(summary, md.paragraphs(step_sections(report)))
