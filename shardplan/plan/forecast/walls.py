"""Forecasts a step at any count from how long its past jobs took, where its units' times are not known.

The slowest shard's time goes through the usual forecast, as one unit. At a count that never ran, that time is first
worked out from the mean shard and from how uneven the shards were, and then blurred by how wrong that may be.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist, fmean, median
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast.draws import Floats, laplace
from shardplan.plan.forecast.model import Forecast, Observed, forecast

RECENT_BUILDS = 10
"""How uneven the shards are is taken from this many builds at a count. More is slower to follow a change."""
ASSUMED_FIXED_FRACTION = 0.2
"""The fraction of a shard's time taken to be repeated by each further shard, until two counts have shown it."""
FIXED_FRACTION_ERROR = 0.12
"""The mean error of that fraction. More lowers the stated chance at higher counts."""
MEASURED_FIXED_FRACTION_ERROR = 0.05
"""The same once it is measured, since the tests may have changed between the builds that are compared."""
MOST_FIXED_FRACTION = 0.95
"""A measured fraction is held under this, so that noise cannot make more shards look slower."""
ASSUMED_SPREAD_OF_TWO = 0.08
"""How far each of two shards is taken to be from their mean, as dealing some 300 uneven files at random would give."""
SPREAD_ERROR = 0.5
"""The mean error in the slowest shard at a new count, as a fraction of the spread: a new count deals the tests anew."""


class PastBuild(NamedTuple):
    test_s: tuple[float, ...]  # Each shard's wall less its set-up, longest first.
    setup_s: tuple[float, ...]
    longest_file_s: float = 0.0  # The most that one job is known to have spent on one file.
    shows_its_files: bool = False  # Every job's files have times, so no longer one is hidden.
    timed_out: bool = False

    @property
    def shards(self) -> int:
        return len(self.test_s)

    @property
    def mean_s(self) -> float:
        return fmean(self.test_s)

    @property
    def slowest_wall_s(self) -> float:
        return self.test_s[0] + max(self.setup_s)


class WallModel:
    def __init__(self, builds: Sequence[PastBuild]) -> None:
        """`builds` are oldest first, and there is at least one."""
        self.builds = builds
        self.latest_count = builds[-1].shards
        self.counts_seen = sorted({build.shards for build in builds})
        self.setup_s = [seconds for build in builds for seconds in build.setup_s]
        self._recent = self._at(self.latest_count)[-RECENT_BUILDS:]
        self.measured_fixed_fraction = self._measure_fixed_fraction()
        known = [build.longest_file_s for build in self._recent if build.longest_file_s]
        self._longest_file_s = median(known or [0.0])

    def forecast(self, count: int) -> Forecast:
        """It has one unit for each shard, the slowest first."""
        shape = self._shape(count)
        slowest_s = self._slowest_s(count, shape[0])
        at_least = {0: slowest_s[-1]} if self.builds[-1].timed_out else {}
        slowest = forecast(Observed(np.array(slowest_s)[:, None], self.setup_s, at_least))
        draws = slowest.draws[0]
        if count not in self.counts_seen:
            error = self._error(count, shape[0]) * laplace("count", 1)[0]
            draws = draws * np.exp(error)
        fractions = shape / shape[0]
        return replace(
            slowest,
            typical=fractions * slowest.typical[0],
            sampler=(fractions[:, None] * draws).astype(np.float32).view,
            row=np.arange(count),
            knows_the_chance=count <= self.counts_seen[-1] or self._shows_its_files(),
        )

    def _shows_its_files(self) -> bool:
        """Walls alone cannot tell many short files from one that would outlast a smaller shard."""
        return any(build.shows_its_files for build in self._recent)

    def _at(self, count: int) -> list[PastBuild]:
        return [build for build in self.builds if build.shards == count]

    def _slowest_s(self, count: int, over_the_mean: float) -> list[float]:
        """The slowest shard of each past build, had it run at this count."""
        if count == self.latest_count:
            return [build.test_s[0] for build in self._at(count)]
        # Builds at the latest count show the tests as they are now.
        factor = self._mean_factor(count) * over_the_mean
        builds = self._at(self.latest_count)
        return [max(build.mean_s * factor, self._with_the_longest_file_s(build, count)) for build in builds]

    def _with_the_longest_file_s(self, build: PastBuild, count: int) -> float:
        """The shard that gets that file. A sharder that goes by times gives it no other, and one by names its part.

        The slowest shard of the build shows where between the two this sharder is.
        """
        file_s = self._longest_file_s
        if count < self.latest_count or not file_s:
            return file_s
        alone_s = file_s + build.mean_s * self._fixed_fraction(count)
        with_others_s = build.mean_s * self._mean_factor(count) + file_s * (1 - 1 / count)
        by_times_s = max(build.mean_s, file_s)
        by_names_s = build.mean_s + file_s * (1 - 1 / build.shards)
        if by_names_s <= by_times_s:
            return with_others_s  # One job shows nothing of how files are dealt.
        by_names = min(max((build.test_s[0] - by_times_s) / (by_names_s - by_times_s), 0.0), 1.0)
        return alone_s + by_names * (with_others_s - alone_s)

    def _mean_factor(self, count: int) -> float:
        """The mean shard at this count, against that at the latest count."""
        fixed = self._fixed_fraction(count)
        return fixed + (1 - fixed) * self.latest_count / count

    def _fixed_fraction(self, count: int) -> float:
        """Unmeasured, it takes the cautious side: fewer shards save nothing, and more shards each repeat some work."""
        if self.measured_fixed_fraction is not None:
            return self.measured_fixed_fraction
        return ASSUMED_FIXED_FRACTION if count > self.latest_count else 0.0

    def _measure_fixed_fraction(self) -> float | None:
        """The fraction of the mean shard that more shards do not shorten, from the latest two counts."""
        earlier = [build.shards for build in self.builds if build.shards != self.latest_count]
        now_s = median(build.mean_s for build in self._recent)
        if not earlier or not now_s:
            return None
        before_s = median(build.mean_s for build in self._at(earlier[-1])[-RECENT_BUILDS:])
        divided_fraction = (before_s / now_s - 1) / (self.latest_count / earlier[-1] - 1)
        return min(max(1 - divided_fraction, 0.0), MOST_FIXED_FRACTION)

    def _shape(self, count: int) -> Floats:
        """Each shard's time against the mean shard's, the slowest first."""
        if count in self.counts_seen:
            return self._shape_seen(count)
        ranks = (np.arange(count, 0, -1) - 0.375) / (count + 0.25)
        deviations = np.array([NormalDist().inv_cdf(rank) for rank in ranks])
        shape: Floats = np.exp(self._spread(count) * deviations)
        shape /= shape.mean()
        # A shard that stood far above the others may hold one long test, which no count shortens.
        shape[0] = max(shape[0], self._standing_out() / self._mean_factor(count))
        return shape

    def _shape_seen(self, count: int) -> Floats:
        shapes = [np.array(build.test_s) / build.mean_s for build in self._at(count)[-RECENT_BUILDS:] if build.mean_s]
        shape: Floats = np.median(shapes, axis=0) if shapes else np.ones(count)
        return shape

    def _standing_out(self) -> float:
        """How far the slowest shard was above the next, against the mean shard."""
        shape = self._shape_seen(self.latest_count)
        return float(shape[0] - shape[1]) if len(shape) > 1 else 0.0

    def _spread(self, count: int) -> float:
        """The shards' standard deviation against their mean. For dealt tests it grows as the root of `count - 1`."""
        seen = self.latest_count
        squares = float(np.square(self._shape_seen(seen) - 1).sum()) / seen
        # A few shards may be even by luck, so the assumed spread counts as one more shard.
        spread_of_two = math.sqrt((squares + ASSUMED_SPREAD_OF_TWO**2) / seen)
        return spread_of_two * math.sqrt(count - 1)

    def _error(self, count: int, over_the_mean: float) -> float:
        """The mean error of the slowest shard's time at a count that never ran, as a logarithm."""
        fraction_error = FIXED_FRACTION_ERROR if self.measured_fixed_fraction is None else MEASURED_FIXED_FRACTION_ERROR
        of_the_mean = 0.0
        if count > self.latest_count or self.measured_fixed_fraction is not None:
            of_the_mean = fraction_error * abs(1 - self.latest_count / count) / self._mean_factor(count)
        return math.hypot(of_the_mean, SPREAD_ERROR * self._spread(count) / over_the_mean)
