"""Plans as Markdown, for a pull request or an annotation: the verdict first."""

from collections.abc import Sequence

from shardplan.fleet.joint import BuildPlan
from shardplan.planning import explain
from shardplan.quantities import plural, show_time
from shardplan.report import markdown as md
from shardplan.report.fleet_view import build_line
from shardplan.report.step_report import StepReport
from shardplan.report.summary import OVERVIEW_COLUMNS, headline, moves, overview_row, sweep_table, tally
from shardplan.verify.base import COLUMNS as CHANGE_COLUMNS
from shardplan.verify.base import Comparison

_IN_FULL_UP_TO = 3
_UNITS_SHOWN = 6
_ROWS_SHOWN = 30
_UNFOLDED_UP_TO = 8
_LEFT_OUT = "The rest is left out for size. `--step KEY` shows one step, and `shardplan report` all of them."


def plans_as_markdown(
    stories: Sequence[StepReport],
    build: BuildPlan | None = None,
    *,
    diff: str | None = None,
    comparison: Comparison | None = None,
) -> str:
    blocks = _comparison(comparison) if comparison else []
    whole_build = md.prose(build_line(build)) if build else ""
    if 0 < len(stories) <= _IN_FULL_UP_TO:
        for story in stories:
            blocks += [f"### {md.code(story.plan.step.key)}: {md.text(headline(story.plan))}", *_sections(story)]
        blocks.append(whole_build)
    else:
        ordered = sorted(stories, key=lambda story: story.urgency)
        blocks += [
            f"### {tally([story.plan for story in stories])}",
            whole_build,
            *_overview(ordered, md.MAX_BYTES * 2 // 3),
        ]
        used = sum(len(block) for block in blocks)
        for story in ordered:
            summary = f"<b>{md.text(story.plan.step.key[:200])}</b>: {md.text(headline(story.plan))}"
            is_news = story.plan.status != "no_history"
            blocks += [md.folded(summary, "\n\n".join(_sections(story)))] if is_news else []
            used += len(blocks[-1]) * is_news
            if used > md.MAX_BYTES:
                break
    blocks += [md.folded("The change", md.fenced(diff, "diff"))] if diff else []
    return md.document(blocks, _LEFT_OUT)


def _comparison(comparison: Comparison) -> list[str]:
    rows = [[md.code(key), *map(md.prose, rest)] for key, *rest in (change.row for change in comparison.changes)]
    shown = md.table(CHANGE_COLUMNS, rows[:_ROWS_SHOWN], figures=range(1, 4)) if rows else ""
    return [f"### {md.text(comparison.verdict)}", shown, _more(len(rows), _ROWS_SHOWN, "step")]


def _overview(stories: Sequence[StepReport], room: int) -> list[str]:
    rows = [[md.code(key), *map(md.text, rest)] for key, *rest in (overview_row(story.plan) for story in stories)]
    count = len(md.leading([" | ".join(row) + " |  " for row in rows], room))
    table = md.table(OVERVIEW_COLUMNS, rows[:count], figures=range(1, 6))
    return [
        table if count <= _ROWS_SHOWN else md.folded("All steps, worst first", table),
        _more(len(rows), count, "step"),
    ]


def _sections(story: StepReport) -> list[str]:
    plan = story.plan
    said = dict.fromkeys(filter(None, (plan.reason, *plan.notes, plan.held_back)))
    notes = "\n".join(f"- {md.prose(note)}" for note in said)
    if not plan.assignment or not plan.units:
        return [notes]
    sections = [notes, _table(*story.before_and_after, range(1, 3)), _shards(story)]
    if plan.assignment.test_s and plan.choice and len(plan.choice.sweep) > 1:
        header, rows = sweep_table(plan)
        sections += [f"**Why {plural(plan.count, 'shard')}**", _table(header, rows, range(len(header) - 1))]
    facts = [f"**Floor:** {show_time(longest[1])}, {md.code(longest[0])}"] if (longest := explain.floor(plan)) else []
    facts += [f"**Set-up:** {story.setup_line}", f"**Coverage:** {md.text(story.coverage)}"]
    facts += [
        f"**Evidence:** {md.text(explain.evidence_line(plan))}",
        *(f"**Waste:** {md.text(w)}" for w in story.waste),
    ]
    sections += ["\n".join(f"- {fact}" for fact in facts), _moves(story), _builds(story)]
    for build in story.actual[-_UNFOLDED_UP_TO:]:
        line, shards = story.held_against(build)
        rows = [[name, show_time(forecast), show_time(wall)] for name, forecast, wall in shards[:_ROWS_SHOWN]]
        sections += [
            f"**Build {md.link(build.name, build.url)}:** {line}",
            _table(["", "Forecast", "Measured"], rows, range(1, 3)),
        ]
    return [section for section in sections if section]


def _table(header: list[str], rows: list[list[str]], figures: range) -> str:
    return md.table(
        [name[:1].upper() + name[1:] for name in header],
        ([md.text(cell) for cell in row] for row in rows),
        figures=figures,
    )


def _shards(story: StepReport) -> str:
    plan, seconds = story.plan, story.plan.unit_seconds
    assert plan.assignment
    rows = []
    for index, shard in enumerate(plan.assignment.shards[:_ROWS_SHOWN]):
        shown = (sorted(shard, key=lambda unit: -seconds[unit]) if seconds else shard)[:_UNITS_SHOWN]
        names = [md.code(plan.units[unit].name) + (f" {show_time(seconds[unit])}" if seconds else "") for unit in shown]
        names += [f"and {len(shard) - len(shown):,} more"] if len(shard) > len(shown) else []
        rows.append(
            [
                str(index),
                show_time(plan.assignment.test_s[index] if plan.assignment.test_s else None),
                "<br>".join(names),
            ]
        )
    table = md.table(["Shard", "Tests", "Units"], rows, figures=range(2))
    table = f"{table}\n\n{_more(plan.count, _ROWS_SHOWN, 'shard')}".strip()
    return table if len(plan.units) <= 2 * _UNFOLDED_UP_TO else md.folded(f"The {plural(plan.count, 'shard')}", table)


def _moves(story: StepReport) -> str:
    moved = moves(story.plan)
    lines = [f"- {md.code(name)}: shard {old} to {new}" for name, old, new in moved[:_ROWS_SHOWN]]
    body = "\n".join([*lines, "", _more(len(moved), _ROWS_SHOWN, "unit")]).strip()
    is_sharded = story.plan.planned and story.plan.step.count > 1
    return md.folded(f"{plural(len(moved), 'unit')} moved", body) if moved else "No unit moved." * is_sharded


def _builds(story: StepReport) -> str:
    rows = []
    for build in story.builds[-_ROWS_SHOWN:]:
        walls = ", ".join(show_time(shard.wall_s) for shard in build.shards[:16])
        setups = ", ".join(map(show_time, build.setups[:16])) or "n/a"
        rows.append(
            [
                md.link(build.name[:80], build.url),
                str(len(build.shards)),
                walls,
                setups,
                build.verdict(story.plan.goal.budget_s),
            ]
        )
    table = md.table(["Build", "Jobs", "Walls", "Set-ups", "Budget"], rows, figures=range(1, 2))
    shown = f", the last {_ROWS_SHOWN}" * (len(story.builds) > _ROWS_SHOWN)
    return md.folded(f"The {plural(len(story.builds), 'build')} that it rests on{shown}", table) if rows else ""


def _more(total: int, shown: int, noun: str) -> str:
    return f"And {plural(total - shown, 'more ' + noun)}." if total > shown else ""
