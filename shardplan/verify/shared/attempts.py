"""Puts together what each job of a shared step left: its log, its claims record and its manifests."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from shardplan.history import ClaimResult, ClaimsRecord
from shardplan.model import State
from shardplan.verify.attempts import CommandRun, command_runs
from shardplan.verify.proofs import Proofs
from shardplan.verify.shard_log import ShardLog


@dataclass(eq=False)
class Attempt:
    """One job. Any of the three kinds of evidence may be missing."""

    shard: int
    retry: int
    job: str  # Its id, if any source gives it.
    log: ShardLog | None = None
    record: ClaimsRecord | None = None
    runs: dict[str, CommandRun] = field(default_factory=dict)  # By command id.
    was_retried: bool = False  # Buildkite says so.
    known_state: State | None = None  # Buildkite's word for how it ended.

    @property
    def shows_its_claims(self) -> bool:
        return self.log is not None or self.record is not None

    @cached_property
    def claims(self) -> dict[str, ClaimResult]:
        """By command id. The log or the record may be cut short, so each claim is that of the one which knows more."""
        claims = dict(self.log.claims) if self.log else {}
        if self.record:
            for command_id, recorded in self.record.claims.items():
                logged = claims.get(command_id)
                if logged is None or logged.status is None or recorded.status is not None:
                    claims[command_id] = recorded
        for command_id in self.runs:
            claims.setdefault(command_id, ClaimResult(outcome="claimed"))
        return claims

    def outcome_of(self, command_id: str) -> str:
        """It is empty for a command that the job never reached."""
        claim = self.claims.get(command_id)
        return claim.outcome if claim else ""

    def started(self, command_id: str) -> bool:
        return command_id in self.claims and self.claims[command_id].runs

    def printed_before_a_kill(self, command_id: str) -> set[str]:
        """The files and tests that its log shows, where the command's manifest is stale or was never printed."""
        run = self.runs.get(command_id)
        if self.log is None or (run and all(session.exit_status is not None for session in run.sessions)):
            return set()
        return self.log.printed_under.get(command_id, set())

    @property
    def began(self) -> float:
        if self.record:
            return self.record.began
        return min((run.first.began for run in self.runs.values()), default=0.0)

    def state(self, command_count: int) -> State:
        """`command_count` is how many test commands the step has."""
        if self.known_state:
            return self.known_state
        if self.log and not self.log.passed and not self.outlasts_its_log:
            return self.log.job.state
        if self.shows_its_claims and self._passed_all(command_count):
            return "passed"
        for run in self.runs.values():
            if run.state != "passed":
                return run.state
        # A record cannot show whether its job failed or was killed.
        return "failed" if self.shows_its_claims else "passed"

    @property
    def outlasts_its_log(self) -> bool:
        """A log file that was saved early ends in mid-command, as does that of a job that was killed."""
        if self.log is None or self.record is None:
            return False
        return self.record.has_passed and self.log.job.state == "canceled"

    def _passed_all(self, command_count: int) -> bool:
        statuses = [claim.status for claim in self.claims.values() if claim.runs]
        return len(self.claims) >= command_count and all(status == 0 for status in statuses)


def attempts_in(proofs: Proofs) -> list[Attempt]:
    """In no order. A log that names no shard is left out."""
    attempts = [_attempt_of(log) for log in proofs.logs if log.job.is_shared]
    for record in proofs.records.values():
        candidates = [attempt for attempt in attempts if attempt.record is None]
        _attempt_for(record.shard, record.retry, record.job, candidates, attempts).record = record
    for run in command_runs(proofs.manifests.values()):
        first = run.first
        candidates = [attempt for attempt in attempts if first.command not in attempt.runs]
        printed_it = [attempt for attempt in candidates if attempt.log and first.run in attempt.log.manifest_runs]
        attempt = _attempt_for(first.shard, first.retry, first.job, printed_it or candidates, attempts)
        attempt.runs[first.command] = run
    _add_what_buildkite_says(attempts, proofs)
    for log in proofs.logs:
        # `run --all` knows the shard of a job that failed before its first test.
        if log.job.shard is not None and not log.job.job and all(attempt.shard != log.shard for attempt in attempts):
            attempts.append(Attempt(log.shard, 0, "", log))
    return attempts


def _attempt_of(log: ShardLog) -> Attempt:
    job_id = log.job.job or next((manifest.job for manifest in log.manifests), "")
    return Attempt(log.shard, log.job.shared_attempt or 0, job_id, log)


def _attempt_for(shard: int, retry: int, job: str, candidates: Sequence[Attempt], attempts: list[Attempt]) -> Attempt:
    """The candidate that is this job. If none is, a new one is added to `attempts`."""
    alike = [attempt for attempt in candidates if (attempt.shard, attempt.retry) == (shard, retry)]
    fitting = [attempt for attempt in alike if attempt.job == job]
    fitting += [attempt for attempt in alike if not attempt.job or not job]
    if not fitting:
        attempts.append(Attempt(shard, retry, job))
        return attempts[-1]
    fitting[0].job = fitting[0].job or job
    return fitting[0]


def _add_what_buildkite_says(attempts: list[Attempt], proofs: Proofs) -> None:
    by_id = {attempt.job: attempt for attempt in attempts}
    logs = {log.job.job: log for log in proofs.logs}
    for job in proofs.jobs:
        shard = job.shard or 0
        attempt = by_id.get(job.job)
        retries = [other.retry for other in attempts if other.shard == shard]
        if attempt is None and not job.retried and (retries or job.job in logs):
            # The shard's last job never reached its first test.
            attempt = Attempt(shard, max(retries, default=-1) + 1, job.job)
            attempts.append(attempt)
        if attempt:
            attempt.log = attempt.log or logs.get(job.job)
            attempt.was_retried = job.retried
            attempt.known_state = job.state
