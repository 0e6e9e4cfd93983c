"""Brings the history up to date from Buildkite. What is stored is never downloaded again."""

import dataclasses
import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from shardplan.history.api.client import Unavailable
from shardplan.history.api.job_reader import DOWNLOADS_AT_ONCE, JobReader
from shardplan.history.builds import Exclusion
from shardplan.history.folder import HistoryFolder
from shardplan.history.formats.builds import ApiBuild, ApiJob, has_ended, record_of, step_key
from shardplan.history.job_files import MergeConflict
from shardplan.model import Job

_QUEUED_AHEAD = 2 * DOWNLOADS_AT_ONCE  # So that builds of one job each still download side by side.
_GIVE_UP_AFTER = 3  # Once this many logs have failed on every attempt, Buildkite is taken to be down.
_WORK_PER_WRITE = 10  # So that rewriting a large history takes a tenth of the time at most.
_SHORTEST_HIDDEN_TOKEN = 12  # A shorter token would match ordinary text.
_JOB = TypeAdapter(Job)


@dataclass(frozen=True)
class Wanted:
    builds: int = 20
    branches: Sequence[str] = ()
    steps: Sequence[str] = ()
    exclusions: Sequence[Exclusion] = ()


@dataclass
class Fetched:
    builds: int = 0
    new: int = 0
    known: int = 0
    keys: set[str] = field(default_factory=set)  # Of all the steps in these builds.
    failures: list[Unavailable] = field(default_factory=list)


class Fetcher:
    def __init__(self, reader: JobReader, store: HistoryFolder, on_progress: Callable[[int, int], None]) -> None:
        self.reader = reader
        self.api = reader.api
        self.store = store
        self.on_progress = on_progress
        self.result = Fetched()
        self._unsaved: list[Job] = []
        self._conflicts: dict[str, MergeConflict] = {}
        self._next_write = 0.0

    def fetch(self, wanted: Wanted) -> Fetched:
        stored = {job.job: job for job in self.store.outlines() if job.source == "buildkite"}
        self._conflicts = self.store.conflicts()
        for step, conflict in self._conflicts.items():
            if list(wanted.steps) == [step]:
                raise conflict
            self.reader.warn(f"a step is not fetched, because {conflict.with_hint()}")
        builds = self.api.builds(wanted.branches, wanted.builds)
        self.result.builds = len(builds)
        pool = ThreadPoolExecutor(DOWNLOADS_AT_ONCE)
        futures: list[Future[Job]] = []
        try:
            pending = [(build, self._new_jobs(build, wanted, stored)) for build in builds]
            total = sum(len(jobs) for _, jobs in pending)
            for build, jobs in pending:
                reports = self.reader.reports(build.number, [job for _, job in jobs])
                for record, job in jobs:
                    futures.append(pool.submit(self.reader.timed, record, job, reports[job.id]))
                self._take_until(futures, _QUEUED_AHEAD, total)
            self._take_until(futures, 0, total)
        except BaseException:
            # After Ctrl-C too, what has been downloaded is saved, so that the next run resumes.
            self.api.client.pace.stopped.set()
            for future in futures:
                if future.done() and not future.exception():
                    self._unsaved.append(future.result())
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self._save()
        return self.result

    def _new_jobs(self, build: ApiBuild, wanted: Wanted, stored: dict[str, Job]) -> list[tuple[Job, ApiJob]]:
        if any(rule.covers(record_of(build, ApiJob(), "")) for rule in wanted.exclusions):
            return []
        only_step = wanted.steps[0] if len(wanted.steps) == 1 else ""
        found = []
        for job in filter(has_ended, self.api.jobs(build, only_step)):
            key = step_key(job, self.reader.steps)
            self.result.keys.add(key)
            if key in self._conflicts or (wanted.steps and key not in wanted.steps):
                continue
            record = record_of(build, job, key)
            if job.id in stored:
                self.result.known += 1
                self._update(stored[job.id], record)
            else:
                stored[job.id] = record
                found.append((record, job))
        return found

    def _update(self, stored: Job, listed: Job) -> None:
        """A job may have been retried since it was stored, or have been stored without its commit and date."""
        updated = dataclasses.replace(
            stored,
            retried=stored.retried or listed.retried,
            commit=listed.commit or stored.commit,
            date=stored.date or listed.date,
        )
        if updated != stored:
            self._unsaved.append(dataclasses.replace(updated, runs=[]))

    def _take_until(self, futures: list[Future[Job]], left: int, total: int) -> None:
        """Takes finished downloads until at most `left` are under way."""
        while len(futures) > left:
            for future in wait(futures, return_when=FIRST_COMPLETED).done:
                futures.remove(future)
                self._take(future)
                self.on_progress(self.result.new + len(self.result.failures), total)

    def _take(self, future: Future[Job]) -> None:
        try:
            self._unsaved.append(future.result())
            self.result.new += 1
        except Unavailable as failure:
            self.result.failures.append(failure)
            if len(self.result.failures) >= _GIVE_UP_AFTER:
                raise
        if time.monotonic() >= self._next_write:
            self._save()

    def _save(self) -> None:
        started = time.monotonic()
        if self._unsaved:
            self.store.add(map(self._without_token, self._unsaved))
            self._unsaved = []
        self._next_write = time.monotonic() + (time.monotonic() - started) * _WORK_PER_WRITE

    def _without_token(self, job: Job) -> Job:
        """A command or a test's id may hold the token, and the history goes into git."""
        text = json.dumps(dataclasses.asdict(job))
        token = json.dumps(self.api.client.token)[1:-1]
        if len(token) < _SHORTEST_HIDDEN_TOKEN or token not in text:
            return job
        return _JOB.validate_json(text.replace(token, "[token]"))
