"""One step's plan in the terminal, in full."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardplan.plan import Assignment, StepPlan, explain, timeout_minutes
from shardplan.quantities import show_budget, show_time
from shardplan.report.console import Cell, Terminal
from shardplan.report.sharing import PLANNED_UNITS, sharing_facts
from shardplan.report.summary import headline, longest_first, moves, sweep_table
from shardplan.text import shortened

STATUS_STYLES = {"ok": "green", "over_budget": "red", "no_history": "yellow", "refused": "yellow"}

# These keep a step to about one screen. `--json` has everything.
_UNITS_SHOWN = 4
_MOVES_SHOWN = 20

_BAR_WIDTH = 44  # With its label and its times, a bar fits in 80 columns.
_INDENT = 11  # The column at which bars and the names of units start.


def show_step(terminal: Terminal, plan: StepPlan) -> None:
    terminal.line((f"{plan.step.key}: ", "bold"), (headline(plan), f"bold {STATUS_STYLES[plan.status]}"))
    if plan.reason:
        terminal.line("  ", plan.reason)
    if not plan.assignment or not plan.units:
        for advice in plan.advice:
            terminal.line("  ", advice)
        return
    terminal.line()
    _show_shards(terminal, plan, plan.assignment)
    if plan.assignment.test_s:
        terminal.line()
        _show_sweep(terminal, plan)
    terminal.line()
    for name, text in _facts(plan):
        terminal.line((f"  {name:<9}", "bold"), text)


@dataclass(frozen=True)
class _BarChart:
    """A bar for each shard: its tests, then a slow set-up, with a mark at the budget."""

    test_s: Sequence[float]
    setup_s: float
    budget_s: float | None
    tests_mark: str
    setup_mark: str

    def bar(self, shard: int) -> list[Cell]:
        test_s = self.test_s[shard]
        marks = self.tests_mark * self._columns(test_s)
        marks = marks.ljust(self._columns(test_s + self.setup_s), self.setup_mark)
        marks = marks.ljust(_BAR_WIDTH)
        times = f" {show_time(test_s)}"
        if self.setup_s:
            times += f" + {show_time(self.setup_s)}"
        if not self.budget_s:
            return [(marks, "cyan"), " ", times]
        budget_column = self._columns(self.budget_s)
        return [(marks[:budget_column], "cyan"), "|", (marks[budget_column:], "red"), times]

    def legend(self) -> str:
        legend = f"{self.tests_mark} tests"
        if self.setup_s:
            legend += f"  {self.setup_mark} slow set-up"
        if self.budget_s:
            legend += f"  | {show_budget(self.budget_s)} budget"
        return legend

    def _columns(self, seconds: float) -> int:
        full_width_s = max(self.budget_s or 0, max(self.test_s) + self.setup_s) or 1
        return round(seconds * (_BAR_WIDTH / full_width_s))


def _bar_chart(terminal: Terminal, plan: StepPlan, test_s: Sequence[float]) -> _BarChart:
    setup_s = 0.0
    if plan.forecast and plan.goal.count_setup:
        setup_s = plan.forecast.slow_setup_s
    tests_mark, setup_mark = "█░" if terminal.has_unicode else "#="
    return _BarChart(test_s, setup_s, plan.goal.budget_s, tests_mark, setup_mark)


def _show_shards(terminal: Terminal, plan: StepPlan, assignment: Assignment) -> None:
    chart = _bar_chart(terminal, plan, assignment.test_s) if assignment.test_s else None
    seconds = plan.unit_seconds
    for index, shard in enumerate(assignment.shards):
        bar = chart.bar(index) if chart else []
        terminal.line((f"  shard {index:<3}", "bold"), *bar)
        _show_units(terminal, plan, shard, seconds)
    if chart:
        terminal.line((" " * _INDENT + chart.legend(), "dim"))
    if plan.is_shared:
        terminal.line((" " * _INDENT + PLANNED_UNITS, "dim"))


def _show_units(terminal: Terminal, plan: StepPlan, shard: Sequence[int], seconds: Sequence[float] | None) -> None:
    shown = longest_first(shard, seconds)
    if len(shard) > _UNITS_SHOWN + 1:  # "and 1 more" would take as much room as the unit itself.
        shown = shown[:_UNITS_SHOWN]
    for unit in shown:
        name = plan.units[unit].name
        if terminal.is_terminal:
            name = shortened(name, terminal.width - _INDENT - 1)
        time = show_time(seconds[unit]) if seconds else ""
        terminal.line((f"{time}  ".rjust(_INDENT), "dim"), name)
    if len(shown) < len(shard):
        terminal.line((" " * _INDENT + f"and {len(shard) - len(shown):,} more", "dim"))


def _show_sweep(terminal: Terminal, plan: StepPlan) -> None:
    table = sweep_table(plan)
    rows: list[list[Cell]] = []
    for count, *figures in table.rows:
        style = "bold" if count == str(plan.count) else ""
        rows.append([(text, style) for text in (count, *figures)])
    terminal.table(table.header, rows, indent=2)


def _facts(plan: StepPlan) -> Iterator[tuple[str, str]]:
    """The labelled lines under the tables."""
    yield from sharing_facts(plan)
    if floor := explain.floor(plan):
        name, seconds = floor
        yield "Floor", f"{show_time(seconds)}, {name}"
    yield "Evidence", explain.evidence_line(plan)

    timeout = timeout_minutes(plan)
    if timeout != plan.step.timeout_minutes:
        yield "Timeout", f"{plan.step.timeout_minutes or 'none'} -> {timeout} minutes"

    if plan.choice and plan.choice.kept:
        yield "Moved", "nothing; the present plan is kept"
    moved = moves(plan)
    for move in moved[:_MOVES_SHOWN]:
        yield "Moved", f"{move.unit}: shard {move.old_shard} -> {move.new_shard}"
    if len(moved) > _MOVES_SHOWN:
        yield "Moved", f"{len(moved) - _MOVES_SHOWN} more; --json lists them"

    for note in plan.notes:
        if note and note != plan.reason:
            yield "Note", note
