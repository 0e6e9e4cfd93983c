"""Turns units and their evidence into the plain numbers that the packer takes."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardplan.forecast.model import forecast
from shardplan.forecast.observed import Observed, QueuePool
from shardplan.history.evidence import Evidence
from shardplan.pack.problem import Problem
from shardplan.pipeline.step import Step
from shardplan.planning.plan import Unit


def whole_units(step: Step) -> list[Unit]:
    return [Unit(command) for command in step.tests]


def observe(units: Sequence[Unit], evidence: Evidence, queue: QueuePool | None = None) -> Observed | None:
    seconds = np.full((len(evidence.builds), len(units)), np.nan)
    at_least = {}
    for column, unit in enumerate(units):
        times = evidence.times[unit.command]
        samples: Mapping[int, float] = times.whole
        for build, value in samples.items():
            seconds[build, column] = value
        if times.cut_off and (bound := times.at_least(unit.part, max(samples, default=0))):
            at_least[column] = bound
    seconds = seconds[~np.isnan(seconds).all(axis=1)]
    return Observed(seconds, evidence.setup, at_least, queue) if seconds.size else None


def build_problem(step: Step, units: Sequence[Unit], observed: Observed | None, *, fresh: bool) -> Problem:
    present = [] if fresh else present_shards(step, units)
    return Problem(
        [unit.name for unit in units],
        forecast(observed) if observed else None,
        present=present,
        present_count=step.count if present else 0,
    )


def present_shards(step: Step, units: Sequence[Unit]) -> list[int]:
    """Each unit's shard today, or -1. Empty if the step is not sharded."""
    count = step.count
    guards = [unit.command.guard.shards if unit.command.guard else () for unit in units]
    present = [shards[0] if len(shards) == 1 and shards[0] < count else -1 for shards in guards]
    return present if count > 1 and max(present, default=-1) >= 0 else []
