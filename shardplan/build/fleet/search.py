"""Chooses every step's shard count together, by trying counts in dry runs of the build.

In order, it keeps under the cap on GPUs, finishes the build early, has the most steps meet their budgets, and
spends the least. It starts from each step planned alone, so with no cap the result never finishes later than that.

A *family* is a step with its mirrors, which all take one count. A *pick* is a position in a family's options.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardplan.build.fleet.dry_run import place
from shardplan.build.fleet.placement import Placement, Work

# Finish times within this share count as equal, so that a tiny gain buys no shard. A gain must be twice this, 1%.
_FINISH_TOLERANCE = 0.005
# The search stops changing single families once its dry runs have placed this many jobs. That bounds its time,
# and unlike a clock it gives the same plan on every machine.
_MOST_JOBS_PLACED = 350_000
# Each group of competing families costs one dry run more than _LENGTH_STEPS, so these two bound the first phase.
_LENGTH_STEPS = 8
_MOST_GROUPS = 40
# A trial holds every job of the build, so only this many are remembered.
_MOST_CACHED_TRIALS = 64

_ROUNDING_S = 1e-6  # Sums of the same times in another order may differ by less than this.
_SHORTEST_JOB_S = 1e-3  # Stands in for zero in a ratio of job lengths.


@dataclass(frozen=True)
class Option:
    """One shard count that a family could take. The keys are the positions of the family's steps."""

    seconds: Mapping[int, Sequence[float]]  # How long each job takes.
    slack_s: Mapping[int, Sequence[float]]  # How long each job may wait behind others and still meet its budget.
    cost: float

    @property
    def longest_job_s(self) -> float:
        return max(max(times, default=0.0) for times in self.seconds.values())


@dataclass(frozen=True)
class Trial:
    """The result of a dry run with one pick for each family."""

    picks: tuple[int, ...]
    placement: Placement
    excess_gpus: int  # How far the peak is over the cap.
    missed: int  # How many steps miss their budgets.
    cost: float


class Search:
    def __init__(
        self,
        steps: Sequence[Work],
        options: Sequence[Sequence[Option]],
        agents: Mapping[str, int],
        max_gpus: int | None,
        fixed: Mapping[int, Sequence[float]] | None = None,
    ) -> None:
        """`options` has a list for each family, from the fewest shards to the most. `fixed` has all other jobs."""
        self._fixed = fixed or {}
        self.options = options
        self._steps = steps
        self._agents = agents
        self._max_gpus = max_gpus
        self._cache: dict[tuple[int, ...], Trial] = {}
        self._jobs_placed = 0
        self._deadline_s = 0.0  # A trial that finishes by then is as early as the best so far.

    def best(self, alone: Sequence[int]) -> Trial:
        """`alone` has the picks that planning each step alone gives."""
        best = self.trial(alone)
        self._deadline_s = best.placement.finish_s
        flexible = [family for family, options in enumerate(self.options) if len(options) > 1]
        for families in self._competing_groups(flexible):
            for picks in self._picks_with_even_jobs(best.picks, families):
                best = self._better(self.trial(picks), best)
        while True:
            improved = self._change_each_family(best, flexible, alone)
            if improved is best:
                return best
            best = improved

    def trial(self, picks: Sequence[int]) -> Trial:
        key = tuple(picks)
        if key not in self._cache:
            if len(self._cache) >= _MOST_CACHED_TRIALS:
                self._cache.clear()
            self._cache[key] = self._dry_run(key)
        return self._cache[key]

    def _dry_run(self, picks: tuple[int, ...]) -> Trial:
        chosen = [options[pick] for options, pick in zip(self.options, picks, strict=True)]
        seconds = dict(self._fixed)
        slack_s: dict[int, Sequence[float]] = {}
        for option in chosen:
            seconds.update(option.seconds)
            slack_s.update(option.slack_s)
        placement = place(self._steps, [seconds[step] for step in range(len(self._steps))], self._agents)
        self._jobs_placed += len(placement.jobs)

        excess_gpus = 0
        if self._max_gpus is not None:
            excess_gpus = max(placement.peak_gpus - self._max_gpus, 0)
        missed = self._count_missed_budgets(placement, slack_s)
        return Trial(picks, placement, excess_gpus, missed, cost=sum(option.cost for option in chosen))

    def _count_missed_budgets(self, placement: Placement, slack_s: Mapping[int, Sequence[float]]) -> int:
        missed = set()
        for job in placement.jobs:
            step = job.step
            if step in slack_s:
                behind_others_s = job.start_s - job.ready_s - self._steps[step].usual_wait_s
                if behind_others_s > slack_s[step][job.shard] + _ROUNDING_S:
                    missed.add(step)
        return len(missed)

    def _better(self, new: Trial, old: Trial) -> Trial:
        """Prefers `old` in a tie. A winner that finishes at a clearly different time sets the deadline."""
        finish_s = new.placement.finish_s
        if new.excess_gpus or old.excess_gpus:
            if (new.excess_gpus, finish_s, new.cost) < (old.excess_gpus, old.placement.finish_s, old.cost):
                self._deadline_s = finish_s
                return new
            return old
        if finish_s < self._deadline_s / (1 + _FINISH_TOLERANCE) ** 2:
            self._deadline_s = finish_s * (1 + _FINISH_TOLERANCE)
            return new
        if finish_s <= self._deadline_s + _ROUNDING_S and (new.missed, new.cost) < (old.missed, old.cost):
            return new
        return old

    def _competing_groups(self, families: list[int]) -> list[tuple[int, ...]]:
        """Families that compete for agents may gain only if they all change together.

        The groups are all of them, those on the same queues, and those that also become ready at the same time.
        """
        by_queues = defaultdict(list)
        by_queues_and_dependencies = defaultdict(list)
        for family in families:
            step = self._steps[min(self._steps_of(family))]
            by_queues[step.queues].append(family)
            by_queues_and_dependencies[step.queues, step.after].append(family)
        groups = [families, *by_queues.values(), *by_queues_and_dependencies.values()]
        distinct = list(dict.fromkeys(tuple(group) for group in groups if group))
        if len(groups) >= _MOST_GROUPS:
            distinct = [group for group in distinct if len(group) > 1]
        return distinct[:_MOST_GROUPS]

    def _picks_with_even_jobs(self, picks: Sequence[int], families: Sequence[int]) -> list[list[int]]:
        """For each of a range of job lengths, the fewest shards that keep every job of these families within it."""
        lengths = {family: [option.longest_job_s for option in self.options[family]] for family in families}
        shortest_s = min(map(min, lengths.values()))
        longest_s = max(map(max, lengths.values()))
        ratio = max(shortest_s, _SHORTEST_JOB_S) / max(longest_s, _SHORTEST_JOB_S)
        found = []
        for step in range(_LENGTH_STEPS + 1):
            limit_s = longest_s * ratio ** (step / _LENGTH_STEPS)
            changed = list(picks)
            for family in families:
                changed[family] = _first_within(lengths[family], limit_s)
            found.append(changed)
        return found

    def _change_each_family(self, best: Trial, families: list[int], alone: Sequence[int]) -> Trial:
        """Tries a few other counts for one family at a time, and keeps each change that helps."""
        for family in self._most_urgent_first(families, best.placement):
            present = best.picks[family]
            last = len(self.options[family]) - 1
            for pick in dict.fromkeys((0, present - 1, present + 1, alone[family], last)):
                if 0 <= pick <= last and self._jobs_placed < _MOST_JOBS_PLACED:
                    best = self._better(self.trial(with_pick(best.picks, family, pick)), best)
        return best

    def _most_urgent_first(self, families: list[int], placement: Placement) -> list[int]:
        """Those on the critical path come first, and then those that finish last."""
        urgency = {job.step: job.finish_s for job in placement.jobs}
        for job in placement.critical_path:
            urgency[job.step] = placement.finish_s + job.finish_s
        return sorted(families, key=lambda family: -max(urgency.get(step, 0.0) for step in self._steps_of(family)))

    def _steps_of(self, family: int) -> list[int]:
        return list(self.options[family][0].seconds)


def with_pick(picks: Sequence[int], family: int, pick: int) -> list[int]:
    changed = list(picks)
    changed[family] = pick
    return changed


def _first_within(lengths: Sequence[float], limit_s: float) -> int:
    """The first pick whose longest job is within the limit, or else the one with the most shards."""
    for pick, seconds in enumerate(lengths):
        if seconds <= limit_s:
            return pick
    return len(lengths) - 1
