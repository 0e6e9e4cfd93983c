"""A session's time outside its cases is start-up, and a file's is that file's."""

import pytest

from tests.history.formats.test_runners_reports import run_in
from tests.history.formats.test_saved_reports import REPORTS

FILES = [f"t/test_{number}.py" for number in range(8)]


def suite(name, seconds, cases):
    inside = "".join(f'<testcase classname="{holder}" name="x" time="{time}"/>' for holder, time in cases.items())
    return f'<testsuite name="{name}" time="{seconds}">{inside}</testsuite>'


def session(seconds, numbers=range(8)):
    return suite("pytest", seconds, {f"t.test_{number}": 60 for number in numbers})


def durations_table(seconds):
    return "".join(f"60.00s call     {file}::x\n" for file in FILES) + f"=== 8 passed in {seconds}.00s ===\n"


@pytest.mark.parametrize(
    ("command", "report", "shard_s"),
    [
        ("pytest t", session(780), 300 + 240),
        ("pytest t", durations_table(780), 300 + 240),
        ("pytest t", f"<testsuites>{session(540, range(4))}{session(540, range(4, 8))}</testsuites>", 300 + 240),
        ("pytest -n 4 t", session(420), 300 + 60),
        ("pytest -n 2 t", session(840), 600 + 120),
        ("pytest -n 4 t", session(121), 60),
    ],
    ids=["junit", "table", "two sessions", "workers", "workers and a longer start", "workers alone"],
)
def test_each_shard_pays_the_start_up(project, command, report, shard_s):
    project.pipeline(command)
    for file in FILES:
        project.write(file, "def x(): pass\n")
    project.run("import", project.write("r", report), "--step", "tests", "--build", 1)
    shards = project.plan("--shards", 2)["shards"]
    assert [shard["test_s"] for shard in shards] == pytest.approx([shard_s] * 2, rel=0.05)


def test_split_counts_it_against_the_budget(project):
    project.write("r", session(780))
    shards = project.json("split", "--timings", "r", "--shards", 2, "--budget", "1h", stdin="\n".join(FILES))["shards"]
    assert [shard["test_s"] for shard in shards] == pytest.approx([540, 540], rel=0.05)


def test_a_files_or_a_classs_suite_keeps_its_own_time(project):
    jest = run_in(REPORTS / "jest.xml")
    assert (jest.tests["web/unit/a.test.js"], jest.startup_s) == (1.163, 0.026)
    surefire = run_in(project.write("r", suite("a.CartTest", 100, {"a.CartTest": 10, "a.CartTest$Full": 20})))
    assert (surefire.tests["a.CartTest"], surefire.startup_s) == (80, None)
    assert project.json("split", "--timings", "r", "--shards", 1, stdin="a.CartTest")["shards"][0]["test_s"] == 100


def test_a_session_of_one_file_still_has_start_up(project):
    run = run_in(project.write("r", session(360, [0])))
    assert (run.tests, run.startup_s) == ({"t/test_0.py::x": 60}, 300)


@pytest.mark.parametrize("time", ["", "1700000000"])
def test_a_test_with_no_usable_time_does_not_pass_for_start_up(project, time):
    warnings = []
    run = run_in(project.write("r", suite("pytest", 500, {"t.test_a": 60, "t.test_b": time})), warnings)
    assert run.startup_s is None and "t/test_b.py" in warnings[0]
