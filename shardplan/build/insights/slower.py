"""What got slower, and stayed so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardplan.build.insights.changes.blame import Blamed, blame
from shardplan.build.insights.changes.culprit import culprit_of
from shardplan.build.insights.changes.rises import FEWEST_SAMPLES, lasting_rises
from shardplan.build.insights.changes.series import Kind, StepSeries, series_of
from shardplan.build.insights.changes.slow_builds import steadied
from shardplan.build.insights.changes.small_builds import may_be_a_slow_day
from shardplan.history import Evidence, VersionChange, day_in, gather_walls
from shardplan.model import Job, Step

FEWEST_BUILDS = FEWEST_SAMPLES
"""A step needs this many builds with times before anything can be said of it."""


@dataclass(frozen=True)
class Slowdown:
    """A lasting rise in one unit's time. No two slowdowns hold the same seconds, so they may be added up."""

    step: str  # Its key.
    unit: str  # A file, a command, "whole step" or "set-up".
    build: str  # The first slow one.
    before_s: float
    after_s: float  # Without what another slowdown within this unit accounts for.
    gpu_minutes: float  # What it adds to each build.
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
    slowdowns: tuple[Slowdown, ...]  # The one that costs the most GPU-minutes comes first.
    judged_steps: tuple[str, ...]
    thin_steps: tuple[str, ...]  # These have under `FEWEST_BUILDS` builds with times, and so were not judged.


def find_slowdowns(evidence: Mapping[Step, Evidence], others: Mapping[str, Sequence[Job]] | None = None) -> Slower:
    """Takes a planner's `evidence`. Give it all steps at once, since a slow day shows across steps.

    `others` has the past jobs, by key, of the steps that have no command here, such as an image build.
    """
    steps = [series_of(step.key, own, jobs=step.count, gpus=step.gpus) for step, own in evidence.items()]
    for key, jobs in (others or {}).items():
        steps.append(series_of(key, gather_walls(jobs), jobs=1, gpus=0))
    judged = [series for series in steps if series.series]
    thin = [series.key for series in steps if not series.series]

    found = []
    for series, rises in zip(judged, lasting_rises(steadied(judged)), strict=True):
        all_blamed = blame(series, rises)
        for blamed in all_blamed:
            if not may_be_a_slow_day(series, blamed.column, blamed.rise, judged):
                found.append(_slowdown(series, blamed, culprit_of(series, blamed, all_blamed)))
    # Steps that use no GPU all cost 0, and are ranked by their seconds.
    found.sort(key=lambda slowdown: (-slowdown.gpu_minutes, slowdown.before_s - slowdown.after_s))
    return Slower(tuple(found), tuple(series.key for series in judged), tuple(thin))


def _slowdown(step: StepSeries, blamed: Blamed, test: str) -> Slowdown:
    series = step.series[blamed.column]
    summaries = step.evidence.summaries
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
        lasted_builds=blamed.rise.samples_since,
        last_fast_build=step.builds[last_fast],
        kind=series.kind,
        test=test,
        date=summaries[first_slow].date or day_in(step.builds[first_slow]),
        last_fast_commit=summaries[last_fast].commit,
        commit=summaries[first_slow].commit,
        version_changes=_version_changes(step, last_fast, first_slow),
    )


def _version_changes(step: StepSeries, last_fast: int, first_slow: int) -> tuple[VersionChange, ...]:
    """Only some sources show versions, so each is held against the latest earlier build that shows it."""
    latest: dict[str, str] = {}
    changes = []
    for row, summary in enumerate(step.evidence.summaries[: first_slow + 1]):
        for package, version in sorted(summary.versions.items()):
            if row > last_fast and latest.get(package, version) != version:
                changes.append(VersionChange(package, step.builds[row], latest[package], version))
            latest[package] = version
    return tuple(changes)
