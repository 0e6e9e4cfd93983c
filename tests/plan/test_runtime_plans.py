"""What a plan with history leaves to the runtime, and what it keeps whole."""

import json

import pytest

from tests.harness import SETTINGS
from tests.plan.test_cutting import FILES, record, units

PLAN = ".buildkite/shardplans/tests.json"


@pytest.mark.parametrize(
    ("file", "text", "is_cut"),
    [
        ("t/test_long.py", "@pytest.mark.slow", True),
        ("t/test_long.py", "@pytest.mark.dependency(depends=['a'])", False),
        ("t/test_long.py", "@pytest.mark.order(2)", False),
        ("t/test_long.py", "pytestmark = pytest.mark.xdist_group('db')", False),
        ("t/long.ipynb", "{}", False),
    ],
)
def test_a_notebook_or_a_file_with_tied_tests_stays_whole_even_over_budget(project, file, text, is_cut):
    project.split_within()
    project.write(file, text)
    project.write("t/test_short.py", "")
    record(project, ("pytest t", 5, {f"{file}::a": 400, f"{file}::b": 400, "t/test_short.py::a": 200}))
    plan = project.plan("--budget", "10m", status=0 if is_cut else 1)
    expected = [f"{file}::a", f"{file}::b"] if is_cut else [file]
    assert units(plan) == [*expected, "t/test_short.py"]


@pytest.mark.parametrize(("settings", "collect"), [("{}", "all"), ("steps: {tests: {collect: own}}", "own")])
def test_collect_reaches_the_job(suite, settings, collect):
    suite.project.write(SETTINGS, settings)
    suite.even()
    assert suite.shard(0).status == 0
    (path,) = (suite.project.root / "shardplan-manifests").iterdir()
    manifest = json.loads(path.read_text())
    assert (manifest["collect"], manifest.get("left_file_count", 0)) == (collect, 2 if collect == "own" else 0)


def test_a_script_is_cut_by_its_history_only_under_inside(project):
    project.write("ci/test.sh", "#!/bin/sh\npytest t\n")
    record(project, ("ci/test.sh", 100, FILES | {"t/test_a.py::test_x": 750}))
    whole = project.plan("--budget", "20m", status=1)
    assert units(whole) == ["ci/test.sh"] and "steps.tests.inside" in " ".join(whole["notes"])

    project.write(SETTINGS, "steps: {tests: {inside: [ci/test.sh]}}")
    plan = project.plan("--budget", "20m", "--write")
    assert [shard["test_s"] for shard in plan["shards"]] == pytest.approx([1000, 1000])
    (command,) = json.loads(project.read(PLAN))["commands"]
    assert command["units"] == {"t/test_a.py": 0, "t/test_b.py": 1, "t/test_c.py": 1, "t/test_d.py": 1}
