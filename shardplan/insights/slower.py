"""What got slower, and stayed so."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Literal

from shardplan.history.evidence import Evidence
from shardplan.history.inventory import VersionChange
from shardplan.model.step import Step

FEWEST_BUILDS = 8
"""A step needs this many builds with times before anything can be said of it."""
_FEWEST_SLOW_BUILDS = 3
_LEAST_RATIO = 1.15
_LEAST_ADDED_S = 10.0

Kind = Literal["file", "command", "step", "set-up"]


@dataclass(frozen=True)
class Slowdown:
    """A lasting rise in one unit's time. No two slowdowns hold the same seconds, so they may be added up."""

    step: str  # Its key.
    unit: str  # A file, a command, "whole step" or "set-up".
    build: str  # The first slow one.
    before_s: float
    after_s: float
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
    def commit_range(self) -> str:
        """As `git log` takes it. It is empty unless both ends are known."""
        if self.last_fast_commit and self.commit:
            return f"{self.last_fast_commit[:12]}..{self.commit[:12]}"
        return ""


@dataclass(frozen=True)
class Slower:
    slowdowns: tuple[Slowdown, ...]  # The one that costs the most GPU-minutes comes first.
    judged_steps: tuple[str, ...]
    thin_steps: tuple[str, ...]  # These have under `FEWEST_BUILDS` builds with times, and so were not judged.


def find_slowdowns(evidence: Mapping[Step, Evidence]) -> Slower:
    """Takes a planner's `evidence`. Give it all steps at once, since a slow day shows across steps."""
    found: list[Slowdown] = []
    judged = []
    thin = []
    for step, own in evidence.items():
        if any(len(times.whole) >= FEWEST_BUILDS for times in own.times.values()):
            judged.append(step.key)
            found += _of_commands(step, own)
        else:
            thin.append(step.key)
    found.sort(key=lambda slowdown: -slowdown.gpu_minutes)
    return Slower(tuple(found), tuple(judged), tuple(thin))


def _of_commands(step: Step, evidence: Evidence) -> Iterator[Slowdown]:
    """Finds the first build from which every sample is well above the median of those before."""
    for command, times in evidence.times.items():
        builds = sorted(times.whole)
        seconds = [times.whole[build] for build in builds]
        for start in range(FEWEST_BUILDS - _FEWEST_SLOW_BUILDS, len(builds) - _FEWEST_SLOW_BUILDS + 1):
            before_s = median(seconds[:start])
            if min(seconds[start:]) < max(before_s * _LEAST_RATIO, before_s + _LEAST_ADDED_S):
                continue
            after_s = median(seconds[start:])
            yield Slowdown(
                step=step.key,
                unit=command.text,
                build=evidence.builds[builds[start]],
                before_s=before_s,
                after_s=after_s,
                gpu_minutes=(after_s - before_s) * step.gpus / 60,
                lasted_builds=len(builds) - start,
                last_fast_build=evidence.builds[builds[start - 1]],
            )
            break
