"""What the history holds for each step and lane, as it was recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.history.evidence import setup_samples
from shardplan.history.order import build_positions, builds_of
from shardplan.history.origins import contradicted, has_imports_and_builds, origins_of
from shardplan.history.unit_history import UnitHistory, unit_histories
from shardplan.model import FIXTURES_WERE_TIMED, Job
from shardplan.schema import did_you_mean


class VersionChange(NamedTuple):
    package: str
    build: str  # The first with the new version.
    old: str
    new: str


@dataclass(frozen=True)
class StepHistory:
    """One lane of one step."""

    key: str
    queue: str
    jobs: list[Job]  # Oldest first.
    units: list[UnitHistory]

    @property
    def builds(self) -> list[str]:
        return list(dict.fromkeys(job.build for job in self.jobs))

    @property
    def states(self) -> Counter[str]:
        return Counter("retried" if job.retried else job.state for job in self.jobs)

    @property
    def setup_s(self) -> list[float]:
        return setup_samples(self.jobs)

    @property
    def wall_s(self) -> list[float]:
        whole = [job for job in self.jobs if job.state == "passed" and not job.retried and not job.is_shared_retry]
        return [job.wall_s for job in whole if job.wall_s is not None]

    @property
    def wait_s(self) -> list[float]:
        return [job.wait_s for job in self.jobs if job.wait_s is not None]

    @property
    def startup_s(self) -> list[float]:
        runs = chain.from_iterable(job.runs for job in self.jobs if not job.retried)
        return [run.startup_s for run in runs if run.startup_s is not None]

    @property
    def fixtures_s(self) -> dict[str, list[float]]:
        """What each shared fixture took, each time that a job set it up."""
        found = defaultdict(list)
        for run in chain.from_iterable(job.runs for job in self.jobs if not job.retried):
            for name, seconds in (run.fixtures | run.fixtures_on_a_worker).items():
                if name != FIXTURES_WERE_TIMED:
                    found[name].append(seconds)
        return dict(found)

    @property
    def version_changes(self) -> list[VersionChange]:
        latest: dict[str, str] = {}
        changes = []
        for job in self.jobs:
            for package, version in job.versions.items():
                if package in latest and latest[package] != version:
                    changes.append(VersionChange(package, job.build, latest[package], version))
                latest[package] = version
        return changes


def inventory(jobs: Iterable[Job]) -> list[StepHistory]:
    """Every lane, in order of step and then of queue."""
    by_step: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        by_step[job.step].append(job)
    found = []
    for key in sorted(by_step):
        lanes = _by_queue(by_step[key])
        for queue in sorted(lanes):
            found.append(StepHistory(key, queue, lanes[queue], unit_histories(lanes[queue])))
    return found


def as_one_lane(jobs: Sequence[Job]) -> StepHistory:
    """The records of any steps and queues together."""
    position = {build: index for index, build in enumerate(builds_of(jobs))}
    oldest_first = sorted(jobs, key=lambda job: position[job.build])
    units = unit_histories(oldest_first)
    origins = origins_of(jobs, position)
    if has_imports_and_builds(origins):
        builds = list(position)
        for unit in units:
            samples = {position[build]: seconds for build, seconds in unit.by_build.items()}
            # A sample is replaced and not dropped, so that sums over a file's tests stay whole.
            for build, seconds in contradicted(samples, origins).items():
                unit.by_build[builds[build]] = seconds
    return StepHistory("", "", oldest_first, units)


def require_steps(keys: Iterable[str], jobs: Iterable[Job]) -> None:
    """Raises InputError, with the nearest key, for a step that has no record."""
    known = {job.step for job in jobs}
    for key in keys:
        if key not in known:
            raise InputError(f"the history has no step {key!r}", hint=did_you_mean(key, sorted(known - {""})))


def _by_queue(jobs: list[Job]) -> dict[str, list[Job]]:
    """One step's jobs, oldest first. A job that names no queue joins the step's queue, if it has only one."""
    queues = {job.queue for job in jobs if job.queue}
    default_queue = queues.pop() if len(queues) == 1 else ""
    position = build_positions(job.build for job in jobs)
    lanes = defaultdict(list)
    for job in sorted(jobs, key=lambda job: position[job.build]):
        lanes[job.queue or default_queue].append(job)
    return lanes
