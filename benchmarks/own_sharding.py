"""Whether the chance that is stated for a step which shards itself is true, above all at a count that it never ran.

The files and their times are real. The builds are simulated.
"""

import argparse
import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import DEFAULT_DATA
from numpy.typing import NDArray

from shardplan.plan.forecast import PastBuild, WallModel
from shardplan.plan.packing import Goal, Problem, evaluate, longest_first

SUITES = ("dbt_core", "hypha", "localstack", "pgmpy", "sbi")
PAST_BUILDS = 12
FUTURE_BUILDS = 60
TOTAL_S = 7200.0  # Each suite is scaled to this, so that all are held against the same set-up.
SETUP_S = 60.0
REPEATED_SHARES = (0.0, 0.1, 0.35)  # Of a past shard's time, which the job's log does not show as set-up.
CHANGES = [(4, 4), (8, 8), (8, 4), (8, 6), (4, 2), (2, 4), (4, 6), (4, 8), (4, 12), (8, 12)]


@dataclass
class Step:
    seconds: NDArray[np.float64]  # Of each thing that its sharder deals out.
    by_time: bool  # As bktec and knapsack deal. Otherwise by a hash, as pytest-shard does.
    repeated_s: float
    shows_its_files: bool  # Its jobs' logs give times per file. Otherwise there are only walls.
    random: np.random.Generator

    def builds(self, count: int, how_many: int, shard_of: NDArray[np.intp]) -> list[PastBuild]:
        builds = []
        for _ in range(how_many):
            noisy = self.seconds * self.random.lognormal(0, 0.1, len(self.seconds)) * self.random.lognormal(0, 0.04)
            loads = np.bincount(shard_of, noisy, count) + self.repeated_s
            setups = SETUP_S * self.random.lognormal(0, 0.3, count)
            longest_s = float(noisy.max()) if self.shows_its_files else 0.0
            builds.append(PastBuild(tuple(sorted(loads)[::-1]), tuple(setups), longest_s, self.shows_its_files))
        return builds

    def dealt(self, count: int) -> NDArray[np.intp]:
        if self.by_time:
            return np.array(longest_first([round(seconds * 1000) + 1 for seconds in self.seconds], count))
        return self.random.integers(count, size=len(self.seconds))


def stated_and_true(step: Step, before: int, after: int) -> tuple[float | None, float]:
    """The stated chance of the tightest budget that the gates pass, and the share of later builds that met it."""
    dealt = step.dealt(before)
    forecast = WallModel(step.builds(before, PAST_BUILDS, dealt)).forecast(after)
    problem = Problem([""] * after, forecast)
    budget_s = float(forecast.typical[0])
    while (assignment := evaluate(problem, Goal(budget_s), [[shard] for shard in range(after)])).failed:
        budget_s *= 1.02
    later = step.builds(after, FUTURE_BUILDS, dealt if before == after else step.dealt(after))
    met = [max(np.add(build.test_s, build.setup_s)) <= budget_s for build in later]
    return assignment.chance, float(np.mean(met))


def times_of(path: Path, *, by_file: bool) -> NDArray[np.float64]:
    """Longest first."""
    totals: dict[str, float] = defaultdict(float)
    for test, seconds in json.loads(path.read_text()).items():
        totals[test.partition("::")[0] if by_file else test] += seconds
    seconds = np.array(sorted(totals.values(), reverse=True))
    return seconds * TOTAL_S / seconds.sum()


def kind_of_change(before: int, after: int, longest_s: float) -> str:
    if after == before:
        return "The same count"
    if after < before:
        return "Fewer shards"
    if longest_s > TOTAL_S / after:
        return "More shards, where one file or test outlasts an even shard"
    return "More shards"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    parser.add_argument("--seed", type=int, default=100, help="the forecast was fitted on seeds under 100")
    arguments = parser.parse_args()
    folder = arguments.data / "durations"
    random = np.random.default_rng(arguments.seed)
    results = defaultdict(list)
    for suite, (by_file, by_time) in itertools.product(SUITES, [(True, True), (True, False), (False, False)]):
        seconds = times_of(folder / f"{suite}.test_durations", by_file=by_file)
        for (before, after), share, shows_its_files in itertools.product(CHANGES, REPEATED_SHARES, (False, True)):
            step = Step(seconds, by_time, TOTAL_S / before * share / (1 - share), shows_its_files, random)
            row = "Times per file" if shows_its_files else "Walls", kind_of_change(before, after, seconds[0])
            results[row].append(stated_and_true(step, before, after))
    print("| History | Plan | Cases | Stated chance | Builds that met the budget |\n|---|---|--:|--:|--:|")
    for (history, change), pairs in sorted(results.items(), key=lambda result: result[0][0], reverse=True):
        chances = [chance for chance, _ in pairs if chance is not None]
        stated = f"{np.mean(chances):.1%}" if chances else "None"
        print(f"| {history} | {change} | {len(pairs)} | {stated} | {np.mean([met for _, met in pairs]):.1%} |")


if __name__ == "__main__":
    main()
