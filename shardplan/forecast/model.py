"""Turn a step's history into typical times and sampled builds."""

from dataclasses import dataclass

import numpy as np

from shardplan.forecast import chances
from shardplan.forecast.builds import LARGEST_SPIKE, sample_builds
from shardplan.forecast.levels import Levels, latest_samples, levels
from shardplan.forecast.observed import Draws, Floats, Indexes, Observed
from shardplan.forecast.setup import forecast_setup

SAMPLED_UNITS = 1024
"""Only the longest units get draws of their own, which bounds the memory. The rest move as a crowd."""
CELLS_AT_A_TIME = 500_000
NEW_UNIT_AT_MOST_S = 300.0
NEW_UNIT_SPREAD = 0.4


@dataclass(frozen=True)
class Forecast:
    typical: Floats
    typical_setup_s: float
    slow_setup_s: float
    setup_draws: Floats
    """Equally likely set-up times of one job, ascending."""
    draws: Draws
    """Times of the sampled units: one row each, one column per sampled build."""
    row: Indexes
    """Per unit, its row in `draws`, or -1 if it is one of the crowd."""
    crowd: Draws
    """Per sampled build, the factor on the typical time of the crowd."""

    def sample(self, units: Indexes) -> Draws:
        """Each unit's time in every sampled build."""
        rows = self.row[units]
        draws = self.draws[rows]
        if len(self.draws) < len(self.row):
            draws[rows < 0] = self.typical[units[rows < 0], None] * self.crowd
        return draws

    def total(self, units: Indexes) -> Draws:
        """The units' summed time in every sampled build."""
        rows = self.row[units]
        total: Draws = self.draws[rows[rows >= 0]].sum(axis=0)
        if len(self.draws) < len(self.row):
            total += float(self.typical[units[rows < 0]].sum()) * self.crowd
        return total

    def cautious(self, deviations: float) -> Floats:
        """Each unit's mean, plus so many standard deviations."""
        seconds = self.typical * float(self.crowd.mean() + deviations * self.crowd.std())
        sampled = self.row >= 0
        seconds[sampled] = (self.draws.mean(axis=1) + deviations * self.draws.std(axis=1))[self.row[sampled]]
        return seconds


def forecast(observed: Observed) -> Forecast:
    seconds = np.asarray(observed.seconds, dtype=np.float64)
    is_known = np.asarray(~np.isnan(seconds).all(axis=0))
    known = np.flatnonzero(is_known)
    if not len(known):
        raise ValueError("a forecast needs at least one sample")
    # Times vary in proportion, so the model works on logarithms. The offset keeps 0 s finite.
    offset = 0.01 * float(np.fmin.reduce(seconds, axis=0)[known].mean()) + 0.001
    now = _all_levels(seconds, known, offset)

    typical = np.empty(len(is_known))
    typical[known] = np.maximum(np.exp(now.level[known]) - offset, 0).round(9)
    if len(known) < len(typical):
        typical[~is_known] = min(float(np.median(typical[known])), NEW_UNIT_AT_MOST_S)
    at_least = np.zeros(len(typical))
    at_least[list(observed.at_least)] = list(observed.at_least.values())
    raised_by = np.maximum(at_least - typical, 0)
    typical += raised_by

    sampled = np.sort(np.argsort(-typical, kind="stable")[:SAMPLED_UNITS])
    draws = np.empty((len(sampled), chances.DRAWS), dtype=np.float32)
    old, new = sampled[is_known[sampled]], sampled[~is_known[sampled]]
    if len(old):
        history = np.log(seconds[:, old] + offset)
        logs = sample_builds(
            history, latest_samples(history), Levels(now.level[old], now.wobble[old], now.settled[old])
        )
        draws[is_known[sampled]] = np.exp(logs) + (raised_by[old, None] - offset).astype(np.float32)
    if len(new):
        surprise = NEW_UNIT_SPREAD * chances.laplace("unit", len(sampled))[len(old) :]
        draws[~is_known[sampled]] = typical[new, None] * np.exp(np.minimum(surprise, LARGEST_SPIKE))
    np.maximum(draws, at_least[sampled, None].astype(np.float32), out=draws)

    row = np.full(len(typical), -1)
    row[sampled] = np.arange(len(sampled))
    setup = forecast_setup(observed, float(typical.sum()))
    return Forecast(typical, setup.typical_s, setup.slow_s, setup.draws, draws, row, _crowd(draws, typical[sampled]))


def _all_levels(seconds: Floats, known: Indexes, offset: float) -> Levels:
    """Per unit, NaN for a new one."""
    level, wobble, settled = np.full((3, seconds.shape[1]), np.nan)
    width = max(1, CELLS_AT_A_TIME // len(seconds))
    for start in range(0, len(known), width):
        units = known[start : start + width]
        part = levels(np.log(latest_samples(seconds[:, units]) + offset))
        level[units], wobble[units], settled[units] = part.level, part.wobble, part.settled
    return Levels(level, wobble, settled)


def _crowd(draws: Draws, typical: Floats) -> Draws:
    """The shorter half of the sampled units stands in for the units that are shorter still."""
    shorter = np.argsort(typical, kind="stable")[: len(typical) // 2]
    usual = float(typical[shorter].sum())
    factor: Draws = draws[shorter].sum(axis=0) / usual if usual else np.ones(chances.DRAWS, dtype=np.float32)
    return factor
