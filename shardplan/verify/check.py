"""Static proof that a sharded step runs each test once. docs/checks.md explains each code."""

import re
from collections.abc import Iterable, Iterator

from shardplan import shell
from shardplan.config import matches
from shardplan.model.command import Command, Entry
from shardplan.model.finding import Finding
from shardplan.model.step import Step
from shardplan.model.variables import COUNT, INDEX
from shardplan.quantities import plural
from shardplan.runners import calls_in, checkout
from shardplan.runners.ids import file_of
from shardplan.safety.dependence import has_unknown_guard, variable_for_others
from shardplan.safety.obstacles import pinned_variables, plugin_dropping_variables, shards_itself
from shardplan.sharding.guards.reading import has_single_dollar, mentions_shard

REBALANCE = "Run `shardplan balance --write`."
_STALE_ABOVE = 0.1  # of a plan's files, added or deleted since

_Fault = tuple[str, int, str, str]  # code, line, message, fix


def check_steps(steps: Iterable[Step], dollar: str = "$$") -> list[Finding]:
    found: dict[tuple[object, ...], Finding] = {}
    for step in steps:
        for code, line, message, fix in _faults(step, dollar):
            # A mirror that runs its step's commands repeats its step's faults.
            key = step.path, line, code, message
            found.setdefault(key, Finding(str(step.path), line, code, f"{step.key}: {message}", fix))
    return sorted(found.values())


def is_sharded(step: Step) -> bool:
    return (
        step.count > 1
        or any(entry.validator for entry in step.entries)
        or any(c.guard or c.foreign_flags or has_unknown_guard(c) for c in step.commands)
    )


def _faults(step: Step, dollar: str) -> Iterator[_Fault]:
    if step.unreadable and step.count > 1:
        yield (
            "unreadable",
            step.unreadable.line,
            f"nothing can be proved: {step.unreadable.why}",
            "Simplify that command.",
        )
    if not step.count_is_known:
        if any(not (command.foreign_flags or shards_itself(step, command)) for command in step.tests):
            yield "unreadable", step.line_of("parallelism"), "its `parallelism` is not known here", "Write a number."
        return
    if not is_sharded(step):
        return
    yield from _variables(step, dollar)
    yield from _validator(step)
    yield from _coverage(step)
    yield from _repeats(step)
    for entry in step.entries:
        for command in entry.commands:
            yield from _guard(step, entry, command) if command.guard else _unguarded(step, command)
            yield from _frozen_plan(step, command)
            yield from _foreign_flags(step, command)


def _variables(step: Step, dollar: str) -> Iterator[_Fault]:
    for entry in step.entries:
        if dollar == "$$" and has_single_dollar(entry.text):
            yield "single-dollar", entry.line, f"the upload replaces ${INDEX} with nothing", f"Write $${INDEX}."
        elif dollar == "$" and re.search(rf"\$\$\{{?{INDEX}", entry.text):
            yield "double-dollar", entry.line, "with no interpolation, $$ is the shell's process id", f"Write ${INDEX}."
    for name in pinned_variables(step):
        line = (step.parent if step.parent and name in step.parent.env else step).line_of("env")
        yield "pinned-index", line, f"`env` sets {name}, so every job is the same shard", "Remove it from `env`."
    if not any(mentions_shard(entry.text) for entry in step.entries):
        return
    if plugin := plugin_dropping_variables(step):
        message = f"the {plugin} plugin does not pass the shard variables in"
        yield "dropped-variables", step.line_of("plugins"), message, "Give it `propagate-environment: true`."
    if step.drops_variables:
        yield "dropped-variables", step.drops_variables.line, step.drops_variables.why, "Make it several steps instead."


def _validator(step: Step) -> Iterator[_Fault]:
    guarded = [entry for entry in step.entries if any(command.guard for command in entry.commands)]
    checks = [(entry, entry.validator) for entry in step.entries if entry.validator]
    if guarded and not checks:
        message = "no validator: with a wrong index or count, its guards skip tests and the job is green"
        yield "missing-validator", guarded[0].line, message, REBALANCE
    if not checks:
        return
    line, count = checks[0][0].line, step.count
    counts = [validator.counts for _, validator in checks if validator.counts is not None]
    indexes = [validator.indexes for _, validator in checks if validator.indexes is not None]
    if any(accepted != {count} for accepted in counts) or any(accepted != set(range(count)) for accepted in indexes):
        yield (
            "validator-mismatch",
            line,
            f"the validator does not accept exactly the {plural(count, 'shard')} that it has",
            REBALANCE,
        )
    elif guarded and not counts:
        message = f"the validator leaves out {COUNT}, so lowering `parallelism` drops a shard and stays green"
        yield "validator-mismatch", line, message, REBALANCE
    elif guarded and step.entries.index(checks[0][0]) > step.entries.index(guarded[0]):
        yield "validator-mismatch", line, "the validator comes after a guarded command", "Move it to the top."


def _coverage(step: Step) -> Iterator[_Fault]:
    runnable = [command for command in step.commands if command.role != "setup"]
    # A mirror may have fewer commands than the count that it inherits.
    must_idle = step.inherits_count
    if runnable and all(command.guard for command in runnable) and not must_idle:
        used = {shard for command in runnable if command.guard for shard in command.guard.shards}
        if idle := sorted(set(range(min(step.count, 10_000))) - used):
            message = f"shard {', '.join(map(str, idle[:10]))} holds its GPUs and runs no test"
            yield "empty-shard", step.line_of("parallelism"), message, REBALANCE


def _repeats(step: Step) -> Iterator[_Fault]:
    """In a step that we wrote, a repeated command was repeated before it was sharded."""
    is_ours = any(entry.validator and "shardplan planned" in entry.text for entry in step.entries)
    seen: dict[str, tuple[int, ...]] = {}
    for command in () if is_ours else step.commands:
        if command.changes_shell:
            seen = {}
        elif (
            command.guard
            and command.role == "test"
            and seen.setdefault(command.text, command.guard.shards) != command.guard.shards
        ):
            yield "repeated-test", command.line, f"`{command.text}` also runs on another shard", "Remove one of them."


def _guard(step: Step, entry: Entry, command: Command) -> Iterator[_Fault]:
    guard, line, name = command.guard, command.line, f"`{command.text}`"
    assert guard
    if not guard.shards or max(guard.shards) >= step.count or step.count == 1:
        has = f"`parallelism` is {step.count}" if step.count > 1 else "the step is not parallel"
        shards = ", ".join(map(str, guard.shards)) or "none"
        yield "guard-beyond-parallelism", line, f"{name} waits for shard {shards}, but {has}", REBALANCE
    if command.role == "setup" and not matches(command.text, step.settings.tests):
        if command.changes_shell and not guard.subshell:
            yield "guarded-setup", line, f"only some shards meet {name}", "Take it out of the guard."
        return
    if len(guard.shards) > 1 and not command.plan_reference and not command.foreign_flags:
        yield "repeated-test", line, f"{name} runs on {len(guard.shards)} shards", REBALANCE
    is_short_form = guard.form in ("or", "and")
    operators = set() if guard.subshell else set(shell.operators(guard.body, top_level=True))
    if (
        is_short_form
        and operators & {"&&" if guard.form == "or" else "||", ";", "\n"}
        and shell.is_compound(guard.body)
    ):
        yield (
            "leaky-guard",
            line,
            f"the guard covers only the first part of {name}; the rest runs on every shard",
            REBALANCE,
        )
    elif "&&" in operators and not shell.ends_in_background(guard.body):
        yield "hidden-failure", line, f"`-e` ignores a failure before the `&&` of {name}", "Put it in parentheses."
    elif guard.subshell and (variable := variable_for_others(step, command)):
        yield (
            "hidden-failure",
            line,
            f"the {variable} that {name} sets is lost with its subshell",
            "Let it fail by itself.",
        )
    if guard.form == "and" and entry is step.entries[-1] and not step.joined:
        yield "failing-guard", line, f"on the other shards, the `&&` before {name} fails the job", REBALANCE
    if is_short_form and step.joined:
        message = f"joined with ` && `, the bare `test` before {name} hides failures or skips tests"
        yield "guard-in-joined-lane", entry.line, message, REBALANCE


def _unguarded(step: Step, command: Command) -> Iterator[_Fault]:
    if has_unknown_guard(command):
        yield (
            "unreadable",
            command.line,
            f"nothing can be proved of the guard in `{command.text}`",
            f'Write it as `if [ "$${INDEX}" = "N" ]`.',
        )
    elif (
        command.role == "test"
        and step.count > 1
        and not (command.plan_reference or command.foreign_flags or shards_itself(step, command))
    ):
        inherited = step.inherits_count and not step.inherits_commands
        message = f"`{command.text}` has no guard, so it runs {step.count} times"
        yield "mirror-repeats-tests" if inherited else "unguarded-test", command.line, message, REBALANCE


def _foreign_flags(step: Step, command: Command) -> Iterator[_Fault]:
    if not (text := command.foreign_flags):
        return
    fixed = re.search(r"--(?:num-shards|splits)[= ]+[\"']?(\d{1,6})\b", text)
    if step.count == 1 or (fixed and int(fixed[1]) != step.count) or not (fixed or COUNT in text):
        message = f"`{text}` does not cut as many parts as the step's {plural(step.count, 'job')}"
        yield "validator-mismatch", command.line, message, f"Set `parallelism`, and pass $${COUNT}."
    elif command.guard and len(command.guard.shards) < step.count:
        yield "validator-mismatch", command.line, f"the guard keeps parts of `{text}` from running", "Remove the guard."
    elif re.search(r"--group[= ]+[\"']?[$\\]+\{?" + INDEX, text):
        yield "validator-mismatch", command.line, "--group counts from 1, and the index from 0", "Add 1 to the index."


def _frozen_plan(step: Step, command: Command) -> Iterator[_Fault]:
    if command.plan_reference and (problem := command.split_problem or _staleness(step, command)):
        yield "stale-plan", command.line, problem, REBALANCE


def _staleness(step: Step, command: Command) -> str:
    assert command.split
    planned, shards = command.split.planned, command.guard.shards if command.guard else range(step.count)
    if command.split.count != step.count or list(shards) != planned.shards:
        return (
            f"its plan is for shards {planned.shards} of {command.split.count}, not {list(shards)[:16]} of {step.count}"
        )
    if planned.id != command.id:
        return f"its plan was made for `{planned.command}`"
    calls, folder = calls_in(command.text), command.folder
    files = set(map(file_of, planned.units))
    if len(calls) != 1 or not checkout.is_visible(folder, calls[0]):
        return ""
    gone = {file for file in files if not folder.locate(file).exists()}
    new = set(checkout.selected_files(folder, calls[0])) - files
    if gone != files and len(gone | new) > _STALE_ABOVE * len(files):
        return f"{plural(len(new), 'file')} came and {len(gone)} went since its plan was made, so its balance is off"
    return ""
