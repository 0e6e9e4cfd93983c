"""Takes out what a slow agent or a slow day did to many series at once. All values are logarithms of times.

A build's *slowness* is how far the median of some peers ran over their usual times. A lasting rise in it is left in the
series, since that is a slowdown.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from shardplan.build.insights.changes.columns import count_samples, gaps_closed, medians
from shardplan.build.insights.changes.rises import FEWEST_SAMPLES, Rise, lasting_rises
from shardplan.build.insights.changes.series import StepSeries
from shardplan.history import in_build_order
from shardplan.plan import Floats

FEWEST_PEERS = 5
"""Among fewer series, one or two that changed would move the median."""
FEWEST_SLOW_BUILDS = 5
"""Series that rose together must stay up for this many builds, since a slow day looks the same until it ends."""
_SHARES_TRIED = np.array([0.0, 0.5, 1.0, 1.5, 2.0, 3.0])  # A delay of some minutes is a larger share of a short job.
_DOUBT_OF_A_SHARE = 0.1  # Any share but 1 must make a series this much steadier, or chance would choose among them.
_SHORTEST_S = 0.1  # A time may be 0, which has no logarithm.


class _Member(NamedTuple):
    """One step's part in a group of peers from many steps."""

    builds: list[str]
    logs: Floats  # The step's whole table.
    peer: int  # The column that speaks for the step.
    columns: list[int]  # Those that the group's slowness is taken out of.


def steadied(steps: Sequence[StepSeries]) -> list[Floats]:
    """Each step's table, less the slowness of the whole build, then of its queue, and then of its own units."""
    tables = [np.log(np.maximum(step.seconds, _SHORTEST_S)) for step in steps]
    for group in _groups_of_steps(steps, tables):
        _steady_steps(group)
    _steady_units(steps, tables)
    return tables


def _groups_of_steps(steps: Sequence[StepSeries], tables: list[Floats]) -> list[list[_Member]]:
    """Set-up is slow on other days than tests are, so it has groups of its own."""
    tests: dict[str, list[_Member]] = defaultdict(list)
    setups: dict[str, list[_Member]] = defaultdict(list)
    for step, logs in zip(steps, tables, strict=True):
        queue = step.evidence.records.name
        if setup := step.columns_of("set-up"):
            setups[queue].append(_Member(step.builds, logs, setup[0], setup))
        if (total := step.total_column()) is not None:
            tests[queue].append(_Member(step.builds, logs, total, _test_columns(step)))

    groups = []
    for by_queue in (tests, setups):
        if len(by_queue) > 1:
            groups.append([member for members in by_queue.values() for member in members])
        groups += by_queue.values()
    return [group for group in groups if len(group) >= FEWEST_PEERS]


def _steady_steps(group: list[_Member]) -> None:
    steps_in: Counter[str] = Counter()
    for member in group:
        has_sample = ~np.isnan(member.logs[:, member.peer])
        steps_in.update(compress(member.builds, has_sample.tolist()))
    builds = in_build_order(build for build, steps in steps_in.items() if steps >= FEWEST_PEERS)
    if len(builds) < FEWEST_SAMPLES:
        return
    # The builds that few steps ran all go to one more row, which stays empty.
    row_of = {build: row for row, build in enumerate(builds)}
    rows = [[row_of.get(build, len(builds)) for build in member.builds] for member in group]
    peers = np.full((len(builds) + 1, len(group)), np.nan)
    for column, member in enumerate(group):
        peers[rows[column], column] = member.logs[:, member.peer]
    peers[-1] = np.nan

    (passing,) = _passing_slowness([peers])
    for member, own_rows in zip(group, rows, strict=True):
        _take_out(passing[own_rows], member.logs, member.columns)


def _steady_units(steps: Sequence[StepSeries], tables: list[Floats]) -> None:
    peers = {}
    for at, step in enumerate(steps):
        columns = step.finest_columns()
        if len(columns) >= FEWEST_PEERS:
            peers[at] = tables[at][:, columns]
    for at, passing in zip(peers, _passing_slowness(list(peers.values())), strict=True):
        _take_out(passing, tables[at], _test_columns(steps[at]))


def _test_columns(step: StepSeries) -> list[int]:
    return [column for column, series in enumerate(step.series) if series.kind != "set-up"]


def _passing_slowness(tables: list[Floats]) -> list[Floats]:
    """For each table of peers, its builds' slowness less the rises that lasted."""
    all_slowness = [_slowness(peers) for peers in tables]
    all_rises = lasting_rises([slowness[:, None] for slowness in all_slowness])
    return [_less_rises(slowness, rises.get(0, [])) for slowness, rises in zip(all_slowness, all_rises, strict=True)]


def _slowness(peers: Floats) -> Floats:
    """The usual times are measured twice, since a peer that ran only in slow builds first seems to be a long one."""
    slowness = medians((peers - medians(peers)).T)
    slowness = medians((peers - medians(peers - slowness[:, None])).T)
    return np.where(count_samples(peers.T) >= FEWEST_PEERS, slowness, np.nan)


def _less_rises(slowness: Floats, rises: list[Rise]) -> Floats:
    passing = slowness.copy()
    for rise in rises:
        if rise.samples_since >= FEWEST_SLOW_BUILDS:
            passing[rise.start :] -= rise.size
    return np.nan_to_num(passing - medians(passing[:, None]))


def _take_out(slowness: Floats, logs: Floats, columns: list[int]) -> None:
    """Each column loses the share of the slowness that leaves it steadiest, since some suffer more than others."""
    samples, rows = gaps_closed(logs[:, columns])
    own_steps = np.diff(samples, axis=0)
    shared_steps = np.diff(slowness[rows], axis=0)
    unsteadiness = np.nansum(np.abs(own_steps - _SHARES_TRIED[:, None, None] * shared_steps), axis=1)
    unsteadiness[_SHARES_TRIED == 1] *= 1 - _DOUBT_OF_A_SHARE
    logs[:, columns] -= _SHARES_TRIED[unsteadiness.argmin(axis=0)] * slowness[:, None]
