"""Weighs a first split with no history beside pytest-shard's, by the CPU times of one unsharded run of each suite.

Each CHECKOUT has its tests in `tests`, or in a package of the folder's name. --python must run them, and have
pytest-shard. A checkout keeps its times in record-*.jsonl, so a second run takes only seconds.
"""

import argparse
import json
import shutil
import sys
from collections import Counter
from pathlib import Path

from harness import SHARDPLAN, measure

from shardplan.runtime.ownership import Owners

SHARDS = 4
RECORDER = Path(__file__).with_name("record_tests.py")
PYTEST = ["-m", "pytest", "-q", "-o", "addopts=", "--continue-on-collection-errors"]
ANY_RESULT = (0, 1)


def cpu_times(checkout: Path, python: Path, tests: str) -> dict[str, float]:
    if not list(checkout.glob("record-*.jsonl")):
        shutil.copy(RECORDER, checkout)
        measure(checkout, python, *PYTEST, "-p", RECORDER.stem, tests, statuses=ANY_RESULT)
    times = {}
    for record in checkout.glob("record-*.jsonl"):
        for test, _, cpu_s, *_ in map(json.loads, record.read_text().splitlines()):
            times[test] = cpu_s
    return times


def our_shards(checkout: Path, tests: str, times: dict[str, float]) -> dict[str, int]:
    (checkout / "first.yml").write_text(f"steps: [{{key: tests, command: pytest {tests}}}]\n")
    printed = measure(checkout, *SHARDPLAN, "balance", "first.yml", "--shards", SHARDS, "--json").output
    units = {}
    for shard in json.loads(printed)["steps"][0]["shards"]:
        units.update(dict.fromkeys(shard["units"], shard["index"]))
    owners = Owners(range(SHARDS), units)
    shards = {}
    for test in times:
        file, _, inside = test.partition("::")
        shards[test] = owners.of_test(file, inside)
    return shards


def pytest_shards_shards(checkout: Path, python: Path, tests: str) -> dict[str, int]:
    shards = {}
    for index in range(SHARDS):
        options = ["--collect-only", f"--shard-id={index}", f"--num-shards={SHARDS}"]
        listed = measure(checkout, python, *PYTEST, *options, tests, statuses=ANY_RESULT).output
        shards.update(dict.fromkeys(listed.splitlines(), index))
    return shards


def slowest_share(shards: dict[str, int], times: dict[str, float]) -> float:
    loads: Counter[int] = Counter()
    for test in times.keys() & shards.keys():  # A test with a random id has another in each run.
        loads[shards[test]] += times[test]
    return max(loads.values()) / loads.total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path, metavar="CHECKOUT")
    parser.add_argument("--python", type=Path, default=Path(sys.executable))
    options = parser.parse_args()
    python = options.python.absolute()
    for checkout in options.checkouts:
        tests = "tests" if (checkout / "tests").is_dir() else checkout.name
        times = cpu_times(checkout, python, tests)
        ours = slowest_share(our_shards(checkout, tests, times), times)
        theirs = slowest_share(pytest_shards_shards(checkout, python, tests), times)
        print(
            f"{checkout.name:16}{len(times):6} tests: slowest shard {ours:.1%}, with pytest-shard {theirs:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
