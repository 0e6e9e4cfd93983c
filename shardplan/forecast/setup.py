"""The distribution of one job's set-up time."""

from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from shardplan.forecast import chances
from shardplan.forecast.observed import SETUPS_FOR_A_MEDIAN, Floats, Observed

SAMPLES_FOR_A_PERCENTILE = 20
SMOOTHING = 0.12
QUEUE_WEIGHT = 30
"""The other steps on the queue count as at most this many of the step's own samples."""

COLD_START_S = 150.0
COLD_START_SPREAD = 0.45
COLD_START_SHARE_OF_WORK = 0.1
"""A step with seconds of tests seldom pulls an image for minutes."""
COLD_START_RATE = 0.35
COLD_START_QUARTERED_AT = 6


@dataclass(frozen=True)
class Setup:
    typical_s: float
    slow_s: float
    draws: Floats
    """Equally likely times, ascending."""


def forecast_setup(observed: Observed, work_s: float) -> Setup:
    own, queue = observed.recent_setup(), observed.queue
    seen = queue.setup if queue and not len(own) else own
    if not len(seen):
        return Setup(0.0, 0.0, _widen(np.zeros(chances.DRAWS), 0, work_s))
    typical = _percentile(seen, 50)
    slow = float(seen[-1]) if len(seen) < SAMPLES_FOR_A_PERCENTILE else _percentile(seen, 95)
    if queue is None or not len(own):
        return Setup(typical, slow, _widen(_spread(seen, chances.DRAWS), len(seen), work_s))

    others = len(queue.delay) - (len(own) if len(own) >= SETUPS_FOR_A_MEDIAN else 0)
    weight = min(max(others, 0), QUEUE_WEIGHT)
    borrowed = chances.DRAWS * weight // (weight + len(own))
    delayed = np.maximum(typical + _spread(queue.delay, borrowed), 0)
    draws = np.concatenate([_spread(own, chances.DRAWS - borrowed), delayed])
    return Setup(typical, slow, _widen(draws, len(own) + weight, work_s))


def _percentile(ascending: Floats, percent: int) -> float:
    below, part = divmod((len(ascending) - 1) * percent, 100)
    low, high = ascending[below], ascending[min(below + 1, len(ascending) - 1)]
    return float(low + (high - low) * part / 100)


def _spread(ascending: Floats, count: int) -> Floats:
    """`count` values, evenly spaced over the samples."""
    return ascending[(2 * np.arange(count) + 1) * len(ascending) // max(2 * count, 1)]


def _widen(draws: Floats, samples: int, work_s: float) -> Floats:
    """Adds what few samples cannot show: the times between them, and a cold start that none of them met."""
    jitter, luck = chances.uniform("set-up", 2).astype(np.float64)
    draws = draws * np.exp(SMOOTHING / np.sqrt(max(samples, 1)) * _normal(jitter))
    rate = COLD_START_RATE / (1 + samples / COLD_START_QUARTERED_AT) ** 2
    cold = luck < rate
    usual_cold_s = min(COLD_START_S, COLD_START_SHARE_OF_WORK * work_s)
    # The longer of the two, since a set-up that always takes minutes is already cold.
    draws[cold] = np.maximum(draws[cold], usual_cold_s * np.exp(COLD_START_SPREAD * _normal(luck[cold] / rate)))
    return np.sort(draws)


def _normal(probability: Floats) -> Floats:
    return _normal_quantiles()[(probability * chances.DRAWS).astype(np.intp)]


@cache
def _normal_quantiles() -> Floats:
    return np.array([NormalDist().inv_cdf(probability) for probability in chances.EVEN.tolist()])
