"""Re-plans after every build of a real history, and counts the units moved beside planning afresh."""

import argparse
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

import numpy as np
from calibration import DATA_HELP, DEFAULT_DATA, Build, load_tool, read_history, read_queues

from shardplan.plan.forecast import Floats, Observed, forecast
from shardplan.plan.packing import Goal, Problem, choose

BUDGET_S = 1200
GOAL = Goal(BUDGET_S, max_shards=10)
FIRST_BUILDS = 3
"""The first plan of a replay sees this many builds."""
SPAN = 30
"""Builds in one replay. Jobs are renamed too often for a suite to last a whole history."""
SIZES = (7, 12, 20, 40)
"""The numbers of units that a suite may have."""
PRESENT_IN = 0.8
"""A suite's units ran in at least this share of the builds."""
SHORTEST_UNIT_S = 10

Shards = list[list[int]]


@dataclass
class Tally:
    """What one way of planning did, with an entry for each re-plan."""

    moved: list[int] = field(default_factory=list)
    shards: list[int] = field(default_factory=list)
    overruns: list[float] = field(default_factory=list)
    """Only re-plans whose next build ran every unit have an entry here."""

    def record(self, shards: Shards, moved: int, next_build: Floats, queue: list[float]) -> None:
        self.moved.append(moved)
        self.shards.append(len(shards))
        if np.isfinite(next_build).all():
            self.overruns.append(overrun_chance(shards, next_build, queue))

    def extend(self, other: "Tally") -> None:
        self.moved += other.moved
        self.shards += other.shards
        self.overruns += other.overruns


def as_table(builds: list[Build]) -> Floats:
    """Builds by units, without the units that are short, rare or missing at the start."""
    units = sorted(set().union(*builds[:FIRST_BUILDS]))
    rows = []
    for build in builds:
        rows.append([build.get(unit, np.nan) for unit in units])
    seconds = np.array(rows)
    is_common = np.isfinite(seconds).mean(axis=0) >= PRESENT_IN
    is_long = np.nanmedian(seconds, axis=0) >= SHORTEST_UNIT_S
    return seconds[:, is_common & is_long]


def draw_suite(builds: list[Build], rng: random.Random) -> Floats:
    """Some units over consecutive builds, scaled to more work than one shard holds."""
    while True:
        start = rng.randrange(len(builds) - SPAN + 1)
        size = rng.choice(SIZES)
        table = as_table(builds[start : start + SPAN])
        if table.shape[1] < size:
            continue
        seconds = table[:, rng.sample(range(table.shape[1]), size)]
        typical = np.nanmedian(seconds, axis=0)
        most_work_s = rng.uniform(35, 90) * 60
        longest_unit_s = rng.uniform(6, 10) * 60
        scale = float(min(most_work_s / typical.sum(), longest_unit_s / typical.max()))
        if typical.sum() * scale > BUDGET_S:
            return seconds * scale


def shard_of(shards: Shards) -> list[int]:
    by_unit = {}
    for shard, units in enumerate(shards):
        for unit in units:
            by_unit[unit] = shard
    return [by_unit[unit] for unit in sorted(by_unit)]


def fewest_moves(before: Shards, after: Shards) -> int:
    """The units moved under the best numbering of the new shards, so that renumbering is not charged."""
    count = max(len(before), len(after))
    shared_units = Counter(zip(shard_of(before), shard_of(after), strict=True))
    # Each key is a set of new shards. Its value is the most units that stay if those shards take the first numbers.
    most_staying: dict[frozenset[int], int] = {frozenset(): 0}
    for old in range(count):
        with_one_more: dict[frozenset[int], int] = {}
        for numbered, staying in most_staying.items():
            for new in set(range(count)) - numbered:
                key = numbered | {new}
                with_one_more[key] = max(with_one_more.get(key, 0), staying + shared_units[old, new])
        most_staying = with_one_more
    return shared_units.total() - max(most_staying.values())


def moves(before: Shards, after: Shards) -> int:
    return sum(old != new for old, new in zip(shard_of(before), shard_of(after), strict=True))


def overrun_chance(shards: Shards, seconds: Floats, queue: list[float]) -> float:
    """The chance that this build overruns, when each shard draws one of the queue's set-up times."""
    loads = np.array([seconds[units].sum() for units in shards])
    walls = loads[:, None] + np.array(queue)
    shard_fits = (walls <= BUDGET_S).mean(axis=1)
    return 1 - float(shard_fits.prod())


def replay(seconds: Floats, queue: list[float], rng: random.Random, kept: Tally, fresh: Tally) -> None:
    names = [str(unit) for unit in range(seconds.shape[1])]
    setups = rng.choices(queue, k=len(seconds))

    def problem_at(now: int) -> Problem:
        return Problem(names, forecast(Observed(seconds[:now], setups[:now])))

    last_kept = last_fresh = choose(problem_at(FIRST_BUILDS), GOAL).assignment.shards
    for now in range(FIRST_BUILDS + 1, len(seconds)):
        problem = problem_at(now)
        afresh = choose(problem, GOAL).assignment.shards
        replanned = afresh
        if len(last_kept) > 1:  # As in `balance`, a single job has no plan to keep.
            with_present = replace(problem, present=shard_of(last_kept), present_count=len(last_kept))
            replanned = choose(with_present, GOAL).assignment.shards
        kept.record(replanned, moves(last_kept, replanned), seconds[now], queue)
        fresh.record(afresh, fewest_moves(last_fresh, afresh), seconds[now], queue)
        last_kept = replanned
        last_fresh = afresh


def compared(kept: Sequence[int], fresh: Sequence[int]) -> str:
    return f"{fmean(kept):.2f} against {fmean(fresh):.2f} ({fmean(kept) / fmean(fresh):.3f})"


def print_row(label: str, kept: Tally, fresh: Tally) -> None:
    print(
        f"{label:25}{len(kept.moved):6} re-plans: "
        f"moved {compared(kept.moved, fresh.moved)}, "
        f"shards {compared(kept.shards, fresh.shards)}, "
        f"overruns {fmean(kept.overruns):.1%} against {fmean(fresh.overruns):.1%}",
        flush=True,
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help=DATA_HELP)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--suites", type=int, default=40, help="for each history")
    options = parser.parse_args(argv)
    names = load_tool(options.data).HISTORIES
    queues = read_queues(options.data)
    rng = random.Random(options.seed)
    print("means for each re-plan, keeping the present plan against --fresh; overruns are in the next build")
    all_kept = Tally()
    all_fresh = Tally()
    for name in names:
        builds = read_history(options.data, name)
        kept = Tally()
        fresh = Tally()
        for _ in range(options.suites):
            replay(draw_suite(builds, rng), rng.choice(queues), rng, kept, fresh)
        print_row(name, kept, fresh)
        all_kept.extend(kept)
        all_fresh.extend(fresh)
    print_row("all", all_kept, all_fresh)


if __name__ == "__main__":
    main()
