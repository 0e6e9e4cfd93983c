import json

import pytest

from shardplan.history import HistoryFolder
from tests.harness import SAMPLES
from tests.logs import echo, log_of, session
from tests.rest_api import api_job

COMMIT = "1acd67a795ebccdf9b9db7697ae9082058301657"
DAY = "2026-05-28"  # Of the logs' and the API's made-up clock.
COMMAND = "pytest -v t/test_a.py"
RUN = [(20, echo(COMMAND)), *session(24, ("t/test_a.py::t", 60))]


def stored(project):
    return [(job.commit, job.date) for job in HistoryFolder(project.root / "timing_data").jobs()]


def imported(project, text):
    project.run("import", project.write("input", text), "--step", "tests")
    return stored(project)


@pytest.mark.parametrize(
    "table",
    [
        "build,unit,seconds,commit,date\n1,t/test_a.py,5,{},{}\n",
        "build,unit,seconds,commit,date\n1,Tests @gpu,5,{},{}\n",
        "build,job,wall_seconds,commit,date\n1,Tests,5,{},{}\n",
    ],
)
def test_every_kind_of_table_has_the_columns(project, table):
    assert imported(project, table.format(COMMIT.upper(), "2026-03-09T23:30:00-05:00")) == [(COMMIT, "2026-03-10")]


def test_cells_that_cannot_be_read_cost_no_time_and_give_one_warning_a_column(project):
    rows = "build,unit,seconds,commit,date\n1,a.py,5,main,3/9/26\n2,a.py,6,$(x),2026-02-30\n"
    warnings = project.run("import", project.write("t.csv", rows)).stderr
    assert stored(project) == [("", ""), ("", "")]
    assert warnings.count("is left out") == 2 and "t.csv:2: the date '3/9/26'" in warnings


@pytest.mark.parametrize(
    ("timestamp", "day"),
    [
        ("2020-08-31T09:23:44.734943", "2020-08-31"),
        ("2021-03-07T10:36:56 UTC", "2021-03-07"),
        ("0001-01-01T00:00:00Z", ""),
    ],
)
def test_junit_gives_its_day(project, timestamp, day):
    report = f'<testsuite timestamp="{timestamp}"><testcase classname="t.test_a" name="t" time="1"/></testsuite>'
    assert imported(project, report) == [("", day)]


def test_go_events_give_their_day(project):
    event = {"Time": "2026-03-09T10:00:00.123456789+01:00", "Action": "pass", "Package": "p", "Elapsed": 2}
    assert imported(project, json.dumps(event) + "\n") == [("", "2026-03-09")]


def test_a_log_gives_the_commit_of_its_checkout_and_no_other(project):
    log = log_of(
        (0, "~~~ Preparing plugins\nHEAD is now at aaaaaaa A plugin"),
        (5, "~~~ Preparing working directory\nHEAD is now at 1acd67a Fix it\nHEAD is now at bbbbbbb A submodule"),
        *RUN,
        (90, "HEAD is now at ccccccc A test's own clone"),
    )
    assert imported(project, log) == [("1acd67a", DAY)]


def test_a_manifest_gives_both(project):
    manifest = json.loads(next((SAMPLES / "format-2/steps/shardplan-manifests").iterdir()).read_text())
    assert imported(project, json.dumps(manifest | {"commit": COMMIT, "began": 1_780_000_000})) == [(COMMIT, DAY)]


def test_a_saved_build_gives_both(project):
    build = {"number": 1, "commit": COMMIT, "jobs": [api_job("j", COMMAND, 90)]}
    assert imported(project, json.dumps(build)) == [(COMMIT, DAY)]


def test_a_later_fetch_adds_the_commit_with_no_download(project, api):
    api.add_build(1, (api_job("j", COMMAND, 90), log_of(*RUN)), commit="HEAD")
    project.run("fetch", *api.options)
    assert stored(project) == [("", DAY)]
    api.builds[0]["commit"] = COMMIT
    project.run("fetch", *api.options)
    assert stored(project) == [(COMMIT, DAY)] and len(api.asked("/log")) == 1
    assert project.samples()["t/test_a.py::t"] == [60]


def test_real_logs_and_builds(project, shared_data):
    project.run("import", shared_data / "logs/vllm_elastic_ep_failed.log", "--step", "a")
    assert stored(project) == [("f596e760c", "2026-05-07")]
    project.run("import", shared_data / "api/vllm_build_65099.json")
    assert stored(project).count((COMMIT, "2026-05-08")) == 235
