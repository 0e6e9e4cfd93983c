"""Gathers what a lane's records say about a step as it is today."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from shardplan.history.agents import ALL_ALIKE, AgentSpread, spread_of
from shardplan.history.attempts import Attempts, attempts_in
from shardplan.history.build_summaries import BuildSummary, summaries_of
from shardplan.history.collecting import BuildRun
from shardplan.history.command_times import CommandTimes
from shardplan.history.known_cases import with_known_cases
from shardplan.history.lanes import Records
from shardplan.history.matching import Matcher
from shardplan.history.order import builds_of, is_of_unknown_origin
from shardplan.history.origins import origins_of
from shardplan.history.report_builds import with_reports_joined
from shardplan.history.shared_builds import files_not_all_timed, with_retries_marked
from shardplan.history.split_runs import SplitCommand, builds_missing_a_shard, joined_runs
from shardplan.history.walls import MeasuredBuild, measured_builds
from shardplan.model import Command, Job, Run, Step, command_name, file_of

# Only this many of the newest builds are used, so that a long history does not slow planning.
# The forecast gives older ones next to no weight.
MAX_BUILDS = 100


@dataclass(frozen=True)
class Evidence:
    records: Records
    builds: list[str]  # Oldest first.
    times: dict[Command, CommandTimes]
    setup: list[float]
    waits: list[float]
    matched: set[str] = field(default_factory=set)  # The recorded commands, files and tests that were used.
    agents: AgentSpread = ALL_ALIKE
    is_from_walls: bool = False  # Its one command was not timed, and has its jobs' walls as its times.
    gone_s: Sequence[float] = ()  # The times of the commands and files that went after the latest build.
    attempts: Attempts = field(default_factory=Attempts)
    summaries: Sequence[BuildSummary] = ()  # One for each of `builds`.
    measured: Sequence[MeasuredBuild] = ()

    @property
    def has_times(self) -> bool:
        return any(times.whole for times in self.times.values())


def gather(step: Step, lane: Records, *, as_they_ran: bool = False) -> Evidence:
    """Times are restated for one agent, unless `as_they_ran` is set."""
    builds, jobs = newest_builds(lane.jobs)
    position = {build: index for index, build in enumerate(builds)}
    jobs = with_known_cases(jobs)
    attempts = attempts_in(jobs)
    measured = measured_builds(jobs, step, with_jobs=False)
    agents = ALL_ALIKE if as_they_ran else spread_of(jobs)
    jobs = [agents.on_the_base_agent(job) for job in jobs]

    matcher = Matcher(step, _runs_by_command(jobs, position), origins_of(jobs, position))
    times = {command: matcher.times_of(command) for command in step.tests}
    _share_startup(times.values())
    waits = [job.wait_s for job in jobs if job.wait_s is not None]
    gone_s = matcher.gone_s(times.values())
    setup_commands = _setup_commands(step)
    setup = _setup_samples(setup_commands, jobs)
    summaries = summaries_of(builds, jobs, partial(_setup_samples, setup_commands))
    return Evidence(
        lane,
        builds,
        times,
        setup,
        waits,
        matcher.matched,
        agents,
        gone_s=gone_s,
        attempts=attempts,
        summaries=summaries,
        measured=measured,
    )


def gather_walls(jobs: Sequence[Job]) -> Evidence:
    """The evidence of a step that has no command here. It has only what the jobs say of each build as a whole."""
    builds, used = newest_builds(jobs)
    lane = Records(used[-1].queue if used else "", used)
    return Evidence(
        lane,
        builds,
        {},
        [],
        [],
        summaries=summaries_of(builds, used, setup_samples),
        measured=measured_builds(used, with_jobs=False),
    )


def newest_builds(jobs: Sequence[Job]) -> tuple[list[str], list[Job]]:
    """The builds that planning uses and their jobs, both oldest first."""
    jobs = with_retries_marked(with_reports_joined(jobs))
    # An import of unknown origin counts as old. Builds do not push it out, as it may alone give each test a time.
    imports = builds_of(filter(is_of_unknown_origin, jobs))
    builds = imports[-MAX_BUILDS:] + builds_of(jobs)[len(imports) :][-MAX_BUILDS:]
    position = {build: index for index, build in enumerate(builds)}
    used = [job for job in jobs if job.build in position]
    return builds, sorted(used, key=lambda job: position[job.build])


def setup_samples(jobs: list[Job], step: Step | None = None) -> list[float]:
    """One sample per job. A command that the step now calls set-up adds its recorded time."""
    return _setup_samples(_setup_commands(step) if step else set(), jobs)


def _setup_commands(step: Step) -> set[str]:
    return {command_name(command.text) for command in step.commands if command.role == "setup"}


def _setup_samples(setup_commands: set[str], jobs: list[Job]) -> list[float]:
    # A build that was fetched, and also imported from its logs, would otherwise count each job twice.
    fetched = {job.build for job in jobs if job.source == "buildkite" and job.setup_s is not None}

    samples = []
    for job in jobs:
        if job.setup_s is None or job.retried:
            continue
        if job.source == "log" and job.build in fetched:
            continue
        seconds = job.setup_s
        if setup_commands:
            seconds += sum(run.seconds or 0 for run in job.runs if command_name(run.command) in setup_commands)
        samples.append(seconds)
    return samples


def _runs_by_command(jobs: list[Job], position: dict[str, int]) -> dict[str, list[BuildRun]]:
    incomplete = builds_missing_a_shard(jobs)
    gaps = files_not_all_timed(jobs)
    found = defaultdict(list)
    for job, run in joined_runs(jobs):
        if job.retried:
            # An attempt that was replaced gives no samples. If it timed out, it still gives lower bounds.
            if run.state != "timed_out":
                continue
            run = replace(run, startup_s=None, tests={}, failed={}, skipped={})
        elif run.partial and job.build in incomplete:
            run = _with_files_unfinished(run, map(file_of, run.tests))
        elif files := gaps.get(SplitCommand(job.build, run.command, run.nth)):
            run = _with_files_unfinished(run, sorted(files))
        found[command_name(run.command)].append((position[job.build], run))
    return found


def _with_files_unfinished(run: Run, files: Iterable[str]) -> Run:
    return replace(run, failed=dict.fromkeys(files, 0.0) | run.failed)


def _share_startup(all_times: Iterable[CommandTimes]) -> None:
    """A command whose tests are known, but whose start-up is not, takes the median of the step's other commands."""
    known = []
    lacking = []
    for times in all_times:
        if times.startups:
            known.append(times.startup_s)
        elif times.tests:
            lacking.append(times)
    if known:
        median_s = median(known)
        for times in lacking:
            times.startups.append(max(median_s, times.startup_s))
