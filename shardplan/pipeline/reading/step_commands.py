"""Finds where a step's commands are written, in the step or in its container plugin, and reads them."""

from dataclasses import replace

from shardplan.model import Obstacle, Step
from shardplan.pipeline.dialects.base import Dialect
from shardplan.pipeline.reading import fields as field
from shardplan.pipeline.reading.commands import Unreadable, reader_for
from shardplan.pipeline.reading.containers import read_container
from shardplan.pipeline.reading.plugin_steps import in_container, why_unseen
from shardplan.pipeline.reading.source import StepSource, WrittenCommands, commands_in_container, written_commands
from shardplan.yamltree import Node


def with_commands(step: Step, source: StepSource, holder: Node, dialect: Dialect) -> tuple[Step, StepSource]:
    """The step and its source, with the commands of `holder`. That is the step's own node, or one that it mirrors."""
    container = read_container(holder)
    if container and container.command:
        source = replace(source, commands_key="plugins", container=container.command)
        written = commands_in_container(container.command)
    elif field.has_commands(holder):
        source = replace(source, commands_key="commands" if "commands" in holder.merged() else "command")
        written = _own_commands(holder, source.commands_key, dialect)
    else:
        return step.with_limits(unseen=why_unseen(step, container)), replace(source, commands_key="plugins")
    step = replace(step, entries=reader_for(step).read(written.entries))
    if step.joined:
        step = replace(step, breaks_joining=written.lines_ending_in_a_newline)
    if container:
        step = in_container(step, container)
    return step, replace(source, script=written.script, entries=tuple(written.sources))


def _own_commands(holder: Node, key: str, dialect: Dialect) -> WrittenCommands:
    nodes = holder.merged()
    if "commands" in nodes and "command" in nodes:
        raise Unreadable(Obstacle(nodes["command"].line, "it has both `command` and `commands`; keep one"))
    return written_commands(nodes[key], lone_block_is_a_script=dialect.lone_block_is_a_script)
