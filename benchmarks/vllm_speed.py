"""Plans all of vLLM beside an earlier release, and then ten copies of its steps. The times are made up.

python benchmarks/vllm_speed.py --tree VLLM_SOURCE --before OLD_VENV/bin/shardplan
"""

import argparse
import json
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from harness import DEFAULT_DATA, PLAN_STATUSES, SHARDPLAN, Measured, measure

AREAS = ".buildkite/test_areas"
COPIES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, required=True, help="An unpacked source release.")
    parser.add_argument("--before", required=True, help="The `shardplan` of the release to compare with.")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        once = with_times(arguments.tree, Path(scratch, "once"), copies=1)
        many = with_times(arguments.tree, Path(scratch, "many"), COPIES)
        runs: dict[str, list[Measured]] = defaultdict(list)
        # A shared machine has slow spells, which only ever add time. So they take turns, and each one's best counts.
        for _ in range(arguments.rounds):
            runs["before"].append(plan(once, arguments.before))
            runs["now"].append(plan(once, *SHARDPLAN))
            runs[f"now, {COPIES} times the steps"].append(plan(many, *SHARDPLAN))

    common = within_budget(runs["before"][0]).keys() & within_budget(runs["now"][0]).keys()
    now_s = min(run.cpu_s for run in runs["now"])
    print("| Planner | CPU s | Against now | Peak MB | Steps within budget | Shards of those that both meet |")
    for name, measured in runs.items():
        cpu_s = sorted(run.cpu_s for run in measured)
        met = within_budget(measured[0])
        shards = sum(len(met[key]["shards"]) for key in common)
        times = f"{cpu_s[0]:.1f} to {cpu_s[-1]:.1f} | {cpu_s[0] / now_s:.1f}"
        print(f"| {name} | {times} | {measured[0].megabytes:.0f} | {len(met)} | {shards} |")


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
