"""Reports as real runners write them."""

import json
from pathlib import Path

import pytest

from shardplan.errors import InputError
from shardplan.history import Importer
from tests.harness import SAMPLES
from tests.logs import echo, log_of

REPORTS = SAMPLES / "reports"
GO = "example.test/m/"


def run_in(path, warnings=None, step=""):
    importer = Importer(step=step, warn=([] if warnings is None else warnings).append)
    (job,) = importer.read(Path(path)).jobs
    (run,) = job.runs
    return run


@pytest.mark.parametrize("sample", ["gotestsum.xml", "go-test.jsonl"])
def test_go_subtests_count_once_and_a_rerun_passes(sample):
    run = run_in(REPORTS / sample)
    tests = {name.removeprefix(GO): seconds for name, seconds in run.tests.items() if "a::" in name}
    assert tests == {"a::TestNested": 0.2, "a::TestSideBySide": 0.3, "a::TestFlaky": 0.1}
    assert run.failed == {GO + "a::TestFlaky": 0.1}
    assert GO + "a::TestSkipped" in run.skipped


def test_a_go_package_has_the_time_of_its_full_run():
    tests = run_in(REPORTS / "go-test.jsonl").tests
    assert (tests[GO + "a"], tests[GO + "b"]) == (0.636, 0.419)


def test_a_cached_go_package_keeps_its_tests_times(project):
    events = [
        {"Action": "pass", "Package": "m/a", "Test": "TestA", "Elapsed": 40},
        {"Action": "output", "Package": "m/a", "Output": "ok  \tm/a\t(cached)\n"},
        {"Action": "pass", "Package": "m/a", "Elapsed": 0},
    ]
    text = "go: downloading x\n" + "".join(json.dumps(event) + "\n" for event in events)
    assert run_in(project.write("r", text)).tests == {"m/a::TestA": 40}
    with pytest.raises(InputError, match="cut off"):
        run_in(project.write("r", text[:-9]))


def test_parallel_go_tests_take_their_packages_time(project):
    cases = "".join(f'<testcase classname="m/a" name="Test{n}" time="100"/>' for n in range(4))
    project.write("r.xml", f'<testsuites><testsuite name="m/a" time="110">{cases}</testsuite></testsuites>')
    split = project.json("split", "--timings", "r.xml", "--shards", 1, stdin="m/a\n")
    assert split["shards"][0]["test_s"] == 110


def test_pytests_reruns_and_skips():
    run = run_in(REPORTS / "pytest.xml")
    flaky = "tests/test_a.py::test_flaky"
    assert (run.tests[flaky], run.failed[flaky]) == (0.103, 0.206)
    assert {"tests/test_s.py", "tests/test_a.py::test_skipped"} <= run.skipped.keys()


def test_surefires_flaky_test_passed_and_its_rerun_failure_did_not():
    run = run_in(REPORTS / "surefire.xml")
    assert run.tests == {"org.acme.FooTest::flaky": 0.201}
    assert run.failed == {"org.acme.FooTest::broken": 0.142, "org.acme.FooTest::flaky": 0.402}


def test_unittests_subtests_go_under_their_tests_names():
    run = run_in(REPORTS / "unittest.xml")
    assert run.tests == {"test_u.py::TestUnit::test_sub": 0.305, "test_u.py::TestUnit::test_part_skipped": 0.302}
    assert run.failed == {"test_u.py::TestUnit::test_bad": 0.324}


@pytest.mark.parametrize(
    ("suites", "file"),
    [
        ('<testsuite name="A" file="t/test_a.py">CASE</testsuite>', "t/test_a.py"),
        ('<testsuite name="t/test_a.py">CASE</testsuite>', "t/test_a.py"),
        ('<testsuite name="A" filepath="t/a_test.rb">CASE</testsuite>', "t/a_test.rb"),
        ('<testsuite file="t/ATest.php"><testsuite name="A">CASE</testsuite></testsuite>', "t/ATest.php"),
        ('<testsuite name="Root Suite" file="e2e/a.cy.js"/><testsuite name="A">CASE</testsuite>', "e2e/a.cy.js"),
    ],
)
def test_the_file_may_be_named_on_a_suite(project, suites, file):
    suites = suites.replace("CASE", '<testcase classname="A" name="x" time="2"/>')
    assert run_in(project.write("r", f"<testsuites>{suites}</testsuites>")).tests == {f"{file}::A::x": 2}


def test_the_durations_table_adds_phases_and_counts_subtests_once():
    run = run_in(REPORTS / "pytest.txt")
    assert run.tests["tests/test_a.py::test_plain"] == 0.36
    assert run.tests["tests/test_a.py::test_subtests"] == 0.31
    assert run.tests["tests/test_a.py::test_cases[a b]"] == 0.06
    assert list(run.skipped) == ["tests/test_a.py::test_skipped"]
    assert list(run.failed) == ["tests/test_u.py::TestUnit::test_bad"]


def test_a_table_of_only_the_slowest_warns_and_keeps_the_sessions_time(project):
    warnings = []
    text = "=== slowest 1 durations ===\n9.00s call     t/test_a.py::x\n50 passed in 80.00s (0:01:20)\n"
    assert run_in(project.write("r", text), warnings).wall_s == 80
    assert "--durations=0" in warnings[0]


@pytest.mark.parametrize("opening", ["=== test session starts ===\n2 workers [2 items]", ".. [100%]"])
def test_a_log_takes_the_table_where_its_lines_time_no_test(project, opening):
    project.pipeline("pytest t --durations=0")
    table = "=== slowest durations ===\n30.00s call     t/test_a.py::x\n20.00s call     t/test_b.py::x"
    log = log_of((0, echo("pytest t --durations=0")), (1, opening), (32, table), (33, "=== 2 passed in 32.00s ==="))
    project.run("import", project.write("job.log", log), "--step", "tests")
    assert project.samples()["t/test_a.py::x"] == [30]


def test_a_runtime_log_with_rspecs_messages_and_a_rerun(project):
    text = "\nRandomized with seed 7\n./spec/a_spec.rb:300.5\nspec/b_spec.rb:9.0e-05\nspec/a_spec.rb:2\n"
    assert run_in(project.write("r", text)).tests == {"spec/a_spec.rb": 300.5, "spec/b_spec.rb": 0.00009}


CONFIGURATIONS = {"cuda": {"slow": {"a": 9}, "default": {"a": 5}}, "default": {"default": {"a": 1}}}


@pytest.mark.parametrize(
    ("report", "step", "tests"),
    [
        (CONFIGURATIONS, "", {"a": 1}),
        (CONFIGURATIONS, "cuda", {"a": 5}),
        (CONFIGURATIONS, "cuda/slow", {"a": 9}),
        ({"cpu": {"a": 1, "b": 3}, "gpu": {"a": 2}}, "", {"a": 2, "b": 3}),
        ({"default": {"default": {"test_a": {"TestB": 4}}}}, "", {"test_a::TestB": 4}),
        ({"t/test_a.py": {"test_x": 4}}, "", {"t/test_a.py::test_x": 4}),
    ],
)
def test_nested_times(project, report, step, tests):
    assert run_in(project.write("r", json.dumps(report)), step=step).tests == tests


FROZEN = {"a.py": 1, "b.py": 2, "c.py": 3, "d.py": 1_700_000_000}


def lines_of(template):
    return "".join(template.replace("NAME", name).replace("TIME", str(time)) + "\n" for name, time in FROZEN.items())


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(FROZEN),
        json.dumps({"default": FROZEN}),
        json.dumps([{"name": name, "result": "passed", "history": {"duration": s}} for name, s in FROZEN.items()]),
        "unit,seconds\n" + lines_of("NAME,TIME"),
        lines_of("NAME:TIME"),
        lines_of("TIME.00s call     NAME"),
        lines_of('{"Action":"pass","Package":"NAME","Elapsed":TIME}'),
        '<testsuite name="pytest" time="7">'
        + lines_of('<testcase name="NAME" time="TIME"/>').replace("1700000000", "86400")
        + "</testsuite>",
    ],
)
def test_one_impossible_time_is_left_out_with_a_warning(project, text):
    warnings = []
    assert list(run_in(project.write("r", text), warnings).tests.values()) == [1, 2, 3]
    assert len(warnings) == 1 and "impossible time" in warnings[0] and "d.py" in warnings[0]
