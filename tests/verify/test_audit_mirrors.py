"""An AMD mirror that inherits its step's commands. Its log has no header, no marker and no script."""

import pytest
import yaml

from tests.harness import interpolated
from tests.logs import run_stamped
from tests.rest_api import api_job
from tests.verify.audits import found

AREA = ".buildkite/test_areas/area.yaml"
LAUNCHER = "bash .buildkite/scripts/hardware_ci/run-amd-test.sh"


def run_mirror(project, verbosity, *options):
    """Runs both shards, and writes their logs to `logs`. Returns each job as the API has it, with its log."""
    for name in "abc":
        project.write(f"tests/test_{name}.py", "def test_it(): pass\n")
    step = {"label": "Tests", "key": "tests", "mirror": {"amd": {"device": "mi300_1"}}}
    step["commands"] = [f"pytest {verbosity} test_{name}.py" for name in "abc"]
    project.write(AREA, yaml.safe_dump({"group": "Area", "steps": [step]}))
    project.run("balance", "--shards", 2, "--write", *options)
    joined = interpolated(" && ".join(yaml.safe_load(project.read(AREA))["steps"][0]["commands"]))
    jobs = []
    for shard in range(2):
        env = {"BUILDKITE_PARALLEL_JOB": shard, "BUILDKITE_PARALLEL_JOB_COUNT": 2, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
        status, log = run_stamped('eval "$JOINED"', project.root / "tests", JOINED=joined, **env)
        assert status == 0
        log = log.replace(b'eval "$JOINED"', LAUNCHER.encode())
        project.write(f"logs/{shard}.log", log)
        fields = {"step_key": "amd-tests", "parallel_group_index": shard, "parallel_group_total": 2}
        jobs.append((api_job(f"j{shard}", LAUNCHER, 9, env={"VLLM_TEST_COMMANDS": joined}, **fields), log))
    return jobs


def test_quiet_commands_are_counted_by_their_closing_lines(project, api):
    (first, log), second = run_mirror(project, "-q")
    api.add_build(1, (first, log), second)
    assert project.json("audit", "--build", 1, *api.options)["steps"][0]["commands"] == 3
    api.add_build(2, (first | {"id": "cut"}, log.replace(b"1 passed", b"", 1)), second)
    assert found(project, "--build", 2, *api.options) == [("missing-test", "pytest -q test_c.py")]


@pytest.mark.parametrize("options", [["-v"], ["-q", "--share"]])
def test_saved_logs_are_the_mirrors_where_it_is_asked_for(project, options):
    run_mirror(project, *options)
    (audit,) = project.json("audit", "logs", "--step", "amd-tests")["steps"]
    assert (audit["key"], audit["commands"]) == ("amd-tests", 3)


def test_saved_logs_that_show_no_shard_prove_nothing(project):
    run_mirror(project, "-q")
    assert {code for code, _ in found(project, "logs", "--step", "amd-tests")} == {"no-evidence"}
