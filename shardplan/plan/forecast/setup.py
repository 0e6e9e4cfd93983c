"""Forecasts the set-up time of one job, from its step's samples and those of its queue."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast.draws import DRAWS, EVEN_PROBABILITIES, Floats, Indexes, uniform

RECENT_SETUPS = 100
"""The set-up samples that count. More would show rarer delays, but be slower to forget an old image or queue."""
SETUPS_FOR_A_MEDIAN = 3
"""A step lends its delays to its queue from this many samples on. With fewer, its median hides a slow set-up."""
SLOW_PERCENTILE = 95
"""A slow set-up is this percentile of the samples. Higher lets one freak set-up decide the shard count."""
SAMPLES_FOR_A_PERCENTILE = 20
"""With fewer samples than this, the slowest 5% is less than one sample. A slow set-up is then the worst one seen."""
SMOOTHING = 0.12
"""A lone sample is blurred by about this fraction, and many by less. More allows for times that were never seen."""
QUEUE_WEIGHT = 30
"""The queue's other steps count as at most this many samples. More helps a thin history, but drowns a step's own."""

# A cold start is a set-up with nothing cached. Raising any of these five buys more shards for a thin history.
COLD_START_S = 150.0
"""The median length of a cold start that the history has not shown."""
COLD_START_SPREAD = 0.45
"""The standard deviation of its logarithm. Two in three cold starts take between about 95 and 235 s."""
COLD_START_FRACTION_OF_WORK = 0.1
"""The median is at most this fraction of the step's tests: a step of seconds seldom pulls an image for minutes."""
COLD_START_RATE = 0.35
"""The fraction of draws that are cold starts when there is no sample at all."""
COLD_START_QUARTERED_AT = 6
"""This many samples cut that fraction to a quarter. The more there are, the likelier that they show any cold start."""


class Setup(NamedTuple):
    typical_s: float
    slow_s: float
    draws: Floats  # Equally likely times, ascending.


class QueuePool(NamedTuple):
    """The set-up times of all steps on one named queue. Both arrays are ascending."""

    setup: Floats  # The recent samples of every step.
    delay: Floats  # Each sample less its step's median. Steps install different things, but meet the same delays.


def pool(setups_of_steps: Iterable[Sequence[float]]) -> QueuePool:
    recent = [_recent(setups) for setups in setups_of_steps]
    delays = [samples - np.median(samples) for samples in recent if len(samples) >= SETUPS_FOR_A_MEDIAN]
    return QueuePool(np.sort(np.concatenate([[], *recent])), np.sort(np.concatenate([[], *delays])))


def forecast_setup(setups: Sequence[float], queue: QueuePool | None, work_s: float) -> Setup:
    """`setups` are the step's own, oldest first. `work_s` is the typical time of all its tests."""
    own = _recent(setups)
    samples = own if len(own) or queue is None else queue.setup
    if not len(samples):
        return Setup(0.0, 0.0, _allow_for_the_unseen(np.zeros(DRAWS), 0, work_s))

    typical_s = _percentile(samples, 50)
    slow_s = _percentile(samples, SLOW_PERCENTILE if len(samples) >= SAMPLES_FOR_A_PERCENTILE else 100)
    if queue is not None and len(own):
        borrowed_samples = _samples_to_borrow(own, queue)
        draws = _draws_with_queue_delays(own, typical_s, queue, borrowed_samples)
    else:
        borrowed_samples = 0
        draws = _evenly_spaced(samples, DRAWS)
    return Setup(typical_s, slow_s, _allow_for_the_unseen(draws, len(samples) + borrowed_samples, work_s))


def _recent(setups: Sequence[float]) -> Floats:
    """The latest samples, ascending."""
    return np.sort(np.array(setups[-RECENT_SETUPS:], dtype=np.float64))


def _samples_to_borrow(own: Floats, queue: QueuePool) -> int:
    """How many samples the delays of the queue's other steps are worth."""
    other_samples = len(queue.delay)
    if len(own) >= SETUPS_FOR_A_MEDIAN:
        # The pool holds this step's own delays too.
        other_samples -= len(own)
    return min(max(other_samples, 0), QUEUE_WEIGHT)


def _draws_with_queue_delays(own: Floats, typical_s: float, queue: QueuePool, borrowed_samples: int) -> Floats:
    """Some draws are the step's own samples. The rest are its typical set-up plus one of the queue's delays."""
    borrowed_draws = DRAWS * borrowed_samples // (borrowed_samples + len(own))
    delayed = np.maximum(typical_s + _evenly_spaced(queue.delay, borrowed_draws), 0)
    return np.concatenate([_evenly_spaced(own, DRAWS - borrowed_draws), delayed])


def _allow_for_the_unseen(draws: Floats, samples: int, work_s: float) -> Floats:
    """Adds what few samples cannot show: the times between them, and a cold start that none of them met."""
    blur, cold, cold_factors = _the_unseen(samples)
    draws = draws * blur
    cold_s = min(COLD_START_S, COLD_START_FRACTION_OF_WORK * work_s) * cold_factors
    # The two are not added, since a set-up that always takes minutes is already cold.
    draws[cold] = np.maximum(draws[cold], cold_s)
    return np.sort(draws)


@lru_cache(maxsize=256)
def _the_unseen(samples: int) -> tuple[Floats, Indexes, Floats]:
    """The factor that blurs each draw, which draws are cold starts, and their lengths against the median one."""
    blur_quantiles, cold_quantiles = uniform("set-up", 2).astype(np.float64)
    blur = SMOOTHING / np.sqrt(max(samples, 1))
    cold_rate = COLD_START_RATE / (1 + samples / COLD_START_QUARTERED_AT) ** 2
    cold = np.flatnonzero(cold_quantiles < cold_rate)
    cold_factors = np.exp(COLD_START_SPREAD * _normal(cold_quantiles[cold] / cold_rate))
    return np.exp(blur * _normal(blur_quantiles)), cold, cold_factors


def _percentile(ascending: Floats, percent: int) -> float:
    """Interpolates between the two nearest samples."""
    index, hundredths = divmod((len(ascending) - 1) * percent, 100)
    low = ascending[index]
    high = ascending[min(index + 1, len(ascending) - 1)]
    return float(low + (high - low) * hundredths / 100)


def _evenly_spaced(ascending: Floats, count: int) -> Floats:
    """Cuts the samples into `count` equal parts, and takes the sample at the middle of each."""
    if count == 0:
        return np.empty(0)
    middles = (2 * np.arange(count) + 1) * len(ascending) // (2 * count)
    return ascending[middles]


def _normal(probability: Floats) -> Floats:
    """The standard normal distribution's value at each probability."""
    return _normal_quantiles()[(probability * DRAWS).astype(np.intp)]


@cache
def _normal_quantiles() -> Floats:
    normal = NormalDist()
    return np.array([normal.inv_cdf(probability) for probability in EVEN_PROBABILITIES.tolist()])
