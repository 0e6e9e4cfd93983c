"""A file that a test writes is on that test's shard alone, so no later command may need it."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from shardplan.commands.safety.advice import ONE_SHARD, add_to_settings
from shardplan.config import matches
from shardplan.model import Command, Obstacle, Step


def output_obstacles(step: Step) -> Iterator[Obstacle]:
    writer_of: dict[str, Command] = {}
    for command in step.commands:
        if writer_of and not _is_vouched_for(step, command):
            yield from _needed_outputs(step, command, writer_of)
        if command.role == "test":
            writer_of |= dict.fromkeys(sorted(command.effects.outputs), command)


def _is_vouched_for(step: Step, command: Command) -> bool:
    if command.role == "after":
        return any(other.role == "after" and "artifact download" in other.text for other in step.commands)
    return command.role == "setup" and matches(command.text, step.settings.setup)


def outputs_read_by(command: Command, outputs: Iterable[str]) -> list[str]:
    inputs = command.effects.inputs
    globs = [name for name in inputs if "*" in name and name != "*"]
    return [path for path in outputs if path in inputs or any(fnmatchcase(path, glob) for glob in globs)]


def _needed_outputs(step: Step, command: Command, writer_of: dict[str, Command]) -> Iterator[Obstacle]:
    for path in outputs_read_by(command, writer_of):
        writer = writer_of[path]
        # A script that both writes and reads the file, in its branches, may only ever read its own.
        may_be_its_own = path in command.effects.outputs
        if may_be_its_own and matches(command.text, step.settings.tests):
            continue
        if command.role == "after":
            remedy = "Put it in `artifact_paths`, and start `after` with `buildkite-agent artifact download`"
        elif may_be_its_own:
            remedy = f"If it reads only its own: {add_to_settings(step, command.text, ONE_SHARD)}"
        else:
            remedy = "Join the two with `&&`"
        why = f"uses {path}, which `{writer.text}` writes in what may be another job"
        yield Obstacle(command.line, f"`{command.text}` {why}. {remedy}")
