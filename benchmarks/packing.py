"""Measures `partition` beside longest-first, pytest-split and CP-SAT. Needs the `bench` extra."""

import argparse
import json
import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np
from harness import DEFAULT_DATA
from ortools.sat.python import cp_model
from pytest_split.algorithms import LeastDurationAlgorithm

from shardplan.plan.packing import assign, partition

T = TypeVar("T")

ROUNDING = 1e-12
"""Makespans that differ by less than this share are the same, but for floating-point error."""


@dataclass
class Item:
    """As much of a pytest item as pytest-split reads."""

    nodeid: str

    def __str__(self) -> str:
        return self.nodeid


class Run(NamedTuple):
    makespan: float
    cpu_s: float


def timed(call: Callable[[], T]) -> tuple[T, float]:
    """The call's result, and its CPU seconds."""
    start = time.process_time()
    result = call()
    return result, time.process_time() - start


def named(times: Sequence[float]) -> dict[str, float]:
    return {f"tests/test_{unit // 50}.py::test_{unit}": seconds for unit, seconds in enumerate(times)}


def least_duration(seconds: Mapping[str, float], shards: int) -> Run:
    """Runs pytest-split's longest-first."""
    items: list[Any] = [Item(name) for name in seconds]
    groups, cpu_s = timed(partial(LeastDurationAlgorithm(), shards, items, dict(seconds)))
    loads = []
    for group in groups:
        loads.append(math.fsum(seconds[item.nodeid] for item in group.selected))
    return Run(max(loads), cpu_s)


def published_optima(data: Path) -> None:
    optima = []
    ours = []
    theirs = []
    proved = 0
    false_claims = 0
    for line in (data / "pcmax" / "instances.jsonl").read_text().splitlines():
        instance = json.loads(line)
        seconds = named(instance["jobs"])
        optimum = instance["optimum"]
        result, cpu_s = timed(partial(partition, seconds, instance["machines"]))
        optima.append(optimum)
        ours.append(Run(result.makespan, cpu_s))
        theirs.append(least_duration(seconds, instance["machines"]))
        if result.optimal:
            proved += 1
        false_proof = result.optimal and result.makespan != optimum
        if false_proof or result.lower_bound > optimum:
            false_claims += 1
    print_gaps("partition", ours, optima)
    print_gaps("least_duration", theirs, optima)
    print(f"proved optimal {proved}, false bounds or proofs {false_claims}")


def print_gaps(label: str, runs: Sequence[Run], optima: Sequence[int]) -> None:
    gaps = [run.makespan / optimum - 1 for run, optimum in zip(runs, optima, strict=True)]
    cpu_s = [run.cpu_s for run in runs]
    print(
        f"{label:15} at the optimum {gaps.count(0)}/{len(gaps)} ({gaps.count(0) / len(gaps):.1%}), "
        f"gap mean {fmean(gaps):.4%} worst {max(gaps):.2%}, CPU mean {fmean(cpu_s):.4f} s worst {max(cpu_s):.2f} s"
    )


def real_suites(data: Path) -> None:
    print("makespan over least_duration's (* proved optimal), at 4, 8 and 16 shards")
    worse = 0
    for path in sorted((data / "durations").glob("*.test_durations")):
        by_file: dict[str, float] = defaultdict(float)
        for test, seconds in dict(json.loads(path.read_text())).items():
            by_file[test.split("::")[0]] += seconds
        cells = []
        for shards in (4, 8, 16):
            result = partition(by_file, shards)
            ratio = result.makespan / least_duration(by_file, shards).makespan
            if ratio > 1 + ROUNDING:
                worse += 1
            mark = "*" if result.optimal else " "
            cells.append(f"{ratio:.5f}{mark}")
        print(f"{path.stem:11} {len(by_file):4} files  {'  '.join(cells)}")
    print(f"worse than least_duration: {worse}")


def scale() -> None:
    rng = random.Random(1)
    shapes: dict[str, Callable[[], float]] = {
        "log-normal": lambda: rng.lognormvariate(0, 1.5),
        "log-normal, 2 decimals": lambda: round(rng.lognormvariate(0, 1.5), 2),
        "uniform 100 to 200": lambda: rng.uniform(100, 200),
    }
    print("100,000 units on 64 shards, best of 5 runs")
    for label, draw in shapes.items():
        seconds = named([draw() for _ in range(100_000)])
        our_runs = []
        their_runs = []
        for _ in range(5):
            result, cpu_s = timed(partial(partition, seconds, 64))
            our_runs.append(Run(result.makespan, cpu_s))
            their_runs.append(least_duration(seconds, 64))
        ours = min(our_runs, key=lambda run: run.cpu_s)
        theirs = min(their_runs, key=lambda run: run.cpu_s)
        print(
            f"{label:23} {ours.cpu_s:.3f} s against {theirs.cpu_s:.3f} s: "
            f"{theirs.cpu_s / ours.cpu_s:.1f} times as fast, makespan ratio {ours.makespan / theirs.makespan:.6f}"
        )


def quick_mode() -> None:
    rng = random.Random(1)
    print("assign, 200 sets of 40 units")
    for shards in (4, 10):
        our_excess = []
        their_excess = []
        cpu_ms = []
        for _ in range(200):
            times = [rng.uniform(30, 600) for _ in range(40)]
            shard_of, cpu_s = timed(partial(assign, np.array(times), shards))
            loads = [0.0] * shards
            for shard, seconds in zip(shard_of, times, strict=True):
                loads[shard] += seconds
            even_s = sum(times) / shards
            our_excess.append(max(loads) / even_s - 1)
            their_excess.append(least_duration(named(times), shards).makespan / even_s - 1)
            cpu_ms.append(cpu_s * 1000)
        print(
            f"{shards:2} shards: {fmean(cpu_ms):.2f} ms, "
            f"{fmean(our_excess):.2%} over an even split (peer {fmean(their_excess):.2%})"
        )


def cp_sat_optimum(sizes: Sequence[int], shards: int) -> int | None:
    """None if CP-SAT has no proof within its limit."""
    model = cp_model.CpModel()
    lower_bound = max(max(sizes), math.ceil(sum(sizes) / shards))
    makespan = model.new_int_var(lower_bound, sum(sizes), "makespan")
    placed = []
    for _ in sizes:
        placed.append([model.new_bool_var("") for _ in range(shards)])
    for unit, choices in enumerate(placed):
        model.add_exactly_one(choices)
        for choice in choices[unit + 1 :]:  # Shards are alike, so unit i needs only the first i + 1.
            model.add(choice == 0)
    for shard in range(shards):
        model.add(sum(size * choices[shard] for size, choices in zip(sizes, placed, strict=True)) <= makespan)
    model.minimize(makespan)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = 2
    if solver.solve(model) != cp_model.OPTIMAL:
        return None
    return solver.value(makespan)


def oracle() -> None:
    rng = random.Random(1)
    cases = 40
    solved = 0
    agreed = 0
    our_cpu = 0.0
    their_cpu = 0.0
    for _ in range(cases):
        units = rng.randint(10, 20)
        sizes = sorted((rng.randint(30, 900) for _ in range(units)), reverse=True)
        shards = rng.randint(2, 6)
        result, cpu = timed(partial(partition, named(sizes), shards))
        our_cpu += cpu
        optimum, cpu = timed(partial(cp_sat_optimum, sizes, shards))
        their_cpu += cpu
        if optimum is not None:
            solved += 1
        if result.lower_bound == optimum == result.makespan:
            agreed += 1
    print(
        f"CP-SAT proves {solved} of {cases} cases of 10 to 20 units; partition proves the same makespan on {agreed}, "
        f"{their_cpu / our_cpu:.0f} times as fast"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder with pcmax/ and durations/")
    parser.add_argument("--only", choices=["pcmax", "durations", "scale", "quick", "oracle"], help="run one part")
    options = parser.parse_args(argv)
    on_data = {"pcmax": partial(published_optima, options.data), "durations": partial(real_suites, options.data)}
    parts: dict[str, Callable[[], None]] = {**on_data, "scale": scale, "quick": quick_mode, "oracle": oracle}
    for name, run in parts.items():
        if options.only not in (None, name):
            continue
        print(f"\n== {name}", flush=True)
        if name in on_data and not (options.data / name).is_dir():
            print(f"skipped: {options.data / name} is missing")
        else:
            run()


if __name__ == "__main__":
    main()
