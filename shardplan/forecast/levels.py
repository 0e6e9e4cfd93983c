"""Each unit's present level, and how much it moves from build to build. All values are logarithms of times."""

from dataclasses import dataclass

import numpy as np

from shardplan.forecast.observed import Floats

WINDOW = 40
DECAY = 0.8
"""A sample's weight, against the next newer one."""
QUICK_DECAY = 0.7
"""The highest at which the last two samples outweigh all before them."""
LARGEST_CHANGE = 0.35
"""A larger change is a spike or a new level, and says little about everyday wobble."""
PRIOR_WOBBLE = 0.06
PRIOR_WEIGHT = 0.15


@dataclass(frozen=True)
class Levels:
    level: Floats
    wobble: Floats
    """Mean size of the change between two samples."""
    settled: Floats
    """A level that takes four builds to follow a change, since some changes pass."""


def latest_samples(values: Floats) -> Floats:
    """Each unit's last samples, with the gaps of partial builds closed up. The newest is in the last row."""
    seen = ~np.isnan(values)
    if seen[-WINDOW:].all():
        return values[-WINDOW:]
    newer = np.cumsum(seen[::-1], axis=0)[::-1] - 1
    depth = min(WINDOW, max(1, int(newer[0].max()) + 1))
    builds, units = np.nonzero(seen & (newer < depth))
    latest = np.full((depth, values.shape[1]), np.nan)
    latest[depth - 1 - newer[builds, units], units] = values[builds, units]
    return latest


def levels(latest: Floats) -> Levels:
    """Every unit needs a sample."""
    recency = DECAY ** np.arange(len(latest))[::-1, None]
    change = np.minimum(np.abs(np.diff(latest, axis=0)), LARGEST_CHANGE)
    weight = recency[1:] * ~np.isnan(change)
    wobble = (np.nansum(weight * change, axis=0) + PRIOR_WEIGHT * PRIOR_WOBBLE) / (weight.sum(axis=0) + PRIOR_WEIGHT)

    return Levels(_level(latest, wobble, QUICK_DECAY), wobble, _level(latest, wobble, DECAY))


def _level(latest: Floats, wobble: Floats, decay: float) -> Floats:
    """A median ignores a spike and follows a new level. The clipped mean then smooths it."""
    weight = decay ** np.arange(len(latest))[::-1, None] * ~np.isnan(latest)
    median = weighted_median(latest, weight)
    level: Floats = median + np.nansum(weight * np.clip(latest - median, -wobble, wobble), axis=0) / weight.sum(axis=0)
    return level


def weighted_median(values: Floats, weight: Floats) -> Floats:
    """Of each column. A NaN must have no weight."""
    columns = np.arange(values.shape[1])
    order = np.argsort(values, axis=0)
    below = np.cumsum(weight[order, columns], axis=0)
    middle = (below < below[-1] / 2).sum(axis=0)
    median: Floats = values[order[middle, columns], columns]
    return median
