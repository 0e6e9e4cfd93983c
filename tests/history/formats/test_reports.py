import json
from xml.etree import ElementTree

import pytest

CLEAN = "unit,seconds\nt/test_a.py,750\nt/test_b.py,1.5\n"


def total(project):
    units = [unit for step in project.json("history")["steps"] for unit in step["units"]]
    return sum(sum(unit["seconds"]) + sum(unit["not_passed_s"]) for unit in units)


def test_every_public_report_keeps_its_total(project, shared_data):
    expected = 0
    for path in [*(shared_data / "durations").iterdir(), *(shared_data / "junit").iterdir()]:
        if path.suffix == ".xml":
            expected += sum(float(case.get("time") or 0) for case in ElementTree.parse(path).iter("testcase"))
        elif path.suffix == ".json":
            expected += sum(result["history"]["duration"] for result in json.loads(path.read_text()))
        else:
            expected += sum(dict(json.loads(path.read_text())).values())
        project.run("import", path, "--step", path.name)
    assert total(project) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        b"\xef\xbb\xbfUnit;Seconds\r\nt/test_a.py;750,0\r\n\r\nt/test_b.py;1,5\r\n",
        b"Timings of May\n\n UNIT , SECONDS \nt/test_a.py,12m30s\n,\nt/test_b.py,1.5s\nTotal,751.5\n",
        "unit\tminutes\nt/test_a.py\t12.5\nt/test_b.py\t0.025\n".encode("utf-16"),
        b'{"t/test_a.py": 750, "t/test_b.py": 1.5}',
        b'\xef\xbb\xbf[["t/test_a.py", 750], ["t/test_b.py", 1.5]]',
    ],
)
def test_files_as_people_save_them_are_told_by_content(project, saved):
    project.run("import", project.write("misnamed.xml", saved))
    assert project.samples() == {"t/test_a.py": [750], "t/test_b.py": [1.5]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN + "t/test_c.py,NaN\n", "bad:4: 'NaN' is not a time"),
        (CLEAN + "t/test_c.py,-3\n", "bad:4: '-3' is not a time"),
        (CLEAN + "t/test_c", "bad:4: the row is cut off"),
        ('{"a": 1,\n"b": NaN}', "bad:2: nan is not a time"),
        ('{"a": 1,\n"b": -1}', "bad:2: -1 is not a time"),
        ('{"a": 1,\n"b', "bad:2: is cut off"),
        (json.dumps([{"name": "a", "history": {"start_at": 0.5, "end_at": 10**400}}]), "is not a time (a)"),
        (json.dumps([{"name": "a", "history": {"duration": 2_000_000}}] * 2), "4000000.0 is not a time (a)"),
        ("[" * 100_000, "nests too deeply"),
        ('<testsuite>\n<testcase name="a" time="-1"/></testsuite>', "bad:2: '-1' is not a time"),
        ('<testsuite>\n<testcase name="a" time="1"/>\n<testca', "bad:3: is cut off"),
        ('<!DOCTYPE a [<!ENTITY x "y">]><testsuite name="&x;"/>', "entities"),
        ("<testsuite>" * 100, "nests deeper"),
        ("<html></html>", "not JUnit"),
        ("name,time\na,1\n", "`unit` and `seconds`"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_nothing_is_stored(project, text, said):
    assert said in project.error("import", project.write("good.csv", CLEAN), project.write("bad", text.encode()))
    assert not (project.root / "timing_data").exists()


def test_the_refusal_of_an_unknown_file_names_every_format(project):
    hint = (
        "Name a Buildkite job log, a manifest, a claims record, JUnit XML, pytest-reportlog's lines, vLLM's timings, "
        "a saved Buildkite build, CTRF, `go test -json` output, pytest-json-report's JSON, "
        ".test_durations, test-collector JSON, nested timing JSON, parallel_tests' runtime log, "
        "pytest's --durations table, CSV with `job` and `wall_seconds`, "
        "CSV of jobs as `NAME @QUEUE`, or CSV with `unit` and `seconds`."
    )
    assert hint in project.error("import", project.write("report", "nonsense"))


def test_a_file_over_the_limit_is_refused_unread(project):
    with project.write("huge.xml", "<testsuite>").open("r+b") as file:
        file.truncate(3 * 2**30)
    assert "larger than the limit" in project.error("import", "huge.xml")


@pytest.mark.parametrize(
    ("attributes", "unit"),
    [
        ('classname="tests.unit.test_a.TestB.TestC"', "tests/unit/test_a.py::TestB::TestC::t[1.5]"),
        ('classname="tests.test_a"', "tests/test_a.py::t[1.5]"),
        ('classname="tests.test_a.TestB" file="tests/base.py"', "tests/test_a.py::TestB::t[1.5]"),
        ('classname="TestB" file="tests\\test_a.py"', "tests/test_a.py::TestB::t[1.5]"),
        ('classname="org.acme.FooTest"', "org.acme.FooTest::t[1.5]"),
    ],
)
def test_junit_names_come_from_the_classname_where_the_file_does_not_help(project, attributes, unit):
    project.run(
        "import", project.write("r.xml", f'<testsuite><testcase {attributes} name="t[1.5]" time="2"/></testsuite>')
    )
    assert project.samples() == {unit: [2]}


def test_paths_from_another_directory_match_and_are_counted(project):
    project.pipeline("pytest lora/test_a.py", "pytest lora/test_b.py")
    durations = {"tests/lora/test_a.py::t": 60, "tests/lora/test_b.py::t": 30, "tests/other/test_a.py::t": 5}
    assert "3 units, 1.6m in all; 2 matched" in project.run("import", project.write("d", json.dumps(durations))).stdout
    assert [round(shard["test_s"], -1) for shard in project.plan("--shards", 2)["shards"]] == [60, 30]
