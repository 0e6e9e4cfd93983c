"""Forecasts units' times: a starting point, plus wobble, plus spikes. docs/internals/forecast.md explains each term.

Times vary in proportion, so the model works on their logarithms: adding 0.01 makes a time about 1% longer. A unit's
*wobble* is how much it moves from one build to the next. A step's *noise* is the median size of its units' changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast.draws import DRAWS, EVEN_PROBABILITIES, Draws, Flags, Floats, Indexes, laplace, uniform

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

LEAST_SLOWDOWN = 0.18
"""A build must be this much slower than those around it, about 20%. Less would count everyday wobble twice."""
NEIGHBOURS = 4
"""The builds on each side that a build is held against. More catches longer slowdowns, but blurs changes of level."""
FEWEST_BUILDS = 3
"""A slowdown shows itself by a faster build on each side, which takes this many."""

REPLAY_DECAY = 0.5
"""A build is replayed this often against the next newer one. More keeps old times alive for longer."""
HALF_REPLAY_NOISE = 0.023
"""At this noise, half of the draws replay a recent build. More takes a noisy step's last build more seriously."""
SETTLED_FRACTION = 0.7
"""The fraction of the other draws that start from the settled level, in case a recent change passes.

Without it, the stated chance was too low after two slow builds. More is slower to believe a real change.
"""

# Raising any of these three lowers the stated chance and buys more shards.
OWN_WOBBLE = 0.22
"""The noise that each unit draws for itself, as a fraction of its wobble. It partly cancels out over a shard."""
COMMON_WOBBLE = 0.4
"""The noise that all units of a build draw together, as a fraction of each one's wobble. It does not cancel out."""
COMMON_DRIFT = 0.01
"""More common noise, of 1% whatever the wobble, so that even times which never moved are not taken as certain."""

SPIKE_RATE = 0.03
"""The fraction of draws in which a unit with no history spikes. More guards against first spikes, and costs shards."""
SPIKE_RATE_HALVED_AT = 300
"""The rate halves once the step has shown this many changes, over all its units. Less trusts a history sooner."""
QUIET_SPIKE_FRACTION = 0.6
"""A step with no noise is charged this fraction of the rate.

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

NEW_UNIT_AT_MOST_S = 300.0
"""A new unit gets the step's median time up to this, so that one beside an hour-long unit is not charged an hour."""
NEW_UNIT_SPREAD = 0.4
"""The mean error of that guess, as a logarithm: a factor of about 1.5. More leaves more slack beside new units."""
UNLUCKY_FRACTION = 0.25
"""In this fraction of the sampled builds, a new unit is like the longest of its neighbours. With more, a new file
beside one very long unit would be charged much of that unit's time."""

CELLS_AT_A_TIME = 500_000
"""The history is read in slices of this many samples, 4 MB each. Larger slices need more memory, and fewer passes."""


class _Levels(NamedTuple):
    """Each array has one entry for each unit."""

    level: Floats  # The typical time. It follows a change within two builds.
    wobble: Floats  # The mean size of the change between two samples.
    settled: Floats  # A level that takes four builds to follow a change, since some changes pass.


class UnitModel:
    """Takes and gives seconds. `seconds` has a row for each build, and NaN where a build did not run a unit."""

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
        known_s = np.exp(self._levels[0, self._known]) - self._offset_s
        # Rounding removes the error of the logarithms, so that a constant time comes back exactly.
        known_s = np.maximum(known_s, 0).round(9)
        typical = np.empty(len(self._is_known))
        typical[self._known] = known_s
        if not self._is_known.all():
            typical[~self._is_known] = min(float(np.median(known_s)), NEW_UNIT_AT_MOST_S)
        return typical

    def sample(self, units: Indexes, typical: Floats, raised_by: Floats) -> Draws:
        """The units' times in every sampled build. `raised_by` is what time-outs added to the `typical` times."""
        draws = np.empty((len(units), DRAWS), dtype=np.float32)
        is_known = self._is_known[units]
        known = units[is_known]
        new = units[~is_known]
        if len(known):
            history = np.log(self._seconds[:, known] + self._offset_s)
            logarithms = _sample_builds(history, _Levels(*self._levels[:, known]))
            shift_s = raised_by[known, None] - self._offset_s
            draws[is_known] = np.exp(logarithms) + shift_s.astype(np.float32)
        if len(new):
            draws[~is_known] = self._sample_new(new, typical, first_row=len(known))
        return draws

    def _sample_new(self, units: Indexes, typical: Floats, first_row: int) -> Floats:
        """The known units have used the rows of the stream before `first_row`."""
        rows = first_row + len(units)
        error = NEW_UNIT_SPREAD * laplace("unit", rows)[first_row:]
        guesses = typical[units, None] * np.exp(np.minimum(error, LARGEST_SPIKE))

        # A neighbour's time comes up as often as such neighbours do. One that has just gone may be this, renamed.
        luck = uniform("unit", rows)[first_row:]
        neighbours_s = np.maximum(np.sort(typical[self._known]), max(self._gone_s, default=0.0))
        at_least = neighbours_s[(luck * len(neighbours_s)).astype(np.intp)]
        draws: Floats = np.where(luck > 1 - UNLUCKY_FRACTION, np.maximum(guesses, at_least), guesses)
        return draws

    def _find_levels(self) -> Floats:
        """A row for each field of `_Levels`, with NaN for a new unit."""
        build_count, unit_count = self._seconds.shape
        if build_count == 1:
            level = np.log(self._seconds[0] + self._offset_s)
            return np.array([level, np.full(unit_count, PRIOR_WOBBLE), level])
        levels = np.full((3, unit_count), np.nan)
        units_at_a_time = max(1, CELLS_AT_A_TIME // build_count)
        for start in range(0, len(self._known), units_at_a_time):
            units = self._known[start : start + units_at_a_time]
            latest = np.log(_latest_samples(self._seconds[:, units]) + self._offset_s)
            wobble = _wobble(latest)
            levels[:, units] = _level(latest, wobble, QUICK_DECAY), wobble, _level(latest, wobble, SLOW_DECAY)
        return levels


def _latest_samples(values: Floats) -> Floats:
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


def _recency_weights(decay: float, samples: int) -> Floats:
    """A weight for each sample, oldest first. The newest weighs 1."""
    ages = np.arange(samples)[::-1]
    weights: Floats = np.power(decay, ages)
    return weights


def _weighted_median(values: Floats, weight: Floats) -> Floats:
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
    weight = _recency_weights(SLOW_DECAY, len(latest))[1:, None] * ~np.isnan(change)
    total_change = np.nansum(weight * change, axis=0) + PRIOR_WEIGHT * PRIOR_WOBBLE
    total_weight = weight.sum(axis=0) + PRIOR_WEIGHT
    wobble: Floats = total_change / total_weight
    return wobble


def _level(latest: Floats, wobble: Floats, decay: float) -> Floats:
    """A median ignores a spike and follows a new level. The mean of the small deviations from it then smooths it."""
    weight = _recency_weights(decay, len(latest))[:, None] * ~np.isnan(latest)
    median = _weighted_median(latest, weight)
    deviation = np.clip(latest - median, -wobble, wobble)
    level: Floats = median + np.nansum(weight * deviation, axis=0) / weight.sum(axis=0)
    return level


def _sample_builds(history: Floats, now: _Levels) -> Draws:
    """`history` has a row for each past build. The result has a row for each unit, and a column for each draw."""
    if len(history) == 1:
        # One build shows no change, no slowdown and no spike.
        draws = np.repeat(now.level.astype(np.float32)[:, None], DRAWS, axis=1)
        _add_wobble(draws, now.wobble)
        _add_unforeseen_spikes(draws, noise=0.0, changes_seen=0)
        return draws
    latest = _latest_samples(history)
    change = np.diff(latest, axis=0)
    change_sizes = np.abs(change[~np.isnan(change)])
    noise = float(np.median(change_sizes)) if len(change_sizes) else 0.0
    slowdowns = _past_slowdowns(history[-WINDOW:], now.level)

    draws = _starting_points(latest, now, noise, slowdowns)
    _add_wobble(draws, now.wobble)
    _add_unforeseen_spikes(draws, noise, changes_seen=len(change_sizes))
    _add_repeated_spikes(draws, change, noise, slow_builds=int(np.count_nonzero(slowdowns)))
    return draws


def _starting_points(latest: Floats, now: _Levels, noise: float, slowdowns: Floats) -> Draws:
    """Each draw starts from a past slowdown, a recent build as it was, the settled level, or the level."""
    # Each past slowdown comes back about as often as it was seen.
    slowdown_sizes = slowdowns[slowdowns > 0]
    slowed_starts = now.level + slowdown_sizes[:, None]
    slowed_fractions = np.full(len(slowdown_sizes), 1 / (len(slowdowns) + 1))
    not_slowed_fraction = 1 - len(slowdown_sizes) / (len(slowdowns) + 1)

    # In a quiet step a change tends to last, and in a noisy one to pass. So a quiet step replays more.
    replayed_starts = np.where(np.isnan(latest), now.level, latest)
    replayed_fraction = not_slowed_fraction / (1 + noise / HALF_REPLAY_NOISE)
    recency = _recency_weights(REPLAY_DECAY, len(latest))
    replayed_fractions = replayed_fraction * recency / recency.sum()

    fractions = np.concatenate([slowed_fractions, replayed_fractions])
    settled_fraction = SETTLED_FRACTION * (1 - fractions.sum())
    fractions = np.append(fractions, settled_fraction)

    # The last start, the level, has no entry in `fractions`. It gets the draws that are left.
    starts = np.vstack([slowed_starts, replayed_starts, now.settled, now.level])
    start_of_draw = np.searchsorted(np.cumsum(fractions), EVEN_PROBABILITIES)
    draws: Draws = starts.T.astype(np.float32).take(start_of_draw, axis=1)
    return draws


def _add_wobble(draws: Draws, wobble: Floats) -> None:
    wobble_column = wobble.astype(np.float32)[:, None]
    draws += OWN_WOBBLE * wobble_column * laplace("unit", len(draws))
    draws += (COMMON_WOBBLE * wobble_column + COMMON_DRIFT) * laplace("build", 1)


def _add_unforeseen_spikes(draws: Draws, noise: float, changes_seen: int) -> None:
    """Every unit spikes in a few draws, because a unit's first spike is never in its history."""
    rate = SPIKE_RATE / (1 + changes_seen / SPIKE_RATE_HALVED_AT)
    if changes_seen:
        quiet_discount = (1 - QUIET_SPIKE_FRACTION) / (1 + noise / QUIET_NOISE)
        rate *= 1 - quiet_discount
    # The size is positive only where the quantile is under the rate, and there it is exponentially distributed.
    quantiles = uniform("spike", len(draws)).ravel()
    spikes = np.flatnonzero(quantiles < rate)
    draws.flat[spikes] += np.minimum(SPIKE_SIZE * np.log(rate / quantiles[spikes]), LARGEST_SPIKE)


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
    quantiles = uniform("spike", len(draws))[spiky_units]
    spikes_again = quantiles > 1 - rate[spiky_units, None]
    draws[spiky_units] += spikes_again * mean_size[spiky_units, None]


def _past_slowdowns(history: Floats, level: Floats) -> Floats:
    """For each build that ran most of the work, how much slower it was than the builds around it, or 0."""
    typical_s = np.exp(level)
    work_run_s = typical_s * ~np.isnan(history)
    ran_most = work_run_s.sum(axis=1) > typical_s.sum() / 2
    builds = int(np.count_nonzero(ran_most))
    if builds < FEWEST_BUILDS:
        return np.zeros(builds)

    # A build's slowness is how far its median unit ran over its level. Long units count for more.
    slowness = _weighted_median((history[ran_most] - level).T, work_run_s[ran_most].T)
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
