"""Names that other packages still import. Each goes once its last user has moved."""

from collections.abc import Sequence
from pathlib import Path

from shardplan.history.builds import Exclusion, excluded_builds
from shardplan.history.folder import HistoryFolder
from shardplan.model import Job


class Store(HistoryFolder):
    @property
    def folder(self) -> Path:
        return self.path


def without(jobs: Sequence[Job], exclusions: Sequence[Exclusion]) -> list[Job]:
    excluded = excluded_builds(jobs, exclusions)
    return [job for job in jobs if job.build not in excluded]
