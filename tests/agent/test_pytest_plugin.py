import json
import random
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardplan.agent import pytest_plugin
from tests.harness import PIPELINE, ran, script_of

ODD_IDS = ["a", "a b", "a::b", "a]", "[a", "a[0]", "é", "a-b", "ab", "a/b.py"]


def statuses(jobs):
    return [job.status for job in jobs]


def own_command(suite):
    return "pytest" + script_of(suite.project.step()).rpartition("; pytest")[2].removesuffix("; fi")


def test_each_test_runs_once_in_order_and_other_shards_files_are_not_imported(suite):
    _, tests = suite.even()
    for name in "abcd":
        path = suite.project.root / f"t/test_{name}.py"
        path.write_text(f"open('imported', 'a').write('{name}')\n" + path.read_text())
    jobs = suite.build()
    assert statuses(jobs) == [0, 0] and ran(jobs) == tests and all(job.ran == sorted(job.ran) for job in jobs)
    assert sorted(suite.project.read("imported")) == list("abcd")
    assert "8 tests ran exactly once" in suite.project.run("audit").stdout
    assert suite.project.json("check")["findings"] == []


@pytest.mark.parametrize("seed", range(4))
def test_exactly_once_over_random_suites_plans_and_later_edits(suite, seed):
    chance = random.Random(seed)

    def write(name):
        cases = chance.sample(ODD_IDS, chance.randint(2, 6))
        marked = f"import pytest\ncases = pytest.mark.parametrize('c', {cases!r})\n"
        suite.project.write(
            f"t/{name}.py",
            (
                marked
                + "@cases\ndef test_a(c): pass\ndef test_ab(): pass\nclass TestA:\n  @cases\n  def test_a(self, c): pass\n"
            ).encode(),
        )

    for name in ("test_a", "test_ab", "sub dir/test_é"):
        write(name)
    seconds = {test: chance.uniform(30, 90) for test in suite.run("pytest t").ran}
    suite.project.pipeline("pytest t")
    suite.project.write("durations.json", json.dumps(seconds).encode())
    plan = suite.project.plan("--timings", "durations.json", "--write", "--budget", "3m", "--shards", 4, status=None)
    assert any("[" in unit for shard in plan["shards"] for unit in shard["units"])
    write("test_a")
    write("test_new")
    (suite.project.root / "t/test_ab.py").rename(suite.project.root / "t/test_renamed.py")
    jobs = suite.build()
    assert statuses(jobs) == [0] * 4 and ran(jobs) == sorted(suite.run("pytest t").ran)
    suite.project.run("audit")


NAMES = st.builds(
    "{}::{}".format,
    st.sampled_from(["a.py", "t/a.py", "u/t/a.py", "é b.py"]),
    st.builds(
        "{}{}".format,
        st.sampled_from(["t", "tt", "C::t", "C::D::t"]),
        st.sampled_from(["", *(f"[{case}]" for case in ODD_IDS)]),
    ),
)


@given(st.dictionaries(NAMES | st.sampled_from(["a.py", "t/a.py", "t/a.py::C"]), st.integers(0, 3)), NAMES)
def test_every_id_has_an_owner_that_imports_its_file_from_any_checkout(units, name):
    owners = pytest_plugin.Owners([0, 1, 2, 3], units)
    file, _, inside = name.partition("::")
    owner = owners.of_test(f"/agent-1/{file}", inside)
    assert owner == pytest_plugin.Owners([3, 2, 1, 0], dict(reversed(units.items()))).of_test(f"/b/2/{file}", inside)
    assert owner in owners.parts_of(f"/agent-1/{file}").values() and owner == units.get(name, owner)


def test_cases_that_the_plan_does_not_know_stay_with_their_function():
    """A case's id may be random. If shards went by it, each would find another owner, and the case could be lost."""
    parts = {"test_a": 0, "test_b[1]": 1, "test_b[2]": 2}
    owners_of_functions = set()
    for function in ("test_b", *(f"test_new_{number}" for number in range(20))):
        owners = {pytest_plugin.Owners.within(parts, f"{function}[case-{number}]") for number in range(20)}
        assert len(owners) == 1
        owners_of_functions |= owners
    assert owners_of_functions == {0, 1, 2}


@pytest.mark.parametrize(
    "values", ["set('abcdefgh')", "{(c,) for c in 'abcdefgh'}", "set('abcdefgh'), ids=list('stuvwxyz')"]
)
def test_cases_over_a_set_each_run_once(suite, values):
    suite.project.write("t/test_a.py", f"""
        import pytest
        @pytest.mark.parametrize("c", {values})
        def test_set(c): pass
        test_set.value_of = lambda item: " " + item.callspec.params["c"][0]
        def test_other(): pass
        """)  # fmt: skip
    suite.project.pipeline("pytest t")
    suite.project.write(
        "durations.json", json.dumps({test.split()[0]: 100 for test in suite.run("pytest t").ran}).encode()
    )
    suite.project.plan("--timings", "durations.json", "--write", "--budget", "8m", "--shards", 2, status=None)
    assert sorted(test[-1] for test in ran(suite.build()) if " " in test) == list("abcdefgh")
    suite.project.run("audit")


def test_a_marker_that_selects_few_tests_is_balanced_on_those(suite):
    for name in "abcdef":
        suite.project.write(
            f"t/test_{name}.py", "import pytest\n" + "@pytest.mark.slow\n" * (name in "ef") + "def test_it(): pass\n"
        )
    suite.plan({"t/test_e.py::test_it": 60, "t/test_f.py::test_it": 60}, "--shards", 2, command="pytest t -m slow")
    assert [len(job.ran) for job in suite.build()] == [1, 1]
    suite.project.run("audit")


@pytest.mark.parametrize(
    ("command", "left_out"),
    [("pytest t -k 'not two'", "two"), ("pytest t --ignore=t/test_b.py", "test_b"), ("pytest t -n 2", "none"), ("cd t", "none"),
     ("pytest t/test_a.py::test_one t/test_b.py t/test_c.py t/test_d.py", "test_a.py::test_two")],
)  # fmt: skip
def test_pytests_own_options_keep_working(suite, command, left_out):
    _, tests = suite.even(command=[command, "python -m pytest"] if command == "cd t" else command)
    jobs = suite.build()
    assert statuses(jobs) == [0, 0] and ran(jobs) == [test for test in tests if left_out not in test]
    suite.project.run("audit")


def test_an_import_error_is_shown_and_fails_the_job(suite):
    suite.even()
    suite.project.write("t/test_a.py", "import no_such_module\n")
    (failed,) = [job for job in suite.build() if job.status]
    assert failed.status == 2 and "no_such_module" in failed.output


@pytest.mark.parametrize("workers", ["", " -n 1"])
def test_an_emptied_shard_passes_unless_nothing_is_selected(suite, workers):
    plan, _ = suite.even(command="pytest t" + workers)
    for file in plan["shards"][0]["units"]:
        (suite.project.root / file).unlink()
    assert statuses(suite.build()) == [0, 0]
    suite.project.run("audit")
    assert statuses(suite.build(PYTEST_ADDOPTS="-k nothing")) == [5, 5]


def test_no_empty_shard_is_planned(suite):
    plan, _ = suite.even(files=19, shards=8)
    assert len(plan["shards"]) == 8 and all(shard["units"] for shard in plan["shards"])


def test_a_runners_own_status_is_the_jobs(suite):
    suite.even()
    suite.project.write("t/conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 6\n")
    assert statuses(suite.build()) == [6, 6]


def test_a_retry_needs_no_history_and_runs_the_same_tests(suite):
    suite.even()
    first = suite.shard(1)
    suite.project.write("durations.json", '{"t/test_a.py": 9999}')
    assert suite.shard(1, BUILDKITE_RETRY_COUNT=1).ran == first.ran != []


def test_a_pytest_started_by_a_test_is_left_alone(suite):
    suite.even()
    suite.project.write("inner/test_x.py", "def test_1(): pass\ndef test_2(): pass\n")
    suite.project.write(
        "t/test_a.py", "import subprocess\ndef test_one(): subprocess.run(['pytest', 'inner'], check=True)\n"
    )
    assert [test for test in ran(suite.build()) if "inner" in test] == [
        "inner/test_x.py::test_1",
        "inner/test_x.py::test_2",
    ]


def test_what_is_missing_or_wrong_fails_the_job_before_any_test(suite):
    suite.even()
    command, plan = own_command(suite), suite.project.root / ".buildkite/shardplans/tests.json"
    jobs = [suite.shard(2, command), suite.shard("", command), suite.shard(0, command, BUILDKITE_PARALLEL_JOB_COUNT=3)]
    jobs.append(suite.shard(0, command.replace("shardplan_pytest", "not_installed"), PYTEST_DISABLE_PLUGIN_AUTOLOAD=1))
    plan.write_text(plan.read_text().replace("test_a.py", "test_z.py"))
    jobs.append(suite.shard(0))
    plan.unlink()
    jobs.append(suite.shard(0))
    assert statuses(jobs[:3]) == [78] * 3 and all(statuses(jobs)) and not ran(jobs) and "is missing" in jobs[-1].output


def test_one_copied_file_and_an_inline_plan_need_nothing_else(suite, tmp_path):
    _, tests = suite.even()
    suite.project.run("balance", "--shards", 1, "--write")
    assert not list((suite.project.root / ".buildkite/shardplans").iterdir())
    suite.project.run("balance", "--shards", 2, "--timings", "durations.json", "--output", PIPELINE)
    shutil.copy(pytest_plugin.__file__, tmp_path / "shardplan_pytest.py")
    # No entry point is found, and the package cannot be imported.
    (tmp_path / "bare.py").write_text(
        "import sys, importlib.metadata as m, pytest\nm.distributions = lambda **_: []\nsys.modules['shardplan'] = None\nsys.exit(pytest.main())"
    )
    command = own_command(suite).replace("pytest", f"{sys.executable} {tmp_path / 'bare.py'}", 1)
    assert ran([suite.shard(index, command) for index in (0, 1)]) == tests


def test_manifests_become_history_and_show_a_version_change(suite):
    suite.even()
    for build, version in ((1, "2.9"), (2, "2.10")):
        suite.project.write("site/torch-0.dist-info/METADATA", f"Name: torch\nVersion: {version}\n")
        suite.build(BUILDKITE_BUILD_NUMBER=build, PYTHONPATH="site")
        suite.project.run("import", "shardplan-manifests")
    assert "0 new jobs" in suite.project.run("import", "shardplan-manifests").stdout
    assert len(suite.project.samples()["t/test_a.py::test_one"]) == 2
    assert "torch went from 2.9 to 2.10 in build 2" in suite.project.run("history").stdout
    suite.project.run("import", "durations.json", "--step", "tests")
    assert suite.project.run("history").stdout.count("t/test_a.py") == 1
    assert suite.project.plan("--shards", 2)["needs_plugin"]
