"""Chooses every step's count together, on dry runs of the build.

In order: stay under the cap on GPUs; finish the build no later; have the most steps meet their budgets; spend the
least. Planning each step alone is one of the starting points, so with no cap the result never finishes later.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardplan.fleet.placement import Placement, Work, place

WORTH_SHARDS = 0.005  # a build must be this much shorter to be worth more shards
MOST_JOBS_PLACED = 350_000  # over all the dry runs, which bounds the time
_TARGETS = 8
_MOST_GROUPS = 40


@dataclass(frozen=True)
class Option:
    """One count for a step and its mirrors."""

    seconds: Mapping[int, Sequence[float]]  # job times, by the step's position
    slack_s: Mapping[int, Sequence[float]]  # how long each job may wait behind the build's others
    cost: float


@dataclass(frozen=True)
class Trial:
    picks: tuple[int, ...]
    placement: Placement
    excess_gpus: int
    missed: int
    cost: float


class Search:
    def __init__(
        self,
        steps: Sequence[Work],
        options: Sequence[Sequence[Option]],
        agents: Mapping[str, int],
        max_gpus: int | None,
    ) -> None:
        """Each family's options are in the order of their counts."""
        self.steps, self.options, self.agents, self.max_gpus = steps, options, agents, max_gpus
        self._tried: dict[tuple[int, ...], Trial] = {}
        self._placed = 0

    def best(self, alone: Sequence[int]) -> Trial:
        best = self.trial(alone)
        self._deadline = best.placement.finish_s
        flexible = [family for family, options in enumerate(self.options) if len(options) > 1]
        for families in self._rivals(flexible):
            for picks in self._evenly(best.picks, families):
                best = self._better(self.trial(picks), best)
        while True:
            before = best
            for family in self._by_urgency(best, flexible):
                now = best.picks[family]
                for pick in dict.fromkeys((0, now - 1, now + 1, alone[family], len(self.options[family]) - 1)):
                    if 0 <= pick < len(self.options[family]) and self._placed < MOST_JOBS_PLACED:
                        best = self._better(self.trial(with_pick(best.picks, family, pick)), best)
            if best is before:
                return best

    def trial(self, picks: Sequence[int]) -> Trial:
        if (key := tuple(picks)) not in self._tried:
            chosen = [options[pick] for options, pick in zip(self.options, key, strict=True)]
            seconds = {at: times for option in chosen for at, times in option.seconds.items()}
            slack = {at: waits for option in chosen for at, waits in option.slack_s.items()}
            placement = place(self.steps, [seconds[at] for at in range(len(self.steps))], self.agents)
            missed = {
                job.step
                for job in placement.jobs
                if job.step in slack
                and job.start_s - job.ready_s - self.steps[job.step].usual_wait_s > slack[job.step][job.shard] + 1e-6
            }
            excess = max(placement.peak_gpus - self.max_gpus, 0) if self.max_gpus is not None else 0
            self._placed += len(placement.jobs)
            self._tried = self._tried if len(self._tried) < 64 else {}
            self._tried[key] = Trial(key, placement, excess, len(missed), sum(option.cost for option in chosen))
        return self._tried[key]

    def _better(self, new: Trial, old: Trial) -> Trial:
        finish, before = new.placement.finish_s, old.placement.finish_s
        if new.excess_gpus or old.excess_gpus:
            self._deadline = (
                finish if (new.excess_gpus, finish, new.cost) < (old.excess_gpus, before, old.cost) else self._deadline
            )
            return new if (new.excess_gpus, finish, new.cost) < (old.excess_gpus, before, old.cost) else old
        if finish < self._deadline / (1 + WORTH_SHARDS) ** 2:
            self._deadline = finish * (1 + WORTH_SHARDS)
            return new
        return new if finish <= self._deadline + 1e-6 and (new.missed, new.cost) < (old.missed, old.cost) else old

    def _rivals(self, flexible: list[int]) -> list[list[int]]:
        """Steps that compete for agents may gain only by changing together: all, each queue's, each wave's."""
        groups: dict[object, list[int]] = defaultdict(list)
        for depth in range(3):
            for family in flexible:
                step = self.steps[min(self.options[family][0].seconds)]
                groups[(step.queues, step.after)[:depth]].append(family)
        return [
            list(group)
            for group in dict.fromkeys(map(tuple, groups.values()))
            if len(group) > 1 or len(groups) < _MOST_GROUPS
        ][:_MOST_GROUPS]

    def _evenly(self, picks: tuple[int, ...], families: list[int]) -> list[list[int]]:
        """From no shards to the most: for a range of job lengths, the fewest shards that keep each job under it."""
        longest = {
            family: [max(max(times) for times in o.seconds.values()) for o in self.options[family]]
            for family in families
        }
        low, high = min(min(times) for times in longest.values()), max(max(times) for times in longest.values())
        found = []
        for target in [high * (max(low, 1e-3) / max(high, 1e-3)) ** (step / _TARGETS) for step in range(_TARGETS + 1)]:
            fewest = {
                f: next((at for at, s in enumerate(times) if s <= target), len(times) - 1)
                for f, times in longest.items()
            }
            found.append([fewest.get(family, pick) for family, pick in enumerate(picks)])
        return found

    def _by_urgency(self, trial: Trial, families: list[int]) -> list[int]:
        """Those on the critical path first, then those that finish last."""
        urgency = {job.step: job.finish_s for job in trial.placement.jobs}
        urgency |= {job.step: trial.placement.finish_s + job.finish_s for job in trial.placement.critical_path}
        return sorted(families, key=lambda family: -max(urgency[at] for at in self.options[family][0].seconds))


def with_pick(picks: Sequence[int], family: int, pick: int) -> list[int]:
    return [*picks[:family], pick, *picks[family + 1 :]]
