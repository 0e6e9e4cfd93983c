"""Gives each name to a shard. Every job does this for itself, so nothing of the machine may enter."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from shardplan.history import StepHistory
from shardplan.model import Job
from shardplan.plan import Goal, split_names
from shardplan.runtime.plans import identity_of


@dataclass(frozen=True)
class Parts:
    shards: list[list[str]]  # The names of each shard, sorted. The last shards may have none.
    balanced_by: str
    untimed: list[str]
    warning: str

    @property
    def digest(self) -> str:
        return identity_of({"shards": self.shards})


def assign_names(groups: Sequence[list[str]], jobs: Sequence[Job], count: int) -> Parts:
    """The names of one group go to one shard."""
    split = split_names(groups, _history_of_this_step(jobs), Goal(budget_s=None, shards=count))
    shards = [sorted(shard) for shard in split.shards] + [[] for _ in range(count - len(split.shards))]
    return Parts(shards, "recorded times" if split.test_s else "the number of names", split.unknown, split.warning)


def _history_of_this_step(jobs: Sequence[Job]) -> StepHistory:
    """Another step may run the same names at another speed. Its times serve only until this step has records."""
    step = os.environ.get("BUILDKITE_STEP_KEY")
    if step and any(job.step == step for job in jobs):
        return StepHistory.of(jobs, step)
    return StepHistory.of(jobs)
