"""Turns units and their evidence into the plain numbers that the packer takes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from shardplan.forecast.model import forecast
from shardplan.forecast.observed import Observed, QueuePool
from shardplan.history.evidence import Evidence
from shardplan.model.plan import Unit
from shardplan.model.step import Command, Step
from shardplan.packing.problem import Problem, Rules
from shardplan.planning.units import Parts
from shardplan.runners.ids import enclosing


def whole_units(step: Step) -> list[Unit]:
    return [Unit(command) for command in step.tests]


class Problems:
    """Builds the problems of one step, however its commands are cut."""

    def __init__(self, step: Step, evidence: Evidence, queue: QueuePool | None = None) -> None:
        self.step, self.evidence, self.queue = step, evidence, queue
        self.parts = {command: Parts(step, command, times) for command, times in evidence.times.items()}

    def observe(
        self, units: Sequence[Unit], weights: Sequence[float] | None = None, *, with_empty: bool = False
    ) -> Observed | None:
        """`weights` share out a command that is cut, but was only timed as a whole."""
        weights = weights or [1.0] * len(units)
        totals: dict[Command, float] = defaultdict(float)
        for unit, weight in zip(units, weights, strict=True):
            totals[unit.command] += weight
        seconds = np.full((len(self.evidence.builds), len(units)), np.nan)
        bounds = {command: self._lower_bounds(command) for command in totals}
        at_least = {}
        for column, unit in enumerate(units):
            times = self.evidence.times[unit.command]
            samples: Mapping[int, float]
            if not unit.part:
                samples = times.whole
            elif times.files:
                samples = self.parts[unit.command].samples(unit.part)
            else:
                share = weights[column] / (totals[unit.command] or 1)
                samples = {build: value * share for build, value in times.whole.items()}
            for build, value in samples.items():
                seconds[build, column] = value
            if cut := bounds[unit.command].get(unit.part):
                last_passed = max(samples, default=0)
                if since := [bound for build, bound in cut if build >= last_passed]:
                    at_least[column] = max(since)
        seconds = seconds if with_empty else seconds[~np.isnan(seconds).all(axis=1)]
        return Observed(seconds, self.evidence.setup, at_least, self.queue) if seconds.size else None

    def build(
        self, units: Sequence[Unit], *, fresh: bool, rules: Rules | None = None, weights: Sequence[float] | None = None
    ) -> Problem:
        observed = self.observe(units, weights)
        present = [] if fresh else present_shards(self.step, units)
        cut = {command: at for at, command in enumerate(dict.fromkeys(unit.command for unit in units if unit.part))}
        return Problem(
            [unit.name for unit in units],
            forecast(observed) if observed else None,
            groups=[cut.get(unit.command, -1) for unit in units] if cut else (),
            startup_s=[self.parts[command].startup_s for command in cut],
            rules=rules or Rules(),
            present=present,
            present_count=self.step.count if present else 0,
        )

    def _lower_bounds(self, command: Command) -> dict[str, list[tuple[int, float]]]:
        """A test that timed out bounds all that holds it."""
        bounds = defaultdict(list)
        for build, cut in self.evidence.times[command].cut_off.items():
            for name, seconds in cut.items():
                for scope in {"", *enclosing(name)}:
                    bounds[scope].append((build, seconds))
        return bounds


def present_shards(step: Step, units: Sequence[Unit]) -> list[int]:
    """Each unit's shard today, or -1 if it has no one shard. Empty if the step is not sharded."""
    count = step.count
    present = [shard if 0 <= (shard := _present_shard(unit)) < count else -1 for unit in units]
    return present if count > 1 and max(present, default=-1) >= 0 else []


def _present_shard(unit: Unit) -> int:
    guard, split = unit.command.guard, unit.command.split
    if guard and len(guard.shards) == 1:
        return guard.shards[0]
    planned = split.planned.units if split and unit.part else {}
    return next((planned[scope] for scope in reversed(enclosing(unit.part)) if scope in planned), -1)


def written_shards(step: Step, units: Sequence[Unit]) -> list[list[int]] | None:
    """Where the checked-in step runs each unit, new files included."""
    shards: list[list[int]] = [[] for _ in range(step.count)]
    for at, unit in enumerate(units):
        shard = _present_shard(unit) if step.count > 1 else 0
        if shard < 0 and unit.part and unit.command.split:
            shard = unit.command.split.owners.of_test(*unit.part.partition("::")[::2])
        if not 0 <= shard < step.count:
            return None
        shards[shard].append(at)
    return shards
