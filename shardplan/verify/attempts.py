"""Puts together what each job left: Buildkite's word on it, its log, its claims record and its manifests."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shardplan.history import ClaimResult, ClaimsRecord, JobLog, Manifest, Section
from shardplan.model import Job, State

Recorded = Manifest | ClaimsRecord

# How the faults begin that say why a job has no store. A log has no other sign of that.
_NO_STORE = ("SHARDPLAN_SHARE is", "BUILDKITE_BUILD_ID is not set", "the job has no Python")


class KnownJob(NamedTuple):
    """A job that Buildkite lists, or whose log is at hand, with the manifests that are certainly its own."""

    job: Job  # It has an id only if Buildkite lists it.
    log: JobLog | None = None
    manifests: Sequence[Manifest] = ()


@dataclass(frozen=True, eq=False)
class CommandRun:
    """One job's sessions of one command, in the order in which they began."""

    sessions: Sequence[Manifest]

    @property
    def first(self) -> Manifest:
        return self.sessions[0]

    @cached_property
    def state(self) -> State:
        """A session's failures do not count if the same tests passed in later ones."""
        for at, session in enumerate(self.sessions):
            if session.state != "passed" and not _is_made_good(session, self.sessions[at + 1 :]):
                return session.state
        return "passed"


def _is_made_good(session: Manifest, later: Sequence[Manifest]) -> bool:
    failed = {name for name, result in session.tests.items() if result.outcome in ("failed", "crashed")}
    if not failed or session.exit_status is None:
        return False
    for other in later:
        failed -= {name for name, result in other.tests.items() if result.outcome == "passed"}
    return not failed


def command_runs(files: Iterable[Recorded]) -> list[CommandRun]:
    """Oldest first."""
    manifests = [file for file in files if isinstance(file, Manifest)]
    grouped: dict[object, list[Manifest]] = defaultdict(list)
    for manifest in sorted(manifests, key=lambda manifest: (manifest.session, manifest.began, manifest.run)):
        grouped[_run_key(manifest)].append(manifest)
    return sorted(map(CommandRun, grouped.values()), key=lambda run: run.first.began)


def _run_key(manifest: Manifest) -> object:
    if not manifest.names:
        return manifest.command_run
    # A job may call `shardplan exec` again, in a loop or after a failure. Each call is then a session of one run.
    return manifest.shard, manifest.job, manifest.retry, manifest.planned.command, manifest.plan


def is_shared(file: Recorded) -> bool:
    return isinstance(file, ClaimsRecord) or file.is_shared


def planner_of(file: Recorded) -> str:
    """Files that agree in this must have one plan. A step has one, and each command of `shardplan exec` its own."""
    return file.command if isinstance(file, Manifest) and file.names else ""


@dataclass(eq=False)
class Attempt:
    """One job. Any kind of evidence may be missing. Its commands go by their ids."""

    shard: int | None  # None for a log that does not show it.
    id: str = ""
    retry: int | None = None  # None where no retry count reached any of its commands.
    job: Job | None = None
    log: JobLog | None = None
    record: ClaimsRecord | None = None
    runs: dict[str, CommandRun] = field(default_factory=dict)
    claims_to_make: int = 0  # How many claims a job of its step makes if it reaches its end.
    replaced_by: "Attempt | None" = None

    @property
    def index(self) -> int:
        """Its shard, as a message names it."""
        return self.shard or 0

    @property
    def latest(self) -> "Attempt":
        """Itself, or the retry that replaced it. A unit is doubled if it ran in attempts that differ in this."""
        return self.replaced_by or self

    @property
    def is_listed(self) -> bool:
        """Whether Buildkite has said how it ended, and whether it was retried."""
        return bool(self.job and self.job.job)

    @property
    def was_retried(self) -> bool:
        return bool(self.job and self.job.retried)

    @property
    def sessions(self) -> list[Manifest]:
        return [session for run in self.runs.values() for session in run.sessions]

    @property
    def files(self) -> list[Recorded]:
        return [self.record, *self.sessions] if self.record else [*self.sessions]

    @property
    def began(self) -> float:
        """When the last of its files was begun."""
        return max((file.began for file in self.files), default=0.0)

    @property
    def has_only_manifests(self) -> bool:
        return bool(self.runs) and self.log is None and self.record is None

    @cached_property
    def claims(self) -> dict[str, ClaimResult]:
        """The log or the record may be cut short, so each claim is that of the one which knows more."""
        claims = dict(self.log.claims) if self.log else {}
        if self.record:
            for command, recorded in self.record.claims.items():
                logged = claims.get(command)
                if logged is None or logged.status is None or recorded.status is not None:
                    claims[command] = recorded
        return claims

    @cached_property
    def sections(self) -> dict[str, Section]:
        """The part of its log that each command took, for those that are shown to have run."""
        if self.log is None:
            return {}
        ran = [section for section in self.log.sections if section.ran]
        return {section.printed_id if self.log.claims else section.id: section for section in ran}

    def reached(self, command: str) -> bool:
        return command in self.claims or self.started(command)

    def passed_earlier(self, command: str) -> bool:
        """Whether it says that an attempt before it passed its part, which it therefore skipped."""
        return command in self.claims and self.claims[command].outcome == "passed"

    def started(self, command: str) -> bool:
        if command in self.claims:
            return self.claims[command].runs
        return command in self.runs or command in self.sections

    def finished(self, command: str) -> bool:
        """Whether a command that it started ran to its end, passing or not."""
        section = self.sections.get(command)
        if section and section.is_cut_short and not self._outlasts_its_log:
            return False
        claim = self.claims.get(command)
        if claim is None or claim.status is not None:
            return True
        # Under `-e`, a claimed command that fails never reports its end. Only the log tells that from a kill.
        return self.log is not None and self.log.job.state in ("passed", "failed")

    def printed_before_a_kill(self, command: str) -> set[str]:
        """The files and tests that its log shows under a claim, where the manifest is stale or was never printed."""
        run = self.runs.get(command)
        has_ended = run is not None and all(session.exit_status is not None for session in run.sessions)
        if has_ended or command not in self.claims or command not in self.sections:
            return set()
        return self.sections[command].printed

    @property
    def state(self) -> State:
        if self.job and (self.is_listed or (self.job.state != "passed" and not self._outlasts_its_log)):
            return self.job.state
        makes_claims = bool(self.record or self.claims)
        statuses = [claim.status for claim in self.claims.values() if claim.runs]
        if makes_claims and len(self.claims) >= self.claims_to_make and all(status == 0 for status in statuses):
            return "passed"
        for run in reversed(self.runs.values()):
            if run.state != "passed":
                return run.state
        # Claims cannot show whether their job failed or was killed.
        return "failed" if makes_claims else "passed"

    @property
    def is_green(self) -> bool:
        """Whether the job passed. Its log may show that although a session failed, since a script may allow that."""
        if self.job and self.job.state == "passed" and not self.claims:
            return True
        return self.state == "passed"

    @property
    def _outlasts_its_log(self) -> bool:
        """A log file that was saved early ends in mid-command, as does that of a job that was killed."""
        return bool(self.log and self.log.job.state == "canceled" and self.record and self.record.has_passed)

    @property
    def has_no_store(self) -> bool:
        if self.record:
            return not self.record.store
        return any(claim.fault.startswith(_NO_STORE) for claim in self.claims.values())

    def store_fault(self, command: str = "") -> str:
        """The first in one command, or in any if none is named."""
        faults = [claim.fault for id_, claim in self.claims.items() if command in ("", id_)]
        faults += [session.store_fault for session in self.sessions if command in ("", session.command)]
        return next(filter(None, faults), "").rstrip(".")

    @property
    def why_no_store(self) -> str:
        """A job that alone could run all that it reached never asked the store, and so gives no cause."""
        return self.store_fault() or "check SHARDPLAN_SHARE"


def attempts_in(jobs: Iterable[KnownJob], files: Iterable[Recorded]) -> list[Attempt]:
    """Each file that no job printed or uploaded goes to the job that it fits. With none, it shows a further job."""
    attempts = list(map(_attempt_of, jobs))
    of_shard: dict[int | None, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        of_shard[attempt.shard].append(attempt)

    placed = {session.run for attempt in attempts for session in attempt.sessions}
    loose = [file for file in files if isinstance(file, ClaimsRecord) or file.run not in placed]
    for group in in_order_of_starting(loose):
        first = group[0]
        fitting = [attempt for attempt in of_shard[first.shard] if _fits(first, attempt)]
        if not fitting:
            fitting = [Attempt(first.shard)]
            attempts += fitting
            of_shard[first.shard] += fitting
        same_job = [attempt for attempt in fitting if first.job and attempt.id == first.job]
        _add(group, (same_job or fitting)[-1])
    return attempts


def in_order_of_starting(files: Sequence[Recorded]) -> list[Sequence[Recorded]]:
    """Each claims record by itself, and the manifests of each run of a command together."""
    groups: list[Sequence[Recorded]] = [[file] for file in files if isinstance(file, ClaimsRecord)]
    groups += [run.sessions for run in command_runs(files)]
    return sorted(groups, key=lambda group: group[0].began)


def _attempt_of(known: KnownJob) -> Attempt:
    job = known.job
    attempt = Attempt(job.shard, job.job, job.shared_attempt, job, known.log)
    # If a job ran its script twice, the earlier runs are left over, and count as another attempt.
    latest = {run.first.command: run for run in command_runs(known.manifests)}
    for run in latest.values():
        _add(run.sessions, attempt)
    return attempt


def _retry_of(file: Recorded) -> int | None:
    """A command in a container may get none of the job's variables, and then says retry 0 in every attempt."""
    return file.retry if file.retry or file.job or file.build or is_shared(file) else None


def _fits(file: Recorded, attempt: Attempt) -> bool:
    retry = _retry_of(file)
    if file.job and attempt.id and file.job != attempt.id:
        return False
    if None not in (retry, attempt.retry) and retry != attempt.retry:
        return False
    if attempt.was_retried and not file.job and attempt.retry is None:
        return False  # Only its id or its retry count may have a file set aside with a job that was retried.
    if isinstance(file, ClaimsRecord):
        return attempt.record is None
    run = attempt.runs.get(file.command)
    return run is None or _run_key(run.first) == _run_key(file)


def _add(group: Sequence[Recorded], attempt: Attempt) -> None:
    first = group[0]
    attempt.id = attempt.id or first.job
    if attempt.retry is None:
        attempt.retry = _retry_of(first)
    if isinstance(first, ClaimsRecord):
        attempt.record = first
        return
    earlier = attempt.runs[first.command].sessions if first.command in attempt.runs else []
    (attempt.runs[first.command],) = command_runs([*earlier, *group])


def by_shard(attempts: Sequence[Attempt]) -> dict[int | None, list[Attempt]]:
    """Each shard's attempts, oldest first, and marked where a retry replaced them. One that left nothing is absent."""
    found = defaultdict(list)
    for attempt in sorted(attempts, key=_order):
        found[attempt.shard].append(attempt)
    for *earlier, last in found.values():
        for attempt in earlier:
            attempt.replaced_by = last if _was_replaced(attempt, last) else None
    with_evidence = {attempt.shard for attempt in attempts if attempt.log or attempt.files}
    return {shard: of_shard for shard, of_shard in found.items() if shard in with_evidence}


def _order(attempt: Attempt) -> tuple[int, bool, int, bool, float]:
    """With no retry count, a log that failed is taken to precede one that did not."""
    log_failed = attempt.log is not None and attempt.log.job.state != "passed"
    return attempt.index, not attempt.was_retried, attempt.retry or 0, not log_failed, attempt.began


def _was_replaced(attempt: Attempt, last: Attempt) -> bool:
    """Where neither Buildkite nor a retry count says so, a failure does."""
    if attempt.is_listed:
        return attempt.was_retried
    if not attempt.is_green:
        return True
    # Commands in a container get no retry count in any attempt, so a run of them that came later is a further job.
    has_a_container = any(_retry_of(session) is None for session in last.sessions)
    if attempt.retry is None and has_a_container and attempt.began > last.began:
        return False
    return (attempt.retry or 0) < (last.retry or 0)


def attempt_count(of_shard: Sequence[Attempt]) -> int:
    """A retry count shows the attempts that left nothing."""
    return max(len(of_shard), *((attempt.retry or 0) + 1 for attempt in of_shard))
