"""Finds the past builds in which the whole step was slow for a while. All values are logarithms of times."""

import numpy as np

from shardplan.plan.forecast.levels import weighted_median
from shardplan.plan.forecast.observed import Floats

LEAST_SLOWDOWN = 0.18
"""A build must be this much slower than those around it, about 20%. Less would count everyday wobble twice."""
NEIGHBOURS = 4
"""The builds on each side that a build is held against. More catches longer slowdowns, but blurs changes of level."""
FEWEST_BUILDS = 3
"""A slowdown shows itself by a faster build on each side, which takes this many."""


def past_slowdowns(history: Floats, level: Floats) -> Floats:
    """For each build that ran most of the work, how much slower it was than the builds around it, or 0."""
    typical_s = np.exp(level)
    work_run_s = typical_s * ~np.isnan(history)
    ran_most = work_run_s.sum(axis=1) > typical_s.sum() / 2
    builds = int(np.count_nonzero(ran_most))
    if builds < FEWEST_BUILDS:
        return np.zeros(builds)

    # A build's slowness is how far its median unit ran over its level. Long units count for more.
    slowness = weighted_median((history[ran_most] - level).T, work_run_s[ran_most].T)
    usual = _median_of_neighbours(slowness)

    # Without a faster build both before and after it, a slow build may be an old level or a new one.
    fastest_before = np.minimum.accumulate(slowness)
    fastest_since = np.minimum.accumulate(slowness[::-1])[::-1]
    baseline = np.maximum(usual, np.maximum(fastest_since, fastest_before))
    is_slowdown = slowness - baseline > LEAST_SLOWDOWN
    return np.where(is_slowdown, slowness - usual, 0.0)


def _median_of_neighbours(values: Floats) -> Floats:
    """The median of a window around each value. Near either end, the window shifts inwards to keep its width."""
    count = len(values)
    width = min(count, 2 * NEIGHBOURS + 1)
    starts = np.clip(np.arange(count) - NEIGHBOURS, 0, count - width)
    windows = values[starts[:, None] + np.arange(width)]
    return np.sort(windows, axis=1)[:, (width - 1) // 2]
