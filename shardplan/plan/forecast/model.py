"""Turns a step's history into typical times and sampled builds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np

from shardplan.plan.forecast.draws import DRAWS, Draws, Floats, Indexes
from shardplan.plan.forecast.setup import QueuePool, forecast_setup
from shardplan.plan.forecast.units import UnitModel

SAMPLED_UNITS = 1024
"""Only this many of the longest units get draws of their own, which holds the draws to 4 MB. The rest move as one."""
MADE_AGAIN_FROM_UNITS = 200
"""From this many units on, only the latest forecasts keep their draws. The others make them again when asked."""
_AS_TYPICAL = np.ones(DRAWS, dtype=np.float32)


@dataclass(frozen=True)
class Observed:
    """One step's history."""

    seconds: Floats
    """One row for each build, oldest first, and one column for each unit. NaN where a build did not run a unit."""
    setup: Sequence[float] = ()
    """This step's own set-up samples, one for each job, oldest first."""
    at_least: Mapping[int, float] = field(default_factory=dict)
    """For each unit that timed out recently, how long it had run."""
    queue: QueuePool | None = None
    agents: Sequence[tuple[float, float]] = ()
    """Where agents differ, each factor on these times that a shard may meet, with its chance."""
    gone_s: Sequence[float] = ()
    """The times of the units that the latest build ran and that the step no longer has."""


@dataclass(frozen=True)
class Forecast:
    """What a step's units and set-up are expected to take, in seconds."""

    typical: Floats
    """Each unit's typical time."""
    typical_setup_s: float
    slow_setup_s: float
    setup_draws: Floats
    """Equally likely set-up times of one job, ascending."""
    sampler: Callable[[], Draws]
    """Gives `draws`, the same each time."""
    row: Indexes
    """For each unit, its row in `draws`, or -1 if it is too short to have one."""
    short_unit_factor: Draws
    """For each sampled build, the factor on the typical time of every unit that has no row."""
    agents: Sequence[tuple[float, float]] = ()
    """As in `Observed`. Each shard draws an agent of its own."""
    knows_the_chance: bool = True
    """False where the draws rest on something that the history cannot show. They still choose the count."""

    @property
    def draws(self) -> Draws:
        """The times of the longest units: one row for each, and one column for each sampled build."""
        return self.sampler()

    def sample(self, units: Indexes) -> Draws:
        """Each unit's time in every sampled build."""
        rows = self.row[units]
        if not self._has_short_units():
            return self.draws[rows]
        draws: Draws = self.typical[units, None].astype(np.float32) * self.short_unit_factor
        draws[rows >= 0] = self.draws[rows[rows >= 0]]
        return draws

    def total(self, units: Indexes) -> Draws:
        """The units' summed time in every sampled build."""
        rows = self.row[units]
        draws = self.draws
        has_short_units = len(draws) < len(self.row)
        total: Draws = draws[rows[rows >= 0] if has_short_units else rows].sum(axis=0)
        if has_short_units:
            total += float(self.typical[units[rows < 0]].sum()) * self.short_unit_factor
        return total

    def cautious(self, deviations: float) -> Floats:
        """Each unit's mean time, plus so many standard deviations."""
        seconds = self.typical.copy()
        if self._has_short_units():
            factor = self.short_unit_factor
            seconds *= float(factor.mean() + deviations * factor.std())
        draws = self.draws
        mean = draws.sum(axis=1) / DRAWS
        off_the_mean = draws - mean[:, None]
        seconds_by_row = mean + deviations * np.sqrt(np.einsum("ij,ij->i", off_the_mean, off_the_mean) / DRAWS)
        has_row = self.row >= 0
        seconds[has_row] = seconds_by_row[self.row[has_row]]
        return seconds

    def only(self, units: Indexes) -> "Forecast":
        """That of some of the units, in the same sampled builds."""
        rows = self.row[units]
        has_row = rows >= 0
        draws = self.draws[rows[has_row]]
        row = np.where(has_row, has_row.cumsum() - 1, -1)
        return replace(self, typical=self.typical[units], sampler=draws.view, row=row)

    def with_unit_halved(self, unit: int) -> "Forecast":
        typical = self.typical.copy()
        typical[unit] /= 2
        draws = self.draws.copy()
        if self.row[unit] >= 0:
            draws[self.row[unit]] /= 2
        return replace(self, typical=typical, sampler=draws.view)

    def with_setup_halved(self) -> "Forecast":
        typical_s, slow_s = self.typical_setup_s / 2, self.slow_setup_s / 2
        return replace(self, typical_setup_s=typical_s, slow_setup_s=slow_s, setup_draws=self.setup_draws / 2)

    def _has_short_units(self) -> bool:
        return len(self.draws) < len(self.row)


def table(samples: Iterable[Mapping[int, float]], build_count: int, unit_count: int) -> Floats:
    """Each unit's samples, which are by build, in the form that `Observed` takes."""
    seconds = np.full((build_count, unit_count), np.nan)
    for unit, own in enumerate(samples):
        for build, value in own.items():
            seconds[build, unit] = value
    return seconds


def without_empty_builds(seconds: Floats) -> Floats:
    timed: Floats = seconds[~np.isnan(seconds).all(axis=1)]
    return timed


def forecast(observed: Observed) -> Forecast:
    """Raises ValueError if no unit has a sample."""
    history = UnitModel(np.asarray(observed.seconds, dtype=np.float64), observed.gone_s)
    typical = history.typical_times()

    # A unit that timed out takes at least as long as it had run.
    at_least = np.zeros(len(typical))
    at_least[list(observed.at_least)] = list(observed.at_least.values())
    raised_by = np.maximum(at_least - typical, 0)
    typical += raised_by

    longest_first = np.argsort(-typical, kind="stable")
    sampled = np.sort(longest_first[:SAMPLED_UNITS])

    def sample() -> Draws:
        unbounded = history.sample(sampled, typical, raised_by)
        return np.maximum(unbounded, at_least[sampled, None].astype(np.float32), out=unbounded)

    # Every plan of a run keeps its forecast. Many draws take far more memory than the history that they come from.
    is_made_again = len(sampled) >= MADE_AGAIN_FROM_UNITS and len(typical) <= 2 * SAMPLED_UNITS
    draws = _recent_draws(sample) if is_made_again else sample()
    row = np.full(len(typical), -1)
    row[sampled] = np.arange(len(sampled))

    setup = forecast_setup(observed.setup, observed.queue, work_s=float(typical.sum()))
    return Forecast(
        typical=typical,
        typical_setup_s=setup.typical_s,
        slow_setup_s=setup.slow_s,
        setup_draws=setup.draws,
        sampler=partial(_recent_draws, sample) if is_made_again else draws.view,
        row=row,
        short_unit_factor=_short_unit_factor(draws, typical[sampled]) if len(sampled) < len(typical) else _AS_TYPICAL,
        agents=observed.agents,
    )


def certain(seconds: Floats, setups: Floats) -> Forecast:
    """A build whose units' times are known. Each of its shards may still have met any of the set-ups."""
    no_draws = np.empty((0, DRAWS), dtype=np.float32)
    return Forecast(
        typical=seconds,
        typical_setup_s=float(setups.mean()),
        slow_setup_s=float(setups.max()),
        setup_draws=np.sort(setups),
        sampler=no_draws.view,
        row=np.full(len(seconds), -1),
        short_unit_factor=_AS_TYPICAL,
    )


@lru_cache(maxsize=8)
def _recent_draws(sample: Callable[[], Draws]) -> Draws:
    return sample()


def _short_unit_factor(draws: Draws, typical: Floats) -> Draws:
    """The shorter half of the sampled units stands in for the units that are shorter still."""
    shorter_half = np.argsort(typical, kind="stable")[: len(typical) // 2]
    typical_s = float(typical[shorter_half].sum())
    if not typical_s:
        return _AS_TYPICAL
    factor: Draws = draws[shorter_half].sum(axis=0) / typical_s
    return factor
