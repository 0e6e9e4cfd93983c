"""One step's plan as Markdown, in full."""

from collections.abc import Sequence

from shardplan.history import MeasuredBuild
from shardplan.plan import Assignment, StepPlan, explain
from shardplan.quantities import plural, show_time
from shardplan.report import markdown as md
from shardplan.report.accuracy import accuracy
from shardplan.report.sharing import PLANNED_UNITS, sharing_facts
from shardplan.report.step_report import StepReport
from shardplan.report.summary import Table, longest_first, moves, remarks, sweep_table
from shardplan.text import capitalized

# These keep a comment on a pull request short enough to read. The HTML page and `--json` hold more.
ROWS_SHOWN = 30
_UNITS_SHOWN = 6  # For each shard.
_TIMES_SHOWN = 16  # For each past build.
_ACTUAL_BUILDS_SHOWN = 8
_MOST_UNITS_UNFOLDED = 16
_LONGEST_BUILD_NAME = 80


def step_sections(report: StepReport) -> list[str]:
    """The blocks that go under the step's headline. Those with nothing to say are empty."""
    plan = report.plan
    sections = [md.bullets(map(md.prose, remarks(plan)))]
    if not plan.assignment or not plan.units:
        return sections
    sections.append(_plain_table(report.before_and_after, figures=range(1, 3)))
    sections.append(_shards(plan, plan.assignment))
    if plan.assignment.test_s and plan.choice and len(plan.choice.sweep) > 1:
        sweep = sweep_table(plan)
        sections.append(f"**Why {plural(plan.count, 'shard')}**")
        sections.append(_plain_table(sweep, figures=range(len(sweep.header) - 1)))
    sections.append(_facts(report))
    sections.append(_moves(plan))
    sections.append(_past_builds(report))
    for build in report.actual[-_ACTUAL_BUILDS_SHOWN:]:
        sections += _actual_build(plan, build)
    return sections


def and_more(left_out: int, noun: str) -> str:
    """The sentence that ends a list which was cut short, or nothing if it was not."""
    if left_out <= 0:
        return ""
    return f"And {plural(left_out, 'more ' + noun)}."


def _plain_table(table: Table, figures: range) -> str:
    header = [capitalized(name) for name in table.header]
    rows = [list(map(md.text, row)) for row in table.rows]
    return md.table(header, rows, figures=figures)


def _shards(plan: StepPlan, assignment: Assignment) -> str:
    seconds = plan.unit_seconds
    rows = []
    for index, shard in enumerate(assignment.shards[:ROWS_SHOWN]):
        test_s = assignment.test_s[index] if assignment.test_s else None
        rows.append([str(index), show_time(test_s), _units_cell(plan, shard, seconds)])
    table = md.table(["Shard", "Tests", "Units"], rows, figures=range(2))
    section = md.paragraphs([table, and_more(plan.count - ROWS_SHOWN, "shard")])
    if plan.is_shared:
        section = md.paragraphs([section, PLANNED_UNITS])
    if len(plan.units) > _MOST_UNITS_UNFOLDED:
        return md.folded(f"The {plural(plan.count, 'shard')}", section)
    return section


def _units_cell(plan: StepPlan, shard: Sequence[int], seconds: Sequence[float] | None) -> str:
    lines = []
    for unit in longest_first(shard, seconds)[:_UNITS_SHOWN]:
        line = md.code(plan.units[unit].name)
        if seconds:
            line += f" {show_time(seconds[unit])}"
        lines.append(line)
    if len(shard) > _UNITS_SHOWN:
        lines.append(f"and {len(shard) - _UNITS_SHOWN:,} more")
    return "<br>".join(lines)


def _facts(report: StepReport) -> str:
    facts = [f"**{name}:** {md.prose(text)}" for name, text in sharing_facts(report.plan)]
    if floor := explain.floor(report.plan):
        name, seconds = floor
        facts.append(f"**Floor:** {show_time(seconds)}, {md.code(name)}")
    facts.append(f"**Set-up:** {report.setup_line}")
    facts.append(f"**Coverage:** {md.text(report.coverage)}")
    facts.append(f"**Evidence:** {md.text(explain.evidence_line(report.plan))}")
    for sentence in report.waste:
        facts.append(f"**Waste:** {md.text(sentence)}")
    return md.bullets(facts)


def _moves(plan: StepPlan) -> str:
    moved = moves(plan)
    if not moved:
        was_sharded = plan.planned and plan.step.count > 1
        return "No unit moved." if was_sharded else ""
    lines = [f"{md.code(move.unit)}: shard {move.old_shard} to {move.new_shard}" for move in moved[:ROWS_SHOWN]]
    body = md.paragraphs([md.bullets(lines), and_more(len(moved) - ROWS_SHOWN, "unit")])
    return md.folded(f"{plural(len(moved), 'unit')} moved", body)


def _past_builds(report: StepReport) -> str:
    if not report.builds:
        return ""
    rows = [_past_build_row(build, report.plan.goal.budget_s) for build in report.builds[-ROWS_SHOWN:]]
    table = md.table(["Build", "Jobs", "Walls", "Set-ups", "Budget"], rows, figures=range(1, 2))
    summary = f"The {plural(len(report.builds), 'build')} that it rests on"
    if len(report.builds) > ROWS_SHOWN:
        summary += f", the last {ROWS_SHOWN}"
    return md.folded(summary, table)


def _past_build_row(build: MeasuredBuild, budget_s: float | None) -> list[str]:
    name = md.link(build.name[:_LONGEST_BUILD_NAME], build.url)
    walls = ", ".join(show_time(shard.wall_s) for shard in build.shards[:_TIMES_SHOWN])
    setups = ", ".join(show_time(seconds) for seconds in build.setups[:_TIMES_SHOWN])
    return [name, str(len(build.shards)), walls, setups or "n/a", build.verdict(budget_s)]


def _actual_build(plan: StepPlan, build: MeasuredBuild) -> list[str]:
    summary, shards = accuracy(plan, build)
    rows = [[shard.name, show_time(shard.forecast_s), show_time(shard.measured_s)] for shard in shards[:ROWS_SHOWN]]
    return [
        f"**Build {md.link(build.name, build.url)}:** {summary}",
        _plain_table(Table(["", "Forecast", "Measured"], rows), figures=range(1, 3)),
    ]
