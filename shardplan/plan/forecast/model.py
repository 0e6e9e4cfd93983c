"""Turns a step's history into typical times and sampled builds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from shardplan.plan.forecast import random_numbers
from shardplan.plan.forecast.builds import LARGEST_SPIKE, sample_builds
from shardplan.plan.forecast.levels import Levels, latest_samples, levels
from shardplan.plan.forecast.new_units import like_longer_neighbours
from shardplan.plan.forecast.observed import Draws, Flags, Floats, Indexes, Observed
from shardplan.plan.forecast.setup import forecast_setup

SAMPLED_UNITS = 1024
"""Only this many of the longest units get draws of their own, which holds the draws to 4 MB. The rest move as one."""
MADE_AGAIN_FROM_UNITS = 200
"""From this many units on, only the latest forecasts keep their draws. The others make them again when asked."""
CELLS_AT_A_TIME = 500_000
"""The history is read in slices of this many samples, 4 MB each. Larger slices need more memory, and fewer passes."""
NEW_UNIT_AT_MOST_S = 300.0
"""A new unit gets the step's median time up to this, so that one beside an hour-long unit is not charged an hour."""
NEW_UNIT_SPREAD = 0.4
"""The mean error of that guess, as a logarithm: a factor of about 1.5. More leaves more slack beside new units."""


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
        draws = self.draws[rows]
        if self._has_short_units():
            is_short = rows < 0
            draws[is_short] = self.typical[units[is_short], None] * self.short_unit_factor
        return draws

    def total(self, units: Indexes) -> Draws:
        """The units' summed time in every sampled build."""
        rows = self.row[units]
        total: Draws = self.draws[rows[rows >= 0]].sum(axis=0)
        if self._has_short_units():
            short_units_s = float(self.typical[units[rows < 0]].sum())
            total += short_units_s * self.short_unit_factor
        return total

    def cautious(self, deviations: float) -> Floats:
        """Each unit's mean time, plus so many standard deviations."""
        factor = self.short_unit_factor
        seconds = self.typical * float(factor.mean() + deviations * factor.std())
        seconds_by_row = self.draws.mean(axis=1) + deviations * self.draws.std(axis=1)
        has_row = self.row >= 0
        seconds[has_row] = seconds_by_row[self.row[has_row]]
        return seconds

    def _has_short_units(self) -> bool:
        return len(self.draws) < len(self.row)


def forecast(observed: Observed) -> Forecast:
    """Raises ValueError if no unit has a sample."""
    history = _UnitHistory(np.asarray(observed.seconds, dtype=np.float64), observed.gone_s)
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
        return np.maximum(unbounded, at_least[sampled, None].astype(np.float32))

    # Every plan of a run keeps its forecast. Many draws take far more memory than the history that they come from.
    is_made_again = len(sampled) >= MADE_AGAIN_FROM_UNITS and len(typical) <= 2 * SAMPLED_UNITS
    draws = _recent_draws(sample) if is_made_again else sample()
    row = np.full(len(typical), -1)
    row[sampled] = np.arange(len(sampled))

    setup = forecast_setup(observed, work_s=float(typical.sum()))
    return Forecast(
        typical=typical,
        typical_setup_s=setup.typical_s,
        slow_setup_s=setup.slow_s,
        setup_draws=setup.draws,
        sampler=partial(_recent_draws, sample) if is_made_again else draws.view,
        row=row,
        short_unit_factor=_short_unit_factor(draws, typical[sampled]),
        agents=observed.agents,
    )


@lru_cache(maxsize=8)
def _recent_draws(sample: Callable[[], Draws]) -> Draws:
    return sample()


class _UnitHistory:
    """Converts between seconds and the logarithms that the model works on, since times vary in proportion."""

    def __init__(self, seconds: Floats, gone_s: Sequence[float]) -> None:
        self._gone_s = gone_s
        self._seconds = seconds
        self._is_known: Flags = np.asarray(~np.isnan(seconds).all(axis=0))
        self._known = np.flatnonzero(self._is_known)
        if not len(self._known):
            raise ValueError("a forecast needs at least one sample")
        # The offset keeps the logarithm of 0 s finite. At about 1% of a unit's time, it hardly changes the others.
        shortest_s = np.fmin.reduce(seconds, axis=0)[self._known]
        self._offset_s = 0.01 * float(shortest_s.mean()) + 0.001
        self._levels = self._find_levels()

    def typical_times(self) -> Floats:
        known_s = np.exp(self._levels.level[self._known]) - self._offset_s
        # Rounding removes the error of the logarithms, so that a constant time comes back exactly.
        known_s = np.maximum(known_s, 0).round(9)
        typical = np.empty(len(self._is_known))
        typical[self._known] = known_s
        if not self._is_known.all():
            typical[~self._is_known] = min(float(np.median(known_s)), NEW_UNIT_AT_MOST_S)
        return typical

    def sample(self, units: Indexes, typical: Floats, raised_by: Floats) -> Draws:
        """The units' times in every sampled build. `raised_by` is what time-outs added to the `typical` times."""
        draws = np.empty((len(units), random_numbers.DRAWS), dtype=np.float32)
        is_known = self._is_known[units]
        known = units[is_known]
        new = units[~is_known]
        if len(known):
            history = np.log(self._seconds[:, known] + self._offset_s)
            logarithms = sample_builds(history, latest_samples(history), self._levels.of(known))
            shift_s = raised_by[known, None] - self._offset_s
            draws[is_known] = np.exp(logarithms) + shift_s.astype(np.float32)
        if len(new):
            # The known units have used the first rows of this stream.
            error = NEW_UNIT_SPREAD * random_numbers.laplace("unit", len(units))[len(known) :]
            guesses = typical[new, None] * np.exp(np.minimum(error, LARGEST_SPIKE))
            luck = random_numbers.uniform("unit", len(units))[len(known) :]
            draws[~is_known] = like_longer_neighbours(guesses, luck, typical[self._known], self._gone_s)
        return draws

    def _find_levels(self) -> Levels:
        """The levels of all units, with NaN for a new one."""
        build_count, unit_count = self._seconds.shape
        level, wobble, settled = np.full((3, unit_count), np.nan)
        units_at_a_time = max(1, CELLS_AT_A_TIME // build_count)
        for start in range(0, len(self._known), units_at_a_time):
            units = self._known[start : start + units_at_a_time]
            latest_s = latest_samples(self._seconds[:, units])
            found = levels(np.log(latest_s + self._offset_s))
            level[units] = found.level
            wobble[units] = found.wobble
            settled[units] = found.settled
        return Levels(level, wobble, settled)


def _short_unit_factor(draws: Draws, typical: Floats) -> Draws:
    """The shorter half of the sampled units stands in for the units that are shorter still."""
    shorter_half = np.argsort(typical, kind="stable")[: len(typical) // 2]
    typical_s = float(typical[shorter_half].sum())
    if not typical_s:
        return np.ones(random_numbers.DRAWS, dtype=np.float32)
    factor: Draws = draws[shorter_half].sum(axis=0) / typical_s
    return factor
