"""The plans of all the steps of a build, with the dry run that they lead to."""

from dataclasses import dataclass

from shardplan.fleet.capacity import Fleet
from shardplan.fleet.placement import Placement, Work
from shardplan.fleet.workload import job_seconds
from shardplan.model.plan import StepPlan


@dataclass(frozen=True)
class BuildPlan:
    plans: list[StepPlan]  # Of every step of the build, as `placement` numbers them.
    work: list[Work]
    placement: Placement
    alone: Placement  # What the build would do, had each step been planned alone.
    fleet: Fleet | None
    max_gpus: int | None

    @property
    def untimed(self) -> list[str]:
        return [plan.step.key for plan in self.plans if job_seconds(plan) is None]

    @property
    def over_cap(self) -> bool:
        return self.max_gpus is not None and self.placement.peak_gpus > self.max_gpus

    def gpu_minutes(self, placement: Placement) -> float:
        return sum((job.finish_s - job.start_s) * self.work[job.step].gpus for job in placement.jobs) / 60

    def cost(self, placement: Placement) -> float | None:
        """What the jobs on queues that have a price would cost."""
        if self.fleet is None:
            return None
        prices = {queue.name: queue.cost_per_hour for queue in self.fleet.queues}
        costs = []
        for job in placement.jobs:
            price = prices.get(job.queue)
            if price is not None:
                costs.append((job.finish_s - job.start_s) / 3600 * price)
        return sum(costs) if costs else None
