"""Tells a slow day from a slowdown in a build that has too few steps for their median to show its slowness."""

import math
from collections.abc import Sequence, Set
from statistics import median

from shardplan.build.insights.changes.blame import SHARE_THAT_MOVES
from shardplan.build.insights.changes.rises import Rise
from shardplan.build.insights.changes.series import StepSeries
from shardplan.build.insights.changes.slow_builds import FEWEST_PEERS, FEWEST_SLOW_BUILDS


def may_be_a_slow_day(step: StepSeries, column: int, rise: Rise, all_steps: Sequence[StepSeries]) -> bool:
    """Whether a step's time or set-up rose only lately, and the rest of the build rose with it."""
    if len(all_steps) >= FEWEST_PEERS or rise.samples_since >= FEWEST_SLOW_BUILDS:
        return False
    if column not in _wholes(step):
        return False
    before = {step.builds[row] for row in rise.before}
    after = {step.builds[row] for row in rise.after}
    rose = []
    for peer in all_steps:
        for peer_column in _wholes(peer):
            before_s = _usual_s(peer, peer_column, before)
            after_s = _usual_s(peer, peer_column, after)
            if before_s and after_s:
                rose.append(math.log(after_s / before_s) >= rise.size / 2)
    return len(rose) > 1 and sum(rose) >= SHARE_THAT_MOVES * len(rose)


def _wholes(step: StepSeries) -> list[int]:
    """The columns of the step's tests as a whole, and of its set-up."""
    total = step.total_column()
    setup = step.columns_of("set-up")
    return setup if total is None else [total, *setup]


def _usual_s(step: StepSeries, column: int, builds: Set[str]) -> float | None:
    samples = []
    for build, seconds in zip(step.builds, step.seconds[:, column].tolist(), strict=True):
        if build in builds and not math.isnan(seconds):
            samples.append(seconds)
    return median(samples) if samples else None
