"""Picks the rises that lasted from each series' changes of level. All values are logarithms of times."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from shardplan.build.insights.changes.columns import count_samples, gaps_closed, side_by_side
from shardplan.build.insights.changes.stretches import noise_of, stretch_starts
from shardplan.plan import Floats

FEWEST_ON_A_SIDE = 3
"""A rise needs this many samples before it, and this many since. Two slow builds in a row are common."""
FEWEST_SAMPLES = 2 * FEWEST_ON_A_SIDE
SMALLEST_RISE = 0.07
"""About 7%. It is below what is reported, so that a step's small rise can still explain those of its units."""
LONGEST_DIP = 5
"""A fall that ends within this many samples, as when tests were skipped for a while, makes its end no rise."""
SHARE_THAT_MUST_STAY = 0.25
"""A rise has been undone once a later level keeps less than this share of it."""
YOUNG_SAMPLES = 5
"""A rise with no more samples may be a spike that is dying away. Its newest sample must still show half of it."""


class Rise(NamedTuple):
    """The builds are rows of the table. Each list has those with a sample, oldest first."""

    before: list[int]
    after: list[int]  # The stretch that it began.
    now: list[int]  # The lowest stretch since. It is `after`, unless a part of the rise was undone.
    size: float  # From `before` to `after`.
    samples_since: int

    @property
    def start(self) -> int:
        return self.after[0]


class _Stretch(NamedTuple):
    places: list[int]  # Among the series' samples.
    level: float


def lasting_rises(tables: Sequence[Floats]) -> list[dict[int, list[Rise]]]:
    """For each table, the rises of each column that has any, oldest first."""
    found: list[dict[int, list[Rise]]] = [{} for _ in tables]
    judged = [np.flatnonzero(count_samples(table) >= FEWEST_SAMPLES) for table in tables]
    if not any(map(len, judged)):
        return found
    samples, builds = gaps_closed(side_by_side([table[:, own] for table, own in zip(tables, judged, strict=True)]))
    counts = count_samples(samples)
    starts = stretch_starts(samples, noise_of(samples))
    table_of = np.repeat(np.arange(len(tables)), list(map(len, judged)))
    column_of = np.concatenate(judged)

    has_changed = starts[counts - 1, np.arange(len(counts))] > 0
    for series in np.flatnonzero(has_changed):
        values = samples[: counts[series], series].tolist()
        stretches = _without_dips(_stretches(values, starts[:, series].tolist()), values)
        if rises := list(_rises(stretches, values[-1], builds[:, series].tolist())):
            found[table_of[series]][int(column_of[series])] = rises
    return found


def _stretches(values: list[float], starts: list[int]) -> list[_Stretch]:
    stretches = []
    end = len(values)
    while end:
        start = starts[end - 1]
        stretches.append(_Stretch(list(range(start, end)), median(values[start:end])))
        end = start
    return stretches[::-1]


def _without_dips(stretches: list[_Stretch], values: list[float]) -> list[_Stretch]:
    """Drops each short stretch that is below both its neighbours. Those become one, if their levels are close."""
    kept: list[_Stretch] = []
    for stretch in stretches:
        if len(kept) > 1 and _is_a_dip(kept[-2], kept[-1], stretch):
            kept.pop()
            if abs(stretch.level - kept[-1].level) < SMALLEST_RISE:
                places = kept.pop().places + stretch.places
                stretch = _Stretch(places, median(values[place] for place in places))
        kept.append(stretch)
    return kept


def _is_a_dip(before: _Stretch, stretch: _Stretch, after: _Stretch) -> bool:
    """A low stretch that outlasted the one before it is the usual level, and that one was the exception."""
    is_short = len(stretch.places) <= min(LONGEST_DIP, len(before.places) - 1)
    return is_short and stretch.level < min(before.level, after.level) - SMALLEST_RISE


def _rises(stretches: list[_Stretch], newest: float, builds: list[int]) -> Iterator[Rise]:
    for at in range(1, len(stretches)):
        before = stretches[at - 1]
        after = stretches[at]
        size = after.level - before.level
        if size < SMALLEST_RISE or min(len(before.places), len(after.places)) < FEWEST_ON_A_SIDE:
            continue
        lowest = min(stretches[at:], key=lambda stretch: stretch.level)
        if lowest.level - before.level < SHARE_THAT_MUST_STAY * size:
            continue
        samples_since = stretches[-1].places[-1] + 1 - after.places[0]
        if samples_since <= YOUNG_SAMPLES and newest - before.level < size / 2:
            continue
        yield Rise(
            before=[builds[place] for place in before.places],
            after=[builds[place] for place in after.places],
            now=[builds[place] for place in lowest.places],
            size=size,
            samples_since=samples_since,
        )
