"""Steps as `balance --write` writes them today and as the first release wrote them, audited from real logs."""

import re
import shutil
import sys

import pytest

from tests.harness import SAMPLES, SETTINGS, script_of
from tests.logs import run_stamped, stamp
from tests.rest_api import api_job
from tests.verify.audits import found


def run_job(project, name, step, **env):
    status, log = run_stamped(script_of(step), project.root, RAN="ran.log", BUILDKITE_JOB_ID=name, **env)
    project.write(f"logs/{name}.log", log)
    return status


def run_shards(project):
    """Returns their statuses. The jobs get no build number and no step key."""
    step = project.step()
    count = {"BUILDKITE_PARALLEL_JOB_COUNT": step["parallelism"]}
    return [run_job(project, f"j{at}", step, BUILDKITE_PARALLEL_JOB=at, **count) for at in range(step["parallelism"])]


def test_cut_and_whole_commands_with_a_follow_up_job(suite):
    project = suite.project
    project.write("u/test_once.py", "def test_it(): pass\n")
    project.write(SETTINGS, "steps: {tests: {after: ['touch published']}}")
    for name in "abcd":
        suite.add(name, "one", "two")
    seconds = {f"t/test_{name}.py": 60 for name in "abcd"} | {"u/test_once.py": 5}
    suite.plan(seconds, "--shards", 3, command=["pytest -v t", "pytest u/test_once.py", "touch published"])
    assert run_shards(project) == [0, 0, 0] and run_job(project, "after", project.step(1)) == 0
    (audit,) = project.json("audit", "logs")["steps"]
    assert (audit["tests"], audit["commands"], audit["proved"]) == (9, 0, ["tests"])

    # Output that comes in one write gets one timestamp.
    for path in (project.root / "logs").iterdir():
        path.write_bytes(re.sub(rb"\x1b_bk;t=\d+\x07", stamp(0).encode(), path.read_bytes()))
    assert project.json("audit", "logs")["steps"][0]["proved"] == audit["proved"]


def test_a_script_whose_second_session_loses_the_environment(suite):
    project = suite.project
    project.write("run.sh", "pytest t\n")
    project.write(SETTINGS, "steps: {tests: {inside: ['bash run.sh']}}")
    suite.even(command="bash run.sh")
    project.write("run.sh", f"pytest t\nenv -u PYTEST_PLUGINS -u PYTHONPATH {sys.executable} -m pytest t\n")
    assert run_shards(project) == [0, 0]
    assert found(project, "logs") == [("unsplit-session", "bash run.sh")]


def test_a_set_up_that_fails_on_one_shard(suite, api):
    suite.even(command=["test ! -e broken", "pytest t"])
    suite.project.write("conftest.py", "open('broken', 'w').close()\n")
    assert run_shards(suite.project) == [0, 1]
    script = script_of(suite.project.step())
    jobs = []
    for at, state in enumerate(["passed", "failed"]):
        job = api_job(f"j{at}", script, 9, parallel_group_index=at, parallel_group_total=2, state=state)
        jobs.append((job, suite.project.read(f"logs/j{at}.log").encode()))
    api.add_build(1, *jobs)
    assert found(suite.project, "--build", 1, *api.options) == [("not-reached", "pytest t")]


@pytest.fixture
def format_1(project):
    shutil.copytree(SAMPLES / "format-1", project.root, dirs_exist_ok=True)
    shutil.rmtree(project.root / "shardplan-manifests")
    shutil.copytree(SAMPLES / "format-1-logs", project.root / "logs")
    return project


def test_format_1_proves_tests_and_says_that_collections_are_unproved(format_1):
    (audit,) = format_1.json("audit", "logs")["steps"]
    assert (audit["proved"], audit["collections_proved"]) == (["tests", "commands"], False)
    assert "format 1" in audit["notes"][0]
    assert ("missing-test", "t/b_check.py") in found(format_1, "logs/j0.log")
