"""Measures the CPU time and memory of a whole `shardplan balance` as the steps, the history and the units grow."""

import argparse
import csv
import json
import random
import resource
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from calibration import DATA_HELP, DEFAULT_DATA, balance, draw_suites, load_tool
from harness import PLAN_STATUSES, SHARDPLAN, Measured, measure
from large_store import job_walls, large_steps
from whole_build import insights_beside_balance

STEPS = 1000
UNITS = 100_000
GROWTH = 10  # The ratio between the large and the small run of each input.
SHARDS = 64
BUILDS = 3
SHAPES = ("files", "commands")  # A unit is a file of one pytest command, or a command of its own.


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_of_balance(tool: ModuleType, suites: list[Any]) -> float:
    before_s = children_cpu_s()
    balance(tool, suites)
    return children_cpu_s() - before_s


def with_longer_history(suite: Any) -> Any:
    """No real history is long enough, so the suite's own is repeated."""
    return replace(suite, seen=suite.seen * GROWTH, setups_seen=suite.setups_seen * GROWTH)


def many_steps(data: Path) -> None:
    tool = load_tool(data)
    suites = draw_suites(tool, data, tool.HISTORIES, seed=1, count=STEPS * GROWTH)
    longer = [with_longer_history(suite) for suite in suites[:STEPS]]

    baseline_s = cpu_of_balance(tool, suites[:STEPS])
    label = f"{STEPS:,} steps"
    print(f"{label:24}{baseline_s:7.1f} s", flush=True)
    for what, grown in (("steps", suites), ("history", longer)):
        cpu_s = cpu_of_balance(tool, grown)
        label = f"{GROWTH} times the {what}"
        print(f"{label:24}{cpu_s:7.1f} s, {cpu_s / baseline_s:.1f} times the cost", flush=True)


def write_pipeline(folder: Path, shape: str, unit_count: int) -> list[str]:
    """Writes one step, and returns the names of its units."""
    files = [f"tests/area_{unit // 100}/test_{unit}.py" for unit in range(unit_count)]
    if shape == "files":
        commands = ["pytest tests/"]
        units = files
    else:
        commands = [f"pytest {file}" for file in files]
        units = commands
    lines = ["steps:", "- label: large", "  key: large", "  commands:"]
    lines += [f"  - {command}" for command in commands]
    (folder / "pipeline.yml").write_text("\n".join(lines) + "\n")
    return units


def write_history(folder: Path, units: Sequence[str]) -> float:
    """Makes up times for the units, and returns the sum of their typical ones."""
    rng = random.Random(1)
    typical = [rng.lognormvariate(0, 1) for _ in units]
    with (folder / "timings.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["step", "build", "kind", "unit", "seconds"])
        for build in range(1, BUILDS + 1):
            table.writerow(["large", build, "setup", "", round(rng.uniform(60, 120))])
            for unit, typical_s in zip(units, typical, strict=True):
                seconds = typical_s * rng.lognormvariate(0, 0.05)
                table.writerow(["large", build, "test", unit, round(seconds, 3)])
    return sum(typical)


def balance_one_step(shape: str, unit_count: int) -> Measured:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        total_s = write_history(folder, write_pipeline(folder, shape, unit_count))
        budget_s = round(1.25 * total_s / SHARDS + 300)  # An even share, with room for noise and for set-up.
        arguments = f"balance pipeline.yml --timings timings.csv --shards {SHARDS} --budget {budget_s}s --json"
        done = measure(folder, *SHARDPLAN, *arguments.split(), statuses=PLAN_STATUSES)

    shards = json.loads(done.output)["steps"][0]["shards"]
    planned = []
    for shard in shards:
        planned += shard["units"]
    has_each_unit_once = len(planned) == len(set(planned)) == unit_count
    if len(shards) != SHARDS or not has_each_unit_once:
        sys.exit(f"{shape}: the plan has {len(planned)} units on {len(shards)} shards, not {unit_count} on {SHARDS}")
    return done


def many_units(shape: str) -> None:
    fewer = UNITS // GROWTH
    small = balance_one_step(shape, fewer)
    print(f"{fewer:7,} {shape} on {SHARDS} shards: {small.cpu_s:5.1f} s, {small.megabytes:4.0f} MB", flush=True)
    large = balance_one_step(shape, UNITS)
    print(
        f"{UNITS:7,} {shape} on {SHARDS} shards: {large.cpu_s:5.1f} s, {large.megabytes:4.0f} MB, "
        f"{large.cpu_s / small.cpu_s:.1f} times the cost and {large.megabytes / small.megabytes:.1f} times the memory"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help=DATA_HELP)
    parser.add_argument("--only", choices=[*SHAPES, "store", "insights", "steps"], help="run one part")
    parser.add_argument("--large-steps", type=int, default=20, help="the most steps in the store; each takes 3 MB")
    options = parser.parse_args(argv)
    # Memory is measured first, since a child's peak is never under its parent's, and the suites make that large.
    for shape in SHAPES:
        if options.only in (None, shape):
            print(f"\n== {shape}", flush=True)
            many_units(shape)
    if options.only in (None, "store"):
        print("\n== store", flush=True)
        job_walls(options.data)
        large_steps(options.large_steps)
    if options.only in (None, "insights"):
        print("\n== insights", flush=True)
        insights_beside_balance(options.data)
    if options.only in (None, "steps"):
        print("\n== steps", flush=True)
        many_steps(options.data)


if __name__ == "__main__":
    main()
