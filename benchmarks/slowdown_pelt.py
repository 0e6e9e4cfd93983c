"""ruptures' PELT as a finder of slowdowns. It gets our limits on size, and our rule on what was undone."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from statistics import median
from typing import NamedTuple

import numpy as np
import ruptures
from numpy.lib.stride_tricks import sliding_window_view
from slowdown_histories import Samples

from shardplan.build.rises import FEWEST_ON_A_SIDE, FEWEST_SAMPLES, FRACTION_THAT_MUST_STAY, noise_of
from shardplan.build.series import LEAST_ADDED_S
from shardplan.build.slowdowns import LEAST_RISE


class Tuning(NamedTuple):
    cost: str  # Of a sample: its distance from the stretch's median (l1), or the square of that from its mean (l2).
    is_scaled: bool  # Distances are in units of the series' own noise. Otherwise they are in tenths.
    penalty: float

    def __str__(self) -> str:
        return f"{self.cost}, {'scaled' if self.is_scaled else 'unscaled'}, {self.penalty:g}"


_L1_PENALTIES = (1, 1.5, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 17, 20)
_L2_PENALTIES = (1, 2, 3, 4, 6, 8, 11, 14, 18, 22, 27, 33, 40, 48, 56, 64, 80, 128)
TUNINGS = [
    *(Tuning("l1", *choice) for choice in product((True, False), _L1_PENALTIES)),
    *(Tuning("l2", *choice) for choice in product((True, False), _L2_PENALTIES)),
]


class _TabledL1(ruptures.costs.CostL1):
    """The same cost, worked out for all stretches at once."""

    def fit(self, signal: np.ndarray) -> "_TabledL1":
        super().fit(signal)
        self._by_length = {}
        for length in range(FEWEST_ON_A_SIDE, len(signal) + 1):
            stretches = np.sort(sliding_window_view(signal, length))
            self._by_length[length] = np.abs(stretches - stretches[:, length // 2, None]).sum(axis=1).tolist()
        return self

    def error(self, start: int, end: int) -> float:
        return self._by_length[end - start][start]


def slow_builds(samples: Samples, tunings: list[Tuning]) -> dict[Tuning, list[int]]:
    """For each tuning, the first slow build of each slowdown."""
    if len(samples) < FEWEST_SAMPLES or max(samples.values()) < LEAST_ADDED_S:
        return {tuning: [] for tuning in tunings}
    builds = list(samples)
    logs = np.log(np.maximum(list(samples.values()), 0.1))
    noise = float(noise_of(logs[:, None])[0])
    searches = {
        "l1": ruptures.Pelt(custom_cost=_TabledL1(), min_size=FEWEST_ON_A_SIDE, jump=1).fit(logs),
        "l2": ruptures.KernelCPD(kernel="linear", min_size=FEWEST_ON_A_SIDE).fit(logs),  # This is PELT too, in C.
    }
    found = {}
    for tuning in tunings:
        unit = noise if tuning.is_scaled else 0.1
        penalty = tuning.penalty * (unit if tuning.cost == "l1" else unit**2)
        ends = searches[tuning.cost].predict(pen=penalty)
        found[tuning] = [builds[start] for start in _lasting_rises(logs.tolist(), ends)]
    return found


def _lasting_rises(logs: list[float], ends: list[int]) -> Iterator[int]:
    levels = [median(logs[start:end]) for start, end in pairwise([0, *ends])]
    for at in range(1, len(levels)):
        before = levels[at - 1]
        size = levels[at] - before
        lowest = min(levels[at:])
        has_lasted = lowest - before >= FRACTION_THAT_MUST_STAY * size
        if size >= LEAST_RISE and has_lasted and math.exp(lowest) - math.exp(before) >= LEAST_ADDED_S:
            yield ends[at - 1]
