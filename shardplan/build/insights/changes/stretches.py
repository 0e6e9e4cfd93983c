"""Cuts each series into stretches of builds with one level each. All values are logarithms of times.

It finds the cheapest cut, where a sample costs more the further it is from its level, and each change of level costs a
fixed price. A sample's cost is capped, so that no spike, however high, pays for a change. All series are cut at once.
"""

import numpy as np
from numpy.typing import NDArray

from shardplan.build.insights.changes.columns import count_samples, medians
from shardplan.plan import Floats, Indexes

PRICE_OF_A_CHANGE = 7.0
"""In units of log-likelihood. Less finds more in noisy series, and more of that is chance."""
MOST_COST_ABOVE = 2.9
"""The cap for a sample above its level. Three such samples pay for a change, and two do not."""
MOST_COST_BELOW = 3.4
"""The cap for a sample below its level. Delays are common and quick runs are rare, so a quick one says more."""
LEAST_NOISE = 0.04
"""A steadier series is taken to have this much noise, or every drift of a few percent would be a change."""
DOUBT_OF_NOISE = 2.0
"""Noise that is measured from n samples is raised by this over n, since few samples often look steady by chance."""

_NOISE_PER_STEP = 1.05  # For normal noise, its deviation over the median size of the step from one sample to the next.
_SAMPLES_PER_LEVEL = 3  # Every third of a series' sorted samples is tried as a level, so any stretch has one near it.
_COLUMNS_AT_ONCE = 512  # The tables of this many stay in the processor's cache.

_Scaled = NDArray[np.float32]  # In units in which the square of a distance is its cost.


def noise_of(samples: Floats) -> Floats:
    """Each column's deviation about its level. It is measured between neighbours, so a change of level adds little."""
    measured = _NOISE_PER_STEP * medians(np.abs(np.diff(samples, axis=0)))
    noise: Floats = np.maximum(measured * (1 + DOUBT_OF_NOISE / count_samples(samples)), LEAST_NOISE)
    return noise


def stretch_starts(samples: Floats, noise: Floats) -> Indexes:
    """For each row, where the last stretch starts in the cheapest cut of the samples up to that row.

    Each column has its samples at the top. Follow the starts back from its last sample to get all its stretches.
    """
    scaled = (samples / (noise * np.sqrt(2))).astype(np.float32)
    starts = np.zeros(samples.shape, dtype=np.intp)
    for first in range(0, samples.shape[1], _COLUMNS_AT_ONCE):
        columns = slice(first, first + _COLUMNS_AT_ONCE)
        starts[:, columns] = _starts(scaled[:, columns])
    return starts


def _starts(samples: _Scaled) -> Indexes:
    """Viterbi's algorithm. `cost` and `start` have a row for each series, and a column for each of its levels."""
    levels = _levels_to_try(samples)
    series = np.arange(len(levels))
    cost = np.zeros(levels.shape, dtype=np.float32)
    start = np.zeros(levels.shape, dtype=np.int16)
    least_cost = np.zeros(len(levels), dtype=np.float32)
    starts = np.zeros(samples.shape, dtype=np.intp)
    furthest_below = -(MOST_COST_BELOW**0.5)
    furthest_above = MOST_COST_ABOVE**0.5
    for row, sample in enumerate(np.nan_to_num(samples)):
        cost_of_changing = least_cost[:, None] + PRICE_OF_A_CHANGE
        np.putmask(start, cost_of_changing < cost, row)
        np.minimum(cost, cost_of_changing, out=cost)
        cost += np.square(np.clip(sample[:, None] - levels, furthest_below, furthest_above))
        cheapest = cost.argmin(axis=1)
        least_cost = cost[series, cheapest]
        starts[row] = start[series, cheapest]
    return starts


def _levels_to_try(samples: _Scaled) -> _Scaled:
    """They depend on the series alone, so that it is cut in the same way whatever is cut beside it."""
    ranks = np.arange(1, len(samples) + 1, _SAMPLES_PER_LEVEL)[:, None]
    ranks = np.minimum(ranks, np.count_nonzero(~np.isnan(samples), axis=0) - 2)
    return np.ascontiguousarray(np.take_along_axis(np.sort(samples, axis=0), ranks, axis=0).T)
