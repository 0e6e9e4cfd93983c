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
from harness import SHARDPLAN, measure

STEPS = 1000
GROWTH = 10
UNITS, SHARDS, BUILDS = 100_000, 64, 3
SHAPES = ("files", "commands")


def cpu_of_balance(tool: ModuleType, suites: list[Any]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    balance(tool, suites)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def many_steps(data: Path) -> None:
    tool = load_tool(data)
    suites = draw_suites(tool, data, tool.HISTORIES, seed=1, count=STEPS * GROWTH)
    # No real history is long enough, so each suite's own is repeated.
    longer = [replace(s, seen=s.seen * GROWTH, setups_seen=s.setups_seen * GROWTH) for s in suites[:STEPS]]
    baseline = cpu_of_balance(tool, suites[:STEPS])
    print(f"{f'{STEPS:,} steps':24}{baseline:7.1f} s", flush=True)
    for label, grown in (("steps", suites), ("history", longer)):
        cpu = cpu_of_balance(tool, grown)
        print(f"{f'{GROWTH} times the {label}':24}{cpu:7.1f} s, {cpu / baseline:.1f} times the cost", flush=True)


def write_step(folder: Path, shape: str, units: int) -> float:
    """One step, with a unit for each file of one command or for each command. Returns its work in seconds."""
    rng = random.Random(1)
    files = [f"tests/area_{unit // 100}/test_{unit}.py" for unit in range(units)]
    names = files if shape == "files" else [f"pytest {file}" for file in files]
    commands = ["pytest tests/"] if shape == "files" else names
    lines = ["steps:", "- label: large", "  key: large", "  commands:", *(f"  - {command}" for command in commands)]
    (folder / "pipeline.yml").write_text("\n".join(lines) + "\n")
    typical = [rng.lognormvariate(0, 1) for _ in names]
    with (folder / "timings.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["step", "build", "kind", "unit", "seconds"])
        for build in range(1, BUILDS + 1):
            table.writerow(["large", build, "setup", "", round(rng.uniform(60, 120))])
            for name, seconds in zip(names, typical, strict=True):
                table.writerow(["large", build, "test", name, round(seconds * rng.lognormvariate(0, 0.05), 3)])
    return sum(typical)


def one_step(shape: str, units: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        budget_s = round(1.25 * write_step(folder, shape, units) / SHARDS + 300)
        arguments = f"balance pipeline.yml --timings timings.csv --shards {SHARDS} --budget {budget_s}s --json"
        done = measure(folder, *SHARDPLAN, *arguments.split(), statuses=(0, 1))  # over budget is still a plan
        shards = json.loads(done.output)["steps"][0]["shards"]
    planned = [unit for shard in shards for unit in shard["units"]]
    if len(shards) != SHARDS or not len(planned) == len(set(planned)) == units:
        sys.exit(f"{shape}: the plan has {len(planned)} units on {len(shards)} shards, not {units} on {SHARDS}")
    return done.cpu_s, done.megabytes


def many_units(shape: str) -> None:
    base_cpu, base_mb = one_step(shape, UNITS // GROWTH)
    print(f"{UNITS // GROWTH:7,} {shape} on {SHARDS} shards: {base_cpu:5.1f} s, {base_mb:4.0f} MB", flush=True)
    cpu, mb = one_step(shape, UNITS)
    print(
        f"{UNITS:7,} {shape} on {SHARDS} shards: {cpu:5.1f} s, {mb:4.0f} MB, "
        f"{cpu / base_cpu:.1f} times the cost and {mb / base_mb:.1f} times the memory"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help=DATA_HELP)
    parser.add_argument("--only", choices=[*SHAPES, "steps"], help="run one part")
    options = parser.parse_args(argv)
    # Memory comes first: a child's peak is never under its parent's, which the suites make large.
    for name in (*SHAPES, "steps"):
        if options.only in (None, name):
            print(f"\n== {name}", flush=True)
            if name == "steps":
                many_steps(options.data)
            else:
                many_units(name)


if __name__ == "__main__":
    main()
