"""Turns a scanned log into a job's record: each command's run, and the set-up that is left over."""

import re
from collections.abc import Sequence

from shardplan.config import StepSettings
from shardplan.dialects.job_script import Script, read_script
from shardplan.ingest.log import Log
from shardplan.ingest.log_spans import Span, find_shard, find_spans, fitting_script
from shardplan.model.command import Command
from shardplan.model.job import Job, Run, State
from shardplan.runners import calls_in
from shardplan.safety.dependence import picks_by_index


def echoed_script(log: Log, count: int | None, settings: StepSettings) -> Script:
    script = read_script(log.script, count, settings)
    # Output that came within the same millisecond looks like more of the script.
    while not log.headers and script.entries and all(c.role == "unclear" for c in script.entries[-1].commands):
        script.entries.pop()
    return script


def state_of(log: Log) -> State:
    """For a log that comes with no word from Buildkite."""
    if log.state:
        return log.state
    if log.sessions and log.sessions[-1].is_open:
        return "canceled"
    stops_early = log.headers and log.headers[-1].number < log.headers[-1].total
    return "canceled" if stops_early else "failed" if log.sessions and log.sessions[-1].failures else "passed"


def fill_from_log(job: Job, log: Log, scripts: Sequence[Script], settings: StepSettings) -> Script | None:
    """Sets the job's runs and set-up. Returns the one of `scripts` that the job ran, if any."""
    script = fitting_script(log, scripts, settings)
    job.shard = find_shard(log, script) if job.shard is None else job.shard
    job.shards = job.shards or (script.count if script else None)
    spans = find_spans(log, script, job.shard)
    is_timed = log.first is not None and log.last is not None
    failures = [span for span in spans if _shows_failure(span)]
    unnamed = 0
    for span in spans:
        state = _state(span, job.state, script, failed_elsewhere=bool(failures) and span not in failures)
        if state != "passed" and span.start is None:
            continue  # it may never have started
        unnamed += span.command is None
        job.runs.append(_run(span, state, job, unnamed, is_timed))
    if log.first is not None and log.last is not None:
        job.wall_s = round(log.last - log.first, 3) if job.wall_s is None else job.wall_s
        job.setup_s = _setup_s(job, spans, log.last)
    return script


def _shows_failure(span: Span) -> bool:
    return any(session.failures or session.is_open for session in span.sessions)


def _state(span: Span, job_state: State, script: Script | None, *, failed_elsewhere: bool) -> State:
    if span.is_last and job_state in ("canceled", "timed_out"):
        return job_state
    if any(session.failures or (session.is_open and job_state != "passed") for session in span.sessions):
        return job_state if span.sessions[-1].is_open and not span.command else "failed"
    if job_state == "passed" or (script and script.stops_at_failure and not span.is_last):
        return "passed"
    # The job went on after failures, so only a clean session, and a cause elsewhere, clear this command.
    cause_elsewhere = failed_elsewhere or job_state != "failed"
    return "passed" if span.sessions and cause_elsewhere else "failed"


def _run(span: Span, state: State, job: Job, unnamed: int, is_timed: bool) -> Run:
    command = span.command
    run = (
        Run(command.text, command.nth, state, partial=_is_partial(command, job)) if command else Run("", unnamed, state)
    )
    if not is_timed:
        return run
    if span.start is not None and span.end is not None:
        run.seconds = round(max(span.end - span.start, 0.0), 3)
    for session in span.sessions:
        for name, seconds in session.seconds.items():
            was_cut = name == session.running and state == "timed_out"
            outcome = run.cut_off if was_cut else run.tests if session.passed(name) else run.failed
            outcome[name] = round(outcome.get(name, 0.0) + seconds, 3)
    in_tests = sum(sum(session.seconds.values()) for session in span.sessions)
    if span.shows_startup and run.seconds and len(span.sessions) == 1 and span.sessions[0].seconds:
        run.startup_s = round(max(run.seconds - in_tests, 0.0), 3)
    return run


def _is_partial(command: Command, job: Job) -> bool:
    if (
        (command.guard and len(command.guard.shards) > 1 and command.plan_reference)
        or command.foreign_flags
        or picks_by_index(command.text)
    ):
        return True
    picks_its_own = not calls_in(command.text) or re.search(r"--(shard-id|splits)\b", command.text)
    return (job.shards or 1) > 1 and not command.guard and bool(picks_its_own)


def _setup_s(job: Job, spans: list[Span], log_end: float) -> float | None:
    """All that is not a test command, if every test command's time is known."""
    if job.wall_s is None or not job.runs or any(run.seconds is None for run in job.runs):
        return None
    if job.state != "passed" and len(job.runs) < len(spans) and not any(map(_shows_failure, spans)):
        return None
    # After a cancellation comes the grace period, which a passing job does not pay.
    grace = log_end - max(span.end or 0 for span in spans) if job.state in ("canceled", "timed_out") else 0.0
    return round(max(job.wall_s - grace - sum(run.seconds or 0 for run in job.runs), 0.0), 3)
