"""Names that other packages still import. Each goes once its last user has moved."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from shardplan.history.builds import Exclusion, excluded_builds, in_build_order, tidied
from shardplan.history.folder import HistoryFolder
from shardplan.history.formats import Imported, Importer
from shardplan.history.records import BUILDS_USED, History, load_history, read_path
from shardplan.history.times import CommandTimes
from shardplan.history.units import NameTimes, StepHistory, UnitHistory
from shardplan.model import Job, Step


class Store(HistoryFolder):
    @property
    def folder(self) -> Path:
        return self.path

    def keep(self, select: Callable[[list[Job]], list[Job]]) -> None:
        with self._locked():
            for stored in self.steps():
                if not stored.conflict():
                    stored.keep_only(select(stored.outlines()))


def as_one_lane(jobs: Sequence[Job]) -> StepHistory:
    return StepHistory.of(jobs)


def asks_for_workers(text: str) -> bool:
    return CommandTimes(text).asks_for_workers


def kept_on_one_worker(text: str) -> str:
    return CommandTimes(text).kept_on_one_worker


def build_positions(builds: Iterable[str]) -> dict[str, int]:
    return {build: position for position, build in enumerate(in_build_order(builds))}


def load_timings(paths: Sequence[Path], importer: Importer) -> list[Job]:
    return load_history(paths, importer).jobs


def newest_builds(jobs: Sequence[Job]) -> tuple[list[str], list[Job]]:
    builds = tidied(jobs, newest=BUILDS_USED)
    return builds.names, builds.jobs


def read_source(path: Path, importer: Importer) -> Imported:
    kind, records = read_path(path, importer)
    return Imported(
        kind, [job for record in records for job in ([record] if isinstance(record, Job) else record.jobs())]
    )


def recorded_names(history: StepHistory) -> list[str]:
    return history.names


def summed_by_file(units: list[UnitHistory]) -> list[UnitHistory]:
    return StepHistory("", "", [], units).by_file


def tests_seen_in_logs(steps: Iterable[Step], history: History) -> dict[str, list[str]]:
    return history.tests_seen_in_logs(steps)


def times_of_names(names: Sequence[str], history: StepHistory) -> tuple[NameTimes, str]:
    return history.times_of(names)


def without(jobs: Sequence[Job], exclusions: Sequence[Exclusion]) -> list[Job]:
    excluded = excluded_builds(jobs, exclusions)
    return [job for job in jobs if job.build not in excluded]
