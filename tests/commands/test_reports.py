"""The shards of a cut command must not upload their reports under one name."""

import subprocess

import pytest

from shardplan.config import as_list
from tests.harness import script_of, with_our_python


def cut(project, *commands, status=0, **fields):
    for name in "ab":
        project.write(f"t/test_{name}.py", "def test_it(): pass\n")
    project.pipeline(*commands, **fields)
    timings = project.timings({"t/test_a.py": 10, "t/test_b.py": 10})
    return project.plan("--shards", 2, "--write", "--timings", timings, status=status)


def test_each_shard_writes_a_report_of_its_own_name_which_is_uploaded(project):
    cut(project, "pytest t --junitxml=out/junit.xml", artifact_paths=["out/junit.xml"])
    step = project.step()
    for index in "01":
        env = with_our_python(BUILDKITE_PARALLEL_JOB=index, BUILDKITE_PARALLEL_JOB_COUNT=2)
        subprocess.run(["bash", "-ec", script_of(step)], env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, check=True)
    uploaded = [path.read_text() for pattern in step["artifact_paths"] for path in sorted(project.root.glob(pattern))]
    assert sorted(("test_a" in text, "test_b" in text) for text in uploaded) == [(False, True), (True, False)]


@pytest.mark.parametrize(
    ("command", "fields", "added"),
    [
        ("pytest t --junit-xml junit.xml", {"artifact_paths": "junit.xml"}, ["junit-shard*.xml"]),
        ("pytest t", {"artifact_paths": ["j.xml"], "env": {"PYTEST_ADDOPTS": "--junitxml=j.xml"}}, ["j-shard*.xml"]),
        ("pytest t --junitxml=j.xml", {"artifact_paths": ["{j,k}.xml"]}, ["j-shard*.xml"]),
        ("pytest t --junitxml=out/j.xml", {"artifact_paths": ["./out/**/*.xml"]}, []),
        ("pytest t --junitxml=j.xml", {"artifact_paths": ["logs/*"]}, []),
        ("pytest t --junitxml=j-$$BUILDKITE_JOB_ID.xml", {"artifact_paths": ["j-*.xml"]}, []),
    ],
)
def test_a_path_is_added_only_where_the_new_names_need_it_and_goes_again(project, command, fields, added):
    cut(project, command, **fields)
    own = as_list(fields["artifact_paths"])
    assert as_list(project.step()["artifact_paths"]) == own + added
    project.run("balance", "--shards", 1, "--write")
    assert as_list(project.step()["artifact_paths"]) == own


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("pytest t | tee out.log", {"artifact_paths": ["*.log"]}),
        ("pytest t > out.log", {"artifact_paths": ["out.log"]}),
        (
            "pytest t --junitxml=j.xml",
            {"artifact_paths": ["j.xml"], "plugins": [{"test-collector#v1": {"files": "j.xml"}}]},
        ),
        ("pytest t --junitxml=j.xml", {"plugins": [{"artifacts#v1": {"upload": "j.xml"}}]}),
    ],
)
def test_a_name_that_cannot_be_changed_keeps_the_command_whole(project, command, fields):
    plan = cut(project, command, status=None, **fields)
    assert "put $$BUILDKITE_PARALLEL_JOB in its name" in plan["reason"]
    assert "parallelism" not in project.step()
