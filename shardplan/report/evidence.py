"""What `shardplan report` writes: the plans, what changed since a commit, and on a page the whole build."""

from dataclasses import dataclass
from typing import Any

from shardplan import __version__
from shardplan.build import Insights
from shardplan.plan import StepPlan
from shardplan.quantities import plural, show_chance, show_time
from shardplan.report.document import Block, Form, Line, Report, Row, Section, Span, Table, Text, code
from shardplan.report.figures import before_to_after, some_of
from shardplan.report.fleet import PlacementReport
from shardplan.report.insights import InsightsReport
from shardplan.report.plans import MOST_STEPS_IN_FULL, PlansReport, overview, tally, worst_first
from shardplan.report.shards import accuracy
from shardplan.verify import Comparison

_CHANGES_IN_A_COMMENT = 30
_FOOTER = "Chance: that every shard meets the budget. Slow wall: the heaviest shard's tests plus a slow set-up."


@dataclass
class EvidenceReport(Report):
    plans: PlansReport
    comparison: Comparison | None = None
    insights: Insights | None = None

    def document(self, form: Form) -> list[Block]:
        changes: list[Block] = [_changes(self.comparison, form)] if self.comparison else []
        if form == "html":
            return self._page(changes)
        if form == "markdown":
            return changes + self.plans.document(form)
        # The terminal gets only what `balance` would not say, since the report itself goes to a file.
        lines: list[Block] = []
        for step in self.plans.steps:
            for build in step.actual:
                name = f"{step.plan.step.key}, build {build.name}"
                lines.append(Line(f"{name}: {accuracy(step.plan, build)}"))
        return lines + changes

    def _page(self, changes: list[Block]) -> list[Block]:
        steps = worst_first(self.plans.steps)
        blocks = [*changes, overview(steps, "html")]
        if self.plans.build:
            blocks += PlacementReport(self.plans.build).document("html")
        for number, step in enumerate(steps, start=1):
            blocks.append(step.section("html", is_open=number <= MOST_STEPS_IN_FULL, anchor=f"step-{number}"))

        link = []
        if self.insights and self.insights.today.finish_s:
            link = [Line(Span("Where the build's time goes", url="#insights"))]
            blocks += InsightsReport(self.insights).document("html")
        footer = Line(f"shardplan {__version__}. {_FOOTER}", "soft")
        return [*link, Section(f"Shard plan for {tally(steps)}", blocks), footer]

    def as_json(self) -> dict[str, Any]:
        result = self.plans.as_json()
        for fields, step in zip(result["steps"], self.plans.steps, strict=True):
            fields["actual"] = [
                {
                    "build": build.name,
                    "wall_s": [shard.wall_s for shard in build.shards],
                    "verdict": build.verdict(step.plan.goal.budget_s),
                }
                for build in step.actual
            ]
        changes = self.comparison.changes if self.comparison else []
        result["changes"] = [
            {
                "key": change.key,
                "edits": change.edits,
                "pushed_over_budget": change.pushed_over,
            }
            for change in changes
        ]
        return result


def _changes(comparison: Comparison, form: Form) -> Section:
    since = f"Since {comparison.ref}"
    if not comparison.changes:
        return Section(f"{since}, no step's tests or shards changed")
    title = f"{since}, {plural(len(comparison.changes), 'step')} changed, and none went over budget"
    if keys := [change.key for change in comparison.changes if change.pushed_over]:
        title = f"{since}, this pushes {some_of(keys)} over budget"

    rows = []
    for change in comparison.changes:
        cells: dict[str, Text] = {"step": code(change.key)}
        old = _figures(change.before)
        new = _figures(change.after)
        for name in old:
            cells[name] = before_to_after(old[name], new[name], "to")
        edits = ["NOW OVER BUDGET", *change.edits] if change.pushed_over else change.edits
        cells["what changed"] = "; ".join(edits)
        rows.append(Row(cells, "bad" if change.pushed_over else ""))
    most = _CHANGES_IN_A_COMMENT if form == "markdown" else None
    return Section(title, [Table(rows, text=["step", "what changed"], most=most)])


def _figures(plan: StepPlan | None) -> dict[str, str]:
    assignment = plan.assignment if plan else None
    return {
        "shards": str(plan.count) if plan else "n/a",
        "chance": show_chance(assignment.chance if assignment else None),
        "slow wall": show_time(assignment.tail_wall_s if assignment else None),
    }
