"""What the history holds, for each step and unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from shardplan.history import StepHistory, UnitHistory
from shardplan.quantities import plural, show_time
from shardplan.report.document import Block, Form, Line, Report, Row, Section, Span, Table, Text, code

_UNITS_SHOWN = 12  # So that a step fits on a screen.
_FIXTURES_SHOWN = 5  # Files' rows leave out shared fixtures, so this many of the costliest get rows of their own.


@dataclass
class HistoryReport(Report):
    steps: Sequence[StepHistory]
    in_full: bool = False  # False means only each step's longest units.

    def document(self, form: Form) -> list[Block]:
        if not self.steps:
            return [Line("No history yet. Run `shardplan fetch` or `shardplan import`.")]
        return [self._step(step) for step in self.steps]

    def _step(self, step: StepHistory) -> Section:
        name = step.key or "(any step)"
        if step.queue:
            name += f" on {step.queue}"
        states = []
        for state, count in step.states.most_common():
            states.append(f"{count} {state.replace('_', ' ')}")
        title = f"{name}: {plural(len(step.builds), 'build')}; jobs: {', '.join(states)}"

        # A file that its command names is left out, as the command's row covers it.
        units = [unit for unit in step.by_file if unit.name not in unit.command.split()]
        units.sort(key=lambda unit: unit.median_s or unit.at_least_s or 0, reverse=True)
        shown = units if self.in_full else units[:_UNITS_SHOWN]
        rows = [_unit_row(unit) for unit in shown] + _overhead_rows(step)
        blocks: list[Block] = [Table(rows, text=["unit", ""])]
        if len(units) > len(shown):
            blocks.append(Line(f"And {len(units) - len(shown):,} more; `--step KEY` lists them.", "soft"))
        for change in step.version_changes:
            versions = f"from {change.old} to {change.new}"
            blocks.append(Line(f"{change.package} went {versions} in build {change.build}"))
        return Section(Span(title), blocks)

    def as_json(self) -> dict[str, Any]:
        return {"steps": [_step_as_json(step) for step in self.steps]}


def _unit_row(unit: UnitHistory) -> Row:
    notes = []
    if unit.not_passed:
        notes.append(f"{len(unit.not_passed)} not passed")
    if unit.at_least_s:
        notes.append(f"timed out at {show_time(unit.at_least_s)}")
    trend = "n/a" if unit.trend is None else f"{unit.trend:+.0%}"
    return _samples_row(code(unit.name), unit.seconds, trend, ", ".join(notes))


def _overhead_rows(step: StepHistory) -> list[Row]:
    overheads = {
        "(wall, per job)": step.wall_s,
        "(set-up, per job)": step.setup_s,
        "(start-up, per command)": step.startup_s,
        "(queue wait)": step.wait_s,
    }
    costliest = sorted(step.fixtures_s.items(), key=lambda fixture: -median(fixture[1]))
    for fixture, seconds in costliest[:_FIXTURES_SHOWN]:
        overheads[f"(fixture {fixture})"] = seconds
    return [_samples_row(Span(name), seconds) for name, seconds in overheads.items() if seconds]


def _samples_row(name: Span, seconds: Sequence[float], trend: str = "", notes: str = "") -> Row:
    cells: dict[str, Text] = {
        "unit": name,
        "samples": str(len(seconds)),
        "median": show_time(median(seconds) if seconds else None),
        "worst": show_time(max(seconds, default=None)),
        "trend": trend,
        "": notes,
    }
    return Row(cells)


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
