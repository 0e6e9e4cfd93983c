"""Lays a step's evidence out as a table, with a row for each build and a column for each thing that is timed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from shardplan.build.insights.changes.columns import count_samples, gaps_filled, medians
from shardplan.build.insights.changes.rises import FEWEST_SAMPLES
from shardplan.history import WHOLE_COMMAND, BuildSummary, Evidence, FileTable
from shardplan.model import MEDIANS, UNNUMBERED, Command
from shardplan.plan import Floats

LEAST_ADDED_S = 10.0
"""A slowdown that adds less is not worth a search through commits. A file that never took this long gets no column."""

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

    def total_column(self) -> int | None:
        """That of the step's time, or of its only command."""
        columns = self.columns_of("step") or self.columns_of("command")
        return columns[0] if columns else None


_Column = tuple[Series, Floats]


def series_of(key: str, evidence: Evidence, *, jobs: int, gpus: int) -> StepSeries:
    """It has no column for what has too few samples to be judged."""
    setup = _known([summary.setup_s for summary in evidence.summaries])
    walls = _walls_at_the_latest_count(evidence.summaries)
    timed_builds = max((len(times.whole) for times in evidence.times.values()), default=0)
    # A few logs that were imported beside a long table of jobs must not hide what the table shows.
    if evidence.is_from_walls or _count(walls) > 2 * timed_builds:
        columns = _of_walls(walls, setup, evidence.summaries)
    else:
        columns = [*_of_tests(evidence), (Series(SET_UP, "set-up"), setup)]

    seconds = np.column_stack([samples for _, samples in columns])
    seconds[_builds_out_of_order(evidence.builds)] = np.nan
    judged = np.flatnonzero(count_samples(seconds) >= FEWEST_SAMPLES)
    return StepSeries(key, jobs, gpus, evidence, [columns[column][0] for column in judged], seconds[:, judged])


def sum_of_commands(commands: Floats) -> Floats:
    """A command that a build did not time counts as it last ran. A build that timed under half the work has no sum."""
    filled = gaps_filled(commands)
    total = filled.sum(axis=1)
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
    total = sum_of_commands(np.column_stack([seconds for _, seconds in commands]))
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


def _walls_at_the_latest_count(summaries: Sequence[BuildSummary]) -> Floats:
    """Each shard pays set-up again, so walls at another count cannot be compared."""
    counts = [summary.shards for summary in summaries if summary.walls_s is not None]
    return _known([summary.walls_s if [summary.shards] == counts[-1:] else None for summary in summaries])


def _of_walls(walls: Floats, setup: Floats, summaries: Sequence[BuildSummary]) -> list[_Column]:
    """Walls hold set-up. It is a series of its own only where most builds show it, so that it can be taken out."""
    tests = walls - setup * [summary.shards for summary in summaries]
    if 2 * _count(tests) <= _count(walls):
        return [(Series(WHOLE_STEP, "step"), walls)]
    return [(Series(WHOLE_STEP, "step"), np.maximum(tests, 0)), (Series(SET_UP, "set-up"), setup)]


def _builds_out_of_order(builds: list[str]) -> list[int]:
    """Nothing tells when an import with no number ran, among builds that have one."""
    rows = [row for row, build in enumerate(builds) if build == MEDIANS or build.startswith(UNNUMBERED)]
    return rows if len(builds) - len(rows) >= FEWEST_SAMPLES else []


def _known(samples: list[float | None]) -> Floats:
    return np.array(samples, dtype=np.float64)


def _count(samples: Floats) -> int:
    return int(np.count_nonzero(~np.isnan(samples)))
