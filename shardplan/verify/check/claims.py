"""Whether a shared step's claims are whole, and still agree with its frozen plan."""

from collections.abc import Iterator

from shardplan.commands import containers_of, dropped_by, passes_everything, pinned_claim_variables, short_name
from shardplan.model import STORE, Command, Split, Step
from shardplan.verify.check.fault import Fault


def faults(step: Step) -> Iterator[Fault]:
    if not step.shares_today:
        return
    for command in step.commands:
        if command.guard and command.guard.damage:
            yield Fault("broken-claim", command.line, f"`{command.text}` {command.guard.damage}")
        if command.guard and not command.is_claimed:
            message = f"`{command.text}` has a guard among claims, so no record shows that it ran"
            yield Fault("mixed-guards", command.line, message)
    yield from _deleted_lines(step)
    yield from _tests_moved_across_setup(step)
    yield from _tests_out_of_their_order(step)
    yield from _variables(step)


def mismatch(command: Command, split: Split) -> str:
    """What a command's line and its plan disagree on, of the things that only shared work has."""
    planned = split.planned
    if not command.is_claimed:
        return "its plan is for shards that share work" if planned.takers else ""
    assert command.guard
    if not planned.takers:
        return "its plan is not for shards that share work"
    if command.guard.marker != planned.id:
        return f"it claims {command.guard.marker}, but splits {planned.id}"
    if planned.plugin != bool(command.plan_reference):
        return f"its plan runs it {'with' if planned.plugin else 'without'} `shardplan_split`"
    if not set(planned.shards) <= set(planned.takers) <= set(range(split.count)):
        return f"its plan lets shards {planned.takers} take what shards {planned.shards} of {split.count} own"
    if sorted(planned.order) != sorted(planned.units):
        return "its plan does not claim each of its units once"
    if any(shard not in planned.only.get(unit, planned.takers) for unit, shard in planned.units.items()):
        return "its plan keeps a unit from its owner"
    return ""


def _deleted_lines(step: Step) -> Iterator[Fault]:
    claimed = [command for command in step.commands if command.is_claimed]
    whole_plan = next((command.split.whole_plan for command in claimed if command.split), ())
    ids = {command.guard.marker for command in claimed if command.guard} | {test.id for test in step.tests}
    for planned in whole_plan:
        if planned.id not in ids:
            yield Fault("stale-plan", step.line, f"its plan still holds `{planned.command}`, which no line claims")


def _tests_moved_across_setup(step: Step) -> Iterator[Fault]:
    """Each test was planned before or after each set-up command, and with the others of its stretch."""
    last_before = -1  # The last planned stretch that has a test above the latest set-up command.
    for stretch in step.stretches:
        last = last_before
        for test in sorted(stretch, key=step.tests_as_written.index):
            if test.split is None or not test.split.planned.takers:
                continue
            if test.split.planned.stretch <= last_before:
                message = f"a set-up command now stands between `{test.text}` and tests that it was planned with"
                fix = "Put each test on its own side of that command, and run `shardplan balance --write`."
                yield Fault("moved-test", test.line, message, fix)
                return
            last = max(last, test.split.planned.stretch)
        last_before = last


def _tests_out_of_their_order(step: Step) -> Iterator[Fault]:
    """Commands that a `together` rule makes one claim run in their author's order."""
    position = {test: at for at, test in enumerate(step.tests)}
    last_of: dict[str, Command] = {}
    for test in step.tests_as_written:
        claim = test.split.planned.claim if test.split else ""
        if not claim:
            continue
        above = last_of.get(claim)
        if above and position[above] > position[test]:
            yield Fault("moved-test", test.line, f"`{test.text}` is kept together with `{above.text}`, and goes first")
        last_of[claim] = test


def _variables(step: Step) -> Iterator[Fault]:
    for pinned in pinned_claim_variables(step):
        yield Fault("pinned-index", pinned.line, pinned.why, "Remove that.")
    for container in containers_of(step):
        dropped = dropped_by(container)
        if STORE in dropped and STORE in step.env and passes_everything(container):
            dropped.remove(STORE)
        if dropped:
            message = f"the {short_name(container)} plugin does not pass in {', '.join(dropped)}, which claims need"
            yield Fault("dropped-variables", step.line_of("plugins"), message)
