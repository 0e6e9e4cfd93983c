"""Whether the frozen plan, the runtime and the follow-up job still fit the step."""

from collections import defaultdict
from collections.abc import Iterator

from shardplan.commands import checkout, hides_the_checkout
from shardplan.config import may_part
from shardplan.model import Command, Split, Step, file_of, is_within_a_file
from shardplan.pipeline import has_the_steps_setup
from shardplan.quantities import plural
from shardplan.verify.check import claims
from shardplan.verify.check.fault import Fault

# A plan is stale once this share of its files has come or gone. New files go by a hash, so the balance drifts.
_STALE_ABOVE = 0.1
_MOST_SHARDS_NAMED = 16


def faults(step: Step) -> Iterator[Fault]:
    for entry in step.entries:
        if entry.loader and entry.loader.plan and hides_the_checkout(step):
            message = "it loads a checked-in plan, but its job has no full checkout"
            yield Fault("stale-plan", entry.line, message, "Run `shardplan balance --write --inline`.")
    has_no_plan = False
    for command in step.commands:
        problem = command.split_problem
        if command.split and not problem:
            problem = _mismatch(step, command, command.split) or _drift(command, command.split)
        # Every line of a shared step would say that the plan is missing.
        is_said_already = has_no_plan and command.is_claimed and not command.split
        if problem and not is_said_already:
            yield Fault("stale-plan", command.line, problem)
            has_no_plan |= not command.split
        if file := _parted_without_consent(step, command):
            fix = "Run `shardplan balance --write`, or list it under `split_within` if no test there relies on another."
            yield Fault("stale-plan", command.line, f"its plan parts the tests of {file}, which must stay whole", fix)
    if step.follow_up and not has_the_steps_setup(step):
        yield Fault("stale-follow-up", step.follow_up.line, "its follow-up job no longer has the step's set-up")
    elif step.follow_up and step.follow_up.stale:
        yield Fault("stale-follow-up", step.follow_up.line, step.follow_up.stale)


def _parted_without_consent(step: Step, command: Command) -> str | None:
    """With no history, any file counts as long enough for a step that has agreed to parting long ones."""
    if not command.split or step.inherits_commands:
        return None
    owners_of = defaultdict(set)
    for unit, owner in command.split.planned.units.items():
        if is_within_a_file(unit):
            owners_of[file_of(unit)].add(owner)
    is_agreed = step.parts_files_over_s is not None
    for file, owners in owners_of.items():
        is_parted = len(owners) > 1 or command.is_claimed
        if is_parted and not may_part(step.settings, command.folder, file, is_agreed=is_agreed):
            return file
    return None


def _mismatch(step: Step, command: Command, split: Split) -> str:
    planned = split.planned
    shards = list(command.guard.shards if command.guard else range(step.count))
    if split.count != step.count or shards != planned.shards:
        written = f"{shards[:_MOST_SHARDS_NAMED]} of {step.count}"
        return f"its plan is for shards {planned.shards} of {split.count}, not {written}"
    if not set(planned.units.values()) <= set(planned.shards):
        return "its plan gives tests to a shard that does not run the command"
    if planned.id != command.id:
        return f"its plan was made for `{planned.command}`"
    return claims.mismatch(command, split)


def _drift(command: Command, split: Split) -> str:
    folder = command.folder
    if not split.planned.units or len(command.calls) != 1 or not checkout.is_visible(folder, command.calls[0]):
        return ""
    files = set(map(file_of, split.planned.units))
    gone = {file for file in files if not folder.locate(file).exists()}
    new = set(checkout.selected_files(folder, command.calls[0])) - files
    # If all are missing, they were more likely recorded from another folder than deleted.
    if gone != files and len(gone | new) > _STALE_ABOVE * len(files):
        return f"{plural(len(new), 'file')} came and {len(gone)} went since its plan was made, so its balance is off"
    return ""
