"""Sample future builds. All values are logarithms of times; docs/forecast.md explains each term."""

import numpy as np

from shardplan.forecast import chances
from shardplan.forecast.levels import WINDOW, Levels, weighted_median
from shardplan.forecast.observed import Draws, Floats

REPLAY_DECAY = 0.5
HALF_REPLAY_NOISE = 0.023
"""In a step whose median change is this large, half of the draws replay a recent build."""
SETTLED_SHARE = 0.7
"""Of the other draws, these start from the settled level."""
SLOW_BUILD = 0.18
NEIGHBOURS = 4

OWN_WOBBLE = 0.22
SHARED_WOBBLE = 0.4
SHARED_DRIFT = 0.01

SPIKE_RATE = 0.03
SPIKE_RATE_HALVED_AT = 300
"""The number of build-to-build changes seen in the step, over all its units."""
QUIET_SPIKE_SHARE = 0.6
"""A step whose times do not move at all is charged this share of the rate."""
QUIET_NOISE = 0.005
SPIKE_SIZE = 0.4
LARGEST_SPIKE = 2.0
SEEN_SPIKE = 0.35
SEEN_SPIKE_NOISES = 5


def sample_builds(history: Floats, latest: Floats, now: Levels) -> Draws:
    """Units by draws. `history` has one row per build; `latest` is the same with its gaps closed up."""
    units = len(now.level)
    change = np.diff(latest, axis=0)
    changes_seen = np.abs(change[~np.isnan(change)])
    noise = float(np.median(changes_seen)) if len(changes_seen) else 0.0
    slowdowns = _slowdowns(history[-WINDOW:], now.level)

    draws = _starting_points(latest, now, noise, slowdowns)
    wobble = now.wobble.astype(np.float32)[:, None]
    draws += OWN_WOBBLE * wobble * chances.laplace("unit", units)
    draws += (SHARED_WOBBLE * wobble + SHARED_DRIFT) * chances.laplace("build", 1)

    luck = chances.uniform("spike", units)
    rate = SPIKE_RATE / (1 + len(changes_seen) / SPIKE_RATE_HALVED_AT)
    if len(changes_seen):
        rate *= 1 - (1 - QUIET_SPIKE_SHARE) / (1 + noise / QUIET_NOISE)
    draws += np.clip(SPIKE_SIZE * np.log(rate / luck), 0, LARGEST_SPIKE)
    own_rate, own_size = _repeated_spikes(change, noise, explained=int(np.count_nonzero(slowdowns)))
    prone = np.flatnonzero(own_rate)
    draws[prone] += (luck[prone] > 1 - own_rate[prone, None]) * own_size[prone, None]
    return draws


def _starting_points(latest: Floats, now: Levels, noise: float, slowdowns: Floats) -> Draws:
    """Each draw starts from a past slowdown, from a recent build as it was, or else from the levels."""
    level, slow = now.level, slowdowns[slowdowns > 0]
    # In a quiet step a change tends to last, and in a noisy one to pass.
    replayed = (1 - len(slow) / (len(slowdowns) + 1)) / (1 + noise / HALF_REPLAY_NOISE)
    recency = REPLAY_DECAY ** np.arange(len(latest))[::-1]
    shares = np.concatenate([np.full(len(slow), 1 / (len(slowdowns) + 1)), replayed * recency / recency.sum()])
    shares = np.append(shares, SETTLED_SHARE * (1 - shares.sum()))
    starts = np.vstack([level + slow[:, None], np.where(np.isnan(latest), level, latest), now.settled, level])
    draws: Draws = starts.T.astype(np.float32).take(np.searchsorted(np.cumsum(shares), chances.EVEN), axis=1)
    return draws


def _slowdowns(history: Floats, level: Floats) -> Floats:
    """For each build that ran most of the work, how much slower it was than the builds around it, or 0."""
    weight = np.exp(level) * ~np.isnan(history)
    broad = weight.sum(axis=1) > np.exp(level).sum() / 2
    count = int(np.count_nonzero(broad))
    if count < 3:
        return np.zeros(count)
    pace = weighted_median((history[broad] - level).T, weight[broad].T)
    width = min(count, 2 * NEIGHBOURS + 1)
    first = np.clip(np.arange(count) - NEIGHBOURS, 0, count - width)
    around = np.sort(pace[first[:, None] + np.arange(width)], axis=1)[:, (width - 1) // 2]
    # Only a build with a faster one after it has shown itself to be a passing slowdown, not a new level.
    fastest_since = np.minimum.accumulate(pace[::-1])[::-1]
    fastest_before = np.minimum.accumulate(pace)
    passing = pace - np.maximum(around, np.maximum(fastest_since, fastest_before)) > SLOW_BUILD
    return np.where(passing, pace - around, 0.0)


def _repeated_spikes(change: Floats, noise: float, explained: int) -> tuple[Floats, Floats]:
    """Per unit, the rate and mean size of its spikes. A first one is bad luck, which all units are charged."""
    height = np.minimum(change[:-1], -change[1:])
    spiked = height > SEEN_SPIKE + SEEN_SPIKE_NOISES * noise
    count = spiked.sum(axis=0)
    samples = 1 + (~np.isnan(change)).sum(axis=0)
    rate = np.maximum(count - explained - 1, 0) / samples
    return rate, np.where(spiked, height, 0).sum(axis=0) / np.maximum(count, 1)
