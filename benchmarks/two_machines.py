"""Plans from six real GPU builds on two machines, and holds each plan against each machine's own times.

Builds 1 to 3 ran on one H200, and builds 4 to 6 on a faster one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import DEFAULT_DATA

from shardplan.cli.workspace import Workspace

BUDGETS_S = range(50, 151, 5)
CONFIDENT = 0.9
MACHINES = ("first", "second")


def shardplan(root, *arguments):
    command = [sys.executable, "-m", "shardplan", *map(str, arguments)]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def slowest_shard_s(root, machine):
    """The checked-in plan's slowest shard, with set-up, by that machine's times alone."""
    planner = Workspace(pipelines=(root / ".buildkite/pipeline.yml",), timings=(root / machine,), budget=1).planner()
    return planner.as_written(planner.steps[0]).assignment.tail_wall_s


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder with gpu-run/")
    data = parser.parse_args().data.absolute() / "gpu-run"
    misses = 0
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        os.chdir(root)
        pipeline = root / ".buildkite/pipeline.yml"
        pipeline.parent.mkdir()
        shutil.copyfile(data / "pipeline.yml", pipeline)
        for build in range(1, 7):
            machine = MACHINES[build > 3]
            logs = sorted(data.glob(f"build-{build}*.log"))
            for store in ("timing_data", machine):
                options = ["--step", "gpu", "--build", build, "--agent", machine, "--timings", store]
                shardplan(root, "import", *logs, *options)

        print("| Budget | Shards | Stated | First machine | Second machine |")
        for budget_s in BUDGETS_S:
            shutil.copyfile(data / "pipeline.yml", pipeline)
            plan = json.loads(shardplan(root, "balance", "--json", "--write", "--budget", f"{budget_s}s"))["steps"][0]
            if plan["status"] != "ok" or plan["chance"] < CONFIDENT:
                print(f"| {budget_s} s | | {plan['chance']:.0%} | | |")
                continue
            walls_s = [slowest_shard_s(root, machine) for machine in MACHINES]
            misses += max(walls_s) > budget_s
            cells = " | ".join(f"{wall_s:.0f} s" for wall_s in walls_s)
            print(f"| {budget_s} s | {len(plan['shards'])} | {plan['chance']:.0%} | {cells} |", flush=True)
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
