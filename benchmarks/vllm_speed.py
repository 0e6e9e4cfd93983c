"""Plans all of vLLM beside an earlier release, and then ten copies of its steps. The times are made up.

python benchmarks/vllm_speed.py --tree VLLM_SOURCE --before OLD_VENV/bin/shardplan
"""

import argparse
import json
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from harness import DEFAULT_DATA, PLAN_STATUSES, SHARDPLAN, Measured, measure

AREAS = ".buildkite/test_areas"
COPIES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, required=True, help="An unpacked source release.")
    parser.add_argument("--before", required=True, help="The `shardplan` of the release to compare with.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        once = with_times(arguments.tree, Path(scratch, "once"), copies=1)
        many = with_times(arguments.tree, Path(scratch, "many"), COPIES)
        twin = with_times(arguments.tree, Path(scratch, "twin"), copies=1)
        before, now = beside_today(once, twin, arguments.before)
        larger, now_again = beside_today(once, many, *SHARDPLAN)

    common = within_budget(before).keys() & within_budget(now[0]).keys()
    usual = replace(now[0], cpu_s=mean(run.cpu_s for run in now))
    rows = {"before": (before, now), "now": (usual, now), f"now, {COPIES} times the steps": (larger, now_again)}
    print("| Planner | CPU s | Against now | Peak MB | Steps within budget | Shards of those that both meet |")
    for name, (run, others) in rows.items():
        ratio = run.cpu_s / mean(other.cpu_s for other in others)
        met = within_budget(run)
        shards = sum(len(met[key]["shards"]) for key in common)
        print(f"| {name} | {run.cpu_s:.1f} | {ratio:.1f} | {run.megabytes:.0f} | {len(met)} | {shards} |")


def beside_today(once: Path, folder: Path, *program: object) -> tuple[Measured, list[Measured]]:
    """One long run, and today's planner again and again beside it, so that a slow spell of the machine meets both."""
    with ThreadPoolExecutor(1) as pool:
        long_run = pool.submit(plan, folder, *program)
        short_runs = [plan(once, *SHARDPLAN)]
        while not long_run.done():
            short_runs.append(plan(once, *SHARDPLAN))
    return long_run.result(), short_runs


def linked_copy(tree: Path, folder: Path) -> Path:
    """A tree with step files of its own. All else is a hard link."""
    folder.mkdir()
    measure(folder, "cp", "-rl", f"{tree.resolve()}/.", folder)
    for area in (folder / AREAS).glob("*.yaml"):
        text = area.read_text()
        area.unlink()
        area.write_text(text)
    return folder


def with_times(tree: Path, folder: Path, copies: int) -> Path:
    linked_copy(tree, folder)
    for area in list((folder / AREAS).glob("*.yaml")):
        for copy in range(1, copies):
            text = re.sub(r"(?m)^([ -]*key: )(\S+)", rf"\1\2-copy{copy}", area.read_text())
            area.with_stem(f"{area.stem}_{copy}").write_text(text)
    measure(folder, sys.executable, DEFAULT_DATA.parent / "tools/vllm_timings.py", ".", "made-up-times")
    return folder


def plan(folder: Path, *program: object) -> Measured:
    options = ["--budget", "20m", "--take-over", "--json", "--timings", "made-up-times"]
    return measure(folder, *program, "balance", *options, statuses=PLAN_STATUSES)


def within_budget(run: Measured) -> dict[str, Any]:
    return {step["key"]: step for step in json.loads(run.output)["steps"] if step["status"] == "ok"}


if __name__ == "__main__":
    main()
