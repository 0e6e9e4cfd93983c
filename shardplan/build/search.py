"""Picks an option for each family, so that the build ends soon enough and costs the least.

`cheapest_by` is exact where every job has an agent. Where jobs compete, `Search` improves a dry run by trying others.
Both take the options as a list for each family.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from shardplan.build.cheapest import cheapest_options, shortest_spans
from shardplan.build.model import ROUNDING_S, Build, DryRun, Option

Options = Sequence[Sequence[Option]]

# Finishes within this fraction count as equal, so that a tiny gain buys no shard. A gain must be twice this, 1%.
_FINISH_TOLERANCE = 0.005
# The search stops changing single families once its dry runs have placed this many jobs. That bounds its time,
# and unlike a clock it gives the same plan on every machine.
_MOST_JOBS_PLACED = 350_000
# Each group of competing families costs one dry run more than _LENGTH_STEPS, so these two bound the first phase.
_LENGTH_STEPS = 8
_MOST_GROUPS = 40
# The insights search several times, so each search stops once it has placed about this many jobs, in either phase.
_QUICK_JOBS_PLACED = 12_000
_FEWEST_QUICK_TRIES = 16
_MOST_CACHED_RUNS = 64  # Each holds every job of the build.
_SHORTEST_JOB_S = 1e-3  # Stands in for zero in a ratio of job lengths.


def cheapest(build: Build, options: Options) -> DryRun:
    return DryRun(build, [min(own, key=lambda option: option.price) for own in options])


def cheapest_by(build: Build, options: Options, deadline_s: float) -> DryRun | None:
    """The cheapest that would end in time with an agent for every job. The dry run has the agents that exist."""
    picked = cheapest_options(build.paths, [*options, [build.unplanned]], deadline_s)
    return DryRun(build, picked[:-1]) if picked else None


def fastest(build: Build, options: Options) -> DryRun:
    """Two steps of a family may be fastest in different options, and then none reach the earliest finish."""
    if run := cheapest_by(build, options, earliest_finish_s(build, options)):
        return run
    return DryRun(build, [min(own, key=_longest_span_s) for own in options])


def _longest_span_s(option: Option) -> float:
    return max(option.spans.values())


def earliest_finish_s(build: Build, options: Options) -> float:
    """With an agent for every job."""
    return build.paths.finish_s(shortest_spans([*options, [build.unplanned]]))


def deadlines(build: Build, options: Options, latest_s: float, count: int) -> list[float]:
    """They fall by equal ratios, from `latest_s` to the earliest finish."""
    earliest_s = earliest_finish_s(build, options)
    if not 0 < earliest_s < latest_s:
        return [latest_s]
    return [latest_s * (earliest_s / latest_s) ** (step / (count - 1)) for step in range(count)]


def quick_search(build: Build, options: Options, soon_enough_s: float = 0.0) -> "Search":
    """It starts from the cheapest options, so each run on its way is a cheap one for its finish."""
    start = cheapest(build, options)
    most_tries = max(_QUICK_JOBS_PLACED // max(len(start.jobs), 1), _FEWEST_QUICK_TRIES)
    return Search(start, options, soon_enough_s=soon_enough_s, most_tries=most_tries)


class Search:
    """In order, it keeps under the cap on GPUs, ends the build early, misses the fewest budgets, and spends the least.

    So with no cap, the result never ends later than the start does, or else it ends soon enough.
    """

    def __init__(
        self,
        start: DryRun,
        options: Options,
        *,
        soon_enough_s: float = 0.0,
        missed: Callable[[DryRun], int] = lambda run: 0,
        most_tries: int | None = None,
    ) -> None:
        """`missed` counts the steps that miss their budgets in a run."""
        self._start = start
        self._options = [sorted(own, key=lambda option: option.count) for own in options]
        self._soon_enough_s = soon_enough_s
        self._missed = lru_cache(_MOST_CACHED_RUNS)(missed)
        self._dry_run = lru_cache(_MOST_CACHED_RUNS)(self._counted_dry_run)
        self._jobs_left = _MOST_JOBS_PLACED
        self._most_tries = most_tries
        self._best = start
        self._deadline_s = max(start.needed_s, soon_enough_s)  # A run that ends by then is as early as the best.

    def best(self) -> DryRun:
        return deque(self.improvements(), maxlen=1).pop()

    def improvements(self) -> Iterator[DryRun]:
        """The start, and then each run that is better than the one before."""
        yield self._best
        for changes in islice(self._changes_to_try(), self._most_tries):
            run = self._dry_run(self._best.options_with(changes))
            if self._wins(run):
                self._best = run
                yield run

    def _counted_dry_run(self, options: tuple[Option, ...]) -> DryRun:
        run = DryRun(self._start.build, options)
        self._jobs_left -= len(run.jobs)
        return run

    def _wins(self, new: DryRun) -> bool:
        """The best wins a tie. A winner that ends at a clearly different time sets the deadline."""
        best = self._best
        if new.over_cap or best.over_cap:
            if (new.excess_gpus, new.needed_s, new.price) >= (best.excess_gpus, best.needed_s, best.price):
                return False
            self._deadline_s = max(new.needed_s, self._soon_enough_s)
            return True
        if new.needed_s <= self._soon_enough_s < self._deadline_s:
            self._deadline_s = self._soon_enough_s
            return True
        if self._soon_enough_s < new.needed_s < self._deadline_s / (1 + _FINISH_TOLERANCE) ** 2:
            self._deadline_s = new.needed_s * (1 + _FINISH_TOLERANCE)
            return True
        is_in_time = new.needed_s <= self._deadline_s + ROUNDING_S
        return is_in_time and (self._missed(new), new.price) < (self._missed(best), best.price)

    def _changes_to_try(self) -> Iterator[Mapping[int, Option]]:
        """Each is to the best run so far: first to whole groups, and then to one family at a time while that helps."""
        flexible = [family for family, own in enumerate(self._options) if len(own) > 1]
        for families in self._competing_groups(flexible):
            yield from self._even_jobs(families)
        before = None
        while self._best is not before:
            before = self._best
            for family in self._most_urgent_first(flexible):
                for option in self._near(family):
                    if self._jobs_left <= 0:
                        return
                    yield {family: option}

    def _competing_groups(self, families: list[int]) -> list[tuple[int, ...]]:
        """Families that compete for agents may gain only if they all change together.

        The groups are all of them, those on the same queues, and those that also become ready at the same time.
        """
        by_queues = defaultdict(list)
        by_queues_and_dependencies = defaultdict(list)
        for family in families:
            part = self._start.parts[min(self._start.options[family].seconds)]
            by_queues[part.queues].append(family)
            by_queues_and_dependencies[part.queues, part.after].append(family)
        groups = [families, *by_queues.values(), *by_queues_and_dependencies.values()]
        distinct = list(dict.fromkeys(tuple(group) for group in groups if group))
        if len(groups) >= _MOST_GROUPS:
            distinct = [group for group in distinct if len(group) > 1]
        return distinct[:_MOST_GROUPS]

    def _even_jobs(self, families: Sequence[int]) -> Iterator[dict[int, Option]]:
        """For each of a range of lengths, the fewest shards that keep every job of these families within it."""
        lengths = [option.longest_job_s for family in families for option in self._options[family]]
        longest_s = max(lengths)
        ratio = max(min(lengths), _SHORTEST_JOB_S) / max(longest_s, _SHORTEST_JOB_S)
        for step in range(_LENGTH_STEPS + 1):
            limit_s = longest_s * ratio ** (step / _LENGTH_STEPS)
            yield {family: _first_within(self._options[family], limit_s) for family in families}

    def _most_urgent_first(self, families: list[int]) -> list[int]:
        """Those on the critical path come first, and then those that finish last."""
        best = self._best
        urgency = {job.part: job.finish_s for job in best.jobs}
        for job in best.critical_path:
            urgency[job.part] = best.finish_s + job.finish_s

        def urgency_of(family: int) -> float:
            return max(urgency.get(part, 0.0) for part in best.options[family].seconds)

        return sorted(families, key=urgency_of, reverse=True)

    def _near(self, family: int) -> list[Option]:
        """Its fewest shards, the counts beside its present one, that of the start, and its most."""
        own = self._options[family]
        present = self._best.options[family]
        position = own.index(present)
        beside = own[max(position - 1, 0) : position + 2]
        near = [own[0], *beside, self._start.options[family], own[-1]]
        return [option for option in dict.fromkeys(near) if option is not present]


def _first_within(options: Sequence[Option], limit_s: float) -> Option:
    """The first whose longest job is within the limit, or else the one with the most shards."""
    return next((option for option in options if option.longest_job_s <= limit_s), options[-1])
