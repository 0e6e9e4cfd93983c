"""Plans in the terminal: a few steps in full, many as one row each."""

from collections import defaultdict
from collections.abc import Sequence

from shardplan.plan import StepPlan, how_to_get_times
from shardplan.report.console import Cell, Terminal
from shardplan.report.sharing import needs_a_store
from shardplan.report.step_terminal import STATUS_STYLES, show_step
from shardplan.report.summary import MOST_STEPS_IN_FULL, OVERVIEW_COLUMNS, overview_row, tally

_MOST_KEYS_NAMED = 3  # More steps with one reason are only counted, so that the reason stays in view.


def show_plans(plans: Sequence[StepPlan]) -> None:
    terminal = Terminal()
    if not plans:
        terminal.line("No command steps.")
    elif len(plans) > MOST_STEPS_IN_FULL:
        _show_overview(terminal, plans)
    else:
        for position, plan in enumerate(plans):
            if position:
                terminal.line()
            show_step(terminal, plan)
    if lines := how_to_get_times(plans):
        terminal.line()
        for line in lines:
            terminal.line(line)


def _show_overview(terminal: Terminal, plans: Sequence[StepPlan]) -> None:
    rows: list[list[Cell]] = []
    for plan in plans:
        *cells, status = overview_row(plan)
        rows.append([*cells, (status, STATUS_STYLES[plan.status])])
    terminal.line((tally(plans), "bold"))
    terminal.table(OVERVIEW_COLUMNS, rows, left=1)
    terminal.line()
    _show_reasons(terminal, plans)
    for plan in plans:
        for advice in plan.advice:
            terminal.line((plan.step.key, "bold"), f": {advice}")
    if keys := [plan.step.key for plan in plans if plan.needs_plugin]:
        terminal.line(("These split a command: ", "bold"), ", ".join(keys))
    if shared := sum(plan.is_shared for plan in plans):
        terminal.line(needs_a_store(shared))
    terminal.line("--step KEY shows one step in full.")


def _show_reasons(terminal: Terminal, plans: Sequence[StepPlan]) -> None:
    keys_by_reason = defaultdict(list)
    for plan in plans:
        if plan.reason:
            keys_by_reason[plan.reason].append(plan.step.key)
    for reason, keys in keys_by_reason.items():
        steps = ", ".join(keys) if len(keys) <= _MOST_KEYS_NAMED else f"{len(keys)} steps"
        terminal.line((steps, "bold"), f": {reason}")
