"""The commands of a parallel step that have no guard, and so run in every job."""

import re
from collections.abc import Iterator

from shardplan.commands import conftest_reading_the_index, has_unknown_guard, hook_reading_the_index, shards_itself
from shardplan.model import COUNT, INDEX, Command, Step
from shardplan.quantities import plural
from shardplan.verify.check.fault import Fault, Remark

_FIXED_COUNT = re.compile(r"--(?:num-shards|splits)[= ]+[\"']?(\d{1,6})\b")
_GROUP_FROM_THE_INDEX = re.compile(r"--group[= ]+[\"']?[$\\]+\{?" + INDEX)
# These start whatever the project has configured, which may be a runner that shards by the index.
_STARTS_ANOTHER_RUNNER = ("npm", "yarn", "pnpm")


def faults(step: Step) -> Iterator[Fault | Remark]:
    for command in step.commands:
        if command.foreign_flags:
            yield from _foreign_flags(step, command, command.foreign_flags)
        elif has_unknown_guard(command):
            message = f"nothing can be proved of the guard in `{command.text}`"
            yield Fault("unreadable", command.line, message, f'Write it as `if [ "$${INDEX}" = "N" ]`.')
        elif not command.guard and not command.plan_reference and step.count > 1:
            yield from _in_every_job(step, command)


def is_shown_to_repeat(step: Step, test: Command) -> bool:
    """Whether all that the test runs was read, and none of it picks tests by the index."""
    if test.foreign_flags or test.effects.doubt or shards_itself(step, test) or step.settings.shards_itself:
        return False
    if any(call.words[0] in _STARTS_ANOTHER_RUNNER for call in test.effects.runner_calls):
        return False
    return not hook_reading_the_index() and not conftest_reading_the_index(test)


def _in_every_job(step: Step, command: Command) -> Iterator[Fault | Remark]:
    name = f"`{command.text}`"
    if command.role == "setup":
        return
    if command.role == "after":
        yield Fault("after-on-every-shard", command.line, f"{name} must wait for all the shards, but each runs it")
    elif command.role == "test" and (_has_no_index(step, command) or is_shown_to_repeat(step, command)):
        has_own_commands = step.inherits_count and not step.inherits_commands
        code = "mirror-repeats-tests" if has_own_commands else "unguarded-test"
        yield Fault(code, command.line, f"{name} has no guard, so it runs {step.count} times")
    elif shards_itself(step, command) or step.settings.shards_itself:
        yield Remark(command.line, f"{name} is taken to pick its own tests by the index; that is not proved")
    else:
        yield Remark(command.line, f"{name} runs in each of {plural(step.count, 'job')}, and could not be seen into")


def _has_no_index(step: Step, command: Command) -> bool:
    """Whether the validator keeps the index from it, so that it cannot pick its own tests."""
    is_hidden = any(entry.validator and entry.validator.hides_variables for entry in step.entries)
    return is_hidden and INDEX not in command.text


def _foreign_flags(step: Step, command: Command, text: str) -> Iterator[Fault]:
    fixed = _FIXED_COUNT.search(text)
    has_the_count = int(fixed[1]) == step.count if fixed else COUNT in text
    if step.count == 1 or not has_the_count:
        message = f"`{text}` does not cut as many parts as the step's {plural(step.count, 'job')}"
        yield Fault("validator-mismatch", command.line, message, f"Set `parallelism`, and pass $${COUNT}.")
    elif command.guard and len(command.guard.shards) < step.count:
        message = f"the guard keeps parts of `{text}` from running"
        yield Fault("validator-mismatch", command.line, message, "Remove the guard.")
    elif _GROUP_FROM_THE_INDEX.search(text):
        message = "--group counts from 1, and the index from 0"
        yield Fault("validator-mismatch", command.line, message, "Add 1 to the index.")
