"""Runs a public suite with no history and one shard that starts late: shared, with guards, and by two peers.

The shards are real processes, side by side, so give it a quiet machine with a core for each. Needs the `bench` extra.
"""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import yaml
from harness import SHARDPLAN, measure

LIMIT = 1.15
RECORDER = Path(__file__).with_name("record_tests.py")
PLUGINS = f"-p {RECORDER.stem} -p no:cacheprovider"


class Ran(NamedTuple):
    test: str
    began_s: float  # Since the build began.
    ended_s: float


class Suite:
    def __init__(self, folder: Path, path: str) -> None:
        package = path.partition("/")[0]
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        shutil.copytree(Path(spec.origin).parent, folder / package)
        shutil.copy(RECORDER, folder)
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / ".buildkite").mkdir()
        self.folder = folder
        self.command = f"python -m pytest -q {PLUGINS} {path}"
        self.builds = 0

    def sharded(self, shards: int, *flags: str) -> list[str]:
        pipeline = self.folder / ".buildkite/pipeline.yml"
        pipeline.write_text(yaml.safe_dump({"steps": [{"key": "tests", "commands": [self.command]}]}))
        measure(self.folder, *SHARDPLAN, "balance", "--shards", shards, "--write", *flags)
        (step,) = yaml.safe_load(pipeline.read_text())["steps"]
        return ["\n".join(step["commands"]).replace("$$", "$")] * shards

    def build(self, scripts: list[str], late_s: float) -> list[list[Ran]]:
        """The last shard is the late one."""
        self.builds += 1
        began = time.time()
        jobs = []
        for index, script in enumerate(scripts):
            if index == len(scripts) - 1:
                time.sleep(late_s)
            jobs.append(self._start(script, index, len(scripts)))
        results = []
        for job in jobs:
            if job.wait() not in (0, 1):
                sys.exit(f"a job exited {job.returncode}")
        for record in self.folder.glob("record-*.jsonl"):
            rows = map(json.loads, record.read_text().splitlines())
            results.append([Ran(row[0], row[3] - began, row[4] - began) for row in rows])
            record.unlink()
        return results

    def _start(self, script: str, index: int, count: int) -> subprocess.Popen[bytes]:
        env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "OMP_NUM_THREADS": "1",
            "SHARDPLAN_SHARE": str(self.folder / "store"),
            "BUILDKITE_BUILD_ID": str(self.builds),
            "BUILDKITE_PARALLEL_JOB": str(index),
            "BUILDKITE_PARALLEL_JOB_COUNT": str(count),
        }
        return subprocess.Popen(["bash", "-e", "-c", script], cwd=self.folder, env=env, stdout=subprocess.DEVNULL)


def functions_of(build: list[list[Ran]]) -> Counter[str]:
    return Counter(ran.test.partition("[")[0] for shard in build for ran in shard)


def describe(build: list[list[Ran]]) -> str:
    """Tells uneven shards from tests that ran slower beside each other than alone."""
    ends = ", ".join(f"{shard[-1].ended_s:.1f}" for shard in build)
    tests_s = sum(ran.ended_s - ran.began_s for shard in build for ran in shard)
    return f"its shards ended at {ends} s, and its tests took {tests_s:.1f} s in all"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default="networkx/algorithms", help="a folder of an installed package")
    parser.add_argument("--shards", type=int, default=os.cpu_count())
    parser.add_argument("--late", type=float, default=0.5, help="the delay, as a share of a shard's even part")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    shards = options.shards
    with tempfile.TemporaryDirectory() as folder:
        suite = Suite(Path(folder), options.suite)
        suite.build([f"{suite.command} --collect-only"], 0)  # This compiles the files.
        (whole,) = suite.build([suite.command], 0)
        startup_s = whole[0].began_s
        tests_s = whole[-1].ended_s - startup_s
        late_s = options.late * tests_s / shards
        ideal_s = startup_s + (tests_s + late_s) / shards
        print(f"{len(whole)} tests take {tests_s:.1f} s after {startup_s:.1f} s of start-up")
        print(f"one of {shards} shards is {late_s:.1f} s late, so the ideal is {ideal_s:.1f} s", flush=True)

        split = f"{suite.command} -p pytest_split.plugin --splits {shards}"
        shard = f"{suite.command} -p pytest_shard.pytest_shard --num-shards {shards}"
        ways = {
            "shared": lambda: suite.sharded(shards, "--share"),
            "guards": lambda: suite.sharded(shards),
            "pytest-split": lambda: [f"{split} --group {index + 1}" for index in range(shards)],
            "pytest-shard": lambda: [f"{shard} --shard-id {index}" for index in range(shards)],
        }
        ratios = {}
        for name, scripts_of in ways.items():
            builds = [suite.build(scripts_of(), late_s) for _ in range(options.repeats)]
            if any(functions_of(build) != functions_of([whole]) for build in builds):
                sys.exit(f"{name} ran other tests than the unsharded job")
            ends_s = [max(ran[-1].ended_s for ran in build) for build in builds]
            ratios[name] = statistics.median(ends_s) / ideal_s
            shown = ", ".join(f"{end_s:.1f}" for end_s in ends_s)
            print(f"{name:13} last test ends at {shown} s: {ratios[name]:.2f} of the ideal", flush=True)
            for build in builds:
                print(f"{'':13} {describe(build)}", flush=True)
    if ratios["shared"] > LIMIT:
        sys.exit(f"sharing is over {LIMIT} of the ideal")


if __name__ == "__main__":
    main()
