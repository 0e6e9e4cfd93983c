"""Turns a scanned log into a job's record: each command's run, and the set-up that is left over."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shardplan.commands import calls_in, has_foreign_flags, picks_by_index
from shardplan.config import StepSettings
from shardplan.history.logs.log import Log, PrintedTable
from shardplan.history.logs.log_script import fitting_script
from shardplan.history.logs.log_spans import Span, find_shard, find_spans
from shardplan.history.logs.parsing import day_at
from shardplan.model import Command, Job, Run, State
from shardplan.pipeline import Script

_STOPPED = ("canceled", "timed_out")


class LoggedJob(NamedTuple):
    job: Job
    script: Script | None  # The one that the job ran, if any fits its log.
    spans: list[Span]


def state_of(log: Log) -> State:
    """How the job ended, for a log that comes with no word from Buildkite's API."""
    if log.state:
        return log.state
    if log.claims.job:
        return _state_of_a_shared_job(log)
    if log.sessions and log.sessions[-1].is_open:
        return "canceled"
    if log.headers and log.headers[-1].number < log.headers[-1].total:
        return "canceled"
    if log.sessions and log.sessions[-1].failures:
        return "failed"
    return "passed"


def _state_of_a_shared_job(log: Log) -> State:
    last = log.claims.latest
    if last and last.result.runs and last.result.status is None:
        # Under `-e`, a command that fails prints no end.
        sessions = log.sessions[last.first_session :]
        return "failed" if sessions and sessions[-1].failures else "canceled"
    if any(claim.result.status for claim in log.claims.by_command.values()):
        return "failed"
    return "passed"


def job_with_log(job: Job, log: Log, scripts: Sequence[Script], settings: StepSettings) -> LoggedJob:
    """The job with what its log adds: its runs and set-up, and its shard and wall where those were unknown."""
    script = fitting_script(log, scripts, settings)
    if shared := log.claims.job:
        job = replace(job, shards=job.shards or shared.shards, shared_attempt=shared.retry)
    if job.shard is None:
        job = replace(job, shard=find_shard(log, script))
    if not job.shards:
        job = replace(job, shards=script.count if script else None)
    if log.job and not job.shards:
        job = replace(job, shards=log.job.shards)
    job = replace(job, commit=job.commit or log.commit, date=job.date or day_at(log.first))
    spans = find_spans(log, script, job.shard)
    job = replace(job, runs=_runs(job, spans, script, log))
    if log.first is not None and log.last is not None:
        if job.wall_s is None:
            job = replace(job, wall_s=_rounded(log.last - log.first))
        job = replace(job, setup_s=_setup_s(job, spans, log.last))
    return LoggedJob(job, script, spans)


def _runs(job: Job, spans: list[Span], script: Script | None, log: Log) -> list[Run]:
    some_span_failed = any(map(_shows_failure, spans))
    runs = []
    unnamed = 0
    for span in spans:
        state = _state(span, job.state, script, some_span_failed=some_span_failed)
        if state != "passed" and span.start is None:
            continue  # It may never have started.
        if span.command:
            run = Run(span.command.text, span.command.nth, state, partial=_is_partial(span.command, job))
        else:
            unnamed += 1
            run = Run("", unnamed, state)
        if log.first is not None:
            run = _with_tables(_with_times(run, span), span, log.tables)
        runs.append(run)
    return runs


def _shows_failure(span: Span) -> bool:
    return bool(span.status) or any(session.failures or session.is_open for session in span.sessions)


def _state(span: Span, job_state: State, script: Script | None, *, some_span_failed: bool) -> State:
    if span.is_last and job_state in _STOPPED:
        return job_state
    has_failures = any(session.failures for session in span.sessions)
    if span.status is not None:
        return "failed" if span.status or has_failures else "passed"
    was_cut_short = job_state != "passed" and any(session.is_open for session in span.sessions)
    if has_failures or was_cut_short:
        if span.command is None and span.sessions[-1].is_open:
            return job_state
        return "failed"
    if job_state == "passed":
        return "passed"
    if script and script.stops_at_failure and not span.is_last:
        return "passed"
    # The job went on after failures, so only a clean session, and a cause elsewhere, clear this command.
    has_cause_elsewhere = some_span_failed or job_state != "failed"
    return "passed" if span.sessions and has_cause_elsewhere else "failed"


def _with_times(run: Run, span: Span) -> Run:
    passed: dict[str, float] = {}
    failed: dict[str, float] = {}
    cut_off: dict[str, float] = {}
    skipped: dict[str, float] = {}
    for session in span.sessions:
        for name, taken in session.seconds.items():
            if name == session.running and run.state == "timed_out":
                outcome = cut_off
            elif name in session.skipped and session.passed(name):
                outcome = skipped
            elif session.passed(name):
                outcome = passed
            else:
                outcome = failed
            outcome[name] = _rounded(outcome.get(name, 0.0) + taken)
    seconds = None if span.seconds is None else _rounded(span.seconds)
    startup_s = _startup_s(span, seconds)
    run = replace(run, tests=passed, failed=failed, cut_off=cut_off, skipped=skipped)
    return replace(run, seconds=seconds, startup_s=startup_s)


def _with_tables(run: Run, span: Span, tables: Sequence[PrintedTable]) -> Run:
    """Under xdist or -q, the lines give no test a time. A `--durations` table that lists them all does."""
    if run.tests or run.skipped or run.state != "passed" or span.start is None or span.end is None:
        return run
    own = [table.durations for table in tables if span.start < table.time <= span.end]
    if not all(table.is_complete for table in own):
        return run
    for table in own:
        skipped = table.skipped
        for test, seconds in table.seconds.items():
            outcome = run.skipped if test in skipped else run.tests
            outcome[test] = _rounded(outcome.get(test, 0.0) + seconds)
    return run


def _startup_s(span: Span, seconds: float | None) -> float | None:
    """The command less its tests."""
    if not span.shows_startup or not seconds or len(span.sessions) != 1:
        return None
    tests = span.sessions[0].seconds
    return _rounded(seconds - sum(tests.values())) if tests else None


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


def _setup_s(job: Job, spans: list[Span], log_end: float) -> float | None:
    """The job less its test commands, if the time of every one is known."""
    # A shard that found nothing left to claim is likely to be the one with the slowest set-up.
    came_too_late = job.is_shared and job.state == "passed"
    if job.wall_s is None or not (job.runs or came_too_late) or any(run.seconds is None for run in job.runs):
        return None
    # A command that has no run may be the one that failed, after taking any part of the time.
    if job.state != "passed" and len(job.runs) < len(spans) and not any(map(_shows_failure, spans)):
        return None
    grace_s = 0.0
    if job.state in _STOPPED:
        if spans[-1].status is not None:
            return None  # It was stopped between its tests, so some of its set-up may be missing.
        # After a cancellation comes the grace period, which a passing job does not pay.
        grace_s = log_end - max(span.end or 0 for span in spans)
    return _rounded(job.wall_s - grace_s - sum(run.seconds or 0 for run in job.runs))


def _rounded(seconds: float) -> float:
    """To the millisecond, as stamps are, and never negative."""
    return round(max(seconds, 0.0), 3)
