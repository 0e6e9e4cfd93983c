"""Whether the guards give each test to one shard, and let its failure through."""

from collections.abc import Iterator

from shardplan.commands import VariableFlow, shell
from shardplan.model import Command, Entry, Guard, Step
from shardplan.verify.check.fault import Fault

_MOST_SHARDS_LOOKED_AT = 10_000
_MOST_SHARDS_NAMED = 10


def faults(step: Step) -> Iterator[Fault]:
    yield from _empty_shards(step)
    yield from _copied_guards(step) if step.is_generated else _repeated_tests(step)
    for line in step.breaks_joining:
        message = "the item ends in a newline, which is a syntax error where commands are joined with ` && `"
        yield Fault("newline-in-joined-lane", line, message)
    flow = VariableFlow(step)
    for entry in step.entries:
        for command in entry.commands:
            if command.guard:
                yield from _faults_of_guard(step, entry, command, command.guard, flow)


def _empty_shards(step: Step) -> Iterator[Fault]:
    runnable = [command for command in step.commands if command.role != "setup"]
    # A mirror may have fewer commands than the count that it inherits.
    if not runnable or step.inherits_count or not all(command.guard for command in runnable):
        return
    idle = set(range(min(step.count, _MOST_SHARDS_LOOKED_AT)))
    for command in runnable:
        assert command.guard
        idle.difference_update(command.guard.shards)
    if idle:
        named = ", ".join(map(str, sorted(idle)[:_MOST_SHARDS_NAMED]))
        yield Fault("empty-shard", step.line_of("parallelism"), f"shard {named} holds its GPUs and runs no test")


def _repeated_tests(step: Step) -> Iterator[Fault]:
    """In a hand-written step, the same test on two shards is a repeat, unless the shell's state changed between."""
    shards_of: dict[str, tuple[int, ...]] = {}
    for command in step.commands:
        if command.changes_shell:
            shards_of = {}
        elif command.guard and command.role == "test":
            first = shards_of.setdefault(command.text, command.guard.shards)
            if first != command.guard.shards:
                yield _repeat(command)


def _copied_guards(step: Step) -> Iterator[Fault]:
    """A command that the unsharded step had twice was written with two markers. A copied line has the same one."""
    marks_repeats = any(entry.validator and entry.validator.hides_variables for entry in step.entries)
    seen = set()
    for test in step.tests:
        if test.guard and (test.guard.marker or marks_repeats):
            if (test.text, test.guard.marker) in seen:
                yield _repeat(test)
            seen.add((test.text, test.guard.marker))


def _repeat(command: Command) -> Fault:
    return Fault("repeated-test", command.line, f"`{command.text}` also runs by another guard", "Remove one of them.")


def _faults_of_guard(step: Step, entry: Entry, command: Command, guard: Guard, flow: VariableFlow) -> Iterator[Fault]:
    name = f"`{command.text}`"
    if not guard.shards or max(guard.shards) >= step.count or step.count == 1:
        has = f"`parallelism` is {step.count}" if step.count > 1 else "the step is not parallel"
        shards = ", ".join(map(str, guard.shards)) or "none"
        yield Fault("guard-beyond-parallelism", command.line, f"{name} waits for shard {shards}, but {has}")
    if command.role == "setup":
        if command.changes_shell and not guard.subshell:
            yield Fault("guarded-setup", command.line, f"only some shards meet {name}", "Take it out of the guard.")
        return
    if len(guard.shards) > 1 and not command.plan_reference and not command.foreign_flags:
        yield Fault("repeated-test", command.line, f"{name} runs on {len(guard.shards)} shards")
    yield from _lost_failures(command, guard, flow)
    if guard.form == "and" and entry is step.entries[-1] and not step.joined:
        yield Fault("failing-guard", command.line, f"on the other shards, the `&&` before {name} fails the job")
    if guard.form in ("or", "and") and step.joined:
        message = f"joined with ` && `, the bare `test` before {name} hides failures or skips tests"
        yield Fault("guard-in-joined-lane", entry.line, message)


def _lost_failures(command: Command, guard: Guard, flow: VariableFlow) -> Iterator[Fault]:
    name = f"`{command.text}`"
    if guard.subshell:
        if variable := flow.written_by_its_text_for_another(command):
            message = f"the {variable} that {name} sets is lost with its subshell"
            yield Fault("hidden-failure", command.line, message, "Let it fail by itself.")
        return
    if command.is_claimed:
        return  # `shardplan_ran` passes on the status of the whole list.
    operators = set(shell.operators(guard.body, top_level=True))
    if _leaks(guard, operators):
        message = f"the guard covers only the first part of {name}; the rest runs on every shard"
        yield Fault("leaky-guard", command.line, message)
    elif "&&" in operators and not shell.ends_in_background(guard.body):
        message = f"`-e` ignores a failure before the `&&` of {name}"
        yield Fault("hidden-failure", command.line, message, "Put it in parentheses.")


def _leaks(guard: Guard, operators: set[str]) -> bool:
    """In `test ... || a && b`, and in `test ... && a || b`, the other shards run `b`."""
    other_operator = {"or": "&&", "and": "||"}.get(guard.form)
    if other_operator is None:
        return False
    return bool(operators & {other_operator, ";", "\n"}) and shell.is_compound(guard.body)
