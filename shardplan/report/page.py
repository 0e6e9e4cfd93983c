"""The HTML report: one file, with no script and no outside request."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import numpy as np
from markupsafe import Markup

from shardplan import __version__
from shardplan.fleet.joint import BuildPlan
from shardplan.planning import explain
from shardplan.quantities import plural, show_budget, show_time
from shardplan.report import charts, summary
from shardplan.report.fleet_view import build_line
from shardplan.report.step_report import StepReport
from shardplan.report.text import visible
from shardplan.verify import base

MOST_UNITS = 500  # listed for one step, longest first


@dataclass(frozen=True)
class UnitRow:
    name: str
    shard: int
    typical_s: float | None
    samples: list[float]


def render_page(stories: Sequence[StepReport], build: BuildPlan | None, comparison: base.Comparison | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardplan.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else visible(value),
    )
    environment.filters |= {"time": show_time, "budget": show_budget, "plural": plural}
    environment.globals |= {"charts": charts, "summary": summary, "explain": explain, "unit_rows": _unit_rows}
    return environment.get_template("page.html").render(
        stories=sorted(stories, key=lambda story: story.urgency),
        tally=summary.tally([story.plan for story in stories]),
        build=build,
        build_line=build_line(build) if build else "",
        comparison=comparison,
        change_columns=base.COLUMNS,
        version=__version__,
    )


def _unit_rows(story: StepReport) -> list[UnitRow]:
    plan, typical = story.plan, story.plan.unit_seconds
    shard_of = {
        unit: index for index, shard in enumerate(plan.assignment.shards if plan.assignment else []) for unit in shard
    }
    shown = sorted(shard_of, key=lambda unit: -typical[unit] if typical else unit)[:MOST_UNITS]
    observed = story.planner.problems(plan.step).observe(plan.units, typical) if typical else None
    columns = {unit: observed.seconds[:, unit] if observed else np.empty(0) for unit in shown}
    return [
        UnitRow(
            plan.units[unit].name, shard_of[unit], typical[unit] if typical else None, seen[~np.isnan(seen)].tolist()
        )
        for unit, seen in columns.items()
    ]
