"""Where a step's parts stand in its file. Only writing needs this, so it is kept apart from the step."""

import shlex
from dataclasses import dataclass

from shardplan.commands import shell
from shardplan.model import Obstacle
from shardplan.pipeline.dialects.base import Fields
from shardplan.pipeline.reading.commands import Unreadable, WrittenEntry
from shardplan.pipeline.reading.containers import ContainerCommand
from shardplan.yamltree import Node


@dataclass(frozen=True, eq=False)
class EntrySource:
    node: Node
    span: tuple[int, int]  # Within the node's text.


@dataclass(frozen=True)
class StepSource:
    node: Node
    fields: Fields  # A mirror's include those that it inherits.
    commands_key: str = "commands"
    container: ContainerCommand | None = None  # Set where the commands are in a plugin's options.
    script: Node | None = None  # Set where the commands are the lines of one string.
    entries: tuple[EntrySource, ...] = ()  # One for each of the step's entries.
    follow_up: Node | None = None
    jobs: tuple[Node, ...] = ()  # Where it is named jobs. `node` is then the first, and `entries` are in any of them.

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.jobs or (self.node,)


@dataclass(frozen=True)
class WrittenCommands:
    script: Node | None
    entries: list[WrittenEntry]
    sources: list[EntrySource]

    @property
    def lines_ending_in_a_newline(self) -> tuple[int, ...]:
        """Of the list items before the last. A ` && ` after one of them would start a line, which no shell takes."""
        if self.script:
            return ()
        return tuple(source.node.line for source in self.sources[:-1] if source.node.real.text.endswith("\n"))


def written_commands(written: Node, *, lone_block_is_a_script: bool) -> WrittenCommands:
    """Cuts the value of `commands` into entries. Raises Unreadable."""
    is_list = written.real.kind == "list"
    items = written.real.items if is_list else [written]
    for item in items:
        if item.real.kind != "scalar":
            why = "a command is not text; quote it if it holds ': ', and nest no lists"
            raise Unreadable(Obstacle(item.line, why))
    if not is_list:
        return _statements_of(written)
    if lone_block_is_a_script and len(items) == 1 and items[0].real.style == "|":
        return _statements_of(items[0])
    return _items_of(items)


def commands_in_container(command: ContainerCommand) -> WrittenCommands:
    """Raises Unreadable."""
    if command.script:
        return _statements_of(command.script.node)
    written = command.holder.merged()["command"]
    if not command.words:
        return written_commands(written, lone_block_is_a_script=True)
    text = shlex.join(command.words)
    return WrittenCommands(None, [WrittenEntry(text, written.line)], [EntrySource(written, (0, len(text)))])


def _statements_of(script: Node) -> WrittenCommands:
    text = script.real.text
    try:
        spans = shell.statements(text)
    except shell.ShellSyntaxError as error:
        raise Unreadable(Obstacle(script.line, f"the script is not whole shell: {error}")) from error
    found = WrittenCommands(script, [], [])
    for start, end in spans:
        line = script.line
        if script.style == "|":
            line += 1 + text.count("\n", 0, start)
        found.entries.append(WrittenEntry(text[start:end], line))
        found.sources.append(EntrySource(script, (start, end)))
    return found


def _items_of(items: list[Node]) -> WrittenCommands:
    found = WrittenCommands(None, [], [])
    for item in items:
        text = item.real.text
        if text.strip():
            start = len(text) - len(text.lstrip())
            found.entries.append(WrittenEntry(text.strip(), item.line))
            found.sources.append(EntrySource(item, (start, len(text.rstrip()))))
    return found
