"""One parallel step, in which each test stands behind a condition on the shard index."""

from shardplan.model import Command, Guard, Step, Target, Validator
from shardplan.pipeline.forms import runtime_lines
from shardplan.pipeline.forms.guards import reading, validators, writing
from shardplan.pipeline.forms.opening import common_opening


class Guards:
    def keys(self, key: str, count: int) -> list[str]:
        return [key]

    def parallelism(self, count: int) -> int:
        return count

    def opening(self, step: Step, target: Target) -> list[str]:
        if target.count == 1:
            return []
        return [writing.validator(target.count, target.dollar), *common_opening(step, target)]

    def written(self, step: Step, command: Command, target: Target) -> str:
        if command.role != "test" or target.count == 1:
            return command.text
        text = command.text
        shards = target.shards_of[command.id]
        if target.runtime and command.id in target.runtime.commands:
            text = runtime_lines.with_split(text, command.id, shards, target.dollar, as_it_is=command.hides_path)
        marker = None
        if not step.prints_headers:
            marker = writing.timing_marker(command.id, target.dollar)
        elif command.nth > 1:
            marker = writing.repeat_marker(command.id)
        if len(shards) > 1:
            return writing.on_several_shards(text, shards, target.count, target.dollar, marker=marker)
        return writing.guarded(text, shards[0], target.dollar, marker=marker, isolate=command.changes_shell)

    def read_validator(self, text: str) -> Validator | None:
        return validators.read_validator(text)

    def read_guards(self, text: str, count: int) -> list[Guard]:
        return reading.read_guards(text, count)
