"""Plays docs/vllm.md through on loopback, one build of main a day, and prints each step's count.

    python benchmarks/vllm_fortnight.py --generator CI_INFRA/buildkite/pipeline_generator

The real agent runs the plugin, which asks a stand-in endpoint and runs vLLM's real generator. Each uploaded job then
runs under bash, with real pytest and the generator's own tracing, and its spans are what the endpoint serves next.
The tests are stand-ins that move the clock on by made-up times. Outside Buildkite the tracing sends nothing.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from vllm_upload import commit, generator_commands

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))
from tests.cli.plugin.buildkite import Build  # noqa: E402
from tests.timing_endpoint import TimingEndpoint  # noqa: E402

PLUGIN = "./.buildkite/plugins/shardplan"
ON_MAIN = {"BUILDKITE_PULL_REQUEST": "false", "MERGE_BASE_COMMIT": "HEAD", "NIGHTLY": 1}
NOISE = 0.04
LONG = "pytest -v -s --durations=10 --tb=short -p no:cacheprovider"
COMMANDS = {
    "alike": ["TP=1 pytest a.py", "TP=2 pytest a.py"],
    "alike-for-long": [f"{LONG} b.py -k one", f"{LONG} b.py -k two"],
    "folder": ["pytest -v -s kernels"],
}
# The minutes of each test. Two commands run a.py, and the last file of the folder must be parted.
MINUTES = {
    "a.py": {"it": 10},
    "b.py": {"one": 11, "two": 9},
    **{f"kernels/test_{number}.py": {"it": minutes} for number, minutes in enumerate([4, 3, 3, 2])},
    "kernels/test_long.py": {"x": 8, "y": 7, "z": 6},
}
CONFTEST = """\
import os, time, pytest

@pytest.fixture
def take():
    def move_the_clock_on(minutes):
        before = time.time_ns
        time.time_ns = lambda: before() + int(minutes * 6e10 * (1.2 if os.environ.get("TP") == "2" else 1))
    return move_the_clock_on
"""

Span = tuple[str, str, float]  # A command's label, a test's id, and its seconds.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generator", type=Path, required=True)
    parser.add_argument("--days", type=int, default=14)
    arguments = parser.parse_args()
    agent = Path(shutil.which("buildkite-agent") or sys.exit("buildkite-agent is not on PATH"))
    rng = random.Random(0)
    counts = []
    print(f"| Day | {' | '.join(COMMANDS)} | Tests traced |")
    with tempfile.TemporaryDirectory() as scratch, TimingEndpoint() as endpoint:
        folder = checkout(Path(scratch))
        options = {"mode": "generate", "budget": "20m", "endpoint": endpoint.url, "step": list(COMMANDS)}
        options["generator"] = generator_commands(arguments.generator.resolve())
        for day in range(arguments.days + 1):
            with Build(folder, agent.parent) as build:
                job = build.run({"plugins": [{PLUGIN: options}]}, **ON_MAIN)
            assert job.status == 0, job.text
            steps = {step["key"]: step for step in build.steps}
            traced: Counter[str] = Counter()
            for key in COMMANDS:
                spans = spans_of(steps[key], build.uploads[0].get("env", {}), folder)
                traced.update(test for _, test, _ in spans)
                endpoint.add_build(key, [(label, test, s * rng.lognormvariate(0, NOISE)) for label, test, s in spans])
            assert traced == expected_tests(), traced
            counts.append([steps[key].get("parallelism", 1) for key in COMMANDS])
            print(f"| {day} | {' | '.join(map(str, counts[-1]))} | {traced.total()} |", flush=True)
    # The first build has no times, and so no shards.
    sys.exit(any(each != counts[1] for each in counts[1:]))


def checkout(folder: Path) -> Path:
    fields = {"automatic_shard": True, "working_dir": "/vllm-workspace/tests"}
    steps = [{"label": key, "key": key, "commands": commands, **fields} for key, commands in COMMANDS.items()]
    files = {
        ".buildkite/test_areas/area.yaml": yaml.safe_dump({"group": "Area", "steps": steps}),
        "tests/conftest.py": CONFTEST,
        "pytest.ini": "[pytest]\n",
    }
    for name, tests in MINUTES.items():
        files[f"tests/{name}"] = "".join(f"def test_{test}(take): take({minutes})\n" for test, minutes in tests.items())
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    shutil.copytree(REPOSITORY / "hooks", folder / PLUGIN / "hooks")
    shutil.copy(REPOSITORY / "plugin.yml", folder / PLUGIN)
    commit(folder)
    return folder


def expected_tests() -> Counter[str]:
    tests = [f"tests/{name}::test_{test}" for name, own in MINUTES.items() for test in own]
    return Counter([*tests, "tests/a.py::test_it"])


def spans_of(step: dict[str, Any], pipeline_env: dict[str, str], folder: Path) -> list[Span]:
    with ThreadPoolExecutor(2) as pool:
        jobs = pool.map(partial(run_job, step, pipeline_env, folder), range(step.get("parallelism", 1)))
    return [span for spans in jobs for span in spans]


def run_job(step: dict[str, Any], pipeline_env: dict[str, str], folder: Path, index: int) -> list[Span]:
    with tempfile.TemporaryDirectory() as spool:
        env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]), **pipeline_env}
        env |= {"CI_INFRA_OTEL_SPOOL_DIR": spool, "SHARDPLAN_MANIFEST_DIR": spool, "SHARDPLAN_SHARED_CHECKOUT": "1"}
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if "parallelism" in step:
            env |= {"BUILDKITE_PARALLEL_JOB": str(index), "BUILDKITE_PARALLEL_JOB_COUNT": str(step["parallelism"])}
        script = step["command"].replace("/vllm-workspace", str(folder))
        done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        spans = [json.loads(line) for path in Path(spool).glob("*.jsonl") for line in path.read_text().splitlines()]
    label_of = {span["span_id"]: span["attributes"].get("ci.command.label") for span in spans}
    return [
        (label_of[span["parent_span_id"]], span["attributes"]["test.nodeid"], (span["end_ns"] - span["start_ns"]) / 1e9)
        for span in spans
        if span["name"] == "pytest.test"
    ]


if __name__ == "__main__":
    main()
