"""Shards real suites: collection beside pytest-split, and networkx's tests. Needs the `bench` extra."""

import argparse
import importlib.util
import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness import SHARDPLAN, measure

SHARDS = 4
FILES, TESTS_A_FILE = 1000, 50
PYTEST = "pytest -p no:cacheprovider -p no:hypothesispytest"


def plan(folder: Path, command: str, timings: str) -> None:
    (folder / ".buildkite").mkdir()
    (folder / ".buildkite/pipeline.yml").write_text(f"steps:\n- key: tests\n  command: {command}\n")
    measure(folder, *SHARDPLAN, "import", timings, "--step", "tests")
    measure(folder, *SHARDPLAN, "balance", "--shards", SHARDS, "--write")


def collection(folder: Path) -> None:
    (folder / "t").mkdir()
    for file in range(FILES):
        (folder / f"t/test_{file}.py").write_text("".join(f"def test_{test}(): pass\n" for test in range(TESTS_A_FILE)))
    seconds = {f"t/test_{file}.py::test_{test}": 1 + file % 7 for file in range(FILES) for test in range(TESTS_A_FILE)}
    (folder / ".test_durations").write_text(json.dumps(seconds))
    command = f"{PYTEST} t --collect-only -qq"
    plan(folder, command, ".test_durations")
    measure(folder, *command.split())  # compiles the files for both
    script = measure(folder, *SHARDPLAN, "run", "--step", "tests", "--shard", 0, "--dry-run").output
    ours = min(measure(folder, "bash", "-c", script).cpu_s for _ in range(3))
    peer = min(measure(folder, *command.split(), "--splits", SHARDS, "--group", 1).cpu_s for _ in range(3))
    print(
        f"collecting one of {SHARDS} shards of {len(seconds):,} tests: {ours:.1f} s; "
        f"pytest-split {peer:.1f} s; {peer / ours:.1f} times as fast"
    )


def run_shards(folder: Path, label: str) -> None:
    shutil.rmtree(folder / "shardplan-manifests", ignore_errors=True)
    statuses = [
        measure(folder, *SHARDPLAN, "run", "--step", "tests", "--shard", index, statuses=(0, 1)).status
        for index in range(SHARDS)
    ]
    listed = measure(folder, *PYTEST.split(), "networkx", "--collect-only", "-q").output
    whole = Counter(line for line in listed.partition("\n\n")[0].splitlines())
    manifests = [json.loads(path.read_text()) for path in (folder / "shardplan-manifests").iterdir()]
    sharded = Counter(
        name for manifest in manifests for name, (outcome, _) in manifest["tests"].items() if outcome != "not run"
    )
    (folder / "whole.txt").write_text(listed)
    audit = json.loads(measure(folder, *SHARDPLAN, "audit", "--baseline", "whole.txt", "--json").output)
    print(
        f"{label}: {whole.total():,} tests, {(whole - sharded).total()} lost, "
        f"{(sharded - whole).total()} doubled; exits {statuses}"
    )
    for shard in audit["steps"][0]["shards"]:
        print(
            f"  shard {shard['index']}: forecast {shard['forecast_s']:5.1f} s, measured {shard['test_s']:5.1f} s",
            flush=True,
        )
    if sharded != whole:
        sys.exit("the shards' tests are not the unsharded run's")


def networkx(folder: Path) -> None:
    spec = importlib.util.find_spec("networkx")
    assert spec and spec.origin
    shutil.copytree(Path(spec.origin).parent, folder / "networkx")
    (folder / "pytest.ini").write_text("[pytest]\n")
    measure(folder, *PYTEST.split(), "networkx", "--collect-only", "-qq")  # compiles the files
    whole = measure(folder, *PYTEST.split(), "networkx", "--junitxml=whole.xml", statuses=(0, 1))
    print(f"unsharded: {whole.wall_s:.0f} s, exit {whole.status}", flush=True)
    plan(folder, f"{PYTEST} networkx", "whole.xml")
    run_shards(folder, "as planned")
    tests = folder / "networkx/algorithms/tests"
    (tests / "test_cluster.py").rename(tests / "test_renamed.py")
    (tests / "test_core.py").unlink()
    shutil.copy(tests / "test_dag.py", tests / "test_added.py")
    run_shards(folder, "after a file is added, one renamed and one deleted")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["collection", "networkx"], help="run one part")
    only = parser.parse_args(argv).only
    for part in (collection, networkx):
        if only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    main()
