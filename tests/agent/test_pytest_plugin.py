"""The one-file plugin, which runs the steps of format 1 that have a `--shardplan` flag."""

import shutil
import sys

import pytest

from shardplan.agent import pytest_plugin
from tests.harness import SAMPLES, ran, script_of

ALL_TESTS = [f"t/{file}_check.py::test_{name}" for file in "ab" for name in ("one", "two")]


@pytest.fixture
def released(suite):
    shutil.copytree(SAMPLES / "format-1", suite.project.root, dirs_exist_ok=True)
    shutil.rmtree(suite.project.root / "shardplan-manifests")
    return suite


def own_command(suite):
    line = next(line for line in script_of(suite.project.step()).splitlines() if "--shardplan=" in line)
    return "pytest" + line.rpartition("; pytest")[2].removesuffix("; fi")


def test_new_and_renamed_tests_run_once_and_are_audited(released):
    root = released.project.root
    (root / "t/a_check.py").rename(root / "t/c_check.py")
    released.project.write("t/d_check.py", "def test_new(): pass\n")
    jobs = released.build()
    assert [job.status for job in jobs] == [0, 0]
    assert ran(jobs) == sorted(released.run("pytest t").ran)
    assert released.project.json("audit", status=None)["steps"][0]["tests"] == 5


def test_what_is_missing_or_wrong_fails_the_job_before_any_test(released):
    command = own_command(released)
    plan = released.project.root / ".buildkite/shardplans/tests.json"
    jobs = [released.shard(2, command), released.shard("", command)]
    jobs.append(released.shard(0, command, BUILDKITE_PARALLEL_JOB_COUNT=3))
    assert [job.status for job in jobs] == [78] * 3
    plan.write_text(plan.read_text().replace("a_check.py", "z_check.py"))
    jobs.append(released.shard(0))
    plan.unlink()
    jobs.append(released.shard(0))
    assert all(job.status for job in jobs) and not ran(jobs) and "is missing" in jobs[-1].output


def test_one_copied_file_needs_nothing_else(released, tmp_path):
    shutil.copy(pytest_plugin.__file__, tmp_path / "shardplan_pytest.py")
    # No entry point is found, and the package cannot be imported.
    (tmp_path / "bare.py").write_text(
        "import sys, importlib.metadata as m, pytest\nm.distributions = lambda **_: []\nsys.modules['shardplan'] = None\nsys.exit(pytest.main())"
    )
    command = own_command(released).replace("pytest", f"{sys.executable} {tmp_path / 'bare.py'}", 1)
    assert ran([released.shard(index, command) for index in (0, 1)]) == ALL_TESTS


def test_writing_again_brings_the_step_to_the_runtime_with_no_test_moved(released):
    before = [job.ran for job in released.build()]
    assert released.project.plan("--write")["moved"] == []
    assert "--shardplan=" not in released.project.read() and "readonly" in released.project.read()
    assert [job.ran for job in released.build()] == before
    released.project.run("check")
