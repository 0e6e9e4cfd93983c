"""Finds the rises that lasted in series of times. All values are logarithms of times.

A table has a row for each build, a column for each series, and NaN where there is no sample. Each series is cut into
periods with one level each. The cut is the cheapest, where a sample costs more the further it is from its level, and
each change of level has a fixed price. A sample's cost is capped, so that no spike, however high, pays for a change.
"""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FEWEST_ON_A_SIDE = 3
"""A rise needs this many samples before it, and this many since. Two slow builds in a row are common."""
FEWEST_SAMPLES = 2 * FEWEST_ON_A_SIDE
SMALLEST_RISE = 0.07
"""About 7%. It is below what is reported, so that a step's small rise can still explain those of its units."""
LONGEST_DIP = 5
"""A fall that ends within this many samples, as when tests were skipped for a while, makes its end no rise."""
FRACTION_THAT_MUST_STAY = 0.25
"""A rise has been undone once a later level keeps less than this fraction of it."""
YOUNG_SAMPLES = 5
"""A rise with no more samples may be a spike that is dying away. Its newest sample must still show half of it."""

PRICE_OF_A_CHANGE = 7.0
"""In units of log-likelihood. Less finds more in noisy series, and more of that is chance."""
MOST_COST_ABOVE = 2.9
"""The cap for a sample above its level. Three such samples pay for a change, and two do not."""
MOST_COST_BELOW = 3.4
"""The cap for a sample below its level. Delays are common and quick runs are rare, so a quick one says more."""
LEAST_NOISE = 0.04
"""A steadier series is taken to have this much noise, or every drift of a few percent would be a change."""
DOUBT_OF_NOISE = 2.0
"""Noise that is measured from n samples is raised by this over n, since few samples often look steady by chance."""

_NOISE_PER_STEP = 1.05  # For normal noise, its deviation over the median size of the step from one sample to the next.
_SAMPLES_PER_LEVEL = 3  # Every third of a series' sorted samples is tried as a level, so any period has one near it.
_COLUMNS_AT_ONCE = 512  # The tables of this many stay in the processor's cache.

Floats = NDArray[np.float64]
_Indexes = NDArray[np.intp]
_Scaled = NDArray[np.float32]  # In units in which the square of a distance is its cost.


class Rise(NamedTuple):
    """The builds are rows of the table. Each list has those with a sample, oldest first."""

    before: list[int]
    after: list[int]  # The period that it began.
    now: list[int]  # The lowest period since. It is `after`, unless a part of the rise was undone.
    size: float  # From `before` to `after`.
    samples_since: int

    @property
    def start(self) -> int:
        return self.after[0]


class _Period(NamedTuple):
    places: list[int]  # Among the series' samples.
    level: float


def lasting_rises(tables: Sequence[Floats]) -> list[dict[int, list[Rise]]]:
    """For each table, the rises of each column that has any, oldest first."""
    found: list[dict[int, list[Rise]]] = [{} for _ in tables]
    judged = [np.flatnonzero(count_samples(table) >= FEWEST_SAMPLES) for table in tables]
    if not any(map(len, judged)):
        return found
    # All series are cut at once, since a pass over the rows costs about the same for one as for hundreds.
    joined = _side_by_side([table[:, own] for table, own in zip(tables, judged, strict=True)])
    samples, builds = gaps_closed(joined)
    counts = count_samples(samples)
    starts = _period_starts(samples)
    table_of = np.repeat(np.arange(len(tables)), list(map(len, judged)))
    column_of = np.concatenate(judged)

    has_changed = starts[counts - 1, np.arange(len(counts))] > 0
    for series in np.flatnonzero(has_changed):
        values = samples[: counts[series], series].tolist()
        periods = _without_dips(_periods(values, starts[:, series].tolist()), values)
        if rises := list(_rises(periods, values[-1], builds[:, series].tolist())):
            found[table_of[series]][int(column_of[series])] = rises
    return found


def count_samples(table: Floats) -> _Indexes:
    counts: _Indexes = np.count_nonzero(~np.isnan(table), axis=0)
    return counts


def medians(table: Floats) -> Floats:
    """Each column's median, or NaN. `np.nanmedian` is many times slower on small tables, and warns of empty columns."""
    ordered = np.sort(table, axis=0)
    counts = count_samples(table)
    columns = np.arange(table.shape[1])
    low: Floats = ordered[(counts - 1) // 2, columns]
    high: Floats = ordered[counts // 2, columns]
    return (low + high) / 2


def gaps_closed(table: Floats) -> tuple[Floats, _Indexes]:
    """Each column's samples moved to the top, in their order, and the row that each came from."""
    rows = np.argsort(np.isnan(table), axis=0, kind="stable")
    return np.take_along_axis(table, rows, axis=0), rows


def noise_of(samples: Floats) -> Floats:
    """Each column's deviation about its level. It is measured between neighbours, so a change of level adds little."""
    measured = _NOISE_PER_STEP * medians(np.abs(np.diff(samples, axis=0)))
    noise: Floats = np.maximum(measured * (1 + DOUBT_OF_NOISE / count_samples(samples)), LEAST_NOISE)
    return noise


def _side_by_side(tables: Sequence[Floats]) -> Floats:
    """One table of all their columns. A shorter table gets gaps at its end."""
    height = max(map(len, tables))
    width = sum(table.shape[1] for table in tables)
    joined = np.full((height, width), np.nan)
    column = 0
    for table in tables:
        rows, columns = table.shape
        joined[:rows, column : column + columns] = table
        column += columns
    return joined


def _period_starts(samples: Floats) -> _Indexes:
    """For each row, where the last period starts in the cheapest cut of the samples up to that row.

    Each column has its samples at the top. Follow the starts back from its last sample to get all its periods.
    """
    scaled = (samples / (noise_of(samples) * np.sqrt(2))).astype(np.float32)
    starts = np.zeros(samples.shape, dtype=np.intp)
    for first in range(0, samples.shape[1], _COLUMNS_AT_ONCE):
        columns = slice(first, first + _COLUMNS_AT_ONCE)
        starts[:, columns] = _starts(scaled[:, columns])
    return starts


def _starts(samples: _Scaled) -> _Indexes:
    """Viterbi's algorithm. `cost` and `start` have a row for each series, and a column for each of its levels."""
    levels = _levels_to_try(samples)
    series = np.arange(len(levels))
    cost = np.zeros(levels.shape, dtype=np.float32)
    start = np.zeros(levels.shape, dtype=np.int16)
    least_cost = np.zeros(len(levels), dtype=np.float32)
    starts = np.zeros(samples.shape, dtype=np.intp)
    furthest_below = -(MOST_COST_BELOW**0.5)
    furthest_above = MOST_COST_ABOVE**0.5
    for row, sample in enumerate(np.nan_to_num(samples)):
        cost_of_changing = least_cost[:, None] + PRICE_OF_A_CHANGE
        np.putmask(start, cost_of_changing < cost, row)
        np.minimum(cost, cost_of_changing, out=cost)
        cost += np.square(np.clip(sample[:, None] - levels, furthest_below, furthest_above))
        cheapest = cost.argmin(axis=1)
        least_cost = cost[series, cheapest]
        starts[row] = start[series, cheapest]
    return starts


def _levels_to_try(samples: _Scaled) -> _Scaled:
    """They depend on the series alone, so that it is cut in the same way whatever is cut beside it."""
    ranks = np.arange(1, len(samples) + 1, _SAMPLES_PER_LEVEL)[:, None]
    ranks = np.minimum(ranks, np.count_nonzero(~np.isnan(samples), axis=0) - 2)
    return np.ascontiguousarray(np.take_along_axis(np.sort(samples, axis=0), ranks, axis=0).T)


def _periods(values: list[float], starts: list[int]) -> list[_Period]:
    periods = []
    end = len(values)
    while end:
        start = starts[end - 1]
        periods.append(_Period(list(range(start, end)), median(values[start:end])))
        end = start
    return periods[::-1]


def _without_dips(periods: list[_Period], values: list[float]) -> list[_Period]:
    """Drops each short period that is below both its neighbours. Those become one, if their levels are close."""
    kept: list[_Period] = []
    for period in periods:
        if len(kept) > 1 and _is_a_dip(kept[-2], kept[-1], period):
            kept.pop()
            if abs(period.level - kept[-1].level) < SMALLEST_RISE:
                places = kept.pop().places + period.places
                period = _Period(places, median(values[place] for place in places))
        kept.append(period)
    return kept


def _is_a_dip(before: _Period, period: _Period, after: _Period) -> bool:
    """A low period that outlasted the one before it is the usual level, and that one was the exception."""
    is_short = len(period.places) <= min(LONGEST_DIP, len(before.places) - 1)
    return is_short and period.level < min(before.level, after.level) - SMALLEST_RISE


def _rises(periods: list[_Period], newest: float, builds: list[int]) -> Iterator[Rise]:
    for at in range(1, len(periods)):
        before = periods[at - 1]
        after = periods[at]
        size = after.level - before.level
        if size < SMALLEST_RISE or min(len(before.places), len(after.places)) < FEWEST_ON_A_SIDE:
            continue
        lowest = min(periods[at:], key=lambda period: period.level)
        if lowest.level - before.level < FRACTION_THAT_MUST_STAY * size:
            continue
        samples_since = periods[-1].places[-1] + 1 - after.places[0]
        if samples_since <= YOUNG_SAMPLES and newest - before.level < size / 2:
            continue
        yield Rise(
            before=[builds[place] for place in before.places],
            after=[builds[place] for place in after.places],
            now=[builds[place] for place in lowest.places],
            size=size,
            samples_since=samples_since,
        )
