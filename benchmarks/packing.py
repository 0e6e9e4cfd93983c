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
from typing import Any, TypeVar

from harness import DEFAULT_DATA
from ortools.sat.python import cp_model
from pytest_split.algorithms import LeastDurationAlgorithm

from shardplan.partitioning.partition import assign, partition

T = TypeVar("T")

ROUNDING = 1e-12


@dataclass
class Item:
    """As much of a pytest item as pytest-split reads."""

    nodeid: str

    def __str__(self) -> str:
        return self.nodeid


def timed(call: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return call(), time.process_time() - start


def named(times: Sequence[float]) -> dict[str, float]:
    return {f"tests/test_{unit // 50}.py::test_{unit}": seconds for unit, seconds in enumerate(times)}


def least_duration(seconds: Mapping[str, float], shards: int) -> tuple[float, float]:
    """The makespan of pytest-split's longest-first, and its CPU seconds."""
    items: list[Any] = [Item(name) for name in seconds]
    groups, cpu = timed(partial(LeastDurationAlgorithm(), shards, items, dict(seconds)))
    return max(math.fsum(seconds[item.nodeid] for item in group.selected) for group in groups), cpu


def published_optima(data: Path) -> None:
    instances = [json.loads(line) for line in (data / "pcmax" / "instances.jsonl").read_text().splitlines()]
    ours, theirs, proved, false_claims = [], [], 0, 0
    for instance in instances:
        seconds, shards, optimum = named(instance["jobs"]), instance["machines"], instance["optimum"]
        result, cpu = timed(partial(partition, seconds, shards))
        ours.append((result.makespan / optimum - 1, cpu))
        makespan, cpu = least_duration(seconds, shards)
        theirs.append((makespan / optimum - 1, cpu))
        proved += result.optimal
        false_claims += result.lower_bound > optimum or (result.optimal and result.makespan != optimum)
    for label, runs in (("partition", ours), ("least_duration", theirs)):
        gaps, cpus = zip(*runs, strict=True)
        print(
            f"{label:15} at the optimum {gaps.count(0)}/{len(gaps)} ({gaps.count(0) / len(gaps):.1%}), "
            f"gap mean {fmean(gaps):.4%} worst {max(gaps):.2%}, CPU mean {fmean(cpus):.4f} s worst {max(cpus):.2f} s"
        )
    print(f"proved optimal {proved}, false bounds or proofs {false_claims}")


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
            ratio = result.makespan / least_duration(by_file, shards)[0]
            worse += ratio > 1 + ROUNDING
            cells.append(f"{ratio:.5f}{'*' if result.optimal else ' '}")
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
        runs = [(timed(partial(partition, seconds, 64)), least_duration(seconds, 64)) for _ in range(5)]
        our_cpu, their_cpu = min(ours[1] for ours, _ in runs), min(theirs[1] for _, theirs in runs)
        (result, _), (their_makespan, _) = runs[0]
        print(
            f"{label:23} {our_cpu:.3f} s against {their_cpu:.3f} s: {their_cpu / our_cpu:.1f} times as fast, "
            f"makespan ratio {result.makespan / their_makespan:.6f}"
        )


def quick_mode() -> None:
    rng = random.Random(1)
    print("assign(quick=True), 200 sets of 40 units")
    for shards in (4, 10):
        ratios, cpus = [], []
        for _ in range(200):
            times = [rng.uniform(30, 600) for _ in range(40)]
            shard_of, cpu = timed(partial(assign, times, shards, quick=True))
            loads = [0.0] * shards
            for shard, seconds in zip(shard_of, times, strict=True):
                loads[shard] += seconds
            even = sum(times) / shards
            ratios.append((max(loads) / even - 1, least_duration(named(times), shards)[0] / even - 1))
            cpus.append(cpu)
        ours, theirs = (fmean(column) for column in zip(*ratios, strict=True))
        print(f"{shards:2} shards: {fmean(cpus) * 1000:.2f} ms, {ours:.2%} over an even split (peer {theirs:.2%})")


def cp_sat_optimum(sizes: Sequence[int], shards: int) -> int | None:
    """None if CP-SAT has no proof within its limit."""
    model = cp_model.CpModel()
    makespan = model.new_int_var(max(max(sizes), -(-sum(sizes) // shards)), sum(sizes), "makespan")
    placed = [[model.new_bool_var("") for _ in range(shards)] for _ in sizes]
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
    return solver.value(makespan) if solver.solve(model) == cp_model.OPTIMAL else None


def oracle() -> None:
    rng = random.Random(1)
    cases, solved, agreed, our_cpu, their_cpu = 40, 0, 0, 0.0, 0.0
    for _ in range(cases):
        sizes = sorted((rng.randint(30, 900) for _ in range(rng.randint(10, 20))), reverse=True)
        shards = rng.randint(2, 6)
        result, cpu = timed(partial(partition, named(sizes), shards))
        our_cpu += cpu
        optimum, cpu = timed(partial(cp_sat_optimum, sizes, shards))
        their_cpu += cpu
        solved += optimum is not None
        agreed += result.lower_bound == optimum == result.makespan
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
