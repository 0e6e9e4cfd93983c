"""A history that reads each step from the store when it is needed, since a large store does not fit in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache

from shardplan.history.exclusions import Exclusion, without
from shardplan.history.lanes import History
from shardplan.history.merging import merged
from shardplan.history.store_text import MergeConflict
from shardplan.history.stored_step import StoredStep
from shardplan.model import Job

# These many steps stay in memory: a step, its mirror, and the records that name no step.
_STEPS_KEPT = 3

Record = Job | StoredStep  # A job from a file that was imported, or all of a step's jobs in a store.


class StoredHistory(History):
    def __init__(self, records: Sequence[Record], exclusions: Sequence[Exclusion], warn: Callable[[str], None]) -> None:
        """A later record of a job adds to an earlier one."""
        super().__init__([])
        self._records = records
        self._exclusions = exclusions
        self._warn = warn
        self._records_by_step: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            self._records_by_step[record.step].append(record)
        self._recent_jobs = lru_cache(_STEPS_KEPT)(self._read_jobs)
        self._recent_outlines = lru_cache(_STEPS_KEPT)(self._read_outlines)

    @cached_property
    def jobs(self) -> list[Job]:
        return without(self._read(self._records, StoredStep.jobs), self._exclusions)

    def jobs_of(self, key: str) -> list[Job]:
        return self._recent_jobs(key) if key in self._records_by_step else []

    def outlines_of(self, key: str) -> list[Job]:
        return self._recent_outlines(key) if key in self._records_by_step else []

    def _read_jobs(self, key: str) -> list[Job]:
        jobs = self._read(self._records_by_step[key], StoredStep.jobs)
        return [job for job in jobs if job.build not in self._excluded_builds]

    def _read_outlines(self, key: str) -> list[Job]:
        jobs = self._read(self._records_by_step[key], StoredStep.outlines)
        return [job for job in jobs if job.build not in self._excluded_builds]

    @cached_property
    def _excluded_builds(self) -> set[str]:
        """One step's record of a build's branch or environment leaves that build out of every step."""
        builds: set[str] = set()
        if not self._exclusions:
            return builds
        for records in self._records_by_step.values():
            jobs = self._read(records, StoredStep.outlines)
            kept = without(jobs, self._exclusions)
            builds |= {job.build for job in jobs} - {job.build for job in kept}
        return builds

    def _read(self, records: Iterable[Record], read_step: Callable[[StoredStep], list[Job]]) -> list[Job]:
        jobs = []
        for record in records:
            if isinstance(record, Job):
                jobs.append(record)
                continue
            try:
                jobs += read_step(record)
            except MergeConflict as conflict:
                if record.step not in self.conflicts:
                    self._warn(f"a step's history is left out, because {conflict.with_hint()}")
                self.conflicts[record.step] = conflict
        return merged(jobs)
