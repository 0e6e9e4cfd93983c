"""Steps whose pytest command `balance` has cut, run with real pytest."""

import json
import random

import pytest

from shardplan.model import COUNT, INDEX
from tests.harness import SETTINGS, ran

ODD_IDS = ["a", "a b", "a::b", "a]", "[a", "a[0]", "é", "a-b", "ab", "a/b.py"]


@pytest.fixture(autouse=True)
def _only_the_plugins_in_use(request, monkeypatch):
    """Importing all that are installed takes longer than the rest of a small run of pytest."""
    if "-n " not in request.node.name:
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def statuses(jobs):
    return [job.status for job in jobs]


@pytest.mark.parametrize(("collect", "imports"), [("all", 2), ("own", 1)])
def test_each_test_runs_once_in_order(suite, collect, imports):
    suite.project.write(SETTINGS, f"collect: {collect}")
    _, tests = suite.even()
    for name in "abcd":
        path = suite.project.root / f"t/test_{name}.py"
        path.write_text(f"open('imported', 'a').write('{name}')\n" + path.read_text())
    jobs = suite.build()
    assert statuses(jobs) == [0, 0] and ran(jobs) == tests and all(job.ran == sorted(job.ran) for job in jobs)
    assert sorted(suite.project.read("imported")) == sorted("abcd" * imports)
    assert "8 tests ran exactly once" in suite.project.run("audit").stdout
    assert suite.project.json("check")["findings"] == []


@pytest.mark.parametrize("seed", range(4))
def test_exactly_once_over_random_suites_plans_and_later_edits(suite, seed):
    suite.project.split_within()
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


@pytest.mark.parametrize(
    "values", ["set('abcdefgh')", "{(c,) for c in 'abcdefgh'}", "set('abcdefgh'), ids=list('stuvwxyz')"]
)
def test_cases_over_a_set_each_run_once(suite, values):
    suite.project.split_within()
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
    assert all(job.status == 2 and "no_such_module" in job.output for job in suite.build())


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
    suite.project.write(".buildkite/shardplan.yml", "harmless_hooks: [t/conftest.py]")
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


def test_a_plan_that_is_missing_or_out_of_step_fails_the_job_before_any_test(suite):
    suite.even()
    path = suite.project.root / ".buildkite/shardplans/tests.json"
    plan = json.loads(path.read_text())
    (command,) = plan["commands"]
    jobs = []
    for edit in ({"shards": [0]}, {"id": "0badc0de"}, {"units": {"t/test_a.py": 2}}):
        path.write_text(json.dumps(plan | {"commands": [command | edit]}))
        jobs.append(suite.shard(0))
        assert "stale-plan" in suite.project.run("check", status=1).stdout
    path.unlink()
    jobs.append(suite.shard(0))
    assert statuses(jobs) == [78] * 4 and not ran(jobs)


@pytest.mark.parametrize("fields", [{}, {"plugins": [{"docker#v5": {"environment": [INDEX, COUNT]}}]}])
def test_an_inline_plan_needs_no_file_and_is_written_only_once(suite, fields):
    for name in "ab":
        suite.add(name, "one")
    before = suite.project.pipeline("pytest t", **fields).read_text()
    suite.project.run("balance", "--shards", 2, "--write", "--inline")
    step = suite.project.step()
    assert ("env" in step) == (not fields) and not (suite.project.root / ".buildkite/shardplans").exists()
    assert [job.ran for job in suite.build(**step.get("env", {}))] == [[f"t/test_{name}.py::test_one"] for name in "ab"]
    assert "No file changed" in suite.project.run("balance", "--shards", 2, "--write").stderr
    suite.project.run("check")
    suite.project.run("balance", "--shards", 2, "--write", "--no-inline")
    assert "SHARDPLAN_BUNDLE" not in suite.project.read() and (suite.project.root / ".buildkite/shardplans").exists()
    suite.project.run("balance", "--shards", 2, "--write", "--inline")
    suite.project.run("balance", "--shards", 1, "--write")
    assert suite.project.read() == before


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
