"""One parallel step, in which a free shard claims the next test."""

from shardplan.commands import shell
from shardplan.model import Command, Guard, Step, Target
from shardplan.pipeline.forms import runtime_lines
from shardplan.pipeline.forms.guards import Guards
from shardplan.pipeline.forms.shared import lines


class Shared(Guards):
    """It opens as a step with guards does. Only what stands round each test differs."""

    def written(self, step: Step, command: Command, target: Target) -> str:
        if command.role != "test":
            return command.text
        assert target.runtime
        text = command.text
        owners = target.shards_of[command.id]
        if command.id in target.runtime.commands:
            text = runtime_lines.with_split(text, command.id, owners, target.dollar, as_it_is=command.hides_path)
        opening = lines.claim(command.id, owners, target.ranks[command.id])
        return lines.claimed(opening, text, target.dollar, isolate=_must_be_isolated(step, command))

    def read_guards(self, text: str, count: int) -> list[Guard]:
        guard = lines.read_claim(text)
        return [guard] if guard else []


def _must_be_isolated(step: Step, test: Command) -> bool:
    """A step's last command is free to change the shell or end the job, but sharing may put other tests after it."""
    if test.changes_shell or test.effects.ends_the_job:
        return True
    if test is not step.commands[-1]:
        return False
    return bool(test.effects.doubt) or any(call.words[:1] == ("exec",) for call in shell.calls(test.text))
