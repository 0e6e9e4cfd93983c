"""Gives each name to a shard. Every job does this for itself, so nothing of the machine may enter."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from shardplan.history.inventory import StepHistory
from shardplan.model.job import Job
from shardplan.packing.problem import Goal
from shardplan.partitioning.partition import partition
from shardplan.planning.bare_names import one_lane, split_names
from shardplan.runtime.plans import identity_of


@dataclass(frozen=True)
class Parts:
    shards: list[list[str]]  # The names of each shard, sorted. The last shards may have none.
    balanced_by: str
    untimed: list[str]

    @property
    def digest(self) -> str:
        return identity_of({"shards": self.shards})


def assign_names(groups: Sequence[list[str]], jobs: Sequence[Job], count: int) -> Parts:
    """The names of one group go to one shard."""
    names = list(chain.from_iterable(groups))
    # With a shard for each name, a shard's time is its name's weight.
    alone = split_names(names, _history_of_this_step(jobs), Goal(budget_s=None, shards=len(names)))
    weights = dict(zip(chain.from_iterable(alone.shards), alone.test_s or [1.0] * len(names), strict=True))
    group_of = {group[0]: group for group in groups}
    totals = {first: math.fsum(weights[name] for name in group) for first, group in group_of.items()}
    shards: list[list[str]] = [[] for _ in range(count)]
    for shard, firsts in enumerate(partition(totals, count).shards):
        shards[shard] = sorted(chain.from_iterable(group_of[first] for first in firsts))
    return Parts(shards, "recorded times" if alone.test_s else "the number of names", alone.unknown)


def _history_of_this_step(jobs: Sequence[Job]) -> StepHistory:
    """Another step may run the same names at another speed. Its times serve only until this step has records."""
    step = os.environ.get("BUILDKITE_STEP_KEY")
    if step and any(job.step == step for job in jobs):
        return one_lane(jobs, step)
    return one_lane(jobs)
