"""Static proof that a sharded step runs each test once. docs/safety.md explains each code."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardplan.commands import has_unknown_guard, shards_itself
from shardplan.model import Step
from shardplan.verify.check import claims, guards, named_jobs, plans, replanning, unguarded, validator, variables
from shardplan.verify.check.fault import REBALANCE, Fault, Remark
from shardplan.verify.findings import Finding, Note

__all__ = ["REBALANCE", "Checked", "check_steps"]


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]  # What can be shown to be wrong.
    notes: list[Note]  # What could not be seen into.
    sharded_steps: int


def check_steps(steps: Iterable[Step], dollar: str = "$$") -> Checked:
    findings = []
    notes = []
    sharded_steps = 0
    seen = set()
    for step in steps:
        sharded_steps += _is_sharded(step)
        for found in _check(step, dollar):
            # A mirror that runs its step's commands repeats its step's faults.
            if (step.path, found) in seen:
                continue
            seen.add((step.path, found))
            message = f"{step.key}: {found.message}"
            if isinstance(found, Fault):
                findings.append(Finding(str(step.path), found.line, found.code, message, found.fix))
            else:
                notes.append(Note(str(step.path), found.line, message))
    return Checked(sorted(findings), sorted(notes), sharded_steps)


def _is_sharded(step: Step) -> bool:
    if step.count > 1 or any(entry.validator for entry in step.entries):
        return True
    return any(command.guard or command.foreign_flags or has_unknown_guard(command) for command in step.commands)


def _check(step: Step, dollar: str) -> Iterator[Fault | Remark]:
    found = list(_check_as_written(step, dollar))
    yield from found
    # A step that has been edited is refused for that very edit, which needs no second finding.
    is_edited = any(isinstance(fault, Fault) for fault in found)
    if (step.is_generated or step.jobs) and not is_edited:
        yield from replanning.faults(step)


def _check_as_written(step: Step, dollar: str) -> Iterator[Fault | Remark]:
    if step.jobs:
        yield from named_jobs.faults(step)
        return
    if step.limits.not_posix:
        if step.count > 1:
            yield Remark(step.line, "it runs on Windows, and its commands were not read")
        return
    if step.limits.unseen and step.count > 1:
        yield Remark(step.limits.unseen.line, step.limits.unseen.why)
    if step.limits.unreadable and step.count > 1:
        message = f"nothing can be proved: {step.limits.unreadable.why}"
        yield Fault("unreadable", step.limits.unreadable.line, message, "Simplify that command.")
    if not step.count_is_known:
        yield from _unknown_count(step)
    elif _is_sharded(step):
        yield from variables.faults(step, dollar)
        yield from validator.faults(step)
        yield from guards.faults(step)
        yield from unguarded.faults(step)
        yield from plans.faults(step)
        yield from claims.faults(step)


def _unknown_count(step: Step) -> Iterator[Fault | Remark]:
    line = step.line_of("parallelism")
    if any(test.guard or unguarded.is_shown_to_repeat(step, test) for test in step.tests):
        yield Fault("unreadable", line, "its `parallelism` is not known here", "Write a number.")
    elif not all(test.foreign_flags or shards_itself(step, test) for test in step.tests):
        yield Remark(line, "its `parallelism` is not known here")
