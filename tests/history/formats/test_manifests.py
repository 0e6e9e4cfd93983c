import json

import pytest

from shardplan.history import HistoryFolder
from tests.harness import SAMPLES
from tests.verify.manifests import COMMAND, manifest, save


def stored_runs(project):
    return [job.runs for job in HistoryFolder(project.root / "timing_data").jobs()]


def test_the_sessions_of_a_command_add_up_to_one_run(project):
    first = manifest(0, {"a.py::x": ["passed", 30], "a.py::y": ["xfailed", 60]})
    second = manifest(0, {"a.py::x": ["passed", 40], "b.py::z": ["skipped", 0]}, session=2, seconds=50)
    project.run("import", *save(project, first, second))
    ((run,),) = stored_runs(project)
    assert (run.command, run.seconds, run.startup_s) == (COMMAND, 150, 20)
    assert run.tests == {"a.py::x": 70, "a.py::y": 60}
    assert run.skipped == {"b.py::z": 0}


def test_a_null_time_is_neither_a_sample_nor_start_up(project):
    project.run("import", *save(project, manifest(0, {"a.py::x": ["passed", None], "a.py::y": ["passed", 9]})))
    ((run,),) = stored_runs(project)
    assert (run.tests, run.startup_s) == ({"a.py::y": 9}, 1)


def test_a_crashed_test_is_no_sample(project):
    tests = {"a.py::x": ["crashed", 2], "b.py::y": ["not run", 0]}
    project.run("import", *save(project, manifest(0, tests, exit_status=None, seconds=None, startup_s=None)))
    ((run,),) = stored_runs(project)
    assert (run.state, run.tests, run.failed) == ("canceled", {}, {"a.py::x": 2, "b.py": 0})


@pytest.mark.parametrize(("seconds", "samples"), [(None, {}), (40, {"a.test.js": 40})])
def test_bare_names_give_only_the_commands_time_unless_they_have_their_own(project, seconds, samples):
    project.run("import", *save(project, manifest(0, {"a.test.js": ["passed", seconds]}, names=True)))
    ((run,),) = stored_runs(project)
    assert (run.seconds, run.tests, run.failed) == (100, samples, {})


@pytest.mark.parametrize("seconds", [1.7e9, -1.7e9, 86_400])
def test_format_1_is_read_less_the_time_of_a_frozen_clock(project, seconds):
    written = json.loads((SAMPLES / "format-1/shardplan-manifests/tests-0-3fe74e96-0.json").read_text())
    frozen, other = written["tests"]
    written["tests"][frozen][1] = seconds
    project.run("import", *save(project, written))
    ((run,),) = stored_runs(project)
    assert list(run.tests) == [other]


def test_a_damaged_count_of_tests_that_passed_before_is_refused(project):
    written = json.loads((SAMPLES / "format-3/shardplan-manifests/tests-0-3fe74e96-1-job2-1.json").read_text())
    written["passed_before"] = {"t/d_check.py::test_one": 10**12}
    assert "counts too many cases" in project.error("import", *save(project, written))


@pytest.mark.parametrize("time", ["1700000000.0", "-3"])
def test_junit_is_read_less_the_time_of_a_frozen_clock(project, time):
    cases = f'<testcase file="a.py" name="x" time="{time}"/>\n<testcase file="a.py" name="y" time="8"/>'
    result = project.run("import", project.write("r.xml", f"<testsuite>\n{cases}</testsuite>"))
    assert f"r.xml:2: left out the impossible time {time} of a.py::x" in result.stderr
    assert project.samples() == {"a.py::y": [8]}
