"""Whether a wrong index or count fails the job before any guard can skip a test."""

from collections.abc import Iterator

from shardplan.model import COUNT, Entry, Step
from shardplan.quantities import plural
from shardplan.verify.check.fault import Fault


def faults(step: Step) -> Iterator[Fault]:
    guarded = [entry for entry in step.entries if any(command.guard for command in entry.commands)]
    checks = [entry for entry in step.entries if entry.validator]
    if not checks:
        if guarded:
            message = "no validator: with a wrong index or count, its guards skip tests and the job is green"
            yield Fault("missing-validator", guarded[0].line, message)
        return
    line = checks[0].line
    if not all(_accepts_exactly(entry, step.count) for entry in checks):
        message = f"the validator does not accept exactly the {plural(step.count, 'shard')} that it has"
        yield Fault("validator-mismatch", line, message)
    elif guarded and not any(entry.validator and entry.validator.counts for entry in checks):
        message = f"the validator leaves out {COUNT}, so lowering `parallelism` drops a shard and stays green"
        yield Fault("validator-mismatch", line, message)
    elif guarded and step.entries.index(checks[0]) > step.entries.index(guarded[0]):
        yield Fault("validator-mismatch", line, "the validator comes after a guarded command", "Move it to the top.")


def _accepts_exactly(entry: Entry, count: int) -> bool:
    """What a validator does not say is no mismatch."""
    assert entry.validator
    indexes = entry.validator.indexes
    if indexes is not None and (len(indexes) != count or indexes != set(range(count))):
        return False
    return entry.validator.counts in (None, {count})
