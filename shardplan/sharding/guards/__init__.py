"""One parallel step, in which each test stands behind a condition on the shard index."""

from shardplan.model.command import Command, Guard, Validator
from shardplan.model.step import Step
from shardplan.model.target import Target
from shardplan.runners.pytest import own_flags
from shardplan.sharding.guards import reading, writing
from shardplan.sharding.preflight import preflight_command


class Guards:
    def opening(self, step: Step, target: Target) -> list[str]:
        if target.count == 1:
            return []
        entries = [writing.validator(target.count, target.dollar)]
        if preflight := preflight_command(step):
            entries.append(preflight)
        return entries

    def written(self, step: Step, command: Command, target: Target) -> str:
        if command.role != "test" or target.count == 1:
            return command.text
        text = command.text
        if reference := target.plan_references.get(command.id):
            text += own_flags(reference)
        marker = None if step.prints_headers else command.id
        shards = target.shards_of[command.id]
        return writing.guarded(text, shards, target.dollar, marker=marker, isolate=command.changes_shell)

    def read_validator(self, text: str) -> Validator | None:
        return reading.read_validator(text)

    def read_guards(self, text: str, count: int) -> list[Guard]:
        return reading.read_guards(text, count) or []

    def expected_shards(self, command: Command, count: int) -> set[int]:
        return set(command.guard.shards if command.guard else range(count))
