"""What a sharded build's manifests tell the next plan."""

import json

import pytest

from shardplan.runtime.ownership import digested
from tests.harness import SETTINGS
from tests.manifests import import_shard

CASES = {f"t/test_a.py::test_x[{size}]": seconds for size, seconds in (("big", 900), ("mid", 500), ("small", 400))}
DIGESTED = {digested(test): seconds for test, seconds in CASES.items()}


def shards_of(plan):
    return sorted(sorted(shard["units"]) for shard in plan["shards"])


def test_files_that_a_conftest_ties_are_planned_together(suite):
    project = suite.project
    marks = "def pytest_itemcollected(item):\n    if item.path.name < 'test_d': item.add_marker(pytest.mark.xdist_group('db'))"
    project.write("t/conftest.py", f"import pytest\n{marks}\n")
    suite.even()
    suite.build()
    project.run("import", "shardplan-manifests")
    plan = project.plan("--shards", 2, "--write")
    assert shards_of(plan) == [["t/test_a.py", "t/test_b.py", "t/test_c.py"], ["t/test_d.py"]]


@pytest.fixture
def parted(project):
    project.pipeline("pytest t")
    project.write(SETTINGS, "split_within: [test_a.py]")
    return project


def test_a_tie_holds_until_a_later_build_lacks_it(parted):
    seconds = DIGESTED | {"t/test_a.py::test_y": 100}
    import_shard(parted, 1, 0, seconds, count=1, ties=[["t/test_a.py::test_x"]])
    assert shards_of(parted.plan("--shards", 2)) == [["t/test_a.py::test_x"], ["t/test_a.py::test_y"]]
    import_shard(parted, 2, 0, seconds, count=1)
    assert "t/test_a.py::test_x" not in [unit for units in shards_of(parted.plan("--shards", 2)) for unit in units]


def test_a_reports_ids_match_a_manifests_digests(parted):
    import_shard(parted, 1, 0, DIGESTED, count=1)
    assert set(DIGESTED) < set(parted.samples())
    parted.write("durations.json", json.dumps(CASES))
    parted.run("import", "durations.json", "--step", "tests", "--build", 2)
    assert {test: parted.samples()[test] for test in CASES} == {test: [s, s] for test, s in CASES.items()}
    big, mid, small = CASES
    assert shards_of(parted.plan("--shards", 2)) == [[big], [mid, small]]


def test_a_rule_may_name_a_case_that_only_a_digest_shows(parted):
    import_shard(parted, 1, 0, DIGESTED, count=1)
    parted.write(SETTINGS, "steps: {tests: {split_within: [test_a.py], alone: ['test_a.py::test_x[small]']}}")
    assert [digested("t/test_a.py::test_x[small]")] in shards_of(parted.plan("--shards", 2))


def test_the_parameters_in_an_older_manifest_do_not_reach_the_history(parted):
    test = "t/test_a.py::test_x[hunter2]"
    fixtures = {"client[hunter2] (module t/test_a.py)": {"paid": {test: 5}, "needed_by": [test]}}
    import_shard(parted, 1, 0, {test: 60}, count=1, fixtures=fixtures, shardplan_manifest=2)
    assert parted.samples()[digested(test)] == [55]
    assert not any("hunter2" in path.read_text() for path in (parted.root / "timing_data").rglob("*.jsonl"))
