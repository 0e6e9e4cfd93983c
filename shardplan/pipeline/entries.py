"""Cuts a step's commands into entries, and takes off whatever sharding is written round each, in any form."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from shardplan import upgrade
from shardplan.commands import CommandReader, has_unknown_guard, shell
from shardplan.model import Command, Entry, Guard, JobHeader, Loader, Obstacle, Split, Step
from shardplan.pipeline import claims, frozen_plan, guards, jobs, matrix, runtime_lines
from shardplan.runtime.plans import PlanError, shards_in_text
from shardplan.yamltree import Node


class Unreadable(Exception):
    def __init__(self, line: int, why: str) -> None:
        self.obstacle = Obstacle(line, why)


class Written(NamedTuple):
    """An entry that is still to be read."""

    text: str
    line: int
    guard: Guard | None = None  # Set where its place, and not its text, says which shards run it.


@dataclass(frozen=True)
class Span:
    """Where an entry stands: a part of a scalar's text."""

    node: Node
    start: int
    end: int
    line: int = field(default=0, compare=False)

    @property
    def text(self) -> str:
        return self.node.real.text[self.start : self.end]


@dataclass(frozen=True)
class CommandField:
    """The field that has a step's commands, in the step or in its container plugin."""

    holder: Node
    key: str
    script: Node | None = None  # Set where the commands are the lines of one string.
    spans: tuple[Span, ...] = ()  # One for each entry.
    is_in_a_plugin: bool = False
    words: tuple[str, ...] = ()  # Set, with no spans, for a program and its arguments that no shell reads.
    is_wrapped: bool = False  # The script was such a list of words before it was sharded.

    @property
    def node(self) -> Node:
        return self.holder.merged()[self.key]

    @property
    def written(self) -> list[Written]:
        if self.words:
            return [Written(shlex.join(self.words), self.node.line)]
        return [Written(span.text, span.line) for span in self.spans]


def command_field(holder: Node, *, lone_block_is_a_script: bool = True) -> CommandField:
    """The `command` or `commands` of a mapping. Raises Unreadable."""
    nodes = holder.merged()
    if "commands" in nodes and "command" in nodes:
        raise Unreadable(nodes["command"].line, "it has both `command` and `commands`; keep one")
    key = "commands" if "commands" in nodes else "command"
    is_list = nodes[key].real.kind == "list"
    items = nodes[key].real.items if is_list else [nodes[key]]
    for item in items:
        if item.real.kind != "scalar":
            raise Unreadable(item.line, "a command is not text; quote it if it holds ': ', and nest no lists")
    if not is_list or (lone_block_is_a_script and len(items) == 1 and items[0].real.style == "|"):
        return script_field(holder, key, items[0])

    spans = []
    for item in items:
        text = item.real.text
        if text.strip():
            spans.append(Span(item, len(text) - len(text.lstrip()), len(text.rstrip()), item.line))
    return CommandField(holder, key, spans=tuple(spans))


def script_field(holder: Node, key: str, script: Node) -> CommandField:
    """Each statement is an entry. Raises Unreadable."""
    text = script.real.text
    try:
        statements = shell.statements(text)
    except shell.ShellSyntaxError as error:
        raise Unreadable(script.line, f"the script is not whole shell: {error}") from error
    spans = []
    for start, end in statements:
        line = script.line
        if script.style == "|":
            line += 1 + text.count("\n", 0, start)
        spans.append(Span(script, start, end, line))
    return CommandField(holder, key, script, tuple(spans))


def read_entries(step: Step, written: Sequence[Written], *, has_already_run: bool = False) -> tuple[Entry, ...]:
    """The entries, in the order that they are written. Raises Unreadable.

    With `has_already_run` they are a finished job's, whose frozen plan is not looked for.
    """
    written = [_as_its_author_named_it(step, entry) for entry in written]
    entries = _Reader(step, has_already_run).read(written)
    order = claims.authors_order(entries)
    if order == sorted(order):
        return tuple(entries)
    # Which repeat a command is, and what it may rely on, go by its author's order.
    in_order = _Reader(step, has_already_run).read([written[at] for at in order])
    for position, at in enumerate(order):
        entries[at] = replace(in_order[position], position=position)
    return tuple(entries)


def _as_its_author_named_it(step: Step, entry: Written) -> Written:
    return entry._replace(text=matrix.unsharded_text(entry.text, step.matrix))


def read_job(
    step: Step, written: Sequence[Written], header: JobHeader, *, has_already_run: bool = False
) -> tuple[Entry, ...]:
    """The entries of one named job. Each of its own tests gets a guard. Raises Unreadable."""
    tests = jobs.read_tests([entry.text for entry in written], header)
    guarded = [entry._replace(guard=guard) for entry, (guard, _) in zip(written, tests, strict=True)]
    entries = []
    for entry, (_, nth) in zip(read_entries(step, guarded, has_already_run=has_already_run), tests, strict=True):
        match entry.commands:
            case [command] if nth:
                entry = replace(entry, commands=(replace(command, nth=nth),))
            case [Command(role="test", guard=None) as command] if not has_unknown_guard(command):
                added_by_hand = replace(command, guard=Guard(entry.text, (header.name.shard,), "job"))
                entry = replace(entry, commands=(added_by_hand,))
        entries.append(entry)
    return tuple(entries)


class _Reader:
    """Reads one step's entries in order, since what a command is depends on those before it."""

    def __init__(self, step: Step, has_already_run: bool) -> None:
        self._step = step
        self._commands = CommandReader(
            step.settings, step.folder, step.env, step.conventions, has_already_run=has_already_run
        )
        self._plan_folders = [] if has_already_run else [Path(), *step.path.parents]
        self._is_generated = False
        self._plan: frozen_plan.FrozenPlan | None = None
        self._plan_problem = "no line before it loads its plan"

    def read(self, written: Sequence[Written]) -> list[Entry]:
        entries = []
        for text, line, guard in written:
            try:
                entries.append(self._entry(text, line, guard))
            except shell.ShellSyntaxError as error:
                raise Unreadable(line, f"the command is not whole shell: {error}") from error
        return entries

    def _entry(self, text: str, line: int, known_guard: Guard | None) -> Entry:
        if loader := runtime_lines.read_loader(text):
            self._load_plan(loader)
            return Entry(text, line, loader=loader)
        if shell.is_unfinished(text):
            raise shell.ShellSyntaxError("it runs on into the next command")
        if validator := jobs.read_own_line(text) or matrix.read_own_line(text) or guards.read_validator(text):
            self._is_generated |= validator.is_ours
            return Entry(text, line, validator=validator)
        if found := [known_guard] if known_guard else self._guards_in(text):
            return Entry(text, line, tuple(self._command(guard.body, line, guard) for guard in found))
        if claims.uses_claims(text):
            why = "this claim is no longer as shardplan wrote it; put the plain test command in its place"
            raise Unreadable(line, why)
        return Entry(text, line, (self._command(text, line, None),))

    def _guards_in(self, text: str) -> list[Guard]:
        as_in_a_job = jobs.read_test(text, shard=0)
        if as_in_a_job.marker:
            return [as_in_a_job]  # Outside a job, a marked test is on the only shard.
        if claim := claims.read_claim(text):
            return [claim]
        return guards.read_guards(text, self._step.count)

    def _command(self, written: str, line: int, guard: Guard | None) -> Command:
        text, reference = runtime_lines.without_split(written)
        if not reference:
            text, reference = upgrade.without_flags(text)
        command = self._commands.read(text, line, guard, is_generated=self._is_generated)
        in_the_plan = reference or claims.reference_in(guard)
        if not in_the_plan:
            return command
        split, problem = self._split(in_the_plan) if self._plan_folders else (None, "")
        return replace(command, plan_reference=reference, split=split, split_problem=problem)

    def _load_plan(self, loader: Loader) -> None:
        if not self._plan_folders:
            return
        try:
            if loader.plan:
                self._plan = frozen_plan.read_plan_file(
                    str(self._commands.folder.locate(loader.plan)), self._plan_folders
                )
            else:
                bundle = loader.bundle or self._step.env.get(runtime_lines.BUNDLE_VARIABLE)
                self._plan = frozen_plan.read_bundled_plan(bundle)
        except PlanError as error:
            self._plan_problem = str(error)

    def _split(self, reference: str) -> tuple[Split | None, str]:
        """What a reference to a frozen plan leads to, or why it leads nowhere."""
        try:
            if upgrade.is_a_flag(reference):
                return frozen_plan.follow_flag(reference, self._plan_folders), ""
            if self._plan is None:
                return None, self._plan_problem
            command_id, shards = reference.split()
            split = self._plan.split_of(command_id)
        except PlanError as error:
            return None, str(error)
        if shards_in_text(shards) != split.planned.shards:
            return split, f"its plan is for shards {split.planned.shards}, not {shards}"
        return split, ""
