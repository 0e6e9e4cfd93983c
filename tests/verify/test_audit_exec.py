"""Real jobs of `shardplan exec`, whose runner is `echo`."""

import pytest

from tests.logs import run_stamped
from tests.verify.audits import codes

EXEC = "python -m shardplan exec --files 'src/*.test.js' -- echo {}"


def run_shard(project, index, script):
    job = {"BUILDKITE_STEP_KEY": "js", "BUILDKITE_BUILD_NUMBER": 3, "BUILDKITE_JOB_ID": f"j{index}"}
    status, log = run_stamped(script, project.root, BUILDKITE_PARALLEL_JOB=index, BUILDKITE_PARALLEL_JOB_COUNT=2, **job)
    assert status == 0, log
    project.write(f"logs/{index}.log", log)


@pytest.fixture(autouse=True)
def files(project):
    for name in "abc":
        project.write(f"src/{name}.test.js", "")


@pytest.mark.parametrize(("script", "names"), [(EXEC, 3), (f"{EXEC}\n{EXEC} again", 6), ("bash test.sh", 3)])
def test_names_are_proved_from_manifests_and_from_logs(project, script, names):
    project.write("test.sh", EXEC)
    for index in (0, 1):
        run_shard(project, index, script)
    for paths in ([], ["logs"]):
        (audit,) = project.json("audit", *paths)["steps"]
        assert (audit["names"], audit["proved"]) == (names, ["names"])


def test_an_agent_that_sees_another_file(project):
    run_shard(project, 0, EXEC)
    project.write("src/d.test.js", "")
    run_shard(project, 1, EXEC)
    assert {"different-plans", "different-collections"} <= set(codes(project))
