"""A Buildkite step for each shard, which holds the step's set-up and only its own tests."""

from shardplan.model import Command, Guard, JobName, Step, Target, Validator
from shardplan.pipeline.forms import runtime_lines
from shardplan.pipeline.forms.guards.writing import in_subshell
from shardplan.pipeline.forms.jobs import lines
from shardplan.pipeline.forms.opening import common_opening


class Jobs:
    def keys(self, key: str, count: int) -> list[str]:
        if count == 1:
            return [key]
        return [JobName(key, shard, count).key for shard in range(count)]

    def parallelism(self, count: int) -> int:
        return 1

    def opening(self, step: Step, target: Target) -> list[str]:
        """Each job gets its own first lines before these; see `lines`."""
        if target.count == 1:
            return []
        return common_opening(step, target)

    def written(self, step: Step, command: Command, target: Target) -> str:
        if command.role != "test" or target.count == 1:
            return command.text
        text = command.text
        if target.runtime and command.id in target.runtime.commands:
            shards = target.shards_of[command.id]
            text = runtime_lines.with_split(text, command.id, shards, target.dollar, as_it_is=command.hides_path)
            text = in_subshell(text)
        if step.head.prints_headers or step.joined or step.limits.not_posix:
            return text
        return lines.with_marker(text, command.id)

    def read_validator(self, text: str) -> Validator | None:
        if header := lines.read_header(text):
            return Validator(None, frozenset([header.name.shards]), is_ours=True, hides_variables=True)
        if lines.is_added(text):
            return Validator(None, None, is_ours=True, hides_variables=True)
        return None

    def read_guards(self, text: str, count: int) -> list[Guard]:
        """Outside a job, a marked test is on the only shard."""
        guard = lines.read_test(text, shard=0)
        return [guard] if guard.marker else []
