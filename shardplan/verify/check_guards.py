"""Checks a step's own lines: does each job learn its index, run only its own tests, and fail when one does?"""

import re
from collections.abc import Iterator

from shardplan.commands import (
    has_unknown_guard,
    is_shown_to_repeat,
    pinned_variables,
    plugin_dropping_variables,
    shards_itself,
    shell,
    variable_set_for_another,
)
from shardplan.model import COUNT, INDEX, Command, Entry, Guard, Step, Validator
from shardplan.quantities import plural
from shardplan.verify.results import Finding, Note

_MOST_SHARDS_LOOKED_AT = 10_000
_MOST_SHARDS_NAMED = 10

_WITH_ONE_DOLLAR = re.compile(rf"(?<![$\\])(?:\$\$)*\$\{{?{INDEX}")
_WITH_TWO_DOLLARS = re.compile(rf"\$\$\{{?{INDEX}")
_FIXED_COUNT = re.compile(r"--(?:num-shards|splits)[= ]+[\"']?(\d{1,6})\b")
_GROUP_FROM_THE_INDEX = re.compile(r"--group[= ]+[\"']?[$\\]+\{?" + INDEX)


def faults_of_guards(step: Step, dollar: str) -> Iterator[Finding | Note]:
    yield from _lost_variables(step, dollar)
    yield from _faults_of_validator(step)
    yield from _empty_shards(step)
    for test in _copied_tests(step) if step.is_generated else _repeated_tests(step):
        yield Finding(test.line, "repeated-test", f"`{test.text}` also runs by another guard", "Remove one of them.")
    for line in step.breaks_joining:
        message = "the item ends in a newline, which is a syntax error where commands are joined with ` && `"
        yield Finding(line, "newline-in-joined-lane", message)
    for entry in step.entries:
        for command in entry.commands:
            if command.guard:
                yield from _faults_of_guard(step, entry, command, command.guard)
    yield from _in_every_job(step)


def faults_of_named_jobs(step: Step) -> Iterator[Finding | Note]:
    for job in step.jobs:
        # A step may have fewer commands than the jobs that it inherits.
        if step.head is step and not any(map(_has_a_guard, job.entries)):
            yield Finding(job.line, "empty-shard", f"job {job.name.number} holds an agent and runs no test")
    yield from _in_every_job(step)


def _lost_variables(step: Step, dollar: str) -> Iterator[Finding]:
    """The index and count must reach the step's shell as Buildkite sets them."""
    for entry in step.entries:
        if dollar == "$$" and _WITH_ONE_DOLLAR.search(entry.text):
            message = f"the upload replaces ${INDEX} with nothing"
            yield Finding(entry.line, "single-dollar", message, f"Write $${INDEX}.")
        elif dollar == "$" and _WITH_TWO_DOLLARS.search(entry.text):
            message = "with no interpolation, $$ is the shell's process id"
            yield Finding(entry.line, "double-dollar", message, f"Write ${INDEX}.")
    for name in pinned_variables(step):
        holder = step.head if name in step.head.env else step
        message = f"`env` sets {name}, so every job is the same shard"
        yield Finding(holder.line_of("env"), "pinned-index", message, "Remove it from `env`.")
    if not any(INDEX in entry.text for entry in step.entries):
        return
    if plugin := plugin_dropping_variables(step):
        message = f"the {plugin} plugin does not pass the shard variables in"
        fix = f"List {INDEX} and {COUNT} under its `environment`."
        yield Finding(step.line_of("plugins"), "dropped-variables", message, fix)
    if dropped := step.limits.drops_variables:
        yield Finding(dropped.line, "dropped-variables", dropped.why, "Make it several steps instead.")


def _faults_of_validator(step: Step) -> Iterator[Finding]:
    """A wrong index or count must fail the job before any guard can skip a test."""
    guarded = next(filter(_has_a_guard, step.entries), None)
    first = next((entry for entry in step.entries if entry.validator), None)
    validators = [entry.validator for entry in step.entries if entry.validator]
    if first is None:
        if guarded:
            message = "no validator: with a wrong index or count, its guards skip tests and the job is green"
            yield Finding(guarded.line, "missing-validator", message)
    elif not all(_accepts_exactly(validator, step.count) for validator in validators):
        message = f"the validator does not accept exactly the {plural(step.count, 'shard')} that it has"
        yield Finding(first.line, "validator-mismatch", message)
    elif guarded and not any(validator.counts for validator in validators):
        message = f"the validator leaves out {COUNT}, so lowering `parallelism` drops a shard and stays green"
        yield Finding(first.line, "validator-mismatch", message)
    elif guarded and step.entries.index(first) > step.entries.index(guarded):
        message = "the validator comes after a guarded command"
        yield Finding(first.line, "validator-mismatch", message, "Move it to the top.")


def _has_a_guard(entry: Entry) -> bool:
    return any(command.guard for command in entry.commands)


def _accepts_exactly(validator: Validator, count: int) -> bool:
    """What a validator does not say is no mismatch."""
    indexes = validator.indexes
    if indexes is not None and (len(indexes) != count or indexes != set(range(count))):
        return False
    return validator.counts in (None, {count})


def _hides_variables(step: Step) -> bool:
    return any(entry.validator and entry.validator.hides_variables for entry in step.entries)


def _empty_shards(step: Step) -> Iterator[Finding]:
    # A step may have fewer commands than the count that it inherits.
    if step.inherits_count or _is_all_setup(step.commands):
        return
    idle: list[str] = []
    for index in range(min(step.count, _MOST_SHARDS_LOOKED_AT)):
        if _is_all_setup(step.shard(index).commands):
            idle.append(str(index))
        if len(idle) == _MOST_SHARDS_NAMED:
            break
    if idle:
        message = f"shard {', '.join(idle)} holds an agent and runs no test"
        yield Finding(step.line_of("parallelism"), "empty-shard", message)


def _is_all_setup(commands: list[Command]) -> bool:
    return all(command.role == "setup" for command in commands)


def _repeated_tests(step: Step) -> Iterator[Command]:
    """In a hand-written step, the same test on two shards is a repeat, unless the shell's state changed between."""
    shards_of: dict[str, tuple[int, ...]] = {}
    for command in step.commands:
        if command.changes_shell:
            shards_of = {}
        elif command.guard and command.role == "test":
            first = shards_of.setdefault(command.text, command.guard.shards)
            if first != command.guard.shards:
                yield command


def _copied_tests(step: Step) -> Iterator[Command]:
    """A command that the unsharded step had twice was written with two markers. A copied line has the same one."""
    marks_repeats = _hides_variables(step)
    seen = set()
    for test in step.tests:
        if test.guard and (test.guard.marker or marks_repeats):
            if (test.text, test.guard.marker) in seen:
                yield test
            seen.add((test.text, test.guard.marker))


def _faults_of_guard(step: Step, entry: Entry, command: Command, guard: Guard) -> Iterator[Finding]:
    name = f"`{command.text}`"
    if not guard.shards or max(guard.shards) >= step.count or step.count == 1:
        has = f"`parallelism` is {step.count}" if step.count > 1 else "the step is not parallel"
        shards = ", ".join(map(str, guard.shards)) or "none"
        yield Finding(command.line, "guard-beyond-parallelism", f"{name} waits for shard {shards}, but {has}")
    if command.role == "setup":
        if command.changes_shell and not guard.subshell:
            yield Finding(command.line, "guarded-setup", f"only some shards meet {name}", "Take it out of the guard.")
        return
    if len(guard.shards) > 1 and not command.plan_reference and not command.foreign_flags:
        yield Finding(command.line, "repeated-test", f"{name} runs on {len(guard.shards)} shards")
    yield from _lost_failures(step, command, guard)
    if guard.form == "and" and entry is step.entries[-1] and not step.joined:
        yield Finding(command.line, "failing-guard", f"on the other shards, the `&&` before {name} fails the job")
    if guard.form in ("or", "and") and step.joined:
        message = f"joined with ` && `, the bare `test` before {name} hides failures or skips tests"
        yield Finding(entry.line, "guard-in-joined-lane", message)


def _lost_failures(step: Step, command: Command, guard: Guard) -> Iterator[Finding]:
    name = f"`{command.text}`"
    if guard.subshell:
        if variable := variable_set_for_another(step, command):
            message = f"the {variable} that {name} sets is lost with its subshell"
            yield Finding(command.line, "hidden-failure", message, "Let it fail by itself.")
        return
    if command.is_claimed:
        return  # `shardplan_ran` passes on the status of the whole list.
    operators = set(shell.operators(guard.body, top_level=True))
    # In `test ... || a && b`, and in `test ... && a || b`, the other shards run `b`.
    other_operator = {"or": "&&", "and": "||"}.get(guard.form)
    if other_operator and operators & {other_operator, ";", "\n"} and shell.is_compound(guard.body):
        message = f"the guard covers only the first part of {name}; the rest runs on every shard"
        yield Finding(command.line, "leaky-guard", message)
    elif "&&" in operators and not shell.ends_in_background(guard.body):
        message = f"`-e` ignores a failure before the `&&` of {name}"
        yield Finding(command.line, "hidden-failure", message, "Put it in parentheses.")


def _in_every_job(step: Step) -> Iterator[Finding | Note]:
    """The commands that none of our guards keeps to some shards."""
    for command in step.commands:
        if command.foreign_flags:
            yield from _foreign_flags(step, command, command.foreign_flags)
        elif has_unknown_guard(command):
            message = f"nothing can be proved of the guard in `{command.text}`"
            yield Finding(command.line, "unreadable", message, f'Write it as `if [ "$${INDEX}" = "N" ]`.')
        elif not command.guard and not command.plan_reference and command.role != "setup" and step.count > 1:
            yield _unguarded(step, command)


def _unguarded(step: Step, command: Command) -> Finding | Note:
    name = f"`{command.text}`"
    if command.role == "after":
        return Finding(command.line, "after-on-every-shard", f"{name} must wait for all the shards, but each runs it")
    has_no_index = _hides_variables(step) and INDEX not in command.text
    if command.role == "test" and (has_no_index or is_shown_to_repeat(step, command)):
        has_own_commands = step.inherits_count and not step.inherits_commands
        code = "mirror-repeats-tests" if has_own_commands else "unguarded-test"
        return Finding(command.line, code, f"{name} has no guard, so it runs {step.count} times")
    if shards_itself(step, command) or step.settings.shards_itself:
        return Note(command.line, f"{name} is taken to pick its own tests by the index; that is not proved")
    return Note(command.line, f"{name} runs in each of {plural(step.count, 'job')}, and could not be seen into")


def _foreign_flags(step: Step, command: Command, text: str) -> Iterator[Finding]:
    fixed = _FIXED_COUNT.search(text)
    has_the_count = int(fixed[1]) == step.count if fixed else COUNT in text
    if step.count == 1 or not has_the_count:
        message = f"`{text}` does not cut as many parts as the step's {plural(step.count, 'job')}"
        yield Finding(command.line, "validator-mismatch", message, f"Set `parallelism`, and pass $${COUNT}.")
    elif command.guard and len(command.guard.shards) < step.count:
        message = f"the guard keeps parts of `{text}` from running"
        yield Finding(command.line, "validator-mismatch", message, "Remove the guard.")
    elif _GROUP_FROM_THE_INDEX.search(text):
        message = "--group counts from 1, and the index from 0"
        yield Finding(command.line, "validator-mismatch", message, "Add 1 to the index.")
