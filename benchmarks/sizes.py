"""The GPU-minutes of plans with smaller jobs, beside brute force, on small random steps with made-up times."""

import argparse
import statistics
import sys
from pathlib import Path

from shardplan.plan.packing import Goal, choose

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.plan.brute_force import cheapest_by_brute_force, gpu_seconds, random_problem

GOAL = Goal(1200)
ALLOWED = 1.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000, help="how many steps to try")
    ratios = []
    missed = 0
    for seed in range(parser.parse_args().cases):
        problem = random_problem(seed, units=5 + seed % 4)
        cheapest = cheapest_by_brute_force(problem, GOAL)
        plan = choose(problem, GOAL).assignment
        if cheapest and plan.failed:
            missed += 1
        elif cheapest:
            ratios.append(gpu_seconds(problem, plan) / cheapest)

    print(f"{len(ratios) + missed} steps can meet the budget, and the planner misses it on {missed}.")
    print(f"It finds the cheapest plan for {sum(ratio < 1.0001 for ratio in ratios)}.")
    print(f"Against brute force it costs {statistics.mean(ratios):.4f} on average, and {max(ratios):.4f} at worst.")
    if missed or max(ratios) > ALLOWED:
        sys.exit("That is too far from brute force.")


if __name__ == "__main__":
    main()
