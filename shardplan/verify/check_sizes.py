"""Checks a step's smaller jobs: does each ask for its size, run only what fits it, and watch all of that for skips?"""

from collections.abc import Iterator

from shardplan.history import CommandTimes
from shardplan.model import Command, Shard, Step
from shardplan.plan import Needs, Parts, Unit
from shardplan.quantities import plural
from shardplan.verify.results import Finding


def faults_of_sizes(step: Step) -> Iterator[Finding]:
    if step.parent:
        return
    smaller = {job.name.shard: job.gpus for job in step.jobs if job.gpus}
    if planned := next((test for test in step.tests if test.split and test.split.smaller != smaller), None):
        yield Finding(planned.line, "stale-plan", "its plan is for jobs of other sizes")
        return
    needs = Needs(step, {test: Parts(test, CommandTimes()) for test in step.tests if smaller})
    for job in step.jobs:
        which = f"job {job.name.number} has {plural(job.gpus, 'GPU')}"
        if not job.asks_for_its_size:
            why = "does not ask for them as `sizes` does" if job.gpus in step.sizes else "no unit may use that size now"
            yield Finding(job.line, "stale-size", f"{which}, but {why}")
        for test in step.tests if job.gpus else ():
            units = _units_on(job, test)
            if units and not (test.plan_reference and test.split and test.split.planned.needs):
                yield Finding(test.line, "stale-size", f"{which}, and would not notice a skip in `{test.text}`")
            elif unit := next((unit for unit in units if needs.of(unit) > job.gpus), None):
                yield Finding(test.line, "stale-size", f"{which}, but `{unit.name}` needs more by `needs_gpus`")


def _units_on(job: Shard, test: Command) -> list[Unit]:
    """Those of the command that the job may run."""
    shard = job.name.shard
    planned = test.split.planned if test.split else None
    if planned and planned.takers:
        parts = [part for part in planned.units or [""] if shard in planned.only.get(part, planned.takers)]
    elif test.guard and shard not in test.guard.shards:
        parts = []
    elif planned and len(planned.shards) > 1:
        parts = [part for part, owner in planned.units.items() if owner == shard]
    else:
        parts = [""]
    return [Unit(test, part) for part in parts]
