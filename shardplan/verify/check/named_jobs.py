"""Whether a step's named jobs still add up to the step, and whether what waits for it waits for them all."""

from collections.abc import Iterator, Sequence

from shardplan.model import Step
from shardplan.pipeline import PipelineFile, dependents_of
from shardplan.verify.check import plans, unguarded
from shardplan.verify.check.fault import Fault, Remark
from shardplan.verify.findings import Finding


def faults(step: Step) -> Iterator[Fault | Remark]:
    for fault in step.job_faults:
        yield Fault(*fault)
    if step.job_faults:
        return
    if step.limits.unreadable:
        message = f"nothing can be proved: {step.limits.unreadable.why}"
        yield Fault("unreadable", step.limits.unreadable.line, message, "Simplify that command.")
        return
    for job in step.jobs:
        runs_a_test = any(command.guard for entry in job.entries for command in entry.commands)
        # A mirror may have fewer commands than its step has jobs.
        if not runs_a_test and not step.parent:
            yield Fault("empty-shard", job.line, f"job {job.name.number} holds its GPUs and runs no test")
    yield from unguarded.faults(step)
    yield from plans.faults(step)


def partial_dependencies(files: Sequence[PipelineFile]) -> Iterator[Finding]:
    for step in (step for file in files for step in file.steps if step.jobs and not step.job_faults):
        for dependent in dependents_of(step, files):
            if set(dependent.keys) != set(step.keys):
                message = f"{step.key}: this waits for {', '.join(dependent.keys)}, and not for each of the step's jobs"
                fix = f"Put `depends_on: [{', '.join(step.keys)}]` in its place."
                yield Finding(str(dependent.file.path), dependent.line, "partial-dependency", message, fix)
