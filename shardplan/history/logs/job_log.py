"""All that one job's log shows, for the history and for the audit: which commands ran, and how long each took."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardplan.commands import calls_in, has_foreign_flags, picks_by_index
from shardplan.config import Settings
from shardplan.history.logs.manifests import ClaimResult, Manifest
from shardplan.history.logs.parsing import day_at
from shardplan.history.logs.scan import Opener, ScannedLog
from shardplan.history.logs.scripts import fitting_script, scripts_of_log
from shardplan.history.logs.sections import Section, find_sections, likeliest_shard, marker_of
from shardplan.model import Command, Job, Run, State, Step, is_within_a_file
from shardplan.pipeline import Script

_STOPPED = ("canceled", "timed_out")
# No test runner starts and ends this fast, so a call that took less was skipped.
_FASTEST_RUNNER_S = 0.05


@dataclass(frozen=True, eq=False)
class JobLog:
    job: Job  # With its runs and set-up, as the log alone shows them.
    script: Script | None  # The one that the job ran, if any fits its log.
    sections: list[Section]
    manifests: list[Manifest]  # All that it printed.
    claims: dict[str, ClaimResult]  # By the id that was printed. Commands that it left to others are here too.
    printed_tests: dict[str, bool]  # Each test id in the log, and whether it was only ever skipped.
    hides_its_shard: bool  # It announces no command and names no test, so the job's shard is only a guess.


def read_job_log(
    log: ScannedLog, job: Job, steps: Sequence[Step], settings: Settings, scripts: Sequence[Script] | None = None
) -> JobLog:
    """`job` is what is known besides the log. `scripts` are what it may have run, where Buildkite has told that."""
    if scripts is None:
        scripts = scripts_of_log(log, job.step, steps, settings)
    script = fitting_script(log, scripts, settings.for_step(job.step))
    is_nameless = job.shard is None and not (log.opener or log.sessions or log.named_job)
    job = _placed(job, log, script)

    sections = find_sections(log, script, job.shard)
    _note_what_ran(sections, job, log, script)
    job = replace(job, runs=_runs(job, sections, script, log))
    if log.first is not None and log.last is not None:
        if job.wall_s is None:
            job = replace(job, wall_s=_rounded(log.last - log.first))
        job = replace(job, setup_s=_setup_s(job, sections, log.last))
        for section in sections:
            if claim := log.claims.get(section.printed_id):
                claim.seconds = _rounded(section.seconds or 0)

    hides_its_shard = is_nameless and log.quiet_sessions > 0 and (job.shards or 1) > 1
    return JobLog(job, script, sections, log.manifests, log.claims, printed_tests(log), hides_its_shard)


def printed_tests(log: ScannedLog) -> dict[str, bool]:
    tests: dict[str, bool] = {}
    for session in log.sessions:
        for name in filter(is_within_a_file, session.seconds):
            tests[name] = name in session.skipped and tests.get(name, True)
    return tests


def _placed(job: Job, log: ScannedLog, script: Script | None) -> Job:
    """The job with its shard, count, commit and date."""
    shard = job.shard if log.shard is None else log.shard
    if shard is None and script and not script.shares and log.opener < Opener.MARKER:
        shard = likeliest_shard(log, script)
    if log.shared_job:
        job = replace(job, shards=job.shards or log.shared_job.shards, shared_attempt=log.shared_job.retry)
    shards = job.shards
    if not shards and script:
        shards = script.count
    if not shards and log.named_job:
        shards = log.named_job.shards
    # A mirror prints its step's size, so a manifest knows better.
    gpus = log.manifests[0].gpus if log.manifests else log.gpus
    return replace(
        job,
        shard=shard,
        shards=shards,
        gpus=gpus or job.gpus,
        combination=log.combination or job.combination,
        commit=job.commit or log.commit,
        date=job.date or day_at(log.first),
    )


def _note_what_ran(sections: list[Section], job: Job, log: ScannedLog, script: Script | None) -> None:
    """A header is no evidence, since it is printed even where a guard then skips the command."""
    # No condition stands before a named job's tests, so one that passed has run those that print nothing to show it.
    is_named_job = script is not None and script.header is not None
    passed_its_whole_script = is_named_job and job.state == "passed" and not log.headers
    # With no line to announce it, each `pytest -q` shows only by its closing line, so those are counted.
    closings_left = 0 if log.opener else log.quiet_sessions
    for section in sections:
        command = section.command
        if section.printed_id or section.sessions:
            section.ran = True
        elif command is None:
            continue
        elif calls := calls_in(command.text):
            closings_left -= len(calls)
            section.ran = closings_left >= 0 or (section.seconds or 0) >= _FASTEST_RUNNER_S
        else:
            section.ran = section.seconds is not None or job.state == "passed"
        if passed_its_whole_script and command and command.guard and not marker_of(command):
            section.ran = True


def _runs(job: Job, sections: list[Section], script: Script | None, log: ScannedLog) -> list[Run]:
    some_section_failed = any(map(_shows_failure, sections))
    runs = []
    unnamed = 0
    for section in sections:
        state = _state(section, job.state, script, some_section_failed=some_section_failed)
        if state != "passed" and section.start is None:
            continue  # It may never have started.
        if section.command:
            command = section.command
            run = Run(command.text, command.nth, state, partial=_is_partial(command, job))
        else:
            unnamed += 1
            run = Run("", unnamed, state)
        if log.first is not None:
            run = _with_times(run, section)
            _add_tables(run, section, log)
        runs.append(run)
    return runs


def _shows_failure(section: Section) -> bool:
    return bool(section.status) or section.has_failures or section.is_cut_short


def _state(section: Section, job_state: State, script: Script | None, *, some_section_failed: bool) -> State:
    if section.is_last and job_state in _STOPPED:
        return job_state
    if section.status is not None:
        return "failed" if section.status or section.has_failures else "passed"
    if section.has_failures or (section.is_cut_short and job_state != "passed"):
        return job_state if section.command is None and section.sessions[-1].is_open else "failed"
    if job_state == "passed" or (script and script.stops_at_failure and not section.is_last):
        return "passed"
    # The job went on after failures, so only a clean session, and a cause elsewhere, clear this command.
    has_cause_elsewhere = some_section_failed or job_state != "failed"
    return "passed" if section.sessions and has_cause_elsewhere else "failed"


def _is_partial(command: Command, job: Job) -> bool:
    """Whether other shards ran the rest of the command."""
    if command.foreign_flags or picks_by_index(command.text):
        return True
    if job.is_shared:
        return bool(command.plan_reference)  # Its manifests, if it leaves any, may yet show that it ran whole.
    if command.guard:
        return len(command.guard.shards) > 1 and bool(command.plan_reference)
    # A script that runs on every shard may read the index where we cannot see it.
    may_pick_its_own = not calls_in(command.text) or has_foreign_flags(command.text)
    return (job.shards or 1) > 1 and may_pick_its_own


def _with_times(run: Run, section: Section) -> Run:
    for session in section.sessions:
        for name, taken in session.seconds.items():
            if name == session.running and run.state == "timed_out":
                times = run.cut_off
            elif not session.passed(name):
                times = run.failed
            else:
                times = run.skipped if name in session.skipped else run.tests
            times[name] = _rounded(times.get(name, 0.0) + taken)
    if section.seconds is None:
        return run
    seconds = _rounded(section.seconds)
    startup_s = None
    if section.shows_startup and seconds and len(section.sessions) == 1 and section.sessions[0].seconds:
        startup_s = _rounded(seconds - sum(section.sessions[0].seconds.values()))
    return replace(run, seconds=seconds, startup_s=startup_s)


def _add_tables(run: Run, section: Section, log: ScannedLog) -> None:
    """Under xdist or -q, the lines give no test a time. A `--durations` table that lists them all does."""
    if run.tests or run.skipped or run.state != "passed":
        return
    if section.start is None or section.end is None:
        return
    tables = [table for time, table in log.tables if section.start < time <= section.end]
    if not all(table.is_complete for table in tables):
        return
    for table in tables:
        skipped = table.skipped
        for test, seconds in table.seconds.items():
            times = run.skipped if test in skipped else run.tests
            times[test] = _rounded(times.get(test, 0.0) + seconds)


def _setup_s(job: Job, sections: list[Section], log_end: float) -> float | None:
    """The job less its test commands, if the time of every one is known."""
    # A shard that found nothing left to claim is likely to be the one with the slowest set-up.
    came_too_late = job.is_shared and job.state == "passed"
    if not job.runs and not came_too_late:
        return None
    if job.wall_s is None or any(run.seconds is None for run in job.runs):
        return None
    # A command that has no run may be the one that failed, after taking any part of the time.
    lacks_a_run = len(job.runs) < len(sections)
    if job.state != "passed" and lacks_a_run and not any(map(_shows_failure, sections)):
        return None
    grace_s = 0.0
    if job.state in _STOPPED:
        if sections[-1].status is not None:
            return None  # It was stopped between its tests, so some of its set-up may be missing.
        # After a cancellation comes the grace period, which a passing job does not pay.
        grace_s = log_end - max(section.end or 0 for section in sections)
    tests_s = sum(run.seconds or 0 for run in job.runs)
    return _rounded(job.wall_s - grace_s - tests_s)


def _rounded(seconds: float) -> float:
    """To the millisecond, as stamps are, and never negative."""
    return round(max(seconds, 0.0), 3)
