"""What got slower, and stayed so. Each rise is blamed on a file, a command or a step, so no second counts twice."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from statistics import median, median_low
from typing import NamedTuple

import numpy as np

from shardplan.build.rises import FEWEST_SAMPLES, SMALLEST_RISE, Rise, lasting_rises, medians
from shardplan.build.series import (
    FEWEST_PEERS,
    FEWEST_SLOW_BUILDS,
    LEAST_ADDED_S,
    Kind,
    StepSeries,
    series_of,
    steadied,
)
from shardplan.history import ByBuild, Evidence, VersionChange, day_in, gather_walls
from shardplan.model import Job, Step, file_of

FEWEST_BUILDS = FEWEST_SAMPLES
"""A step needs this many builds with times before anything can be said of it."""
LEAST_RISE = math.log(1.15)
"""A smaller rise is not reported. It is about half of the 30% that must be found, which noise may make look smaller."""
FRACTION_THAT_MOVES = 0.75
"""Parts rose together if this fraction of them did. Two of three that rise are then still named."""
SAME_TIME_BUILDS = 4
"""Rises that start within this many builds of each other are taken to have one cause. Noise blurs each start."""
FRACTION_EXPLAINED = 0.6
"""A test is named if it holds this fraction of the added time. It is over a half, so two equal causes name none."""
_BUILDS_A_SIDE = 5  # Enough for a median to pass over two spikes, and few enough to read quickly.


@dataclass(frozen=True)
class Slowdown:
    """A lasting rise in one unit's time. No two slowdowns hold the same seconds, so they may be added up."""

    step: str  # Its key.
    unit: str  # A file, a command, "whole step" or "set-up".
    build: str  # The first slow one.
    before_s: float
    after_s: float  # Without what another slowdown within this unit accounts for.
    gpu_minutes: float  # This and the job-minutes are what it adds to each build.
    job_minutes: float
    lasted_builds: int  # The builds that have timed the unit since, with the first slow one.
    last_fast_build: str
    kind: Kind = "command"
    test: str = ""  # The one test, or new file, that explains most of it.
    date: str = ""  # Of the first slow build, as 2026-03-09. This and the commits are empty where they are not known.
    last_fast_commit: str = ""
    commit: str = ""  # Of the first slow build.
    version_changes: tuple[VersionChange, ...] = ()  # Of torch and vllm, between those two builds.

    @property
    def is_on_the_same_commit(self) -> bool:
        """The cause is then outside the repository. Either hash may be abbreviated."""
        shorter, longer = sorted((self.last_fast_commit, self.commit), key=len)
        return bool(shorter) and longer.startswith(shorter)

    @property
    def commit_range(self) -> str:
        """As `git log` takes it. It is empty unless both ends are known, and differ."""
        if self.last_fast_commit and self.commit and not self.is_on_the_same_commit:
            return f"{self.last_fast_commit[:12]}..{self.commit[:12]}"
        return ""


@dataclass(frozen=True)
class Slower:
    slowdowns: tuple[Slowdown, ...]  # The one that costs the most GPU time comes first, and then job time.
    judged_steps: tuple[str, ...]
    thin_steps: tuple[str, ...]  # These have under `FEWEST_BUILDS` builds with times, and so were not judged.


class _Blamed(NamedTuple):
    column: int
    rise: Rise
    before_s: float
    after_s: float  # Without what is blamed on its parts.

    @property
    def added_s(self) -> float:
        return self.after_s - self.before_s


def find_slowdowns(evidence: Mapping[Step, Evidence], others: Mapping[str, Sequence[Job]] | None = None) -> Slower:
    """Takes a planner's `evidence`. Give it all steps at once, since a slow day shows across steps.

    `others` has the past jobs, by key, of the steps that have no command here, such as an image build.
    """
    steps = [
        series_of(step.key, own, jobs=step.count * step.jobs_per_shard, gpus=step.gpus)
        for step, own in evidence.items()
    ]
    for key, jobs in (others or {}).items():
        steps.append(series_of(key, gather_walls(jobs), jobs=1, gpus=0))
    judged = [series for series in steps if series.series]
    thin = [series.key for series in steps if not series.series]

    found = []
    for series, rises in zip(judged, lasting_rises(steadied(judged)), strict=True):
        all_blamed = _blame(series, rises)
        for blamed in all_blamed:
            if not _may_be_a_slow_day(series, blamed.column, blamed.rise, judged):
                found.append(_slowdown(series, blamed, _culprit_of(series, blamed, all_blamed)))
    found.sort(key=lambda slowdown: (-slowdown.gpu_minutes, -slowdown.job_minutes))
    return Slower(tuple(found), tuple(series.key for series in judged), tuple(thin))


def _slowdown(step: StepSeries, blamed: _Blamed, test: str) -> Slowdown:
    series = step.series[blamed.column]
    measured = step.evidence.measured
    last_fast = blamed.rise.before[-1]
    first_slow = blamed.rise.start
    jobs = step.jobs if series.kind == "set-up" else 1
    return Slowdown(
        step=step.key,
        unit=series.name,
        build=step.builds[first_slow],
        before_s=blamed.before_s,
        after_s=blamed.after_s,
        gpu_minutes=blamed.added_s * jobs * step.gpus / 60,
        job_minutes=blamed.added_s * jobs / 60,
        lasted_builds=blamed.rise.samples_since,
        last_fast_build=step.builds[last_fast],
        kind=series.kind,
        test=test,
        date=measured[first_slow].date or day_in(step.builds[first_slow]),
        last_fast_commit=measured[last_fast].commit,
        commit=measured[first_slow].commit,
        version_changes=_version_changes(step, last_fast, first_slow),
    )


def _version_changes(step: StepSeries, last_fast: int, first_slow: int) -> tuple[VersionChange, ...]:
    """Only some sources show versions, so each is held against the latest earlier build that shows it."""
    latest: dict[str, str] = {}
    changes = []
    for row, build in enumerate(step.evidence.measured[: first_slow + 1]):
        for package, version in sorted(build.versions.items()):
            if row > last_fast and latest.get(package, version) != version:
                changes.append(VersionChange(package, step.builds[row], latest[package], version))
            latest[package] = version
    return tuple(changes)


def _blame(step: StepSeries, rises: Mapping[int, list[Rise]]) -> list[_Blamed]:
    """`rises` are by column."""
    if not rises:
        return []
    found = []
    files_by_command = step.files_by_command()
    commands = step.columns_of("command")
    for command in commands:
        files = files_by_command.get(step.series[command].command, [])
        of_files = [blamed for file in files for blamed in _alone(step, file, rises)]
        found += _with_their_whole(step, command, files, of_files, rises)
    for whole in step.columns_of("step"):
        found = _with_their_whole(step, whole, commands, found, rises)
    for setup in step.columns_of("set-up"):
        found += _alone(step, setup, rises)
    return found


def _alone(step: StepSeries, column: int, rises: Mapping[int, list[Rise]]) -> list[_Blamed]:
    measured = [_measured(step, column, rise) for rise in rises.get(column, [])]
    return list(filter(_is_worth_reporting, measured))


def _with_their_whole(
    step: StepSeries, column: int, parts: list[int], of_parts: list[_Blamed], rises: Mapping[int, list[Rise]]
) -> list[_Blamed]:
    """The slowdowns of a command or a step, with those of its parts that stand apart from them."""
    of_whole = []
    for rise in rises.get(column, []):
        common_rise = _common_rise(step, parts, rise)
        if common_rise is None:
            blamed = _less_parts(_measured(step, column, rise), of_parts)
            # A step is only the sum of its commands, but a command also has its start-up and its new files.
            has_time_of_its_own = not parts or step.series[column].kind == "command"
            is_reported = has_time_of_its_own and _is_worth_reporting(blamed)
        else:
            apart = [blamed for blamed in of_parts if not _is_part_of(blamed, rise, common_rise)]
            blamed = _less_parts(_measured(step, column, rise), apart)
            stands_for_parts = len(apart) < len(of_parts) and blamed.added_s >= LEAST_ADDED_S
            has_lasted = rise.samples_since >= FEWEST_SLOW_BUILDS
            is_reported = has_lasted and (stands_for_parts or _is_worth_reporting(blamed))
            of_parts = apart
        if is_reported:
            of_whole.append(blamed)
    return of_parts + of_whole


def _measured(step: StepSeries, column: int, rise: Rise) -> _Blamed:
    """The times are those that were recorded, with the slowness of their builds."""
    seconds = step.seconds[:, column]
    before_s = median(seconds[rise.before].tolist())
    after_s = median(seconds[rise.after].tolist())
    now_s = median(seconds[rise.now].tolist())
    return _Blamed(column, rise, before_s, min(after_s, now_s))


def _is_worth_reporting(blamed: _Blamed) -> bool:
    """The recorded times must show a rise too. A unit that stood still while its peers got faster has none."""
    is_large = blamed.rise.size >= LEAST_RISE and blamed.added_s >= LEAST_ADDED_S
    return is_large and _recorded_rise(blamed) >= SMALLEST_RISE


def _recorded_rise(blamed: _Blamed) -> float:
    if blamed.before_s <= 0:
        return math.inf
    return math.log(blamed.after_s / blamed.before_s)


def _common_rise(step: StepSeries, parts: list[int], rise: Rise) -> float | None:
    """How much the median part rose, if the parts rose together."""
    before = medians(step.seconds[np.ix_(rise.before, parts)])
    after = medians(step.seconds[np.ix_(rise.after, parts)])
    in_both = (before > 0) & (after > 0)
    sizes = np.log(after[in_both] / before[in_both])
    if len(sizes) < 2:
        return None
    common: float = median_low(sizes.tolist())
    if common < SMALLEST_RISE or np.mean(sizes >= common / 2) < FRACTION_THAT_MOVES:
        return None
    return common


def _is_part_of(blamed: _Blamed, rise: Rise, common_rise: float) -> bool:
    is_at_the_same_time = abs(blamed.rise.start - rise.start) <= SAME_TIME_BUILDS
    return is_at_the_same_time and blamed.rise.size < common_rise + LEAST_RISE


def _less_parts(whole: _Blamed, of_parts: Sequence[_Blamed]) -> _Blamed:
    """Takes off the parts' slowdowns that its medians saw, which are those between the middles of its periods."""
    rise = whole.rise
    first = rise.before[(len(rise.before) - 1) // 2]
    last = rise.after[len(rise.after) // 2]
    explained_s = sum(part.added_s for part in of_parts if first <= part.rise.start <= last)
    if not explained_s:
        return whole
    rest = whole._replace(after_s=max(whole.after_s - explained_s, whole.before_s))
    return rest._replace(rise=rise._replace(size=_recorded_rise(rest)))


def _may_be_a_slow_day(step: StepSeries, column: int, rise: Rise, all_steps: Sequence[StepSeries]) -> bool:
    """Whether a step's time or set-up rose only lately, and the rest of the build rose with it.

    This is for a build that has too few steps for their median to show its slowness.
    """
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
    return len(rose) > 1 and sum(rose) >= FRACTION_THAT_MOVES * len(rose)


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


def _culprit_of(step: StepSeries, blamed: _Blamed, others: Sequence[_Blamed]) -> str:
    """It is empty if there is none. `others` are the step's slowdowns, whose files are already named."""
    series = step.series[blamed.column]
    if series.command is None:
        return ""
    times = step.evidence.times[series.command]
    if series.kind == "file":
        # Asking a large history for its tests reads the step again.
        return _most_added(times.tests, blamed, file=series.name) if times.file_table.has_tests else ""
    named = {step.series[other.column].name for other in others}
    file = _most_added(times.files, blamed, passed_over=named)
    if not file:
        return ""
    return _most_added(times.tests, blamed, file=file) or file


def _most_added(by_build: ByBuild, blamed: _Blamed, *, file: str = "", passed_over: Set[str] = frozenset()) -> str:
    before = _usual_times(by_build, blamed.rise.before[-_BUILDS_A_SIDE:], file)
    after = _usual_times(by_build, blamed.rise.after[:_BUILDS_A_SIDE], file)
    if not before:
        return ""  # Those builds timed no test, so every test would seem new.
    gone_s = max((seconds for name, seconds in before.items() if name not in after), default=0.0)
    added = {}
    for name in after.keys() - passed_over:
        # A new name may be an old test under another name.
        added[name] = after[name] - before.get(name, gone_s)
    name = max(sorted(added), key=added.__getitem__, default="")
    return name if name and added[name] >= FRACTION_EXPLAINED * blamed.added_s else ""


def _usual_times(by_build: ByBuild, builds: list[int], file: str) -> dict[str, float]:
    """With a file, those of the tests within it."""
    samples = defaultdict(list)
    for build in builds:
        for name, seconds in by_build.get(build, {}).items():
            if not file or (name.startswith(file) and name != file and file_of(name) == file):
                samples[name].append(seconds)
    return {name: median(seconds) for name, seconds in samples.items()}
