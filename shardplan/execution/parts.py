"""Gives each name to a shard. Every job does this for itself, so nothing of the machine may enter."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardplan.errors import InputError
from shardplan.execution.listing import Listing
from shardplan.files import read_chunks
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


def assign_names(listing: Listing, jobs: Sequence[Job], count: int) -> Parts:
    split = split_names(list(listing), _history_of_this_step(jobs), Goal(budget_s=None, shards=count))
    if split.test_s is not None:
        return _parts(split.shards, count, "recorded times", split.unknown)
    if weights := _weights_by_length(listing):
        return _parts(partition(weights, count).shards, count, "the files' lengths", split.unknown)
    return _parts(split.shards, count, "the number of names", split.unknown)


def _parts(shards: list[list[str]], count: int, balanced_by: str, untimed: list[str]) -> Parts:
    empty: list[list[str]] = [[] for _ in range(count - len(shards))]
    return Parts(shards + empty, balanced_by, untimed)


def _history_of_this_step(jobs: Sequence[Job]) -> StepHistory:
    """Another step may run the same names at another speed. Its times serve only until this step has records."""
    step = os.environ.get("BUILDKITE_STEP_KEY")
    if step and any(job.step == step for job in jobs):
        return one_lane(jobs, step)
    return one_lane(jobs)


def _weights_by_length(listing: Listing) -> dict[str, float] | None:
    """Lines are counted, since git changes a file's bytes with its line ends. None unless every name is a text file."""
    lines = {}
    for name, word in listing.items():
        count = _count_lines(Path(word))
        if count is None:
            return None
        lines[name] = count
    # A runner also pays to load each file, however short. With no times, that is taken to be half of the work.
    loading = sum(lines.values()) // len(lines) + 1
    return {name: float(count + loading) for name, count in lines.items()}


def _count_lines(path: Path) -> int | None:
    try:
        if not path.is_file():
            return None
        lines = 0
        for chunk in read_chunks(path, sys.maxsize):
            if b"\0" in chunk:
                return None  # A built file, such as a test binary, may differ between agents.
            lines += chunk.count(b"\n")
    except (OSError, InputError):
        return None
    return lines
