"""Fixtures, warm-up and xdist. Times in reports are made up; the sessions are real."""

import json

import pytest

from shardplan.runtime.ownership import digested, digested_case

SESSION_FIXTURE = "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef model(): pass\n"


def report(project, seconds, build, *, name="report.xml", wall=None):
    cases = ""
    for test, test_s in seconds.items():
        file, function = test.split("::")
        project.write(file, "def test_x(): pass\n")
        cases += f'<testcase classname="{file[:-3].replace("/", ".")}" name="{function}" time="{test_s}"/>'
    project.write(name, f'<testsuite name="pytest" time="{wall or sum(seconds.values())}">{cases}</testsuite>')
    project.run("import", name, "--step", "tests", "--build", build)


def files(numbers, first_extra_s=0):
    seconds = {f"t/test_{number:02}.py::test_x": 60 for number in numbers}
    seconds[next(iter(seconds))] += first_extra_s
    return seconds


def loads(plan):
    return sorted(round(shard["test_s"]) for shard in plan["shards"])


def test_a_long_first_test_beside_a_session_fixture_is_charged_to_every_shard(project):
    project.pipeline("pytest t")
    project.write("t/conftest.py", SESSION_FIXTURE)
    for build in range(1, 4):
        report(project, files(range(20), first_extra_s=600), build)
    plan = project.plan("--shards", 2, "--budget", "19m", status=1)
    assert loads(plan) == [1200, 1200] and plan["chance"] < 0.1
    assert "fixtures" in plan["notes"][-1] and "10.0m of `t/test_00.py::test_x`" in plan["notes"][-1]


def test_with_no_fixture_in_sight_it_only_lowers_the_chance(project):
    project.pipeline("pytest t")
    for build in range(1, 13):
        report(project, files(range(20), first_extra_s=600), build)
    plan = project.plan("--shards", 2, "--budget", "22m")
    assert loads(plan) == [900, 900] and 0.9 < plan["chance"] <= 0.95


def test_warm_up_is_learned_from_tests_that_came_first_only_once_sharded(project):
    project.pipeline("pytest t")
    for build in range(1, 6):
        report(project, files(range(12), first_extra_s=300), build)
    report(project, files(range(6), first_extra_s=300), 6, name="a.xml")
    report(project, files(range(6, 12), first_extra_s=300), 6, name="b.xml")
    assert loads(project.plan("--shards", 3)) == [540, 540, 540]
    assert loads(project.plan("--shards", 1)) == [1020]


@pytest.mark.parametrize("long_file", ["t/test_a.py", "t/test_z.py"])
def test_under_xdist_a_shard_takes_no_less_than_its_longest_test(project, long_file):
    project.pipeline("pytest -n 4 t")
    seconds = {f"t/test_m{number:02}.py::test_x": 60 for number in range(72)} | {f"{long_file}::test_x": 900}
    wall = 1320 if long_file == "t/test_a.py" else 1980
    for build in range(1, 4):
        report(project, seconds, build, wall=wall)
    assert loads(project.plan("--shards", 1)) == [wall]
    plan = project.plan("--budget", "10m", status=1)
    assert plan["status"] == "over_budget" and f"`{long_file}` takes 15.0m" in plan["reason"]
    assert 900 <= max(loads(plan)) <= 990


def test_a_sum_that_stands_in_for_a_wall_is_named(project):
    project.pipeline("pytest -n 4 t")
    project.write("durations.json", json.dumps(files(range(4))))
    assert "only their sum is known" in str(project.plan("--budget", "1h", "--timings", "durations.json")["notes"])


def sharded_build(suite, seconds, shards=2, command="pytest t"):
    """Runs one real sharded build, and leaves its manifests as the only history."""
    suite.plan(seconds, "--shards", shards, command=command)
    assert [job.status for job in suite.build(BUILDKITE_BUILD_NUMBER=1)] == [0] * shards
    suite.project.run("import", "shardplan-manifests", "--step", "tests")
    return [json.loads(path.read_text()) for path in sorted(suite.project.root.glob("shardplan-manifests/*.json"))]


def test_a_file_is_cut_by_its_fixtures_parameter_before_its_functions(suite):
    suite.project.split_within()
    suite.project.write(
        "t/test_a.py",
        """
        import time, pytest
        @pytest.fixture(scope="module", params=["small", "large"])
        def model():
            time.sleep(0.4)
            yield
            time.sleep(0.4)
        def test_one(model): time.sleep(0.05)
        def test_two(model): time.sleep(0.05)
        """,
    )
    cases = [f"t/test_a.py::test_{function}[{size}]" for function in ("one", "two") for size in ("small", "large")]
    first, _ = sharded_build(suite, dict.fromkeys(cases, 60))
    fixture = first["fixtures"][f"{digested_case('model[small]')} (module t/test_a.py)"]
    assert sum(fixture["paid"].values()) >= 0.8 and fixture["needed_by"] == [digested(cases[0])]

    plan = suite.project.plan("--shards", 2, "--fresh")
    assert {frozenset(shard["units"]) for shard in plan["shards"]} == {
        frozenset(map(digested, cases[at::2])) for at in (0, 1)
    }
    assert "fixture" not in str(plan["notes"])


@pytest.mark.parametrize("command", ["pytest t", "pytest -n 2 t"])
def test_a_fixture_that_is_asked_for_within_another_is_timed_once(suite, command):
    suite.project.split_within()
    suite.project.write(
        "t/conftest.py",
        """
        import time, pytest
        @pytest.fixture(scope="session")
        def weights(): time.sleep(0.5)
        @pytest.fixture(scope="session", autouse=True)
        def model(request): request.getfixturevalue("weights")
        """,
    )
    for name in "ab":
        suite.add(name, "one", "two", "three", "four")
    manifest, _ = sharded_build(suite, {"t/test_a.py": 60, "t/test_b.py": 60}, command=command)
    fixture = manifest["fixtures"]["weights (session t)"]
    assert fixture["needed_by"] == ["t/test_a.py"] and fixture["workers"] == manifest["workers"]
    paid_s = sum(sum(entry["paid"].values()) for entry in manifest["fixtures"].values())
    assert 0.5 * manifest["workers"] <= paid_s <= sum(seconds for _, seconds in manifest["tests"].values())
    assert min(shard["test_s"] for shard in suite.project.plan("--shards", 4, "--fresh")["shards"]) >= 0.5


def test_a_measured_fixture_is_taken_out_of_the_older_reports(suite):
    project = suite.project
    project.write("t/conftest.py", SESSION_FIXTURE.replace("pass", "__import__('time').sleep(1)"))
    for name in "abcd":
        suite.add(name, "x")
    tests = [f"t/test_{name}.py::test_x" for name in "abcd"]
    sharded_build(suite, dict.fromkeys(tests, 1))
    for build in range(2, 6):
        report(project, {test: 1.01 if test == tests[0] else 0.01 for test in tests}, build)
    seconds = [shard["test_s"] for shard in project.plan("--shards", 4, "--fresh")["shards"]]
    assert min(seconds) > 1 and max(seconds) - min(seconds) < 0.5


def test_a_sharded_build_with_no_costly_fixture_ends_the_note(suite):
    for name in "ab":
        suite.add(name, "one", "two")
    sharded_build(suite, {"t/test_a.py": 60, "t/test_b.py": 60})
    assert "fixture" not in str(suite.project.plan("--shards", 2)["notes"])
