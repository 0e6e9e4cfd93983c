"""`--shards N` with no history."""

import json

import pytest

from shardplan.runtime.ownership import Owners
from tests.harness import PIPELINE, SETTINGS

PLAN = ".buildkite/shardplans/tests.json"


def functions(count, indent=""):
    arguments = "self" if indent else ""
    return "".join(f"{indent}def test_{number}({arguments}): pass\n" for number in range(count))


def write_files(project, folder="t", **counts):
    for name, count in counts.items():
        project.write(f"{folder}/test_{name}.py", functions(count))


def shards(project, count, *options):
    return sorted(sorted(shard["units"]) for shard in project.plan("--shards", count, *options)["shards"])


def test_files_go_evenly_by_their_numbers_of_tests_and_no_time_is_claimed(project):
    write_files(project, a=6, b=3, c=2, d=1)
    project.pipeline("pytest t")
    assert shards(project, 2) == [["t/test_a.py"], ["t/test_b.py", "t/test_c.py", "t/test_d.py"]]
    plan = project.plan("--shards", 2)
    assert plan["chance"] is None and [shard["test_s"] for shard in plan["shards"]] == [None, None]
    assert project.plan("--budget", "1m", status=None)["status"] == "no_history"


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "pytest $$ARGS",
        "pytest $$FLAGS t",
        "pytest t/$$SUITE",
        "pytest $$(cat list.txt)",
        "pytest t/test_[ab].py",
        "pytest t/test_{a,b}.py",
        "pytest -k fast t >log 2>&1",
        "pytest t | tee log",
        "PYTHONPATH=src uv run pytest t",
        "$$PYTHON -m pytest t",
    ],
)
def test_any_call_is_split_by_file(project, command):
    write_files(project, a=1, b=1)
    project.pipeline(command)
    assert shards(project, 2) == [["t/test_a.py"], ["t/test_b.py"]]


def test_a_command_that_dwarfs_the_others_is_cut_and_they_are_not(project):
    write_files(project, "big", a=10, b=8)
    write_files(project, "small", c=1, d=1)
    project.pipeline("pytest big", "pytest small")
    assert shards(project, 2) == [["big/test_a.py"], ["big/test_b.py", "pytest small"]]


def test_commands_that_need_no_cut_stay_whole_and_go_by_their_tests(project):
    write_files(project, a=2, b=5, c=2)
    project.pipeline(*(f"pytest t/test_{name}.py" for name in "abc"))
    assert shards(project, 2) == [["pytest t/test_a.py", "pytest t/test_c.py"], ["pytest t/test_b.py"]]
    assert not project.plan("--shards", 2)["needs_plugin"]


def test_a_file_with_most_of_the_tests_is_cut_no_finer_than_it_must(project):
    project.split_within()
    project.write("t/test_big.py", "".join(f"class Test{name}:\n{functions(15, '  ')}" for name in "AB"))
    write_files(project, small=1)
    project.pipeline("pytest t")
    first, second = shards(project, 2)
    assert sorted(first + second) == ["t/test_big.py::TestA", "t/test_big.py::TestB", "t/test_small.py"]


def test_a_file_is_cut_to_fill_a_shard(project):
    project.split_within()
    write_files(project, a=2, b=1)
    project.pipeline("pytest t")
    assert shards(project, 3) == [["t/test_a.py::test_0"], ["t/test_a.py::test_1"], ["t/test_b.py"]]
    assert "only 3 units" in project.plan("--shards", 4)["reason"]


def test_only_the_tests_that_the_command_names_are_planned(project):
    project.split_within()
    write_files(project, a=4)
    project.pipeline("pytest t/test_a.py::test_1 t/test_a.py::test_3")
    assert shards(project, 2) == [["t/test_a.py::test_1"], ["t/test_a.py::test_3"]]


@pytest.mark.parametrize("why", ["never_split", "marks"])
def test_a_file_that_must_stay_whole_is_not_cut(project, why):
    write_files(project, a=30)
    if why == "marks":
        project.split_within()
        project.write("t/test_a.py", f"@pytest.mark.order(1)\n{functions(30)}")
    else:
        project.write(SETTINGS, "{split_within: [test_a.py], never_split: [test_a.py]}")
    project.pipeline("pytest t")
    assert shards(project, 2) == [["pytest t"]]


def test_files_that_the_checkout_does_not_show_go_by_a_hash_to_the_planned_shards(project):
    project.pipeline("pytest --pyargs installed")
    project.run("balance", "--shards", 3, "--write")
    project.run("check")
    (command,) = json.loads(project.read(PLAN))["commands"]
    owners = Owners(command["shards"], command["units"])
    assert {owners.of_test(f"/site/installed/test_{number}.py", "test_x") for number in range(30)} == {0, 1, 2}


def test_one_file_that_the_checkout_does_not_show_stays_whole(project):
    project.pipeline("pytest a.py", "pytest b.py $$FLAGS")
    assert shards(project, 3) == [["pytest a.py"], ["pytest b.py $$FLAGS"]]


@pytest.mark.parametrize("command", ["pytest t", "pytest t/test_a.py", "pytest /image/tests"])
def test_a_second_write_changes_nothing_and_one_shard_restores_the_step(project, command):
    project.split_within()
    write_files(project, a=40, b=3, c=2)
    project.pipeline(command)
    project.run("balance", "--shards", 3, "--write")
    assert project.step()["parallelism"] == 3
    assert "No file changed" in project.run("balance", "--shards", 3, "--write").stderr
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"] == [command] and "parallelism" not in project.read(PIPELINE)


def test_a_test_that_the_text_does_not_show_still_runs_once(suite):
    suite.project.split_within()
    suite.project.write("t/test_a.py", f"{functions(2)}for name in 'xyz':\n  globals()['test_' + name] = lambda: None")
    suite.project.pipeline("pytest t/test_a.py")
    suite.project.run("balance", "--shards", 2, "--write")
    first, second = suite.build()
    assert (first.status, second.status) == (0, 0) and first.ran and second.ran
    assert sorted(first.ran + second.ran) == [f"t/test_a.py::test_{name}" for name in "01xyz"]
    suite.project.run("audit")


def test_a_start_up_that_a_report_shows_is_not_called_unknown(project):
    write_files(project, a=1, b=1)
    project.pipeline("pytest t")
    cases = "".join(f'<testcase classname="t.test_{name}" name="test_0" time="5"/>' for name in "ab")
    project.write("report.xml", f'<testsuite name="pytest" time="40">{cases}</testsuite>')
    plan = project.plan("--shards", 2, "--timings", "report.xml")
    assert [shard["test_s"] for shard in plan["shards"]] == [35, 35]
    assert not any("is not known" in note for note in plan["notes"])
