"""Shards suites: collection beside pytest-split, the size of manifests, and networkx. Needs the `bench` extra."""

import argparse
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness import SHARDPLAN, measure

from shardplan.model import ids
from shardplan.runtime.ownership import digested

SHARDS = 4
FILES = 1000
TESTS_PER_FILE = 50
REPEATS = 3  # The fastest run counts, since other load on the machine can only add time.
PASSED_OR_FAILED = (0, 1)  # A test that fails still shows which shard ran it.
PYTEST = "pytest -p no:cacheprovider -p no:hypothesispytest"


def plan(folder: Path, command: str, timings: str, shards: int = SHARDS) -> None:
    """Writes a pipeline whose one step runs the command, and shards it."""
    (folder / ".buildkite").mkdir()
    (folder / ".buildkite/pipeline.yml").write_text(f"steps:\n- key: tests\n  command: {command}\n")
    measure(folder, *SHARDPLAN, "import", timings, "--step", "tests")
    measure(folder, *SHARDPLAN, "balance", "--shards", shards, "--write")


def write_empty_tests(folder: Path, files: int = FILES) -> dict[str, int]:
    """Returns a made-up time for each test."""
    (folder / "t").mkdir()
    functions = [f"test_{number}" for number in range(TESTS_PER_FILE)]
    source = "".join(f"def {function}(): pass\n" for function in functions)
    seconds = {}
    for number in range(files):
        file = f"t/test_{number}.py"
        (folder / file).write_text(source)
        for function in functions:
            seconds[ids.spell(file, function)] = 1 + number % 7
    return seconds


def least_cpu_s(folder: Path, *command: object) -> float:
    return min(measure(folder, *command).cpu_s for _ in range(REPEATS))


def collection(folder: Path) -> None:
    """`--collect-only` is no session and is never cut, so a conftest keeps the tests from running instead."""
    seconds = write_empty_tests(folder)
    (folder / "conftest.py").write_text("def pytest_runtestloop(): return True\n")
    (folder / ".test_durations").write_text(json.dumps(seconds))
    command = f"{PYTEST} t -qq"
    plan(folder, command, ".test_durations")
    measure(folder, *command.split())  # This compiles the files, so that neither tool pays for it.
    peer = least_cpu_s(folder, *command.split(), "--splits", SHARDS, "--group", 1)
    print(f"collecting one of {SHARDS} shards of {len(seconds):,} tests: pytest-split {peer:.1f} s", flush=True)
    for collect in ("all", "own"):
        (folder / ".buildkite/shardplan.yml").write_text(f"steps: {{tests: {{collect: {collect}}}}}\n")
        measure(folder, *SHARDPLAN, "balance", "--shards", SHARDS, "--write")
        script = measure(folder, *SHARDPLAN, "run", "--step", "tests", "--shard", 0, "--dry-run").output
        ours = least_cpu_s(folder, "bash", "-c", script)
        print(f"  collect: {collect}: {ours:.1f} s, {ours / peer:.2f} times as long", flush=True)


def manifests(top: Path) -> None:
    """One shard's manifest and log, as the suite and the count grow together."""
    for shards in (2, 20, 200):
        folder = top / str(shards)
        folder.mkdir()
        seconds = write_empty_tests(folder, files=10 * shards)
        (folder / ".test_durations").write_text(json.dumps(dict.fromkeys(seconds, 1)))
        plan(folder, f"{PYTEST} t -q", ".test_durations", shards)
        script = measure(folder, *SHARDPLAN, "run", "--step", "tests", "--shard", 1, "--dry-run").output
        log = measure(folder, "bash", "-c", script).output
        (manifest,) = (folder / "shardplan-manifests").iterdir()
        sizes = f"manifest {manifest.stat().st_size:,} bytes, log {len(log):,} bytes"
        print(f"one of {shards} shards of {len(seconds):,} tests: {sizes}", flush=True)


def tests_run_by_shards(folder: Path) -> Counter[str]:
    """How many times each test ran, by the shards' manifests."""
    runs: Counter[str] = Counter()
    for path in (folder / "shardplan-manifests").iterdir():
        manifest = json.loads(path.read_text())
        for name, (outcome, _) in manifest["tests"].items():
            if outcome != "not run":
                runs[name] += 1
    return runs


def run_shards(folder: Path, label: str) -> None:
    """Runs every shard, and ends the benchmark unless together they ran each test once."""
    shutil.rmtree(folder / "shardplan-manifests", ignore_errors=True)
    statuses = []
    for index in range(SHARDS):
        done = measure(folder, *SHARDPLAN, "run", "--step", "tests", "--shard", index, statuses=PASSED_OR_FAILED)
        statuses.append(done.status)
    sharded = tests_run_by_shards(folder)

    listed = measure(folder, *PYTEST.split(), "networkx", "--collect-only", "-q").output
    names, _, _summary = listed.partition("\n\n")
    whole = Counter(map(digested, names.splitlines()))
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
    measure(folder, *PYTEST.split(), "networkx", "--collect-only", "-qq")  # This compiles the files.
    whole = measure(folder, *PYTEST.split(), "networkx", "--junitxml=whole.xml", statuses=PASSED_OR_FAILED)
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
    parser.add_argument("--only", choices=["collection", "manifests", "networkx"], help="run one part")
    only = parser.parse_args(argv).only
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each run would compile the tests again.
    for part in (collection, manifests, networkx):
        if only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    main()
