"""Real pytest suites, planned by shardplan and run as shards."""

import json
import subprocess
from dataclasses import dataclass

from tests.harness import Finished, Project, script_of, with_our_python

_CONFTEST = """
import json, os
def pytest_runtest_call(item):
    with open(os.environ["RAN"], "a") as file:
        file.write(json.dumps(item.nodeid + getattr(item.function, "value_of", lambda _: "")(item)) + "\\n")
"""


@dataclass
class Suite:
    project: Project

    def __post_init__(self):
        self.project.write("conftest.py", _CONFTEST)
        self.project.write(
            "pytest.ini", "[pytest]\naddopts = -p no:cacheprovider -p no:hypothesispytest\nmarkers = slow\n"
        )

    def add(self, name, *tests):
        self.project.write(f"t/test_{name}.py", "".join(f"def test_{test}(): pass\n" for test in tests))

    def plan(self, seconds, *options, command="pytest t"):
        """`seconds` are made up, by test id."""
        self.project.pipeline(*([command] if isinstance(command, str) else command))
        self.project.write("durations.json", json.dumps(seconds).encode())
        return self.project.plan("--timings", "durations.json", "--write", *options)

    def even(self, files=4, shards=2, **options):
        """Files a, b, c... of two tests each."""
        for name in "abcdefghijklmnopqrs"[:files]:
            self.add(name, "one", "two")
        seconds = {
            f"t/test_{name}.py::test_{test}": 60 for name in "abcdefghijklmnopqrs"[:files] for test in ("one", "two")
        }
        return self.plan(seconds, "--shards", shards, **options), sorted(seconds)

    def run(self, script, **env):
        log = self.project.write("ran.log", "")
        env = with_our_python(RAN=log, PYTHONDONTWRITEBYTECODE=1, **env)
        done = subprocess.run(
            ["bash", "-e", "-c", script], env=env, cwd=self.project.root, capture_output=True, text=True
        )
        return Finished(
            done.returncode, [json.loads(line) for line in log.read_text().splitlines()], done.stdout + done.stderr
        )

    def shard(self, index, script=None, **env):
        step = self.project.step()
        shard = {"BUILDKITE_PARALLEL_JOB": index, "BUILDKITE_PARALLEL_JOB_COUNT": step["parallelism"]}
        return self.run(script or script_of(step), **shard | env)

    def build(self, **env):
        return [
            self.shard(index, PYTHONHASHSEED=index + 1, **env) for index in range(self.project.step()["parallelism"])
        ]
