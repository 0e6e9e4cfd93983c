"""The table that an audit judges: one step's run in one build, as its shards' attempts and the commands due of them.

A step that shares no work is the case in which only a command's owners may run it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from shardplan.commands import calls_in, picks_by_index
from shardplan.history import MOST_SHARDS, ClaimsRecord, JobLog, Manifest, SharedCommand
from shardplan.model import Command, PlannedCommand
from shardplan.verify.attempts import Attempt, KnownJob, Recorded, attempt_count, attempts_in, by_shard, is_shared
from shardplan.verify.results import AuditCode

_CALLS_EXEC = re.compile(r"\bshardplan\S*\s+exec\s")


@dataclass
class Evidence:
    """All that was found of one step in one build."""

    jobs: list[KnownJob] = field(default_factory=list)
    files: dict[object, Recorded] = field(default_factory=dict)  # Each once, although a log repeats them.
    count: int | None = None  # Of shards, as Buildkite ran it.
    never_ran: str = ""  # Why no job of the step started, if Buildkite says so.
    combinations: list[str] = field(default_factory=list)  # Those of a matrix that Buildkite had to run.
    left_out: int = 0  # The number of files that an earlier run left.

    @property
    def logs(self) -> list[JobLog]:
        return [known.log for known in self.jobs if known.log]

    @property
    def is_empty(self) -> bool:
        return not self.files and not self.logs

    @property
    def is_shared(self) -> bool:
        return any(map(is_shared, self.files.values())) or any(map(is_of_a_shared_step, self.logs))

    def add_job(self, known: KnownJob) -> None:
        self.jobs.append(known)
        for manifest in known.manifests:
            self.add_file(manifest)

    def add_file(self, file: Recorded) -> None:
        if isinstance(file, Manifest):
            self.files.setdefault(file.run, file)
            return
        other = self.files.get(file.identity)
        if not isinstance(other, ClaimsRecord) or other.events < file.events:
            self.files[file.identity] = file


def is_of_a_shared_step(log: JobLog) -> bool:
    """A job that failed in set-up shows that only in its script."""
    has_run_a_test = any(section.ran for section in log.sections)
    return log.job.is_shared or bool(log.script and log.script.shares and not has_run_a_test)


def tests_in(log: JobLog) -> list[Command]:
    """Where a command's role is unclear, a guard or `shardplan exec` shows that its author takes it for a test."""
    tests = []
    for command in log.script.commands if log.script else ():
        if command.role == "test" or (command.role == "unclear" and (command.guard or _calls_exec(command))):
            tests.append(command)
    return tests


def _calls_exec(command: Command) -> bool:
    return bool(_CALLS_EXEC.search(command.text))


@dataclass(frozen=True, eq=False)
class Due:
    """A test command that the step had to run."""

    id: str
    text: str
    owners: Sequence[int]
    may_run: Sequence[int]
    is_claimed: bool = False
    leaves_manifests: bool = False
    is_one_claim: bool = False  # A claims record says that it is not cut.
    written: Command | None = None  # As a log's script has it.

    @property
    def is_split(self) -> bool:
        """Whether its line shows that each shard runs only a part of it."""
        command = self.written
        if command is None or self.is_claimed:
            return False
        if command.plan_reference and len(self.owners) > 1:
            return True
        return bool(command.foreign_flags or picks_by_index(command.text) or _calls_exec(command))


class StepRun:
    def __init__(self, evidence: Evidence) -> None:
        self.is_shared = evidence.is_shared
        attempts = attempts_in(evidence.jobs, evidence.files.values())
        if not self.is_shared:
            # A retry repeats just what its shard owns. Only with claims may an earlier attempt have doubled a unit.
            kept = by_shard([attempt for attempt in attempts if not attempt.was_retried])
            attempts = [attempt for attempt in chain(*kept.values()) if not attempt.replaced_by]
        self.logs = [attempt.log for attempt in attempts if attempt.log]
        self.stated_counts = _stated_counts(attempts, evidence.count)
        # The highest that any source gives, so that no shard goes unlooked for. It is 0 with no evidence.
        least = max(_guarded_shards(self.logs), default=0) + 1 if attempts else 0
        self.count = min(max([least, *self.stated_counts]), MOST_SHARDS)
        self.commands = _without_calls_of_exec(self._commands(attempts), attempts, self.logs)

        claims_to_make = sum(command.is_claimed for command in self.commands)
        for attempt in attempts:
            attempt.claims_to_make = claims_to_make
            if self.count == 1:
                attempt.shard = attempt.index
        self.by_shard = by_shard(attempts)  # Logs that name no shard are under None.
        self.attempts = list(chain(*self.by_shard.values()))
        self.current = [attempt for attempt in self.attempts if not attempt.replaced_by]
        self.states = self._states()

    def deciding(self, command: Due) -> list[Attempt]:
        """The attempts whose word counts on a command. A retry that stopped before it undoes nothing."""
        found = []
        for attempt in self.current:
            deciding = attempt
            if not attempt.is_green:
                for other in self.by_shard[attempt.shard]:
                    if other.latest is attempt and other.reached(command.id):
                        deciding = other
            found.append(deciding)
        return found

    def has_stopped(self, shard: int | None) -> bool:
        """Whether its last job failed or was killed."""
        if shard in self.by_shard:
            return not self.by_shard[shard][-1].is_green
        return self.shows_a_failure(shard)

    def shows_a_failure(self, shard: int | None) -> bool:
        """It may be one that the job allowed."""
        return self.states.get(shard, "missing") not in ("passed", "missing")

    def code_for_what_is_left(self, shards: Iterable[int | None]) -> AuditCode:
        """`shards` are those that might yet have run it."""
        return "not-reached" if any(map(self.has_stopped, shards)) else "missing-test"

    def _commands(self, attempts: Sequence[Attempt]) -> list[Due]:
        """Each is as the source that knows most of it has it: a plan, then a script, then a claim's line."""
        every_shard = range(self.count)
        found: dict[str, Due] = {}
        for due in _planned(attempts, every_shard):
            found.setdefault(due.id, due)
        for command in self._written():
            owners = command.guard.shards if command.guard else every_shard
            if command.guard and command.is_claimed:
                id_ = command.guard.marker or command.id
                is_cut = bool(command.plan_reference)
                found.setdefault(id_, Due(id_, command.text, owners, every_shard, True, leaves_manifests=is_cut))
            elif command.id not in found or not found[command.id].leaves_manifests:
                found[command.id] = Due(command.id, command.text, owners, owners, written=command)
        for log in self.logs:
            for id_ in log.claims:
                found.setdefault(id_, Due(id_, f"the command {id_}", (), every_shard, is_claimed=True))
        return list(found.values())

    def _written(self) -> list[Command]:
        if not self.is_shared:
            return [command for log in self.logs for command in tests_in(log)]
        # A log with no claim may fit the script of a step that has changed since.
        scripts = [log.script for log in self.logs if log.script and log.claims]
        return [command for script in scripts for command in script.commands if command.is_claimed]

    def _states(self) -> dict[int | None, str]:
        """That of each shard's last job. A log that names no shard may stand for one that left nothing else."""
        states: dict[int | None, str] = dict.fromkeys(range(self.count), "missing")
        for shard, of_shard in self.by_shard.items():
            states[shard] = of_shard[-1].state
        missing = [shard for shard, state in states.items() if state == "missing"]
        unnamed = self.by_shard.get(None, [])
        if self.is_shared:
            # Such a job failed in its set-up. But it may be one that a retry replaced.
            unseen = sum(attempt_count(of_shard) - len(of_shard) for of_shard in self.by_shard.values())
            stand_ins = [attempt for attempt in unnamed if not attempt.is_green][unseen:]
        else:
            # Such a job had nothing to run.
            busy = _guarded_shards(self.logs) | self.shards_with_manifests
            missing = [shard for shard in missing if shard not in busy]
            stand_ins = [attempt for attempt in unnamed if attempt.is_green]
        for shard, attempt in zip(missing, stand_ins, strict=False):
            states[shard] = attempt.state
        return states

    @property
    def shards_with_manifests(self) -> set[int]:
        """Those that must leave some."""
        return {shard for command in self.commands if command.leaves_manifests for shard in command.owners}


def _planned(attempts: Sequence[Attempt], every_shard: range) -> Iterator[Due]:
    """The commands of the plans that claims records and manifests hold."""

    def due(command: SharedCommand | PlannedCommand, *, is_claimed: bool) -> Due:
        may_run = (command.takers or every_shard) if is_claimed else command.shards
        return Due(command.id, command.command, command.shards, may_run, is_claimed, command.plugin)

    for attempt in attempts:
        for recorded in attempt.record.commands if attempt.record else ():
            yield replace(due(recorded, is_claimed=True), is_one_claim=recorded.cut is False)
    for attempt in attempts:
        for run in attempt.runs.values():
            yield from (due(planned, is_claimed=run.first.is_shared) for planned in run.first.commands)


def _without_calls_of_exec(commands: list[Due], attempts: Sequence[Attempt], logs: Sequence[JobLog]) -> list[Due]:
    """`shardplan exec` cannot see the line that called it, so its manifests are matched to lines by their number."""
    called: set[str] = set()
    for attempt in attempts:
        called.update(session.command for session in attempt.sessions if session.names)
    for log in logs:
        # A call that is spelled just as its line is has been matched already, and must not stand for another.
        called.difference_update(command.id for command in tests_in(log))
    direct = []
    scripts = []
    for due in commands:
        if due.written and _calls_exec(due.written):
            direct.append(due)
        elif due.written and not due.written.guard and not calls_in(due.text):
            scripts.append(due)
    for callers in (direct + scripts, direct):
        if len(callers) <= len(called):
            return [due for due in commands if due not in callers]
    return commands


def _stated_counts(attempts: Sequence[Attempt], count_in_buildkite: int | None) -> list[int]:
    """Every number of shards that some source gives, ascending."""
    counts = {count_in_buildkite}
    for attempt in attempts:
        counts.update(file.count for file in attempt.files)
        if log := attempt.log:
            counts.add(log.job.shards)
            if log.script and not log.claims:
                counts.add(log.script.count)
    return sorted(filter(None, counts))


def _guarded_shards(logs: Sequence[JobLog]) -> set[int]:
    """Those on which the logs' scripts must run a guarded command."""
    shards: set[int] = set()
    for script in (log.script for log in logs if log.script):
        for command in script.commands:
            if command.guard and not command.is_claimed:
                shards.update(command.guard.shards)
    return shards
