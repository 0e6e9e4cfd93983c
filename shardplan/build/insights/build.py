"""The build that the insights are about, and its figures under other plans."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shardplan.build.fleet.graph import BuildGraph, Timed
from shardplan.build.fleet.placement import Placement
from shardplan.build.insights.cheapest import Offer
from shardplan.build.insights.network import Network

# Each job costs this much more than its time, so that of two counts that cost the same the lower wins.
_TIE_BREAK_S = 1e-3


@dataclass(frozen=True)
class Outcome:
    """The figures of one dry run."""

    finish_s: float
    jobs: int
    gpu_minutes: float
    peak_gpus: int
    cost: float | None  # Of the jobs on queues that have a price.


class Build:
    def __init__(self, graph: BuildGraph, today: Sequence[Timed], max_gpus: int | None = None) -> None:
        """`today` has the jobs of each step with its mirrors."""
        self.graph = graph
        self.today = today
        self.max_gpus = max_gpus
        self.placement = graph.place(today)
        self.network = Network([work.after for work in graph.work], graph.order)
        self._rates = self._price_of_a_second()

    def outcome(self, placement: Placement) -> Outcome:
        graph = self.graph
        gpu_minutes = graph.gpu_minutes(placement)
        return Outcome(placement.finish_s, len(placement.jobs), gpu_minutes, placement.peak_gpus, graph.cost(placement))

    def offer(self, timed: Timed) -> Offer:
        spans = {}
        for part, seconds in timed.seconds.items():
            spans[part] = self.graph.work[part].usual_wait_s + max(seconds) if seconds else 0.0
        return Offer(spans, self.price([timed]))

    def other_offers(self) -> list[list[Offer]]:
        """Each part that no plan changes, as a family with one offer."""
        return [[self.offer(Timed({part: seconds}))] for part, seconds in self.graph.others.seconds.items()]

    def price(self, parts: Iterable[Timed]) -> float:
        """What "cheapest" goes by. Only its order has a meaning."""
        price = 0.0
        for timed in parts:
            for part, seconds in timed.seconds.items():
                price += (sum(seconds) + len(seconds) * _TIE_BREAK_S) * self._rates[part]
        return price

    def is_within_the_cap(self, outcome: Outcome) -> bool:
        return self.max_gpus is None or outcome.peak_gpus <= self.max_gpus

    def _price_of_a_second(self) -> list[float]:
        """Money, if every step's queue has a price. Otherwise GPUs, where a job with none counts as having one."""
        graph = self.graph
        prices = graph.prices
        money = [prices.get(work.queues[0], 0.0) if work.queues else 0.0 for work in graph.work]
        if all(money[at] for step, at in graph.position.items() if step.tests and step not in graph.left_out):
            return money
        return [max(work.gpus, 1) for work in graph.work]
