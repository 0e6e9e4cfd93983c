"""Names that other packages still import. Each goes once its last user has moved."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from shardplan.history.builds import Exclusion, excluded_builds, in_build_order, tidied
from shardplan.history.folder import HistoryFolder
from shardplan.history.records import BUILDS_USED
from shardplan.history.times import CommandTimes
from shardplan.history.units import NameTimes, StepHistory
from shardplan.model import Job


class Store(HistoryFolder):
    @property
    def folder(self) -> Path:
        return self.path


def as_one_lane(jobs: Sequence[Job]) -> StepHistory:
    return StepHistory.of(jobs)


def asks_for_workers(text: str) -> bool:
    return CommandTimes(text).asks_for_workers


def kept_on_one_worker(text: str) -> str:
    return CommandTimes(text).kept_on_one_worker


def build_positions(builds: Iterable[str]) -> dict[str, int]:
    return {build: position for position, build in enumerate(in_build_order(builds))}


def newest_builds(jobs: Sequence[Job]) -> tuple[list[str], list[Job]]:
    builds = tidied(jobs, newest=BUILDS_USED)
    return builds.names, builds.jobs


def times_of_names(names: Sequence[str], history: StepHistory) -> tuple[NameTimes, str]:
    return history.times_of(names)


def without(jobs: Sequence[Job], exclusions: Sequence[Exclusion]) -> list[Job]:
    excluded = excluded_builds(jobs, exclusions)
    return [job for job in jobs if job.build not in excluded]
