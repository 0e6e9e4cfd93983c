"""What a shard's log shows that it ran."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardplan.commands import RUNNER as PYTEST
from shardplan.commands import calls_in
from shardplan.config import StepSettings
from shardplan.history import ClaimResult, Log, Manifest, Span, job_with_log, sections
from shardplan.model import Command, Job, is_within_a_file
from shardplan.pipeline import Script
from shardplan.verify.unsplit_sessions import unsplit_sessions

# No test runner starts and ends this fast, so a call that took less was skipped.
_FASTEST_RUNNER_S = 0.05
_CALLS_EXEC = re.compile(r"\bshardplan\S*\s+exec\s")


@dataclass(frozen=True, eq=False)
class ShardLog:
    job: Job  # Its shard is the one that the job took itself for.
    script: Script | None
    ran: set[str]  # Command ids.
    cut_short: set[str]  # Of those, the ones whose runner never printed its closing line.
    tests: dict[str, set[str]]  # The test ids that were printed, by command id.
    printed_tests: dict[str, bool]  # For each id in the log, whether it was only ever skipped.
    unsplit: dict[str, int]  # How many sessions of a cut command left no manifest, by the command's text.
    manifests: Sequence[Manifest]
    claims: dict[str, ClaimResult] = field(default_factory=dict)  # By command id, where shards share work.
    printed_under: dict[str, set[str]] = field(default_factory=dict)  # The files and tests that follow each claim.
    hides_its_shard: bool = False  # It has no header and names no test, so the job's shard is only a guess.

    @property
    def manifest_runs(self) -> set[str]:
        return {manifest.run for manifest in self.manifests}

    @property
    def shard(self) -> int:
        """A job that is not parallel is shard 0."""
        return self.job.shard or 0

    @property
    def passed(self) -> bool:
        return self.job.state == "passed"

    @property
    def is_shared(self) -> bool:
        """Whether its step shares work. A job that failed in set-up shows that only in its script."""
        return self.job.is_shared or bool(self.script and self.script.shares and not self.ran)

    @property
    def test_commands(self) -> list[Command]:
        commands = self.script.commands if self.script else []
        return [command for command in commands if _is_meant_as_a_test(command)]


def calls_exec(command: Command) -> bool:
    return bool(_CALLS_EXEC.search(command.text))


def _is_meant_as_a_test(command: Command) -> bool:
    """Where its role is unclear, a guard or `shardplan exec` shows that its author takes it for a test."""
    if command.role == "unclear":
        return bool(command.guard) or calls_exec(command)
    return command.role == "test"


def read_shard_log(
    job: Job,
    log: Log,
    scripts: Sequence[Script],
    settings: StepSettings,
    source: str,
    manifests: Sequence[Manifest] = (),
) -> ShardLog:
    """`manifests` are those of the same job."""
    if log.markers and log.markers[0].shard is not None:
        job = replace(job, shard=log.markers[0].shard)
    elif manifests and job.shard is None:
        job = replace(job, shard=manifests[0].shard)
    is_nameless = job.shard is None and not (log.headers or log.sessions or log.claims.job or log.job)
    job, script, spans = job_with_log(job, log, scripts, settings)
    ran = {marker.id for marker in log.markers}
    if script and script.header:
        ran = _ran_in_a_named_job(job, log, script)
    cut_short = set()
    tests = {}
    for span in spans:
        if span.command is None:
            continue
        if _shows_a_run(span, span.command, job):
            ran.add(span.command.id)
        if any(session.is_open for session in span.sessions):
            cut_short.add(span.command.id)
        tests[span.command.id] = _test_ids(span)
    if script and not log.markers:
        ran.update(_commands_with_a_session(log, script))
    if script and not log.headers:
        ran.update(_quiet_commands_that_ran(log, spans))
    unsplit = unsplit_sessions(log, script, source)
    seen = ShardLog(job, script, ran, cut_short, tests, printed_tests(log), unsplit, manifests)
    if is_nameless and log.evidence.quiet_sessions and (job.shards or 1) > 1:
        seen = replace(seen, hides_its_shard=True)
    return _with_claims(seen, log)


def _with_claims(seen: ShardLog, log: Log) -> ShardLog:
    """A claim's lines name their command, so this needs no script."""
    cut_short = set(seen.cut_short)
    printed: dict[str, set[str]] = {}
    for command_id, claim in log.claims.by_command.items():
        sessions = log.sessions[claim.first_session : claim.end_session]
        printed[command_id] = {name for session in sessions for name in session.seconds}
        if any(session.is_open for session in sessions):
            cut_short.add(command_id)
    return replace(seen, cut_short=cut_short, claims=_claims_in(log), printed_under=printed)


def _claims_in(log: Log) -> dict[str, ClaimResult]:
    claims = {}
    for command_id, claim in log.claims.by_command.items():
        claims[command_id] = claim.result
        if claim.result.runs and log.first is not None:
            end = log.end_of_commands if claim.end is None else claim.end
            claims[command_id] = claim.result.model_copy(update={"seconds": round(max(end - claim.start, 0.0), 3)})
    return claims


def printed_tests(log: Log) -> dict[str, bool]:
    """Each test id that `pytest -v` printed, and whether it was only ever skipped."""
    tests: dict[str, bool] = {}
    for position, session in enumerate(log.sessions):
        for name in filter(is_within_a_file, session.seconds):
            tests[name] = name in log.evidence.skipped[position] and tests.get(name, True)
    return tests


def _ran_in_a_named_job(job: Job, log: Log, script: Script) -> set[str]:
    """No condition stands before its tests, so a job that passed has run those that print nothing to show it."""
    printed = {marker.id for marker in log.markers}
    has_numbered_headers = any(header.number for header in log.headers)
    ran = set()
    for command in script.commands:
        if command.guard and command.guard.marker:
            if command.guard.marker in printed:
                ran.add(command.id)
        elif command.guard and job.state == "passed" and not has_numbered_headers:
            ran.add(command.id)
    return ran


def _shows_a_run(span: Span, command: Command, job: Job) -> bool:
    """A header is no proof, since it is printed even where a guard then skips the command."""
    if span.sessions:
        return True
    if calls_in(command.text):
        return span.seconds is not None and span.seconds >= _FASTEST_RUNNER_S
    return span.seconds is not None or job.state == "passed"


def _test_ids(span: Span) -> set[str]:
    names: set[str] = set()
    for session in span.sessions:
        names.update(filter(is_within_a_file, session.seconds))
    return names


def _quiet_commands_that_ran(log: Log, spans: Sequence[Span]) -> set[str]:
    """With no header, as in a mirror's log, each `pytest -q` shows only by its closing line, so those are counted."""
    closings_left = log.evidence.quiet_sessions
    ran = set()
    for span in spans:
        if span.command is None or span.sessions:
            continue
        calls = sum(call.runner == PYTEST.name for call in calls_in(span.command.text))
        closings_left -= calls
        if calls and closings_left >= 0:
            ran.add(span.command.id)
    return ran


def _commands_with_a_session(log: Log, script: Script) -> set[str]:
    """A session under a command's header shows that it ran, even if its guard names another shard."""
    ran = set()
    for section in sections(log, log.headers, 0):
        commands = script.entries[section.header.number - 1].commands
        if section.sessions and len(commands) == 1:
            ran.add(commands[0].id)
    return ran
