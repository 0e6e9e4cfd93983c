"""The HTML report: one file, with no script and no outside request."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import numpy as np
from markupsafe import Markup

from shardplan import __version__
from shardplan.build import BuildPlan, Insights
from shardplan.plan import explain
from shardplan.quantities import plural, show_budget, show_time
from shardplan.report import charts, comparison_view, insights_charts, insights_tables, summary, timelines
from shardplan.report.accuracy import accuracy
from shardplan.report.fleet_view import build_line
from shardplan.report.sharing import PLANNED_UNITS, sharing_facts
from shardplan.report.step_report import StepReport, worst_first
from shardplan.text import capitalized, visible
from shardplan.verify import Comparison

_MOST_UNITS = 500  # Listed for one step. A step may have 100,000, which would make the page too large to open.


@dataclass(frozen=True)
class UnitRow:
    name: str
    shard: int
    typical_s: float | None
    samples: list[float]  # Its time in each build that measured it.

    @property
    def worst_s(self) -> float | None:
        return max(self.samples, default=None)


def render_page(
    reports: Sequence[StepReport],
    build: BuildPlan | None,
    comparison: Comparison | None,
    insights: Insights | None = None,
) -> str:
    template = _environment().get_template("page.html")
    return template.render(
        reports=worst_first(reports),
        tally=summary.tally([report.plan for report in reports]),
        build=build,
        insights=insights,
        comparison=comparison,
        version=__version__,
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardplan.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible_unless_markup,
    )
    environment.filters.update(time=show_time, budget=show_budget, plural=plural, capitalized=capitalized)
    environment.globals.update(
        accuracy=accuracy,
        build_line=build_line,
        charts=charts,
        comparison_view=comparison_view,
        explain=explain,
        insights_charts=insights_charts,
        insights_tables=insights_tables,
        sharing_facts=sharing_facts,
        summary=summary,
        timelines=timelines,
        unit_rows=_unit_rows,
        planned_units=PLANNED_UNITS,
        most_units=_MOST_UNITS,
    )
    return environment


def _visible_unless_markup(value: object) -> str:
    """Every value that a template prints passes through here. Markup is what our own macros return."""
    return value if isinstance(value, Markup) else visible(value)


def _unit_rows(report: StepReport) -> list[UnitRow]:
    """The step's longest units, or its first ones if it has no times."""
    plan = report.plan
    if not plan.assignment:
        return []
    shard_of = summary.shard_of_each_unit(plan.assignment.shards)
    typical = plan.unit_seconds
    if not typical:
        return [UnitRow(plan.units[unit].name, shard_of[unit], None, []) for unit in sorted(shard_of)[:_MOST_UNITS]]

    observed = None if plan.count_only else report.planner.problems(plan.step).observe(plan.units, typical)
    rows = []
    for unit in summary.longest_first(list(shard_of), typical)[:_MOST_UNITS]:
        samples = []
        if observed:
            by_build = observed.seconds[:, unit]
            samples = by_build[~np.isnan(by_build)].tolist()
        rows.append(UnitRow(plan.units[unit].name, shard_of[unit], typical[unit], samples))
    return rows
