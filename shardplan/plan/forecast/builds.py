"""Samples future builds: a starting point, plus wobble, plus spikes. docs/internals/forecast.md explains each term.

All values are logarithms of times, so adding 0.01 makes a time about 1% longer. A step's *noise* is the median size
of its units' changes from one build to the next.
"""

import numpy as np

from shardplan.plan.forecast import random_numbers
from shardplan.plan.forecast.levels import WINDOW, Levels, recency_weights
from shardplan.plan.forecast.observed import Draws, Floats
from shardplan.plan.forecast.slowdowns import past_slowdowns

REPLAY_DECAY = 0.5
"""A build is replayed this often against the next newer one. More keeps old times alive for longer."""
HALF_REPLAY_NOISE = 0.023
"""At this noise, half of the draws replay a recent build. More takes a noisy step's last build more seriously."""
SETTLED_SHARE = 0.7
"""The share of the other draws that start from the settled level, in case a recent change passes.

Without it, the stated chance was too low after two slow builds. More is slower to believe a real change.
"""

# Raising any of these three lowers the stated chance and buys more shards.
OWN_WOBBLE = 0.22
"""The noise that each unit draws for itself, as a share of its wobble. It partly cancels out over a shard's units."""
SHARED_WOBBLE = 0.4
"""The noise that all units of a build draw together, as a share of each one's wobble. It does not cancel out."""
SHARED_DRIFT = 0.01
"""More shared noise, of 1% whatever the wobble, so that even times which never moved are not taken as certain."""

SPIKE_RATE = 0.03
"""The share of draws in which a unit with no history spikes. More guards against first spikes, and costs shards."""
SPIKE_RATE_HALVED_AT = 300
"""The rate halves once the step has shown this many changes, over all its units. Less trusts a history sooner."""
QUIET_SPIKE_SHARE = 0.6
"""A step with no noise is charged this share of the rate.

In the real histories the quietest steps spike least, and one rate for all bought them a needless shard.
"""
QUIET_NOISE = 0.005
"""At this noise, a step gets half of that discount. More extends the discount to noisier steps."""
SPIKE_SIZE = 0.4
"""The mean size of a spike, which makes a unit about 1.5 times as long. More asks for more slack beside long units."""
LARGEST_SPIKE = 2.0
"""No spike is larger than this, about 7 times as long, so that one extreme draw does not rule a unit's mean."""
LEAST_PAST_SPIKE = 0.35
"""A past sample is a spike if it tops both its neighbours by this, about 40%. Less would count wobble as spikes."""
LEAST_PAST_SPIKE_NOISES = 5
"""That threshold rises by this many times the noise, since a noisy step makes large jumps by chance."""


def sample_builds(history: Floats, latest: Floats, now: Levels) -> Draws:
    """Returns one row for each unit, and one column for each sampled build.

    `history` has one row for each past build. `latest` is the same with its gaps closed up.
    """
    change = np.diff(latest, axis=0)
    change_sizes = np.abs(change[~np.isnan(change)])
    noise = float(np.median(change_sizes)) if len(change_sizes) else 0.0
    slowdowns = past_slowdowns(history[-WINDOW:], now.level)

    draws = _starting_points(latest, now, noise, slowdowns)
    _add_wobble(draws, now.wobble)
    _add_unforeseen_spikes(draws, noise, changes_seen=len(change_sizes))
    _add_repeated_spikes(draws, change, noise, slow_builds=int(np.count_nonzero(slowdowns)))
    return draws


def _starting_points(latest: Floats, now: Levels, noise: float, slowdowns: Floats) -> Draws:
    """Each draw starts from a past slowdown, a recent build as it was, the settled level, or the level."""
    # Each past slowdown comes back about as often as it was seen.
    slowdown_sizes = slowdowns[slowdowns > 0]
    slowed_starts = now.level + slowdown_sizes[:, None]
    slowed_shares = np.full(len(slowdown_sizes), 1 / (len(slowdowns) + 1))
    not_slowed_share = 1 - len(slowdown_sizes) / (len(slowdowns) + 1)

    # In a quiet step a change tends to last, and in a noisy one to pass. So a quiet step replays more.
    replayed_starts = np.where(np.isnan(latest), now.level, latest)
    replayed_share = not_slowed_share / (1 + noise / HALF_REPLAY_NOISE)
    recency = recency_weights(REPLAY_DECAY, len(latest))
    replayed_shares = replayed_share * recency / recency.sum()

    shares = np.concatenate([slowed_shares, replayed_shares])
    settled_share = SETTLED_SHARE * (1 - shares.sum())
    shares = np.append(shares, settled_share)

    # The last start, the level, has no entry in `shares`. It gets the draws that are left.
    starts = np.vstack([slowed_starts, replayed_starts, now.settled, now.level])
    start_of_draw = np.searchsorted(np.cumsum(shares), random_numbers.EVEN_PROBABILITIES)
    draws: Draws = starts.T.astype(np.float32).take(start_of_draw, axis=1)
    return draws


def _add_wobble(draws: Draws, wobble: Floats) -> None:
    wobble_column = wobble.astype(np.float32)[:, None]
    draws += OWN_WOBBLE * wobble_column * random_numbers.laplace("unit", len(draws))
    draws += (SHARED_WOBBLE * wobble_column + SHARED_DRIFT) * random_numbers.laplace("build", 1)


def _add_unforeseen_spikes(draws: Draws, noise: float, changes_seen: int) -> None:
    """Every unit spikes in a few draws, because a unit's first spike is never in its history."""
    rate = SPIKE_RATE / (1 + changes_seen / SPIKE_RATE_HALVED_AT)
    if changes_seen:
        quiet_discount = (1 - QUIET_SPIKE_SHARE) / (1 + noise / QUIET_NOISE)
        rate *= 1 - quiet_discount
    # The size is positive only where the quantile is under the rate, and there it is exponentially distributed.
    quantiles = random_numbers.uniform("spike", len(draws))
    sizes = SPIKE_SIZE * np.log(rate / quantiles)
    draws += np.clip(sizes, 0, LARGEST_SPIKE)


def _add_repeated_spikes(draws: Draws, change: Floats, noise: float, slow_builds: int) -> None:
    """A unit that keeps spiking goes on doing so, at the rate and the mean size that it has shown."""
    rise = change[:-1]
    fall = -change[1:]
    height = np.minimum(rise, fall)
    is_spike = height > LEAST_PAST_SPIKE + LEAST_PAST_SPIKE_NOISES * noise
    spikes = is_spike.sum(axis=0)
    mean_size = np.where(is_spike, height, 0).sum(axis=0) / np.maximum(spikes, 1)

    # Whole-build slowdowns are already charged, and so is one unforeseen spike.
    repeats = np.maximum(spikes - slow_builds - 1, 0)
    samples = 1 + (~np.isnan(change)).sum(axis=0)
    rate = repeats / samples

    # These spikes take the highest quantiles, and unforeseen ones the lowest, so that the two do not pile up.
    spiky_units = np.flatnonzero(rate)
    quantiles = random_numbers.uniform("spike", len(draws))[spiky_units]
    spikes_again = quantiles > 1 - rate[spiky_units, None]
    draws[spiky_units] += spikes_again * mean_size[spiky_units, None]
