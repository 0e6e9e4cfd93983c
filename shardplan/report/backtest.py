"""How often plans would have missed the budget on past builds, beside how often they said that they would."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from shardplan.plan import Outcome, Replay, StepBacktest
from shardplan.report.document import Block, Form, Line, Report, Row, Table, Text, code
from shardplan.report.figures import Minutes, minutes_heading


@dataclass
class BacktestReport(Report):
    steps: Sequence[StepBacktest]
    gpu_steps: Collection[str]

    @property
    def _replays(self) -> list[Replay]:
        replays = []
        for step in self.steps:
            replays += step.replays
        return replays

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
