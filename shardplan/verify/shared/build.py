"""One build of a shared step: its commands, and each shard's attempts in order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shardplan.history import MOST_SHARDS, SharedCommand
from shardplan.verify.findings import AuditCode
from shardplan.verify.proofs import Proofs
from shardplan.verify.shard_log import ShardLog
from shardplan.verify.shared.attempts import Attempt, attempts_in


@dataclass(frozen=True)
class SharedBuild:
    count: int
    commands: list[SharedCommand]
    by_shard: dict[int, list[Attempt]]  # Oldest first. A shard that left nothing is absent.
    states: dict[int, str]  # That of each shard's last attempt, or "missing".

    @property
    def attempts(self) -> list[Attempt]:
        return [attempt for attempts in self.by_shard.values() for attempt in attempts]

    @property
    def last_attempts(self) -> list[Attempt]:
        return [attempts[-1] for attempts in self.by_shard.values()]

    def has_stopped(self, shard: int) -> bool:
        """Whether its last attempt failed or was killed."""
        return self.states.get(shard, "missing") not in ("passed", "missing")

    def deciding_attempt(self, shard: int, command_id: str) -> Attempt | None:
        """The shard's last attempt that reached the command. A later one that stopped first undoes nothing."""
        attempts = self.by_shard[shard]
        if not self.has_stopped(shard):
            attempts = attempts[-1:]
        return next((attempt for attempt in reversed(attempts) if command_id in attempt.claims), None)

    def deciding_attempts(self, command_id: str) -> list[Attempt]:
        found = [self.deciding_attempt(shard, command_id) for shard in self.by_shard]
        return [attempt for attempt in found if attempt]

    def code_for_what_is_left(self, shards: Iterable[int]) -> AuditCode:
        """`shards` are those that might yet have run it."""
        return "not-reached" if any(map(self.has_stopped, shards)) else "missing-test"

    def takers_of(self, command: SharedCommand) -> Sequence[int]:
        return command.takers or range(self.count)


def shared_build(proofs: Proofs) -> SharedBuild:
    attempts = attempts_in(proofs)
    commands = _commands(proofs)
    count = min(max(stated_counts(proofs), default=1), MOST_SHARDS)

    def order(attempt: Attempt) -> tuple[int, int, bool, bool, float]:
        has_passed = attempt.state(len(commands)) == "passed"
        return attempt.shard, attempt.retry, not attempt.was_retried, has_passed, attempt.began

    by_shard: dict[int, list[Attempt]] = defaultdict(list)
    for attempt in sorted(attempts, key=order):
        by_shard[attempt.shard].append(attempt)
    states = dict.fromkeys(range(count), "missing")
    for shard, of_shard in by_shard.items():
        states[shard] = of_shard[-1].state(len(commands))
    _place_unnamed_logs(states, by_shard, proofs.logs)
    return SharedBuild(count, commands, dict(by_shard), states)


def stated_counts(proofs: Proofs) -> list[int]:
    """Every number of shards that some source gives, ascending."""
    counts = {proofs.count}
    counts.update(record.count for record in proofs.records.values())
    counts.update(manifest.count for manifest in proofs.manifests.values())
    counts.update(log.job.shards for log in proofs.logs)
    return sorted(filter(None, counts))


def _commands(proofs: Proofs) -> list[SharedCommand]:
    """Each is as the source that knows most of it has it."""
    found: dict[str, SharedCommand] = {}
    for record in proofs.records.values():
        for command in record.commands:
            found.setdefault(command.id, command)
    for manifest in proofs.manifests.values():
        for planned in manifest.commands:
            if planned.id not in found and not manifest.names:
                found[planned.id] = SharedCommand.model_validate(planned.model_dump())
    for log in proofs.logs:
        for command in _commands_in_script(log):
            found.setdefault(command.id, command)
    for log in proofs.logs:
        for command_id in log.claims:
            found.setdefault(command_id, SharedCommand(id=command_id, command=f"the command {command_id}"))
    return list(found.values())


def _commands_in_script(log: ShardLog) -> list[SharedCommand]:
    """A log with no claim may fit the script of a step that has changed since, so it adds no command."""
    if not log.script or not log.claims:
        return []
    found = []
    for command in log.script.commands:
        guard = command.guard
        if guard and guard.form == "claim":
            fields = {"command": command.text, "shards": guard.shards, "plugin": bool(command.plan_reference)}
            found.append(SharedCommand.model_validate({"id": guard.marker or command.id, **fields}))
    return found


def _place_unnamed_logs(states: dict[int, str], by_shard: dict[int, list[Attempt]], logs: Sequence[ShardLog]) -> None:
    """A job that fails in set-up prints nothing that tells its shard.

    Its log stands for a shard that left nothing else, unless it may be that of an attempt which a retry replaced.
    """
    unnamed = [log for log in logs if log.job.shard is None and not log.passed]
    unseen_attempts = sum(max(attempts[-1].retry + 1 - len(attempts), 0) for attempts in by_shard.values())
    missing = [shard for shard, state in states.items() if state == "missing"]
    for shard, log in zip(missing, unnamed[unseen_attempts:], strict=False):
        states[shard] = log.job.state
