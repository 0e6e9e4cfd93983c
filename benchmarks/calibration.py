"""Holds `shardplan balance` against unseen builds: overruns and shards beside the p80 rule, and the stated chance."""

import argparse
import csv
import importlib.util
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
from typing import Any

from harness import DEFAULT_DATA

DATA_HELP = "the folder with histories/, beside tools/plan_benchmark.py"
JOB_LIST = "vllm_jobs_with_queue_wait"
SETUPS_FOR_A_QUEUE = 15
LIMITS_S = range(700, 1301, 10)
GROUPS = {"under 90%": (0.0, 0.9), "90 to 97%": (0.9, 0.97), "97% and above": (0.97, 2.0)}
STRICT = 0.99

Build = dict[str, float]


@dataclass(frozen=True)
class Outcome:
    """One suite's plan."""

    chance: float
    overruns: float
    shards: int


def load_tool(data: Path) -> ModuleType:
    """plan_benchmark.py, which draws the suites, scores the plans and holds the p80 rule."""
    path = data.resolve().parent / "tools" / "plan_benchmark.py"
    for needed in (data / "histories", path):
        if not needed.exists():
            sys.exit(f"{needed} is missing; --data names {DATA_HELP}")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    tool = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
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
    queues = defaultdict(list)
    for row in read_rows(data, "vllm_setup_overhead"):
        queues[row["queue"]].append(float(row["overhead_seconds"]))
    return [setups for setups in queues.values() if len(setups) >= SETUPS_FOR_A_QUEUE]


def draw_suites(tool: ModuleType, data: Path, names: Sequence[str], seed: int, count: int) -> list[Any]:
    """The suites that plan_benchmark.py draws with this seed."""
    histories, queues, rng = [read_history(data, name) for name in names], read_queues(data), random.Random(seed)
    return [tool.draw_suite(f"suite-{i}", histories[i % len(histories)], queues, rng) for i in range(count)]


def balance(tool: ModuleType, suites: list[Any], *options: str) -> dict[str, Any]:
    """The steps that `balance` prints, by key."""
    with tempfile.TemporaryDirectory() as folder:
        # The tool takes a program, and no further options.
        program = Path(folder, "shardplan")
        program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m shardplan "$@" {shlex.join(options)}\n')
        program.chmod(0o700)
        steps: dict[str, Any] = tool.run_shardplan(str(program), suites)
    return steps


def outcomes(tool: ModuleType, suites: list[Any], *options: str) -> list[Outcome]:
    steps = balance(tool, suites, *options)
    plans = [(suite, [shard["units"] for shard in steps[suite.key]["shards"]]) for suite in suites]
    return [Outcome(steps[suite.key]["chance"], tool.overrun_chance(suite, plan), len(plan)) for suite, plan in plans]


def figures(tool: ModuleType, suites: list[Any], ours: list[Outcome]) -> list[float]:
    """One value for each column of `print_header`."""
    overruns, shards = fmean(o.overruns for o in ours), fmean(o.shards for o in ours)
    peer_overruns, peer_shards = tool.score(suites, [tool.p80_rule(suite) for suite in suites])
    margins = ([tool.p80_rule(suite, limit) for suite in suites] for limit in LIMITS_S)
    tuned, _ = tool.score(suites, min(margins, key=lambda plans: abs(fmean(map(len, plans)) - shards)))
    stated = 1 - fmean(o.chance for o in ours)
    return [peer_overruns, overruns, stated, overruns / peer_overruns, shards / peer_shards, overruns / tuned]


def print_header() -> None:
    print(f"{'':27}{'overruns':^27}{'over the p80 rule':^18}{'over tuned':>12}")
    print(f"{'':27}{'p80 rule':>9}{'actual':>9}{'stated':>9}{'overruns':>10}{'shards':>8}{'overruns':>12}")


def print_row(label: str, row: Sequence[float]) -> None:
    print(f"{label:27}{row[0]:9.2%}{row[1]:9.2%}{row[2]:9.2%}{row[3]:10.3f}{row[4]:8.3f}{row[5]:12.3f}", flush=True)


def print_groups(ours: list[Outcome]) -> None:
    for label, (low, high) in GROUPS.items():
        if group := [o for o in ours if low <= o.chance < high]:
            stated, actual = fmean(o.chance for o in group), 1 - fmean(o.overruns for o in group)
            print(
                f"  chance {label:14}{len(group):5} plans: stated {stated:.1%}, met {actual:.1%}, "
                f"{100 * (actual - stated):+.1f} points"
            )


def by_seed(tool: ModuleType, data: Path, seeds: Sequence[int], count: int) -> None:
    print_header()
    rows, usual, strict = [], [], []
    for seed in seeds:
        suites = draw_suites(tool, data, tool.HISTORIES, seed, count)
        usual += (ours := outcomes(tool, suites))
        strict += outcomes(tool, suites, "--confidence", str(STRICT))
        rows.append(figures(tool, suites, ours))
        print_row(f"seed {seed}", rows[-1])
    print_row("mean", [fmean(column) for column in zip(*rows, strict=True)])
    print_groups(usual)
    overruns, stated = fmean(o.overruns for o in strict), 1 - fmean(o.chance for o in strict)
    print(
        f"  --confidence {STRICT}: overruns {overruns:.2%} (stated {stated:.2%}), "
        f"{overruns / fmean(o.overruns for o in usual):.2f} of the default's, "
        f"with {sum(o.shards for o in strict) / sum(o.shards for o in usual):.2f} of its shards; "
        f"{fmean(o.chance >= STRICT for o in strict):.0%} of the plans reach it"
    )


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
    parser.add_argument("--only", choices=["seeds", "histories"], help="run one part")
    options = parser.parse_args(argv)
    tool = load_tool(options.data)
    if options.only in (None, "seeds"):
        print("\n== seeds", flush=True)
        by_seed(tool, options.data, options.seeds, options.suites)
    if options.only in (None, "histories"):
        print("\n== histories", flush=True)
        by_history(tool, options.data, options.seeds[0], options.suites)


if __name__ == "__main__":
    main()
