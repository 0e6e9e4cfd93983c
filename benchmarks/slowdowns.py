"""Plants lasting slowdowns in real histories, and counts those that are found, beside ruptures' PELT.

It needs the `bench` extra. docs/internals/slowdowns.md says how plants are drawn. The detector's constants were tuned
on seed 1, and so is PELT.
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
import slowdown_pelt as pelt
from harness import DEFAULT_DATA, PLAN_STATUSES, SHARDPLAN, measure
from slowdown_histories import HISTORIES, Plant, RealHistory, Times, draw_plants, planted, shuffled, slowed
from slowdown_speed import print_speeds

from shardplan.build import Slowdown
from shardplan.build.rises import FEWEST_ON_A_SIDE

WITHIN_BUILDS = 2
TUNING_SEED = 1
TUNING_PLANTS = 200
SHUFFLES = 3
QUIET = 0.05  # A unit is quiet if its median change from one sample to the next is under this.
STILL_SHOWS = 1.15  # A plant still shows if the unit's last three samples are this far over the three before it.
LARGEST_SHOWN = 10

Outcomes = list[tuple[Plant, bool]]  # Each plant, and whether it was found.


class Score(NamedTuple):
    outcomes: Outcomes
    unplanted: int
    shuffled: float


def is_near(starts: Iterable[int], plant: Plant) -> bool:
    return any(abs(start - plant.start) <= WITHIN_BUILDS for start in starts)


def has_enough_samples(plant: Plant) -> bool:
    return min(plant.samples_before, plant.samples_since) >= FEWEST_ON_A_SIDE


def is_quiet(times: Times, plant: Plant) -> bool:
    logs = np.log(np.maximum(list(times[plant.unit].values()), 0.1))
    return bool(np.median(np.abs(np.diff(logs))) < QUIET)


def still_shows(times: Times, plant: Plant) -> bool:
    """It does not where a real speed-up has since cancelled it."""
    seconds = list(slowed(times[plant.unit], plant.start).values())
    return median(seconds[-3:]) >= STILL_SHOWS * median(seconds[: plant.samples_before][-3:])


def score_ours(history: RealHistory, rounds: list[list[Plant]], shuffles: list[Times]) -> Score:
    """A plant counts only if its own unit is named."""
    unit_of = history.unit_of
    outcomes = []
    for plants in rounds:
        slowdowns = history.slowdowns(planted(history.times, plants))
        for plant in plants:
            starts = [history.builds.index(found.build) for found in slowdowns if unit_of.get(found.unit) == plant.unit]
            outcomes.append((plant, is_near(starts, plant)))
    in_shuffles = fmean(len(history.slowdowns(times)) for times in shuffles)
    return Score(outcomes, len(history.slowdowns(history.times)), in_shuffles)


def pelts_outcomes(times: Times, rounds: list[list[Plant]], tunings: list[pelt.Tuning]) -> dict[pelt.Tuning, Outcomes]:
    outcomes: dict[pelt.Tuning, Outcomes] = {tuning: [] for tuning in tunings}
    for plants in rounds:
        for plant in plants:
            for tuning, starts in pelt.slow_builds(slowed(times[plant.unit], plant.start), tunings).items():
                outcomes[tuning].append((plant, is_near(starts, plant)))
    return outcomes


def pelts_findings(times: Times, tunings: list[pelt.Tuning]) -> dict[pelt.Tuning, int]:
    counts = dict.fromkeys(tunings, 0)
    for samples in times.values():
        for tuning, starts in pelt.slow_builds(samples, tunings).items():
            counts[tuning] += len(starts)
    return counts


def score_pelt(history: RealHistory, rounds: list[list[Plant]], shuffles: list[Times], ours: Score) -> dict[str, Score]:
    """PELT is tuned for this history alone: for the most plants, and for the most with no more findings than ours."""
    unplanted = pelts_findings(history.times, pelt.TUNINGS)
    tuning_rounds = draw_plants(history.times, TUNING_PLANTS, random.Random(TUNING_SEED))
    tried = pelts_outcomes(history.times, tuning_rounds, pelt.TUNINGS)
    best_first = sorted(pelt.TUNINGS, key=lambda tuning: (-count_found(tried[tuning]), unplanted[tuning]))
    chosen = {
        "PELT at its best": best_first[0],
        "PELT, no more findings": next(tuning for tuning in best_first if unplanted[tuning] <= ours.unplanted),
    }

    tunings = list(set(chosen.values()))
    outcomes = pelts_outcomes(history.times, rounds, tunings)
    in_shuffles = [pelts_findings(times, tunings) for times in shuffles]
    scores = {}
    for name, tuning in chosen.items():
        mean_in_shuffles = fmean(counts[tuning] for counts in in_shuffles)
        scores[f"{name} ({tuning})"] = Score(outcomes[tuning], unplanted[tuning], mean_in_shuffles)
    return scores


def count_found(outcomes: Outcomes) -> int:
    return sum(is_found for _, is_found in outcomes)


def print_scores(times: Times, scores: dict[str, Score]) -> None:
    """Each column of plants is a part of the one before it."""
    print(
        f"{'':46}{'all plants':>17}{'enough samples':>17}{'and quiet':>17}{'and still shows':>17}  unplanted  shuffled"
    )
    for name, score in scores.items():
        enough = [(plant, found) for plant, found in score.outcomes if has_enough_samples(plant)]
        quiet = [(plant, found) for plant, found in enough if is_quiet(times, plant)]
        showing = [(plant, found) for plant, found in quiet if still_shows(times, plant)]
        shares = ""
        for outcomes in (score.outcomes, enough, quiet, showing):
            shares += f"{count_found(outcomes) / max(len(outcomes), 1):9.1%} of {len(outcomes):4}"
        print(f"{name:46}{shares}{score.unplanted:11}{score.shuffled:10.1f}", flush=True)


def print_largest(histories: list[RealHistory]) -> None:
    found = [(slowdown, history) for history in histories for slowdown in history.slowdowns(history.times)]
    found.sort(key=lambda pair: -pair[0].gpu_minutes)
    for slowdown, history in found[:LARGEST_SHOWN]:
        unit = history.unit_of.get(slowdown.unit, slowdown.unit)
        change = f"{slowdown.before_s / 60:.1f} to {slowdown.after_s / 60:.1f} minutes"
        print(f"\n{history.name}: {unit}: {change} at {slowdown.build}")
        for build, seconds in history.times.get(unit, {}).items():
            if history.builds[build] == slowdown.build:
                print("|", end=" ")
            print(f"{seconds / 60:.0f}", end=" ")
        print()


def check_the_command(history: RealHistory, plants: list[Plant], folder: Path) -> None:
    """Ends the benchmark unless `shardplan insights` finds in a file what the direct call finds."""
    times = planted(history.times, plants)
    history.write(times, folder)
    arguments = ["insights", "pipeline.yml", "--timings", "timings.csv", "--budget", "100h", "--json"]
    printed = json.loads(measure(folder, *SHARDPLAN, *arguments, statuses=PLAN_STATUSES).output)["slower"]
    of_command = [(row["step"], row["unit"], row["build"], row["before_s"], row["after_s"]) for row in printed]
    direct = history.slowdowns(times)
    if len(direct) != len(of_command) or not all(map(is_the_same, direct, of_command)):
        sys.exit(f"{history.name}: the command gives {of_command}, and the direct call {direct}")
    print(f"{history.name}: the command gives the same {len(direct)} findings", flush=True)


def is_the_same(slowdown: Slowdown, printed: tuple[str, str, str, float, float]) -> bool:
    step, unit, build, before_s, after_s = printed
    has_its_times = np.allclose([slowdown.before_s, slowdown.after_s], [before_s, after_s], atol=0.06)
    return (slowdown.step, slowdown.unit, slowdown.build) == (step, unit, build) and has_its_times


def compare(history: RealHistory, plants: int, seed: int) -> None:
    rng = random.Random(seed)
    rounds = draw_plants(history.times, plants, rng)
    shuffles = [shuffled(history.times, len(history.builds), rng) for _ in range(SHUFFLES)]
    ours = score_ours(history, rounds, shuffles)
    print(f"\n== {history.name}: {len(history.times)} units, {len(history.builds)} builds")
    print_scores(history.times, {"shardplan": ours, **score_pelt(history, rounds, shuffles, ours)})


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder with the public data")
    parser.add_argument("--only", choices=["plants", "largest", "command", "speed"], help="run one part")
    parser.add_argument("--histories", nargs="+", choices=HISTORIES, default=HISTORIES)
    parser.add_argument("--plants", type=int, default=500, help="how many to plant in each history")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args(argv)
    if options.only in (None, "speed"):
        print("== speed")
        print_speeds(options.data)
    if options.only == "speed":
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        histories = [RealHistory.load(options.data, history, folder) for history in options.histories]
        if options.only in (None, "plants"):
            for history in histories:
                compare(history, options.plants, options.seed)
        if options.only in (None, "largest"):
            print("\n== the largest unplanted findings, with each sample's minutes")
            print_largest(histories)
        if options.only in (None, "command"):
            print("\n== end to end")
            for history in histories:
                first_round = draw_plants(history.times, options.plants, random.Random(options.seed))[0]
                check_the_command(history, first_round, folder)


if __name__ == "__main__":
    main()
