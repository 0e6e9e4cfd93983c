"""Plans in the terminal: a few steps in full, many as one row each."""

from collections.abc import Sequence

from shardplan.model.plan import StepPlan
from shardplan.planning import explain
from shardplan.planning.timeouts import timeout_minutes
from shardplan.quantities import show_budget, show_time
from shardplan.report.console import Cell, Terminal
from shardplan.report.summary import OVERVIEW_COLUMNS, headline, moves, overview_row, sweep_table, tally
from shardplan.report.text import shortened

_IN_FULL_UP_TO = 3
_UNITS_SHOWN = 4
_MOVES_SHOWN = 20
_BAR_WIDTH = 44
_STYLES = {"ok": "green", "over_budget": "red", "no_history": "yellow", "refused": "yellow"}


def show_plans(plans: Sequence[StepPlan]) -> None:
    terminal = Terminal()
    if not plans:
        terminal.line("No command steps.")
    elif len(plans) > _IN_FULL_UP_TO:
        _show_rows(terminal, plans)
    else:
        for plan in plans:
            if plan is not plans[0]:
                terminal.line()
            _show_in_full(terminal, plan)


def _show_rows(terminal: Terminal, plans: Sequence[StepPlan]) -> None:
    rows: list[list[Cell]] = []
    for plan in plans:
        *cells, status = overview_row(plan)
        rows.append([*cells, (status, _STYLES[plan.status])])
    terminal.line((tally(plans), "bold"))
    terminal.table(OVERVIEW_COLUMNS, rows, left=1)
    by_reason: dict[str, list[str]] = {}
    for plan in plans:
        for reason in dict.fromkeys(filter(None, (plan.reason, plan.choice and plan.held_back))):
            by_reason.setdefault(str(reason), []).append(plan.step.key)
    terminal.line()
    for reason, keys in by_reason.items():
        terminal.line((", ".join(keys) if len(keys) <= 3 else f"{len(keys)} steps", "bold"), f": {reason}")
    if cut := [plan.step.key for plan in plans if plan.needs_plugin]:
        terminal.line(("These split a command, and need the pytest plugin: ", "bold"), ", ".join(cut))
    terminal.line("--step KEY shows one step in full.")


def _show_in_full(terminal: Terminal, plan: StepPlan) -> None:
    terminal.line((f"{plan.step.key}: ", "bold"), (headline(plan), f"bold {_STYLES[plan.status]}"))
    if plan.reason:
        terminal.line("  ", plan.reason)
    if not plan.assignment or not plan.units:
        return
    terminal.line()
    _show_shards(terminal, plan)
    if plan.assignment.test_s:
        terminal.line()
        _show_sweep(terminal, plan)
    terminal.line()
    facts = []
    if longest := explain.floor(plan):
        facts.append(("Floor", f"{show_time(longest[1])}, {longest[0]}"))
    facts.append(("Evidence", explain.evidence_line(plan)))
    if (timeout := timeout_minutes(plan)) != plan.step.timeout_minutes:
        facts.append(("Timeout", f"{plan.step.timeout_minutes or 'none'} -> {timeout} minutes"))
    if plan.choice and plan.choice.kept:
        facts.append(("Moved", "nothing; the present plan is kept"))
    moved = moves(plan)
    facts += [("Moved", f"{name}: shard {old} -> {new}") for name, old, new in moved[:_MOVES_SHOWN]]
    if len(moved) > _MOVES_SHOWN:
        facts.append(("Moved", f"{len(moved) - _MOVES_SHOWN} more; --json lists them"))
    facts += [("Note", note) for note in (*plan.notes, plan.held_back) if note and note != plan.reason]
    for name, text in facts:
        terminal.line((f"  {name:<9}", "bold"), text)


def _show_shards(terminal: Terminal, plan: StepPlan) -> None:
    assignment, seconds, budget = plan.assignment, plan.unit_seconds, plan.goal.budget_s
    assert assignment
    forecast = plan.forecast
    setup = forecast.slow_setup_s if forecast and plan.goal.count_setup else 0.0
    tests_mark, setup_mark = "█░" if terminal.has_unicode else "#="
    scale = _BAR_WIDTH / (max(budget or 0, max(assignment.test_s or [0]) + setup) or 1)
    for index, shard in enumerate(assignment.shards):
        bar: list[Cell] = []
        if assignment.test_s:
            tests = assignment.test_s[index]
            marks = (tests_mark * round(tests * scale)).ljust(round((tests + setup) * scale), setup_mark)
            marks = marks.ljust(_BAR_WIDTH)
            at = round(budget * scale) if budget else _BAR_WIDTH
            bar = [(marks[:at], "cyan"), "|" if budget else " ", (marks[at:], "red")]
            bar.append(f" {show_time(tests)} + {show_time(setup)}" if setup else f" {show_time(tests)}")
        terminal.line((f"  shard {index:<3}", "bold"), *bar)
        longest_first = sorted(shard, key=lambda unit: -seconds[unit]) if seconds else shard
        for unit in longest_first[: _UNITS_SHOWN + (len(shard) == _UNITS_SHOWN + 1)]:
            name = (
                shortened(plan.units[unit].name, terminal.width - 12) if terminal.is_terminal else plan.units[unit].name
            )
            terminal.line((f"{show_time(seconds[unit]) if seconds else '':>9}  ", "dim"), name)
        if len(shard) > _UNITS_SHOWN + 1:
            terminal.line((f"{'':11}and {len(shard) - _UNITS_SHOWN:,} more", "dim"))
    if assignment.test_s:
        key = f"{tests_mark} tests" + (f"  {setup_mark} slow set-up" if setup else "")
        terminal.line((f"{'':11}{key}" + (f"  | {show_budget(budget)} budget" if budget else ""), "dim"))


def _show_sweep(terminal: Terminal, plan: StepPlan) -> None:
    assert plan.choice
    header, figures = sweep_table(plan)
    rows: list[list[Cell]] = [[(text, "bold" if row[0] == str(plan.count) else "") for text in row] for row in figures]
    terminal.table(header, rows, indent=2)
