"""Files, claimed inside pytest."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runtime.share.shared_step import claimed, outcomes
from tests.runtime.step import ALL, RECORD, SOURCE, VALIDATE, passed, ran

FIRST_ATTEMPT = "os.environ['BUILDKITE_RETRY_COUNT'] == '0'"
MEET = """
import pathlib, time
def meet(name):
    folder = pathlib.Path(os.environ["HOME"])
    (folder / f"at-{name}").touch()
    for _ in range(3000):
        if len(list(folder.glob("at-*"))) == 2:
            return ran(name)
        time.sleep(0.02)
    pytest.fail("the other shard never came")
"""
TRACED = """
@pytest.fixture(scope="{scope}", autouse=True)
def fixture_{name}():
    ran("+{name}")
    yield
    ran("-{name}")
"""


def session_of(job):
    (manifest,) = job.logged
    return manifest


def add_file(step, name, owner, text):
    step.tests(name, text)
    step.entry["units"][f"tests/test_{name}.py"] = owner
    step.entry["order"].append(f"tests/test_{name}.py")


def test_files_run_in_the_plans_order_and_a_late_shard_starts_no_pytest(step):
    step.tests("new", "def test_1(): ran('new')")
    early, late = passed([step.pytest(0), step.pytest(1)])
    assert early.ran == ["b1", "b2", "a1", "a2", "new"]
    assert (session_of(early)["shared"], session_of(early)["left_tests"]) == (True, {})
    assert (outcomes(late), late.logged) == ({"c1": "taken"}, [])


def test_a_busy_shard_holds_only_what_it_runs(step):
    for name in "ab":
        step.tests(name, f"{MEET}\ndef test_1(): meet('{name}')")
    script = "\n".join([VALIDATE, SOURCE, claimed("c1", "0,1", "( shardplan_split c1 0,1 || exit; pytest tests )")])
    folders = [step.new_folder(), step.new_folder()]
    with ThreadPoolExecutor() as pool:
        jobs = passed(list(pool.map(lambda index: step.run(script, folders[index], **step.index(index)), range(2))))
    assert sorted(job.ran for job in jobs) == [["a"], ["b"]]
    first, second = map(session_of, jobs)
    assert (len(first["tests"]), first["collection_size"], first["collection_digest"]) == (
        1,
        2,
        second["collection_digest"],
    )


@pytest.mark.parametrize("options", ["", "-n 1"])
def test_fixtures_end_in_their_place_when_files_are_passed_over(step, options):
    if options:
        step.use("xdist.plugin")
    for name in "ab":
        step.tests(name, TRACED.format(scope="module", name=name) + f"def test_1(): ran('{name}')")
    for name, owner in {"c": 0, "d": 1}.items():
        add_file(step, name, owner, f"def test_1(): ran('{name}')")
    step.write("conftest.py", RECORD + TRACED.format(scope="session", name="s"))
    step.entry["only"] = {"tests/test_a.py": [0], "tests/test_d.py": [1]}
    step.entry["order"] = [f"tests/test_{name}.py" for name in "adbc"]
    first, second = passed([step.pytest(index, f"pytest tests {options}") for index in (0, 1)])
    assert first.ran == ["+s", "+a", "a", "-a", "+b", "b", "-b", "c", "-s"]
    assert second.ran == ["+s", "d", "-s"]


def test_a_retry_meets_the_leak_of_a_file_that_passed(step):
    step.tests("b", "def test_1(): ran('b1'); os.environ['LEAK'] = '1'")
    step.tests("a", "def test_1(): ran('a1'); assert 'LEAK' not in os.environ")
    jobs = [step.pytest(0, retry=retry) for retry in (0, 1)]
    assert [(job.status, job.ran) for job in jobs] == [(1, ["b1", "a1"])] * 2


def test_a_retry_gives_a_script_the_output_that_it_judged(step):
    step.entry["script"] = True
    step.tests("b", "def test_1(): print('LEAK')")
    step.tests("a", f"def test_1(): assert not {FIRST_ATTEMPT}")
    script = "out=$(pytest -s tests) || exit; case $out in *LEAK*) exit 3;; esac"
    assert [step.pytest(0, script, retry=retry).status for retry in (0, 1)] == [1, 3]


FAILING_FIXTURE = "@pytest.fixture(scope='{}')\ndef broken():\n    yield\n    1 / 0\ndef test_1(broken): pass"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("def test_1(): assert False", ""),
        ("def test_1(): assert False", "-n 1"),
        ("def test_1(): os._exit(1)", "-n 1"),
        ("import nowhere", "--continue-on-collection-errors"),
        (FAILING_FIXTURE.format("function"), ""),
        (FAILING_FIXTURE.format("module"), ""),
    ],
    ids=["test", "xdist", "crashed worker", "collection", "teardown", "module's teardown"],
)
def test_after_a_failure_a_shard_claims_only_its_own_files_and_commands(step, text, options):
    if "-n" in options.split():
        step.use("xdist.plugin")
    add_file(step, "c", 0, text)
    step.entry["order"] = [f"tests/test_{name}.py" for name in "cba"]
    cut = claimed("c1", "0,1", f"( shardplan_split c1 0,1 || exit; pytest tests {options} )")
    job = step.lines(0, "set +e", cut, step.whole("x", 1), step.whole("y", 0))
    assert job.ran == ["a1", "a2", "y"]


def test_what_a_shard_leaves_after_a_failure_is_run_once_and_not_by_its_retry(step):
    add_file(step, "c", 1, f"def test_1(): ran('c1'); assert not {FIRST_ATTEMPT}")
    step.entry["order"] = [f"tests/test_{name}.py" for name in "cba"]
    new = [f"new{number}" for number in range(4)]
    for name in new:
        step.tests(name, f"def test_1(): ran('{name}')")
    first, retry, other = step.pytest(0), step.pytest(0, retry=1), step.pytest(1)
    assert first.ran == retry.ran == ["c1", "a1", "a2", *new]
    assert (first.status, retry.status, other.ran) == (1, 0, ["b1", "b2"])


def test_after_a_failure_a_script_leaves_new_files_to_their_owners(step):
    step.entry["script"] = True
    new = [f"new{number}" for number in range(4)]
    for name in new:
        step.tests(name, f"def test_1(): ran('{name}')")
    line = claimed("c1", "0,1", "( shardplan_split c1 0,1 || exit; pytest tests )")
    sick, other = step.lines(0, "set +e", step.whole("x", 0, "false"), line), step.pytest(1)
    assert ran([sick, other]) == [*ALL, *new]
    assert other.ran[:2] == ["b1", "b2"] and len(other.ran) > 2


def test_a_session_that_is_ended_with_status_0_fails_and_leaves_the_rest_to_others(step):
    step.tests("b", "def test_1(): pytest.exit('enough', returncode=0)")
    first, second = step.pytest(1), step.pytest(0)
    assert (first.status, second.status, second.ran) == (78, 0, ["a1", "a2"]) and "ended early" in first.output


def test_a_shard_that_stops_at_a_failure_claims_nothing_more(step):
    step.tests("b", "def test_1(): assert False")
    assert step.pytest(0, "pytest -x tests").status == 1
    assert step.pytest(1, "pytest -x tests").ran == ["a1", "a2"]


def test_a_file_that_killed_pytest_stays_with_its_shard(step):
    step.tests("a", f"def test_1():\n    ran('a1')\n    if {FIRST_ATTEMPT}: os._exit(0)\ndef test_2(): ran('a2')")
    first = step.pytest(0)
    assert first.status == 78
    assert {name[11:]: result[0] for name, result in session_of(first)["tests"].items()} == {
        "b.py::test_1": "passed",
        "b.py::test_2": "passed",
        "a.py::test_1": "crashed",
        "a.py::test_2": "not run",
    }
    assert step.pytest(1).ran == []
    assert step.pytest(0, retry=1).ran == ["b1", "b2", "a1", "a2"]


def test_an_xdist_worker_fails_for_a_fixture_that_outlasts_its_last_test(step):
    step.use("xdist.plugin")
    step.tests("b", "@pytest.fixture(scope='session')\ndef leak():\n    yield\n    1 / 0\ndef test_1(leak): pass")
    step.entry["only"] = {"tests/test_a.py": [0]}
    job = step.pytest(1, "pytest -n 1 tests")
    assert (job.status, "ZeroDivisionError" in job.output) == (78, True)


def test_with_no_store_each_shard_runs_its_planned_files(step):
    step.tests("new", "def test_1(): ran('new')")
    jobs = passed([step.pytest(index, SHARDPLAN_SHARE="") for index in (0, 1)])
    assert ran(jobs) == [*ALL, "new"]
    assert jobs[0].ran[:2] == ["a1", "a2"]
    assert session_of(jobs[0])["store_fault"] == "SHARDPLAN_SHARE is not set"
    assert "tests/test_a.py" in session_of(jobs[0])["unclaimed"]


def test_a_shard_that_loses_the_store_runs_the_new_files_of_one_that_relied_on_it(step):
    new = [f"new{number}" for number in range(4)]
    for name in new:
        step.tests(name, f"def test_1(): ran('{name}')")
    step.tests("a", f"import shutil\ndef test_1(): shutil.rmtree({str(step.store)!r})")
    assert step.pytest(0).ran == ["b1", "b2", *new]


def test_a_retry_starts_pytest_only_if_it_may_hold_something(step):
    line = step.whole("x", 1, takers=[1])
    step.lines(1, line)
    step.pytest(0)
    assert outcomes(step.pytest(1, retry=1)) == {"c1": "taken"}
    shutil.rmtree(step.store)
    step.pytest(0, retry=1)
    assert outcomes(step.pytest(1, retry=2)) == {"c1": "claimed"}


@pytest.mark.parametrize("options", ["", "-n 1"])
def test_no_plugin_hears_of_a_test_that_is_passed_over(step, options):
    if options:
        step.use("xdist.plugin")
    wrapper = (
        "@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_protocol(item):\n    ran(item.path.stem)\n    yield"
    )
    step.write("conftest.py", RECORD + wrapper)
    step.entry["only"] = {"tests/test_b.py": [1]}
    assert step.pytest(0, f"pytest tests {options}").ran == ["test_a", "a1", "test_a", "a2"]


def test_tied_tests_are_one_claim(step):
    step.features.add("ties")
    for name in "ab":
        step.tests(name, f"@pytest.mark.xdist_group('g')\ndef test_1(): ran('{name}1')\ndef test_2(): ran('{name}2')")
    step.entry["only"] = {"tests/test_a.py": [0], "tests/test_b.py": [1]}
    assert [sorted(step.pytest(index).ran) for index in (1, 0)] == [["b2"], ["a1", "a2", "b1"]]


def test_files_that_belong_together_are_one_claim(step):
    step.entry["together"] = [["tests/test_a.py", "tests/test_b.py"]]
    step.tests("a", "def test_1(): ran('a1'); assert False")
    assert step.pytest(0, "pytest -x tests").ran == ["a1"]
    assert outcomes(step.pytest(1)) == {"c1": "taken"}


def test_pytests_own_order_stays_where_it_saves_a_fixture(step):
    step.write(
        "conftest.py",
        "import pytest\n@pytest.fixture(scope='session', params='xy')\ndef model(request): return request.param",
    )
    for name in "ab":
        step.tests(name, f"def test_1(model): ran('{name}' + model)")
    assert step.pytest(0).ran == ["ax", "bx", "ay", "by"]


def test_each_session_of_a_script_is_shared_and_a_late_shard_does_not_start_it(step):
    step.entry["script"] = True
    script = "pytest tests -k test_1; pytest tests -k test_2"
    early, late = passed([step.pytest(index, script) for index in (1, 0)])
    assert (early.ran, outcomes(late)) == (["b1", "a1", "b2", "a2"], {"c1": "taken"})


def test_a_failed_test_is_tried_again_on_its_own_shard(step):
    step.entry["script"] = True
    step.tests("b", "def test_1(): ran('b1'); assert False\ndef test_2(): ran('b2')")
    job = step.pytest(0, "pytest tests || pytest --lf tests")
    assert (job.status, job.ran) == (1, ["b1", "b2", "a1", "a2", "b1"])


def test_a_whole_command_runs_all_its_tests_on_the_shard_that_took_it(step):
    job = step.lines(0, step.whole("x", 1, "( shardplan_split x 1 || exit; pytest tests )"))
    assert (job.status, job.ran, len(session_of(job)["tests"])) == (0, ALL, 4)


def test_a_fixture_that_bars_the_network_and_the_disk_does_not_stop_claims(step, redis):
    step.write(
        "conftest.py",
        """
        import os, pytest, socket
        @pytest.fixture(scope="session", autouse=True)
        def barred():
            socket.socket = socket.getaddrinfo = os.symlink = os.readlink = None
        """,
    )
    for address in (redis.url, str(step.store)):
        job = step.pytest(1, SHARDPLAN_SHARE=address)
        assert (job.status, ran([job]), session_of(job)["store_fault"]) == (0, ALL, "")


def test_a_plugin_that_runs_tests_past_the_claims_fails_the_job(step):
    step.entry["harmless_hooks"] = ["conftest.py"]
    step.write(
        "conftest.py",
        """
        from _pytest.runner import pytest_runtest_protocol as run
        def pytest_runtestloop(session):
            return all([run(item, None) for item in session.items])
        """,
    )
    job = step.pytest(0)
    assert (job.status, "ran with no claim" in job.output) == (78, True)


def test_a_slow_store_adds_nothing_to_a_test_and_the_owners_are_named(step):
    slow = "lambda *names: time.sleep(0.3) or os.symlink(*names)"
    imports = "import os, time\nfrom shardplan_runtime import FolderStore"
    step.write("tests/conftest.py", f"{imports}\nFolderStore._symlink = staticmethod({slow})\n")
    manifest = session_of(step.pytest(0))
    assert manifest["held"] == step.entry["units"]
    # The second claim comes between two tests.
    tests_s = sum(seconds for _, seconds in manifest["tests"].values())
    assert manifest["seconds"] - manifest["startup_s"] - tests_s > 0.29


def test_a_retry_runs_its_file_after_the_store_went_back_to_a_snapshot(step, tmp_path):
    first, snapshot = step.whole("x", 0, takers=[0]), tmp_path / "snapshot"
    save = f"cp -a {step.store} {snapshot}"
    lines = [first, save, claimed("c1", "0,1", "( shardplan_split c1 0,1 || exit; pytest -x tests )")]
    step.tests("b", f"def test_1(): ran('b1'); assert not {FIRST_ATTEMPT}")
    step.tests("a", f"def test_1(): os.system('rm -r {step.store}; cp -a {snapshot} {step.store}')")
    assert step.lines(0, *lines).status == 1
    assert step.pytest(1).status == 0
    assert step.pytest(0, retry=1).ran[0] == "b1"


def test_the_order_that_a_conftest_gives_the_files_stays(step):
    step.entry["order"].reverse()
    step.write("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()")
    assert step.pytest(0).ran == ["b2", "b1", "a2", "a1"]


def test_a_first_command_whose_coverage_is_combined_is_shared_too(step):
    step.use("pytest_cov.plugin")
    step.entry["coverage"] = True
    early, late = passed([step.pytest(index, "pytest --cov=tests tests") for index in (0, 1)])
    assert (ran([early]), late.ran, outcomes(late)) == (ALL, [], {"c1": "claimed"})
