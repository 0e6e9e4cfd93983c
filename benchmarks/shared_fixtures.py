"""Holds the forecast against real pytest runs of suites whose fixtures are costly.

The suites are made up: their tests and fixtures sleep. Each is run whole, planned from that run's JUnit report, run
in shards, and planned again on another count. That last plan's forecast is then held against its shards' times.

    python benchmarks/shared_fixtures.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TOLERANCE = 0.1
CONFIDENT = 0.9
HEADING = "import time\nimport pytest\n"


@dataclass(frozen=True)
class Suite:
    name: str
    files: dict[str, str]
    options: str = ""


def fixture(name, scope, setup_s, teardown_s=0.0, more=""):
    return (
        f"@pytest.fixture(scope={scope!r}{more})\ndef {name}(request):\n"
        f"    time.sleep({setup_s})\n    yield\n    time.sleep({teardown_s})\n"
    )


def functions(count, seconds, needs=""):
    return "".join(f"def test_{number:02}({needs}): time.sleep({seconds})\n" for number in range(count))


WARM_UP = "import functools\n@functools.cache\ndef compile_kernels(): time.sleep(8)\n"
SUITES = [
    Suite(
        "Session",
        {"conftest.py": fixture("model", "session", 8, 2, ", autouse=True")}
        | {f"test_{number}.py": functions(3, 1) for number in range(9)},
    ),
    Suite(
        "Session, needed by half",
        {"conftest.py": fixture("model", "session", 9)}
        | {f"test_{number}.py": functions(3, 1.2, "model" * (number % 2)) for number in range(10)},
    ),
    Suite(
        "Module",
        {
            "test_big.py": fixture("model", "module", 6, 1) + functions(18, 1.5, "model"),
            "test_small.py": fixture("model", "module", 3) + functions(2, 1, "model"),
        },
    ),
    Suite(
        "Parametrised",
        {"test_models.py": fixture("model", "module", 5, 1, ", params=list('abcdef')") + functions(4, 0.6, "model")},
    ),
    Suite(
        "Warm-up",
        {"conftest.py": WARM_UP + "@pytest.fixture(autouse=True)\ndef kernels(): compile_kernels()\n"}
        | {f"test_{number}.py": functions(3, 1) for number in range(9)},
    ),
    Suite(
        "xdist, session",
        {"conftest.py": fixture("model", "session", 8, 0, ", autouse=True")}
        | {f"test_{number:02}.py": functions(8, 0.8) for number in range(12)},
        "-n 3",
    ),
    Suite(
        "xdist, one long test",
        {"test_a_long.py": functions(1, 20)} | {f"test_m{number:02}.py": functions(8, 0.8) for number in range(12)},
        "-n 3",
    ),
]


class Project:
    def __init__(self, root, suite):
        self.root = root
        self.command = f"pytest -q -p no:cacheprovider -p no:hypothesispytest {suite.options} tests"
        for name, text in suite.files.items():
            self.write(f"tests/{name}", HEADING + text)
        self.write(".buildkite/pipeline.yml", f"steps:\n  - key: t\n    commands:\n      - {self.command}\n")
        self.write(".buildkite/shardplan.yml", "split_within: ['*']\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def shell(self, command, **variables):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, **variables}
        return subprocess.run(command, shell=True, cwd=self.root, env=environment, capture_output=True, text=True)

    def plan(self, options):
        return json.loads(self.shell(f"shardplan balance --json {options}").stdout)["steps"][0]

    def run_build(self, plan, build):
        """Each shard's seconds, by its pytest session's own clock."""
        for shard in plan["shards"]:
            done = self.shell(f"shardplan run --step t --shard {shard['index']}", BUILDKITE_BUILD_NUMBER=build)
            assert done.returncode == 0, done.stdout + done.stderr
        seconds = {}
        for path in (self.root / "shardplan-manifests").glob("*.json"):
            manifest = json.loads(path.read_text())
            if manifest["build"] == build:
                seconds[manifest["shard"]] = manifest["seconds"]
        return [seconds[shard["index"]] for shard in plan["shards"]]


def measure(suite):
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch), suite)
        project.shell(f"{project.command} --junitxml whole.xml")
        project.shell("shardplan import whole.xml --step t --build 1")
        budget_s = round(project.plan("--shards 1")["shards"][0]["test_s"] * 0.75)
        before = project.plan(f"--budget {budget_s}s --shards 2 --write")
        slowest_s = max(project.run_build(before, "2"))
        project.shell("shardplan import shardplan-manifests --step t")

        after = project.plan("--shards 3 --fresh --write")
        forecast_s = [shard["test_s"] for shard in after["shards"]]
        measured_s = project.run_build(after, "3")

    has_note = "fixture" in str(before["notes"])
    misled = slowest_s > budget_s and before["chance"] > CONFIDENT and not has_note
    error = max(abs(forecast / measured - 1) for forecast, measured in zip(forecast_s, measured_s, strict=True))
    cells = [
        suite.name,
        f"{before['chance']:.0%}" + ", with a note" * has_note,
        f"{slowest_s:.1f} of {budget_s}",
        ", ".join(f"{seconds:.1f}" for seconds in forecast_s),
        ", ".join(f"{seconds:.1f}" for seconds in measured_s),
        f"{error:.1%}",
    ]
    return cells, misled or error > TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--at-once", type=int, default=2, help="How many suites run at the same time.")
    arguments = parser.parse_args()
    print("| Suite | Before: stated | Before: seconds | After: forecast | After: measured | Largest error |")
    print("|---|---|---|---|---|--:|")
    faults = 0
    with ThreadPoolExecutor(arguments.at_once) as pool:
        for cells, is_fault in pool.map(measure, SUITES):
            print("| " + " | ".join(cells) + " |", flush=True)
            faults += is_fault
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
