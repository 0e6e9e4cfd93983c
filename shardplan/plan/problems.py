"""Turns units and their evidence into the plain numbers that the packer takes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardplan.history import WHOLE_COMMAND, Evidence, Samples
from shardplan.model import Command, Step, ids
from shardplan.plan.forecast.model import forecast
from shardplan.plan.forecast.observed import Observed, QueuePool
from shardplan.plan.overhang import overhangs
from shardplan.plan.packing.problem import Problem, Rules
from shardplan.plan.shared_costs import SharedCosts
from shardplan.plan.sharing import sharing_of
from shardplan.plan.step_plan import Unit
from shardplan.plan.units import Parts

# The packer's marks for a unit that has no one shard today, and for one that is not a part of a command.
NO_SHARD = -1
NO_GROUP = -1


class _TimeOut(NamedTuple):
    build: int
    seconds: float


def whole_units(step: Step) -> list[Unit]:
    return [Unit(command) for command in step.tests]


class Problems:
    """Builds the problems of one step, however its commands are cut."""

    def __init__(self, step: Step, evidence: Evidence, queue: QueuePool | None = None) -> None:
        self.step = step
        self.evidence = evidence
        self.queue = queue
        self.parts = {command: Parts(command, times) for command, times in evidence.times.items()}
        self.parts_any_file = False  # It is set only to work out what `split_within` would gain.

    def observe(
        self, units: Sequence[Unit], weights: Sequence[float] | None = None, *, with_empty: bool = False
    ) -> Observed | None:
        """Each unit's time in each build, or None if there is no time at all.

        `weights` share out a command that is cut, but was only timed as a whole.
        `with_empty` keeps the builds that timed none of the units.
        """
        return self._observe(units, weights, self.shared_costs(units), with_empty=with_empty)

    def shared_costs(self, units: Sequence[Unit]) -> SharedCosts:
        return SharedCosts(units, self.evidence.times, len(self.evidence.builds))

    def _observe(
        self, units: Sequence[Unit], weights: Sequence[float] | None, shared: SharedCosts, *, with_empty: bool
    ) -> Observed | None:
        weights = weights or [self._weight(unit) for unit in units]
        command_weights: dict[Command, float] = defaultdict(float)
        for unit, weight in zip(units, weights, strict=True):
            command_weights[unit.command] += weight
        time_outs = self._time_outs()

        seconds = np.full((len(self.evidence.builds), len(units)), np.nan)
        at_least = {}
        for column, unit in enumerate(units):
            share = weights[column] / (command_weights[unit.command] or 1)
            samples = self._samples(unit, share)
            for build, value in samples.items():
                seconds[build, column] = value
            if time_outs and unit in time_outs:
                bound = _longest_since_passing(time_outs[unit], samples)
                if bound is not None:
                    at_least[column] = bound
        shared.settle(seconds)

        if not with_empty:
            seconds = seconds[~np.isnan(seconds).all(axis=1)]
        if not seconds.size:
            return None
        evidence = self.evidence
        return Observed(seconds, evidence.setup, at_least, self.queue, evidence.agents.chances, evidence.gone_s)

    def build(
        self, units: Sequence[Unit], *, fresh: bool, rules: Rules | None = None, weights: Sequence[float] | None = None
    ) -> Problem:
        shared = self.shared_costs(units)
        observed = self._observe(units, weights, shared, with_empty=False)
        expected = forecast(observed) if observed else None
        present = [] if fresh else present_shards(self.step, units)
        # The parts of one command form a group, whose start-up a shard pays once.
        cut_commands = dict.fromkeys(unit.command for unit in units if unit.part)
        group_of = {command: group for group, command in enumerate(cut_commands)}
        groups: Sequence[int] = ()
        if group_of:
            groups = [group_of.get(unit.command, NO_GROUP) for unit in units]
        return Problem(
            [unit.name for unit in units],
            expected,
            groups=groups,
            startup_s=[self.parts[command].startup_s for command in cut_commands],
            rules=rules or Rules(),
            present=present,
            present_count=self.step.count if present else 0,
            shared=shared.for_packing(),
            overhang_s=overhangs(expected.typical, self.evidence.times, shared) if expected else (),
            workers=[self.evidence.times[command].workers for command in cut_commands],
            sharing=sharing_of(self.step, units, present) if self.step.shares else None,
        )

    def _weight(self, unit: Unit) -> float:
        """Where only the whole command was timed, a file's share of that goes by its number of tests."""
        parts = self.parts[unit.command]
        if unit.part and not parts.has_times:
            return parts.test_counts.get(unit.part, 1)
        return 1.0

    def _samples(self, unit: Unit, share: float) -> Samples:
        times = self.evidence.times[unit.command]
        if not unit.part:
            return times.whole
        if times.files:
            return self.parts[unit.command].samples(unit.part)
        return {build: seconds * share for build, seconds in times.whole.items()}

    def _time_outs(self) -> Mapping[Unit, list[_TimeOut]]:
        """A test that timed out is a lower bound for itself, and for each unit that holds it."""
        found = defaultdict(list)
        for command, times in self.evidence.times.items():
            for build, cut_off in times.cut_off.items():
                for name, seconds in cut_off.items():
                    for part in {WHOLE_COMMAND, *ids.enclosing(name)}:
                        found[Unit(command, part)].append(_TimeOut(build, seconds))
        return found


def _longest_since_passing(time_outs: list[_TimeOut], samples: Samples) -> float | None:
    last_passed = max(samples, default=0)
    return max((time_out.seconds for time_out in time_outs if time_out.build >= last_passed), default=None)


def present_shards(step: Step, units: Sequence[Unit]) -> list[int]:
    """Each unit's shard today, or NO_SHARD. The list is empty if the step is not sharded."""
    count = step.count
    if count <= 1:
        return []
    present = []
    for unit in units:
        shard = _present_shard(unit)
        present.append(shard if 0 <= shard < count else NO_SHARD)
    if all(shard == NO_SHARD for shard in present):
        return []
    return present


def written_shards(step: Step, units: Sequence[Unit]) -> list[list[int]] | None:
    """The units that each shard of the checked-in step runs, or None if some unit has no one shard."""
    count = step.count
    if count == 1:
        return [list(range(len(units)))]
    shards: list[list[int]] = [[] for _ in range(count)]
    for index, unit in enumerate(units):
        shard = _written_shard(unit)
        if not 0 <= shard < count:
            return None
        shards[shard].append(index)
    return shards


def _present_shard(unit: Unit) -> int:
    """The shard that the command's guard, or its frozen plan, names for the unit."""
    guard = unit.command.guard
    if guard and len(guard.shards) == 1:
        return guard.shards[0]
    split = unit.command.split
    if split and unit.part:
        for scope in reversed(ids.enclosing(unit.part)):
            if scope in split.planned.units:
                return split.planned.units[scope]
    return NO_SHARD


def _written_shard(unit: Unit) -> int:
    """A test that the frozen plan does not name still has the owner that the job will work out."""
    shard = _present_shard(unit)
    if shard < 0 and unit.part and unit.command.split:
        test = ids.parse(unit.part)
        return unit.command.split.owners.of_test(test.file, test.inside)
    return shard
