"""Shared costs under xdist, and in the commands other than `balance`. The times are made up."""

import json

import pytest

from shardplan.runtime.ownership import digested
from tests.manifests import import_shard
from tests.plan.test_agents_and_counts import COMMANDS, history
from tests.plan.test_shared_costs import SESSION_FIXTURE, files, loads, report

HALVES = (range(6), range(6, 12))


def build_with_a_session_fixture(project, build, fixture_s):
    for shard, numbers in enumerate(HALVES):
        seconds = files(numbers, first_extra_s=fixture_s)
        fixture = {"paid": {next(iter(seconds)): fixture_s}, "needed_by": list(seconds)}
        import_shard(project, build, shard, seconds, fixtures={"model (session t)": fixture})


def overruns(project, *options):
    _, row, *_ = project.run("backtest", *options, status=None).output.splitlines()
    return row.split()[3]


def test_backtest_charges_warm_up_once(project):
    project.pipeline("pytest t")
    report(project, files(range(12), first_extra_s=300), 1)
    for build in (2, 3):
        for name, numbers in zip(("a.xml", "b.xml"), HALVES, strict=True):
            report(project, files(numbers, first_extra_s=300), build, name=name)
    assert overruns(project, "--budget", "13m") == "0.0%"


def test_a_fixture_counts_in_backtest_split_and_history(project):
    project.pipeline("pytest t")
    for build in (1, 2):
        build_with_a_session_fixture(project, build, 300)
    names = "\n".join(f"t/test_{number:02}.py" for number in range(12))
    split = project.json("split", "--budget", "1h", stdin=names)
    assert [round(shard["test_s"]) for shard in split["shards"]] == [1020]
    assert "(fixture model (session t))" in project.run("history").output

    build_with_a_session_fixture(project, 3, 900)
    assert overruns(project, "--budget", "13m") == "50.0%"


def test_backtest_makes_shards_take_turns(project):
    project.pipeline(*COMMANDS, concurrency=1, concurrency_group="gpus")
    assert overruns(project, "--budget", "15m", "--shards", 4, *history(project, [("", 600)] * 3)) == "100.0%"


@pytest.mark.parametrize(("slow_phase", "expected"), [("call", [900, 900]), ("setup", [1200, 1200])])
def test_the_top_of_a_durations_table_is_no_first_test(project, slow_phase, expected):
    project.pipeline("pytest t")
    project.write("t/conftest.py", SESSION_FIXTURE)
    seconds = files(range(20))
    slow_s = 660 if slow_phase == "call" else 600
    rows = ["=== slowest durations ===", f"{slow_s}.00s {slow_phase} t/test_12.py::test_x"]
    for test in seconds:
        project.write(test.partition("::")[0], "def test_x(): pass\n")
        rows.append(f"60.00s call {test}")
    project.write("durations.txt", "\n".join(rows))
    assert loads(project.plan("--shards", 2, "--timings", "durations.txt")) == expected


def test_equal_tests_run_in_waves(project):
    project.pipeline("pytest -n 4 t")
    import_shard(project, 1, 0, dict.fromkeys(files(range(16)), 600), count=1, workers=4, wall=2400)
    assert loads(project.plan("--shards", 2)) == [1200, 1200]
    assert loads(project.plan("--shards", 4)) == [600] * 4


def test_with_an_unknown_number_of_workers_the_longest_test_still_binds(project):
    project.pipeline("pytest -n auto t")
    report(project, {"t/test_00.py::test_x": 900} | dict.fromkeys(files(range(1, 20)), 200), 1)
    project.write("walls.csv", "step,build,unit,seconds\ntests,1,pytest -n auto t,950\n")
    project.run("import", "walls.csv")
    assert max(loads(project.plan("--shards", 2))) >= 900


def test_a_cost_that_a_module_fixture_explains_is_suspected_once(project):
    project.split_within()
    project.pipeline("pytest t")
    seconds = {f"t/test_a.py::test_{number}": 60 for number in range(8)}
    report(project, seconds | {"t/test_a.py::test_0": 360}, 1)
    functions = "".join(f"def test_{number}(): pass\n" for number in range(8))
    project.write("t/test_a.py", SESSION_FIXTURE.replace("session", "module") + functions)
    plan = project.plan("--shards", 2)
    assert loads(plan) == [540, 540] and "the forecast counts 5.0m" in plan["notes"][-1]


def test_tests_that_had_a_shard_each_can_share_one(project):
    project.pipeline("pytest -n 4 t")
    for shard in range(8):
        import_shard(project, 1, shard, dict.fromkeys(files([shard]), 600), count=8)
    assert loads(project.plan("--shards", 2)) == [600, 600]


def test_a_worker_sets_up_its_module_fixture_in_full(project):
    project.pipeline("pytest -n 4 --dist loadfile t")
    for shard, numbers in enumerate((range(4), range(4, 8))):
        seconds = dict.fromkeys(files(numbers), 660)
        fixtures = {f"model (module {test})": {"paid": {test: 600}, "needed_by": [test]} for test in seconds}
        import_shard(project, 1, shard, seconds, fixtures=fixtures, workers=4, wall=660)
    plan = project.plan("--budget", "8m", status=1)
    assert plan["chance"] < 0.1 and max(loads(plan)) == 660
    assert loads(project.plan("--shards", 2)) == [660, 660]


def test_a_long_first_test_on_each_worker_is_charged_to_every_shard(project):
    project.pipeline("pytest -n 4 t")
    project.write("t/conftest.py", SESSION_FIXTURE)
    report(project, files(range(80)) | dict.fromkeys(files(range(4)), 660), 1, wall=1800)
    assert loads(project.plan("--shards", 2)) == [1200, 1200]


def test_no_parameter_of_a_fixture_fails_its_test_or_shares_a_name(suite):
    suite.project.write(
        "t/test_a.py",
        """
        import time, pytest
        class list: pass
        class Loud:
            def __repr__(self): pytest.fail("not for showing")
        class Size:
            def __init__(self, layers): self.layers = layers
        @pytest.fixture(scope="module", params=[list(), Loud(), 10**5000, "\\udcff", Size(1), Size(2)], ids="abcdef")
        def model(): time.sleep(0.06)
        def test_model(model): pass
        @pytest.fixture(scope="session")
        def gpu():
            time.sleep(0.06)
            pytest.skip("there is none")
        def test_gpu(gpu): pass
        """,
    )
    suite.add("b", "x")
    suite.project.write(".buildkite/shardplan.yml", "split_within: [t/test_b.py]")
    suite.plan({"t/test_a.py": 60, "t/test_b.py": 50}, "--shards", 2)
    assert suite.shard(0).status == 0
    (path,) = suite.project.root.glob("shardplan-manifests/*.json")
    needed_by = sorted(fixture["needed_by"] for fixture in json.loads(path.read_text())["fixtures"].values())
    assert needed_by == sorted([digested(f"t/test_a.py::test_model[{case}]")] for case in "abcdef")


@pytest.mark.parametrize(("command", "addopts"), [("pytest -n 4 t", ""), ("pytest t", "-q -n 4")])
def test_a_long_test_gets_room_wherever_the_workers_are_asked_for(project, command, addopts):
    project.pipeline(command)
    project.write("pytest.ini", f"[pytest]\naddopts = {addopts}\n")
    report(project, files(range(72)) | {"t/test_long.py::test_x": 900}, 1)
    project.write("walls.csv", f"step,build,unit,seconds\ntests,1,{command},1305\n")
    project.run("import", "walls.csv")
    assert loads(project.plan("--shards", 4)) == [360, 360, 360, 900]
    assert max(loads(project.plan("--shards", 2))) <= 1020
