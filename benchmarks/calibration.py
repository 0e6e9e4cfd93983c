"""Holds `shardplan balance` against unseen builds: overruns and shards beside the p80 rule, and the stated chance.

An overrun is a build whose slowest shard misses the budget. The p80 rule is the simple planner of plan_benchmark.py.
"""

import argparse
import csv
import importlib.util
import math
import random
import shlex
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any, NamedTuple

from harness import DEFAULT_DATA

DATA_HELP = "the folder with histories/, beside tools/plan_benchmark.py"
JOB_LIST = "vllm_jobs_with_queue_wait"  # This history has whole jobs, which stand in for units.
FEWEST_SETUPS = 15  # A queue with fewer set-up times than this is too thin to draw from.
P80_LIMITS_S = range(700, 1301, 10)  # The limits tried in tuning the p80 rule to use as many shards as we do.
STRICT_CONFIDENCE = 0.99
# Plans are grouped by their stated chance, from the first figure up to but not including the second.
CHANCE_GROUPS = {"under 90%": (0.0, 0.9), "90 to 97%": (0.9, 0.97), "97% and above": (0.97, math.inf)}

Build = dict[str, float]  # The seconds that each unit took.


@dataclass(frozen=True)
class Outcome:
    """One suite's plan."""

    chance: float  # Of meeting the budget, as the planner states it.
    overruns: float  # The share of unseen builds that missed the budget.
    shards: int


class Figures(NamedTuple):
    """One row of the table. The ratios are ours over the p80 rule's."""

    p80_overruns: float
    overruns: float
    stated_overruns: float
    overrun_ratio: float
    shard_ratio: float
    tuned_overrun_ratio: float


def load_tool(data: Path) -> ModuleType:
    """plan_benchmark.py, which draws the suites, scores the plans and holds the p80 rule."""
    path = data.resolve().parent / "tools" / "plan_benchmark.py"
    for needed in (data / "histories", path):
        if not needed.exists():
            sys.exit(f"{needed} is missing; --data names {DATA_HELP}")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    tool = importlib.util.module_from_spec(spec)
    sys.modules[path.stem] = tool
    sys.dont_write_bytecode = True  # The folder is not ours.
    spec.loader.exec_module(tool)
    return tool


def read_rows(data: Path, name: str) -> list[dict[str, str]]:
    with (data / "histories" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_history(data: Path, name: str) -> list[Build]:
    builds: dict[str, Build] = defaultdict(dict)
    for row in read_rows(data, name):
        if name != JOB_LIST:
            builds[row["build"]][row["unit"]] = float(row["seconds"])
        elif row["pipeline"] == "ci" and row["state"] == "passed" and row["wall_seconds"]:
            builds[row["build"]][row["job"]] = float(row["wall_seconds"])
    return list(builds.values())


def read_queues(data: Path) -> list[list[float]]:
    """The set-up times of each queue."""
    queues = defaultdict(list)
    for row in read_rows(data, "vllm_setup_overhead"):
        queues[row["queue"]].append(float(row["overhead_seconds"]))
    return [setups for setups in queues.values() if len(setups) >= FEWEST_SETUPS]


def draw_suites(tool: ModuleType, data: Path, names: Sequence[str], seed: int, count: int) -> list[Any]:
    """The suites that plan_benchmark.py draws with this seed."""
    histories = [read_history(data, name) for name in names]
    queues = read_queues(data)
    rng = random.Random(seed)
    suites = []
    for number in range(count):
        history = histories[number % len(histories)]
        suites.append(tool.draw_suite(f"suite-{number}", history, queues, rng))
    return suites


def balance(tool: ModuleType, suites: list[Any], *options: str) -> dict[str, Any]:
    """The steps that `balance` prints, by key."""
    with tempfile.TemporaryDirectory() as folder:
        # The tool takes one program, so a script stands for this Python's `-m shardplan`.
        program = Path(folder, "shardplan")
        program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m shardplan "$@"\n')
        program.chmod(0o700)
        steps: dict[str, Any] = tool.run_shardplan(str(program), suites, list(options))
    return steps


def outcomes(tool: ModuleType, suites: list[Any], *options: str) -> list[Outcome]:
    steps = balance(tool, suites, *options)
    found = []
    for suite in suites:
        step = steps[suite.key]
        shards = [shard["units"] for shard in step["shards"]]
        overruns = tool.shared_overrun_chance(suite, step) if "order" in step else tool.overrun_chance(suite, shards)
        found.append(Outcome(step["chance"], overruns, len(shards)))
    return found


def mean_overruns(plans: Sequence[Outcome]) -> float:
    return fmean(plan.overruns for plan in plans)


def mean_chance(plans: Sequence[Outcome]) -> float:
    return fmean(plan.chance for plan in plans)


def mean_shards(plans: Sequence[Outcome]) -> float:
    return fmean(plan.shards for plan in plans)


def tuned_p80_overruns(tool: ModuleType, suites: list[Any], shards: float) -> float:
    """The p80 rule's overruns at the limit that brings its mean number of shards closest to `shards`."""

    def plans_at(limit_s: int) -> list[Any]:
        return [tool.p80_rule(suite, limit_s) for suite in suites]

    def distance(plans: list[Any]) -> float:
        return abs(fmean(len(plan) for plan in plans) - shards)

    closest = min(map(plans_at, P80_LIMITS_S), key=distance)
    overruns, _ = tool.score(suites, closest)
    return overruns


def figures(tool: ModuleType, suites: list[Any], ours: list[Outcome]) -> Figures:
    overruns = mean_overruns(ours)
    shards = mean_shards(ours)
    p80_overruns, p80_shards = tool.score(suites, [tool.p80_rule(suite) for suite in suites])
    return Figures(
        p80_overruns=p80_overruns,
        overruns=overruns,
        stated_overruns=1 - mean_chance(ours),
        overrun_ratio=overruns / p80_overruns,
        shard_ratio=shards / p80_shards,
        tuned_overrun_ratio=overruns / tuned_p80_overruns(tool, suites, shards),
    )


def print_header() -> None:
    print(f"{'':27}{'overruns':^27}{'over the p80 rule':^18}{'over tuned':>12}")
    print(f"{'':27}{'p80 rule':>9}{'actual':>9}{'stated':>9}{'overruns':>10}{'shards':>8}{'overruns':>12}")


def print_row(label: str, row: Figures) -> None:
    print(
        f"{label:27}{row.p80_overruns:9.2%}{row.overruns:9.2%}{row.stated_overruns:9.2%}"
        f"{row.overrun_ratio:10.3f}{row.shard_ratio:8.3f}{row.tuned_overrun_ratio:12.3f}",
        flush=True,
    )


def print_groups(ours: list[Outcome]) -> None:
    for label, (low, high) in CHANCE_GROUPS.items():
        group = [plan for plan in ours if low <= plan.chance < high]
        if not group:
            continue
        stated = mean_chance(group)
        met = 1 - mean_overruns(group)
        print(
            f"  chance {label:14}{len(group):5} plans: stated {stated:.1%}, met {met:.1%}, "
            f"{100 * (met - stated):+.1f} points"
        )


def print_strict(strict: list[Outcome], default: list[Outcome]) -> None:
    overruns = mean_overruns(strict)
    reached = fmean(plan.chance >= STRICT_CONFIDENCE for plan in strict)
    print(
        f"  --confidence {STRICT_CONFIDENCE}: overruns {overruns:.2%} (stated {1 - mean_chance(strict):.2%}), "
        f"{overruns / mean_overruns(default):.2f} of the default's, "
        f"with {mean_shards(strict) / mean_shards(default):.2f} of its shards; "
        f"{reached:.0%} of the plans reach it"
    )


def by_seed(tool: ModuleType, data: Path, seeds: Sequence[int], count: int) -> None:
    print_header()
    rows = []
    default = []
    strict = []
    for seed in seeds:
        suites = draw_suites(tool, data, tool.HISTORIES, seed, count)
        ours = outcomes(tool, suites)
        default += ours
        strict += outcomes(tool, suites, "--confidence", str(STRICT_CONFIDENCE))
        row = figures(tool, suites, ours)
        rows.append(row)
        print_row(f"seed {seed}", row)
    means = [fmean(column) for column in zip(*rows, strict=True)]
    print_row("mean", Figures(*means))
    print_groups(default)
    print_strict(strict, default)


def with_sharing(tool: ModuleType, data: Path, seeds: Sequence[int], count: int) -> None:
    print_header()
    plans = []
    for seed in seeds:
        suites = draw_suites(tool, data, tool.HISTORIES, seed, count)
        ours = outcomes(tool, suites, "--share")
        plans += ours
        print_row(f"seed {seed}", figures(tool, suites, ours))
    print_groups(plans)


def by_history(tool: ModuleType, data: Path, seed: int, count: int) -> None:
    print_header()
    for name in [*tool.HISTORIES, JOB_LIST]:
        suites = draw_suites(tool, data, [name], seed, count)
        print_row(name, figures(tool, suites, outcomes(tool, suites)))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help=DATA_HELP)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="each history alone takes the first")
    parser.add_argument("--suites", type=int, default=1000)
    parser.add_argument("--only", choices=["seeds", "histories", "share"], help="run one part")
    options = parser.parse_args(argv)
    tool = load_tool(options.data)
    if options.only in (None, "seeds"):
        print("\n== seeds", flush=True)
        by_seed(tool, options.data, options.seeds, options.suites)
    if options.only in (None, "histories"):
        print("\n== histories", flush=True)
        by_history(tool, options.data, options.seeds[0], options.suites)
    if options.only in (None, "share"):
        print("\n== shared work", flush=True)
        with_sharing(tool, options.data, options.seeds, options.suites)


if __name__ == "__main__":
    main()
