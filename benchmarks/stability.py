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

from shardplan.forecast.model import forecast
from shardplan.forecast.observed import Floats, Observed
from shardplan.packing.count import choose
from shardplan.packing.problem import Goal, Problem

BUDGET_S = 1200
GOAL = Goal(BUDGET_S, max_shards=10)
FIRST_BUILDS = 3
SPAN = 30
"""Builds in one replay. Jobs are renamed too often for a suite to last a whole history."""
SIZES = (7, 12, 20, 40)
PRESENT_IN = 0.8
"""A suite's units ran in at least this share of the builds."""

Shards = list[list[int]]


@dataclass
class Tally:
    moved: list[int] = field(default_factory=list)
    shards: list[int] = field(default_factory=list)
    overruns: list[float] = field(default_factory=list)


def as_table(builds: list[Build]) -> Floats:
    """Builds by units, without the units that are short, rare or missing at the start."""
    units = sorted({unit for build in builds[:FIRST_BUILDS] for unit in build})
    seconds = np.array([[build.get(unit, np.nan) for unit in units] for build in builds])
    return seconds[:, (np.isfinite(seconds).mean(axis=0) >= PRESENT_IN) & (np.nanmedian(seconds, axis=0) >= 10)]


def draw_suite(builds: list[Build], rng: random.Random) -> Floats:
    """Some units over consecutive builds, scaled to more work than one shard holds."""
    while True:
        start, size = rng.randrange(len(builds) - SPAN + 1), rng.choice(SIZES)
        table = as_table(builds[start : start + SPAN])
        if table.shape[1] < size:
            continue
        seconds = table[:, rng.sample(range(table.shape[1]), size)]
        typical = np.nanmedian(seconds, axis=0)
        scale = float(min(rng.uniform(35, 90) * 60 / typical.sum(), rng.uniform(6, 10) * 60 / typical.max()))
        if typical.sum() * scale > BUDGET_S:
            return seconds * scale


def shard_of(shards: Shards) -> list[int]:
    return [index for _, index in sorted((unit, index) for index, shard in enumerate(shards) for unit in shard)]


def fewest_moves(before: Shards, after: Shards) -> int:
    """Under the best numbering of the new shards, so that a fresh plan is not charged for renumbering."""
    count = max(len(before), len(after))
    shared = Counter(zip(shard_of(before), shard_of(after), strict=True))
    staying = {0: 0}  # For each set of new shards, as bits, the most units that stay if they take the first indexes.
    for old in range(count):
        extended: dict[int, int] = {}
        for taken, units in staying.items():
            for new in range(count):
                if not taken >> new & 1:
                    extended[taken | 1 << new] = max(extended.get(taken | 1 << new, 0), units + shared[old, new])
        staying = extended
    return shared.total() - max(staying.values())


def moves(before: Shards, after: Shards) -> int:
    return sum(old != new for old, new in zip(shard_of(before), shard_of(after), strict=True))


def overrun_chance(shards: Shards, seconds: Floats, queue: list[float]) -> float:
    loads = np.array([seconds[shard].sum() for shard in shards])
    return 1 - float((loads[:, None] + np.array(queue) <= BUDGET_S).mean(axis=1).prod())


def replay(seconds: Floats, queue: list[float], rng: random.Random, kept: Tally, fresh: Tally) -> None:
    names = [str(unit) for unit in range(seconds.shape[1])]
    setups = rng.choices(queue, k=len(seconds))

    def problem_at(now: int) -> Problem:
        return Problem(names, forecast(Observed(seconds[:now], setups[:now])))

    ours = theirs = choose(problem_at(FIRST_BUILDS), GOAL).assignment.shards
    for now in range(FIRST_BUILDS + 1, len(seconds)):
        problem = problem_at(now)
        afresh = choose(problem, GOAL).assignment.shards
        replanned = afresh
        if len(ours) > 1:  # As in `balance`, a single job has no plan to keep.
            replanned = choose(
                replace(problem, present=shard_of(ours), present_count=len(ours)), GOAL
            ).assignment.shards
        kept.moved.append(moves(ours, replanned))
        fresh.moved.append(fewest_moves(theirs, afresh))
        ours, theirs = replanned, afresh
        for tally, shards in ((kept, ours), (fresh, theirs)):
            tally.shards.append(len(shards))
            if np.isfinite(seconds[now]).all():
                tally.overruns.append(overrun_chance(shards, seconds[now], queue))


def print_row(label: str, kept: Sequence[Tally], fresh: Sequence[Tally]) -> None:
    def means(name: str) -> list[float]:
        return [fmean(value for tally in tallies for value in getattr(tally, name)) for tallies in (kept, fresh)]

    moved, shards, overruns = means("moved"), means("shards"), means("overruns")
    print(
        f"{label:25}{sum(len(tally.moved) for tally in kept):6} re-plans: "
        f"moved {moved[0]:.2f} against {moved[1]:.2f} ({moved[0] / moved[1]:.3f}), "
        f"shards {shards[0]:.2f} against {shards[1]:.2f} ({shards[0] / shards[1]:.3f}), "
        f"overruns {overruns[0]:.1%} against {overruns[1]:.1%}",
        flush=True,
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help=DATA_HELP)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--suites", type=int, default=40, help="for each history")
    options = parser.parse_args(argv)
    names, queues = load_tool(options.data).HISTORIES, read_queues(options.data)
    rng = random.Random(options.seed)
    print("means for each re-plan, keeping the present plan against --fresh; overruns are in the next build")
    kept, fresh = [Tally() for _ in names], [Tally() for _ in names]
    for name, ours, theirs in zip(names, kept, fresh, strict=True):
        builds = read_history(options.data, name)
        for _ in range(options.suites):
            replay(draw_suite(builds, rng), rng.choice(queues), rng, ours, theirs)
        print_row(name, [ours], [theirs])
    print_row("all", kept, fresh)


if __name__ == "__main__":
    main()
