"""What `history` prints."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from shardplan.history import StepHistory, UnitHistory, summed_by_file
from shardplan.quantities import plural, show_time
from shardplan.report.console import Terminal

# Without --step, each step shows only this many of its longest units, so that it fits on a screen.
_UNITS_SHOWN = 12
# Files' rows leave out shared fixtures, so this many of the costliest get rows of their own.
_FIXTURES_SHOWN = 5


def history_as_json(steps: Sequence[StepHistory]) -> dict[str, Any]:
    return {"steps": [_step_as_json(step) for step in steps]}


def _step_as_json(step: StepHistory) -> dict[str, Any]:
    version_changes = [
        {"package": change.package, "build": change.build, "from": change.old, "to": change.new}
        for change in step.version_changes
    ]
    return {
        "key": step.key,
        "queue": step.queue or None,
        "builds": step.builds,
        "jobs": dict(step.states),
        "wall_s": step.wall_s,
        "setup_s": step.setup_s,
        "startup_s": step.startup_s,
        "wait_s": step.wait_s,
        "version_changes": version_changes,
        "units": [_unit_as_json(unit) for unit in step.units],
    }


def _unit_as_json(unit: UnitHistory) -> dict[str, Any]:
    return {
        "unit": unit.name,
        "command": unit.command or None,
        "seconds": unit.seconds,
        "not_passed_s": unit.not_passed,
        "skipped_builds": list(unit.skipped),
        "at_least_s": unit.at_least_s,
        "trend": unit.trend,
    }


def show_history(steps: Sequence[StepHistory], *, in_full: bool) -> None:
    terminal = Terminal()
    if not steps:
        terminal.line("No history yet. Run `shardplan fetch` or `shardplan import`.")
    for step in steps:
        if step is not steps[0]:
            terminal.line()
        _show_step(terminal, step, in_full=in_full)


def _show_step(terminal: Terminal, step: StepHistory, *, in_full: bool) -> None:
    name = step.key or "(any step)"
    if step.queue:
        name += f" on {step.queue}"
    states = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in step.states.most_common())
    terminal.line((name, "bold"), f": {plural(len(step.builds), 'build')}; jobs: {states}")

    units = _longest_first(step)
    shown = units if in_full else units[:_UNITS_SHOWN]
    rows = [_unit_row(unit) for unit in shown] + _overhead_rows(step)
    if rows:
        terminal.table(["unit", "samples", "median", "worst", "trend", ""], rows, indent=2, left=1)
    if len(units) > len(shown):
        terminal.line(f"  and {len(units) - len(shown):,} more; --step KEY lists all")
    for change in step.version_changes:
        terminal.line(f"  {change.package} went from {change.old} to {change.new} in build {change.build}")


def _longest_first(step: StepHistory) -> list[UnitHistory]:
    """The step's commands and files. A file that its command names is left out, as the command's row covers it."""
    units = [unit for unit in summed_by_file(step.units) if unit.name not in unit.command.split()]
    return sorted(units, key=lambda unit: unit.median_s or unit.at_least_s or 0, reverse=True)


def _unit_row(unit: UnitHistory) -> list[str]:
    notes = []
    if unit.not_passed:
        notes.append(f"{len(unit.not_passed)} not passed")
    if unit.at_least_s:
        notes.append(f"timed out at {show_time(unit.at_least_s)}")
    trend = "n/a" if unit.trend is None else f"{unit.trend:+.0%}"
    worst = max(unit.seconds, default=None)
    return [unit.name, str(len(unit.seconds)), show_time(unit.median_s), show_time(worst), trend, ", ".join(notes)]


def _overhead_rows(step: StepHistory) -> list[list[str]]:
    overheads = {
        "(wall, per job)": step.wall_s,
        "(set-up, per job)": step.setup_s,
        "(start-up, per command)": step.startup_s,
        "(queue wait)": step.wait_s,
    }
    costliest = sorted(step.fixtures_s.items(), key=lambda fixture: -median(fixture[1]))
    for fixture, seconds in costliest[:_FIXTURES_SHOWN]:
        overheads[f"(fixture {fixture})"] = seconds
    rows = []
    for name, seconds in overheads.items():
        if seconds:
            rows.append([name, str(len(seconds)), show_time(median(seconds)), show_time(max(seconds)), "", ""])
    return rows
