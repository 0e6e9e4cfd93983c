"""Past builds by their jobs' walls and set-ups. This is the one definition of a measured wall."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from statistics import median
from typing import NamedTuple

from shardplan.history.builds import in_build_order, with_retries_marked
from shardplan.model import Job, Step, command_name

_MOST_SHARDS = 500  # Each is a column of a table, and an imported file can state any count.
_LATER_ROW = "row-"  # A table of jobs marks no retry. Its second row for one job gets an id that starts so.


class MeasuredShard(NamedTuple):
    """Whatever its record does not show is None."""

    wall_s: float | None = None  # Only a job that passed or timed out has one.
    state: str = "missing"
    setup_s: float | None = None
    commands_s: float | None = None  # The sum of its runs, which is all that a manifest shows.
    job: Job | None = None

    @property
    def passed(self) -> bool:
        return self.state == "passed"

    @property
    def timed_out(self) -> bool:
        return self.state == "timed out"


@dataclass(slots=True)
class MeasuredBuild:
    """Whatever the history does not show is empty."""

    name: str
    url: str = ""
    commit: str = ""
    date: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    is_own: bool = False  # Its jobs name their step. Other records serve every step, and time no job of this one.
    is_shared: bool = False  # Its shards shared work, so none need have run its planned units.
    shards: list[MeasuredShard] = field(default_factory=list)  # One for each job, whether or not it left a record.
    count: int = 1  # Of shards. In a matrix, each is a job for each combination, and the slowest stands for it.
    is_matrix: bool = False  # Its jobs name their combinations.
    count_is_stated: bool = False  # Otherwise its last shards may be missing.
    numbered: bool = True  # Its source says which job was which shard.
    has_wall: bool = False  # Some attempt's wall was recorded, however it ended.
    walls_s: list[float] = field(default_factory=list)  # As recorded, of every job that passed.
    retried_s: list[float] = field(default_factory=list)  # Of every attempt that a later one replaced.
    setups: list[float] = field(default_factory=list)

    @property
    def by_index(self) -> list[MeasuredShard]:
        """One for each of `count`."""
        return [_slowest(self.shards)] if self.count == 1 else self.shards[: self.count]

    @property
    def is_whole(self) -> bool:
        return all(shard.wall_s is not None for shard in self.shards)

    @property
    def worst_s(self) -> float | None:
        return _slowest(self.shards).wall_s

    @property
    def total_s(self) -> float | None:
        """The sum over its shards, if they are the step's own and all of them passed."""
        if not (self.is_own and self._all_passed):
            return None
        return sum(self.walls_s) if self.is_matrix else sum(shard.wall_s or 0.0 for shard in self.by_index)

    @property
    def setup_s(self) -> float | None:
        return median(self.setups) if self.setups else None

    def verdict(self, budget_s: float | None) -> str:
        """A build is "within" its budget only if every shard is known to be. One slow shard makes it "over"."""
        if not budget_s:
            return "n/a"
        if self.worst_s is not None and self.worst_s > budget_s:
            return "over"
        return "within" if self._all_passed else "n/a"

    @property
    def _all_passed(self) -> bool:
        return self.is_whole and all(shard.passed for shard in self.shards)


def measured_builds(jobs: Iterable[Job], step: Step | None = None, *, with_jobs: bool = True) -> list[MeasuredBuild]:
    """Oldest first. A result that is kept for long should be without its jobs, which hold every test's time."""
    by_build = defaultdict(list)
    for job in with_retries_marked(list(jobs)):
        by_build[job.build].append(job)
    setup_commands = _setup_commands(step)
    builds = []
    for name in in_build_order(by_build):
        build = MeasuredBuild(name, setups=_setups(by_build[name], setup_commands))
        _describe(build, by_build[name])
        _measure(build, by_build[name], with_jobs=with_jobs)
        builds.append(build)
    return builds


def setup_samples(jobs: Sequence[Job], step: Step | None = None) -> list[float]:
    """One sample per job. A command that the step now calls set-up adds its recorded time."""
    return _setups(jobs, _setup_commands(step))


def _setup_commands(step: Step | None) -> set[str]:
    commands = step.commands if step else []
    return {command_name(command.text) for command in commands if command.role == "setup"}


def _setups(jobs: Sequence[Job], setup_commands: set[str]) -> list[float]:
    # A build that was fetched, and also imported from its logs, would otherwise count each job twice.
    fetched = {job.build for job in jobs if job.source == "buildkite" and job.setup_s is not None}
    samples = []
    for job in jobs:
        if job.setup_s is None or job.retried or (job.source == "log" and job.build in fetched):
            continue
        seconds = job.setup_s
        for run in job.runs:
            if setup_commands and command_name(run.command) in setup_commands:
                seconds += run.seconds or 0
        samples.append(seconds)
    return samples


def _describe(build: MeasuredBuild, jobs: list[Job]) -> None:
    for job in jobs:
        if not build.url and not job.retried and job.url.startswith(("https://", "http://")):
            build.url = job.url
        # A log abbreviates the commit, and a build may run past midnight.
        if len(job.commit) > len(build.commit):
            build.commit = job.commit
        if job.date and (not build.date or job.date < build.date):
            build.date = job.date
        build.versions.update(job.versions)
        build.is_own |= bool(job.step)
        build.is_shared |= job.is_shared
        build.is_matrix |= bool(job.combination)


def _measure(build: MeasuredBuild, jobs: list[Job], *, with_jobs: bool) -> None:
    if build.is_own:
        jobs = [job for job in jobs if job.step]
    build.has_wall = any(job.wall_s is not None for job in jobs)
    final, replaced = _final_and_replaced(jobs)
    build.retried_s = [job.wall_s for job in replaced if job.wall_s is not None]

    by_index: dict[int, list[MeasuredShard]] = defaultdict(list)
    whole_jobs = _whole_jobs(final)
    named = {job.shard for job in whole_jobs if job.shard is not None}
    free_indexes = (index for index in count() if index not in named)
    for job in whole_jobs:
        shard = _shard_of(job, with_jobs=with_jobs)
        by_index[next(free_indexes) if job.shard is None else job.shard].append(shard)
        if shard.passed and job.wall_s is not None:
            build.walls_s.append(job.wall_s)

    stated = max((job.shards or 0 for job in final), default=0)
    build.count_is_stated = bool(stated)
    build.count = min(max(stated, max(named, default=0) + 1), _MOST_SHARDS)
    places = min(max(build.count, max(by_index, default=0) + 1), _MOST_SHARDS)
    build.shards = [_slowest(by_index[index]) for index in range(places)]
    build.numbered = places == 1 or all(job.shard is not None for job in whole_jobs)


def _final_and_replaced(jobs: list[Job]) -> tuple[list[Job], list[Job]]:
    """Of a table's several rows for one job, those that did not pass were replaced, unless they were the last."""
    listed_again = {job.shard for job in jobs if job.job.startswith(_LATER_ROW)}
    last_rows = {job.shard: job for job in sorted(jobs, key=lambda job: job.state == "passed")}
    final = []
    replaced = []
    for job in jobs:
        is_an_earlier_row = job.shard in listed_again and job.state != "passed" and job is not last_rows[job.shard]
        if job.retried or is_an_earlier_row:
            replaced.append(job)
        else:
            final.append(job)
    return final, replaced


def _whole_jobs(jobs: list[Job]) -> list[Job]:
    """The records that each stand for one job. The rest hold loose times, or repeat a job that was fetched."""
    if len(jobs) == 1:
        return jobs
    whole = []
    for job in jobs:
        if job.wall_s is not None or job.shard is not None or job.state != "passed":
            whole.append(job)
    if fetched := {job.shard for job in whole if job.source == "buildkite" and job.wall_s is not None}:
        return [job for job in whole if job.source == "buildkite" or job.shard not in {*fetched, None}]
    return whole


def _slowest(shards: list[MeasuredShard]) -> MeasuredShard:
    return max(shards, key=lambda shard: -1 if shard.wall_s is None else shard.wall_s, default=MeasuredShard())


def _shard_of(job: Job, *, with_jobs: bool) -> MeasuredShard:
    """Its wall is the one that was recorded, or else the sum of its parts if all of them are known."""
    state = job.state.replace("_", " ")
    if job.is_shared_retry:
        state += " on a retry"
    commands_s = _commands_s(job)
    wall_s = job.wall_s
    if wall_s is None and job.setup_s is not None and commands_s is not None:
        wall_s = job.setup_s + commands_s
    if state not in ("passed", "timed out"):
        wall_s = commands_s = None  # It stopped early, or ran only what others left, so its time shows nothing.
    return MeasuredShard(wall_s, state, job.setup_s, commands_s, job if with_jobs else None)


def _commands_s(job: Job) -> float | None:
    """A report names no command, and takes the sum of its tests."""
    total_s = 0.0
    for run in job.runs:
        if run.seconds is not None:
            total_s += run.seconds
        elif run.tests and not run.command:
            total_s += sum(run.tests.values())
        else:
            return None
    return total_s if job.runs else None
