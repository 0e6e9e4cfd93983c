"""Finds each unit's present level, and its wobble: how much it moves from one build to the next.

All values are logarithms of times, so a difference of 0.06 is a change of about 6%.
"""

from dataclasses import dataclass

import numpy as np

from shardplan.plan.forecast.observed import Floats, Indexes

WINDOW = 40
"""The samples of each unit that count. More would remember rarer spikes and slowdowns, and also outdated ones."""
SLOW_DECAY = 0.8
"""A sample's weight against the next newer one, for wobble and the settled level. Four samples outweigh the rest."""
QUICK_DECAY = 0.7
"""The same for the level. It is about the highest at which the last two samples outweigh all before them."""
LARGEST_WOBBLE = 0.35
"""Changes are capped at this. A larger one is a spike or a new level, and says little about everyday wobble."""
PRIOR_WOBBLE = 0.06
"""The wobble assumed for a unit with one sample. More is safer for a thin history, and buys it more shards."""
PRIOR_WEIGHT = 0.15
"""The weight of that assumption, where the newest change weighs 1. More is slower to trust a unit that looks steady."""


@dataclass(frozen=True)
class Levels:
    """Each array has one entry for each unit."""

    level: Floats
    """The typical time. It follows a change within two builds."""
    wobble: Floats
    """The mean size of the change between two samples."""
    settled: Floats
    """A level that takes four builds to follow a change, since some changes pass."""

    def of(self, units: Indexes) -> "Levels":
        return Levels(self.level[units], self.wobble[units], self.settled[units])


def latest_samples(values: Floats) -> Floats:
    """Each unit's last samples, with the gaps of partial builds closed up. The newest is in the last row."""
    seen = ~np.isnan(values)
    if seen[-WINDOW:].all():
        return values[-WINDOW:]
    # A sample's age is the number of newer samples of the same unit.
    age = np.cumsum(seen[::-1], axis=0)[::-1] - 1
    most_samples = int(age[0].max()) + 1
    depth = min(WINDOW, max(1, most_samples))

    builds, units = np.nonzero(seen & (age < depth))
    latest = np.full((depth, values.shape[1]), np.nan)
    latest[depth - 1 - age[builds, units], units] = values[builds, units]
    return latest


def levels(latest: Floats) -> Levels:
    """`latest` comes from `latest_samples`. Every unit needs at least one sample."""
    wobble = _wobble(latest)
    return Levels(
        level=_level(latest, wobble, QUICK_DECAY),
        wobble=wobble,
        settled=_level(latest, wobble, SLOW_DECAY),
    )


def recency_weights(decay: float, samples: int) -> Floats:
    """A weight for each sample, oldest first. The newest weighs 1."""
    ages = np.arange(samples)[::-1]
    weights: Floats = np.power(decay, ages)
    return weights


def weighted_median(values: Floats, weight: Floats) -> Floats:
    """The weighted median of each column. A NaN must have no weight."""
    columns = np.arange(values.shape[1])
    order = np.argsort(values, axis=0)
    weight_so_far = np.cumsum(weight[order, columns], axis=0)
    half_the_weight = weight_so_far[-1] / 2
    middle = (weight_so_far < half_the_weight).sum(axis=0)
    median: Floats = values[order[middle, columns], columns]
    return median


def _wobble(latest: Floats) -> Floats:
    change = np.minimum(np.abs(np.diff(latest, axis=0)), LARGEST_WOBBLE)
    weight = recency_weights(SLOW_DECAY, len(latest))[1:, None] * ~np.isnan(change)
    total_change = np.nansum(weight * change, axis=0) + PRIOR_WEIGHT * PRIOR_WOBBLE
    total_weight = weight.sum(axis=0) + PRIOR_WEIGHT
    wobble: Floats = total_change / total_weight
    return wobble


def _level(latest: Floats, wobble: Floats, decay: float) -> Floats:
    """A median ignores a spike and follows a new level. The mean of the small deviations from it then smooths it."""
    weight = recency_weights(decay, len(latest))[:, None] * ~np.isnan(latest)
    median = weighted_median(latest, weight)
    deviation = np.clip(latest - median, -wobble, wobble)
    level: Floats = median + np.nansum(weight * deviation, axis=0) / weight.sum(axis=0)
    return level
