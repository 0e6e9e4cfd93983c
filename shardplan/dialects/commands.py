"""Turns a step's `commands` into entries: validators, and plain commands with their present shards."""

from collections import Counter

from shardplan import shell
from shardplan.config import StepSettings, matches
from shardplan.model.names import command_name
from shardplan.model.step import Command, Entry, Step
from shardplan.runners.pytest import without_foreign_flags, without_own_flags
from shardplan.safety.roles import classify
from shardplan.sharding.guards import reading as guards
from shardplan.yamltext.tree import Node


class _Unreadable(Exception):
    def __init__(self, line: int, why: str) -> None:
        self.line, self.why = line, why


def read_commands(step: Step, written: Node) -> None:
    try:
        entries = _entries(step, written)
        seen: Counter[str] = Counter()
        after_a_test = False
        folder = step.folder
        for entry in entries:
            _fill(entry, step, after_a_test)
            for command in entry.commands:
                seen[name := command_name(command.text)] += 1
                command.nth = seen[name]
                command.folder = folder
                for call in shell.calls(command.text) if command.changes_shell else ():
                    if call.words[:1] == ("cd",) and len(call.words) == 2 and not call.in_subshell:
                        folder = folder.entered(call.words[1])
                after_a_test |= command.role == "test"
        step.entries = entries
    except _Unreadable as fault:
        step.unreadable = fault.line, fault.why


def _entries(step: Step, written: Node) -> list[Entry]:
    items = written.real.items if written.real.kind == "list" else [written]
    for item in items:
        if item.real.kind != "scalar":
            raise _Unreadable(item.line, "a command is not text; quote it if it holds ': ', and nest no lists")
    if len(items) == 1 and (items[0] is written or (items[0].real.style == "|" and not step.vllm)):
        script = step.script = items[0]
        text = script.real.text
        try:
            spans = shell.statements(text)
        except shell.ShellSyntaxError as error:
            raise _Unreadable(script.line, f"the script is not whole shell: {error}") from error
        literal = script.style == "|"
        return [
            Entry(
                text[start:end], script.line + (1 + text.count("\n", 0, start) if literal else 0), script, (start, end)
            )
            for start, end in spans
        ]
    entries = []
    for item in items:
        text = item.real.text
        if text.strip():
            start = len(text) - len(text.lstrip())
            entries.append(Entry(text.strip(), item.line, item, (start, len(text.rstrip()))))
    return entries


def _fill(entry: Entry, step: Step, after_a_test: bool) -> None:
    try:
        if shell.is_unfinished(entry.text):
            raise shell.ShellSyntaxError("it runs on into the next command")
        entry.validator = guards.read_validator(entry.text)
        if entry.validator:
            return
        guarded = guards.read_guards(entry.text, step.count) or []
        entry.commands = [_command(entry, guard, step.settings, after_a_test) for guard in guarded or (None,)]
    except shell.ShellSyntaxError as error:
        raise _Unreadable(entry.line, f"the command is not whole shell: {error}") from error


def _command(entry: Entry, guard: guards.Guarded | None, settings: StepSettings, after_a_test: bool) -> Command:
    flagged, reference = without_own_flags(guard.body if guard else entry.text)
    text = without_foreign_flags(flagged)
    verdict = classify(text, after_a_test=after_a_test)
    if guard and guard.subshell and verdict.changes_shell and not matches(text, settings.tests):
        # The parentheses are what keeps its state to itself, so they belong to the command.
        flagged = text = f"( {text} )" if "\n" not in text and "#" not in text else f"(\n{text}\n)"
        verdict = classify(text, after_a_test=after_a_test)
    role = "test" if matches(text, settings.tests) else "setup" if matches(text, settings.setup) else verdict.role
    return Command(
        text,
        entry.line,
        role,
        verdict.why,
        changes_shell=verdict.changes_shell,
        guard=guard,
        plan_reference=reference,
        foreign_flags=flagged if flagged != text else None,
    )
