"""Lays each step's times out as a table, and takes out what a slow agent or a slow day did to many series at once.

A table has a row for each build, and a column for each thing that is timed. A build's *slowness* is how far the median
of some peers ran over their usual times. A lasting rise in it is left in the series, since that is a slowdown.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from shardplan.build.rises import FEWEST_SAMPLES, Floats, Rise, count_samples, gaps_closed, lasting_rises, medians
from shardplan.history import WHOLE_COMMAND, Evidence, FileTable, MeasuredBuild, in_build_order
from shardplan.model import MEDIANS, UNNUMBERED, Command

LEAST_ADDED_S = 10.0
"""A slowdown that adds less is not worth a search through commits. A file that never took this long gets no column."""
FEWEST_PEERS = 5
"""Among fewer series, one or two that changed would move the median."""
FEWEST_SLOW_BUILDS = 5
"""Series that rose together must stay up for this many builds, since a slow day looks the same until it ends."""
_FACTORS_TRIED = np.array([0.0, 0.5, 1.0, 1.5, 2.0, 3.0])  # A delay of some minutes is more of a short job.
_DOUBT_OF_A_FACTOR = 0.1  # Any factor but 1 must make a series this much steadier, or chance would choose among them.
_SHORTEST_S = 0.1  # A time may be 0, which has no logarithm.

WHOLE_STEP = "whole step"
SET_UP = "set-up"

Kind = Literal["file", "command", "step", "set-up"]


class Series(NamedTuple):
    name: str
    kind: Kind
    command: Command | None = None  # The command itself, or the one that runs the file.


@dataclass(frozen=True, eq=False)
class StepSeries:
    """The step's time holds its commands' times, and each of those holds its files'. Set-up is apart from them."""

    key: str
    jobs: int
    gpus: int  # Of each job.
    evidence: Evidence
    series: Sequence[Series]
    seconds: Floats  # A row for each of the evidence's builds, and a column for each series.

    @property
    def builds(self) -> list[str]:
        return self.evidence.builds

    def columns_of(self, kind: Kind) -> list[int]:
        return [column for column, series in enumerate(self.series) if series.kind == kind]

    def files_by_command(self) -> Mapping[Command | None, list[int]]:
        found = defaultdict(list)
        for column in self.columns_of("file"):
            found[self.series[column].command].append(column)
        return found

    def finest_columns(self) -> list[int]:
        """Those of the files, and of the commands that have none."""
        files = self.files_by_command()
        commands = [column for column in self.columns_of("command") if self.series[column].command not in files]
        return commands + self.columns_of("file")

    def test_columns(self) -> list[int]:
        return [column for column, series in enumerate(self.series) if series.kind != "set-up"]

    def total_column(self) -> int | None:
        """That of the step's time, or of its only command."""
        columns = self.columns_of("step") or self.columns_of("command")
        return columns[0] if columns else None


_Column = tuple[Series, Floats]


def series_of(key: str, evidence: Evidence, *, jobs: int, gpus: int) -> StepSeries:
    """It has no column for what has too few samples to be judged."""
    setup = _known([build.setup_s for build in evidence.measured])
    walls = _walls_at_the_latest_count(evidence.measured)
    timed_builds = max((len(times.whole) for times in evidence.times.values()), default=0)
    # A few logs that were imported beside a long table of jobs must not hide what the table shows.
    if evidence.is_from_walls or count_samples(walls) > 2 * timed_builds:
        columns = _of_walls(walls, setup, evidence.measured)
    else:
        columns = [*_of_tests(evidence), (Series(SET_UP, "set-up"), setup)]

    seconds = np.column_stack([samples for _, samples in columns])
    seconds[_builds_out_of_order(evidence.builds)] = np.nan
    judged = np.flatnonzero(count_samples(seconds) >= FEWEST_SAMPLES)
    series = [columns[column][0] for column in judged]
    return StepSeries(key, jobs, gpus, evidence, series, seconds[:, judged])


def _sum_of_commands(commands: Floats) -> Floats:
    """A command that a build did not time counts as it last ran. A build that timed under half the work has no sum."""
    has_sample = ~np.isnan(commands)
    # A gap before a command's first sample takes that sample.
    first_rows = has_sample.argmax(axis=0)
    own_rows = np.where(has_sample, np.arange(len(commands))[:, None], first_rows)
    latest_rows = np.maximum.accumulate(own_rows, axis=0)
    total = np.take_along_axis(commands, latest_rows, axis=0).sum(axis=1)
    return np.where(2 * np.nansum(commands, axis=1) >= total, total, np.nan)


def _of_tests(evidence: Evidence) -> list[_Column]:
    builds = len(evidence.builds)
    commands = []
    files: list[_Column] = []
    for command, times in evidence.times.items():
        if len(times.whole) + len(times.cut_off) < FEWEST_SAMPLES:
            continue
        seconds = np.full(builds, np.nan)
        seconds[list(times.whole)] = list(times.whole.values())
        for build in sorted(times.cut_off):
            _add_time_out(seconds, build, times.cut_off[build].get(WHOLE_COMMAND, 0.0))
        if times.whole:
            commands.append((Series(command.text, "command", command), seconds))
            files += _of_files(command, times.file_table, builds)
    if len(commands) < 2:
        return commands + files
    total = _sum_of_commands(np.column_stack([seconds for _, seconds in commands]))
    return [(Series(WHOLE_STEP, "step"), total), *commands, *files]


def _of_files(command: Command, table: FileTable, builds: int) -> Iterator[_Column]:
    seconds = np.full((builds, len(table.files)), np.nan)
    seconds[table.builds] = table.seconds
    for build in sorted(table.at_least):
        for file, at_least_s in table.at_least[build].items():
            if file in table.files:
                _add_time_out(seconds[:, table.files.index(file)], build, at_least_s)
    for column in np.flatnonzero((seconds >= LEAST_ADDED_S).any(axis=0)):
        yield Series(table.files[column], "file", command), seconds[:, column]


def _add_time_out(seconds: Floats, build: int, at_least_s: float) -> None:
    """A run that was cut off counts if it was already slow. A unit that now always times out would else go unseen."""
    if build and at_least_s > medians(seconds[:build, None])[0]:
        seconds[build] = np.fmax(seconds[build], at_least_s)


def _walls_at_the_latest_count(builds: Sequence[MeasuredBuild]) -> Floats:
    """Each shard pays set-up again, so walls at another count cannot be compared."""
    counts = [build.count for build in builds if build.total_s is not None]
    latest = counts[-1] if counts else None
    return _known([build.total_s if build.count == latest else None for build in builds])


def _of_walls(walls: Floats, setup: Floats, builds: Sequence[MeasuredBuild]) -> list[_Column]:
    """Walls hold set-up. It is a series of its own only where most builds show it, so that it can be taken out."""
    tests = walls - setup * [build.count for build in builds]
    if 2 * count_samples(tests) <= count_samples(walls):
        return [(Series(WHOLE_STEP, "step"), walls)]
    return [(Series(WHOLE_STEP, "step"), np.maximum(tests, 0)), (Series(SET_UP, "set-up"), setup)]


def _builds_out_of_order(builds: list[str]) -> list[int]:
    """Nothing tells when an import with no number ran, among builds that have one."""
    rows = [row for row, build in enumerate(builds) if build == MEDIANS or build.startswith(UNNUMBERED)]
    return rows if len(builds) - len(rows) >= FEWEST_SAMPLES else []


def _known(samples: list[float | None]) -> Floats:
    return np.array(samples, dtype=np.float64)


class _Member(NamedTuple):
    """One step's part in a group of peers from many steps."""

    builds: list[str]
    logs: Floats  # The step's whole table.
    peer: int  # The column that speaks for the step.
    columns: list[int]  # Those that the group's slowness is taken out of.


def steadied(steps: Sequence[StepSeries]) -> list[Floats]:
    """Each step's logarithms, less the slowness of the whole build, then of its queue, and then of its own units."""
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
            tests[queue].append(_Member(step.builds, logs, total, step.test_columns()))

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
        _take_out(passing, tables[at], steps[at].test_columns())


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
    """Each column loses the multiple of the slowness that leaves it steadiest, since some suffer more than others."""
    samples, rows = gaps_closed(logs[:, columns])
    own_steps = np.diff(samples, axis=0)
    common_steps = np.diff(slowness[rows], axis=0)
    unsteadiness = np.nansum(np.abs(own_steps - _FACTORS_TRIED[:, None, None] * common_steps), axis=1)
    unsteadiness[_FACTORS_TRIED == 1] *= 1 - _DOUBT_OF_A_FACTOR
    factors = _FACTORS_TRIED[unsteadiness.argmin(axis=0)]
    logs[:, columns] -= factors * slowness[:, None]
