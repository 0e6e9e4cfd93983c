"""Builds random steps, runs each unsharded and sharded with real shells, and compares what ran and the colour.

Each step that is sharded runs twice both ways: with every test passing, and with one failing. A red job is
retried, and in half of the steps the test then passes. Every third step shares work, with its tests in reverse order.
"""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.commands.builds import REFUSED, SAME, outcome
from tests.commands.random_steps import random_case

# A step with the real pytest in it takes as long as many without.
PYTEST_SHARE = 0.25
SHARES_EVERY = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500, help="how many steps to build")
    parser.add_argument("--first-seed", type=int, default=0, help="each step has the next seed")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("BUILDKITE", "SHARDPLAN"))]:
        del os.environ[name]

    found: Counter[str] = Counter()
    for seed in range(options.first_seed, options.first_seed + options.steps):
        case = random_case(seed, pytest_share=PYTEST_SHARE)
        result = outcome(case, ["", case.tests[seed % len(case.tests)]], share=seed % SHARES_EVERY == 0)
        if result not in (SAME, REFUSED):
            print(f"seed {seed}, under {case.shell}, from {case.pieces}: {result}", flush=True)
            result = "wrong"
        found[result] += 1
    print(f"{options.steps} steps: {found[SAME]} the same, {found[REFUSED]} refused, {found['wrong']} wrong")
    sys.exit(bool(found["wrong"]))


if __name__ == "__main__":
    main()
