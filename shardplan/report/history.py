"""What the history holds, and how plans would have fared on it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from shardplan.history import StepHistory, UnitHistory, summed_by_file
from shardplan.plan import Outcome, Replay, StepBacktest
from shardplan.quantities import plural, show_time
from shardplan.report.document import Block, Form, Line, Report, Row, Section, Span, Table, Text, code
from shardplan.report.figures import Minutes, minutes_heading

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
        units = [unit for unit in summed_by_file(step.units) if unit.name not in unit.command.split()]
        units.sort(key=lambda unit: unit.median_s or unit.at_least_s or 0, reverse=True)
        shown = units if self.in_full else units[:_UNITS_SHOWN]
        rows = [_unit_row(unit) for unit in shown] + _overhead_rows(step)
        blocks: list[Block] = [Table(rows, text=["unit", ""])]
        if len(units) > len(shown):
            blocks.append(Line(f"And {len(units) - len(shown):,} more; `--step KEY` lists them.", "soft"))
        for change in step.version_changes:
            blocks.append(Line(f"{change.package} went from {change.old} to {change.new} in build {change.build}"))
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


@dataclass
class BacktestReport(Report):
    steps: Sequence[StepBacktest]
    gpu_steps: Collection[str]

    @property
    def _replays(self) -> list[Replay]:
        return [replay for step in self.steps for replay in step.replays]

    def document(self, form: Form) -> list[Block]:
        steps = [step for step in self.steps if step.replays]
        if not steps:
            return [Line("Nothing to replay: no step has a build that shows most of its tests, after an earlier one.")]
        on_gpus = [step.key in self.gpu_steps for step in steps]
        heading = minutes_heading(on_gpus)
        rows = []
        for step in steps:
            rows.append(_backtest_row(step.key, step.replays, step.key in self.gpu_steps, heading))
        if len(rows) > 1:
            rows.append(_backtest_row("all", self._replays, all(on_gpus), heading))
        return [
            Table(rows, text=["step"]),
            Line("In brackets: packing the longest first, by median times."),
            Line("Each build is planned from those before it."),
        ]

    def as_json(self) -> dict[str, Any]:
        steps = []
        for step in self.steps:
            replays = [_replay_as_json(replay) for replay in step.replays]
            steps.append({"key": step.key, **_summary(step.replays), "replays": replays})
        return {**_summary(self._replays), "steps": steps}


def _backtest_row(name: str, replays: Sequence[Replay], on_gpus: bool, heading: str) -> Row:
    def figures(outcomes: Sequence[Outcome]) -> dict[str, str]:
        means = _means(outcomes)
        spent = [Minutes.of(outcome, on_gpus).value or 0 for outcome in outcomes]
        return {
            "overruns": f"{means['actual_overrun']:.1%}",
            "shards": f"{means['shards']:.1f}",
            heading: Minutes(fmean(spent), on_gpus).under(heading),
        }

    ours = figures([replay.ours for replay in replays])
    theirs = figures([replay.longest_first for replay in replays])
    stated = fmean(replay.stated_overrun for replay in replays)
    cells: dict[str, Text] = {
        "step": code(name),
        "builds": str(len(replays)),
        "forecast overruns": f"{stated:.1%}",
    }
    for column in ours:
        cells[column] = f"{ours[column]} ({theirs[column]})"
    return Row(cells)


def _replay_as_json(replay: Replay) -> dict[str, Any]:
    def fields(outcome: Outcome) -> dict[str, float]:
        return {"shards": outcome.shards, "overrun": outcome.overrun, "gpu_minutes": outcome.gpu_minutes}

    return {
        "build": replay.build,
        "stated_overrun": replay.stated_overrun,
        "ours": fields(replay.ours),
        "longest_first": fields(replay.longest_first),
    }


def _summary(replays: Sequence[Replay]) -> dict[str, Any]:
    return {
        "builds": len(replays),
        "stated_overrun": _mean([replay.stated_overrun for replay in replays]),
        **_means([replay.ours for replay in replays]),
        "longest_first": _means([replay.longest_first for replay in replays]),
    }


def _means(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    return {
        "actual_overrun": _mean([outcome.overrun for outcome in outcomes]),
        "shards": _mean([outcome.shards for outcome in outcomes]),
        "gpu_minutes": _mean([outcome.gpu_minutes for outcome in outcomes]),
    }


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
