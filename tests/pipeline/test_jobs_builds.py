"""Builds of named jobs: their logs and manifests, the API, and the real agent."""

import json
import shutil
import subprocess

import pytest

from tests.cli.plugin.conftest import VENDORED, agent_folder, new_build  # noqa: F401
from tests.cli.plugin.test_uploads import dry_run, uploaded  # noqa: F401
from tests.harness import PIPELINE, script_of, with_our_python
from tests.logs import EPOCH
from tests.pipeline.named_jobs import WRITE, codes, run_jobs, save, steps_of
from tests.rest_api import api_job


def log_of(script, output):
    """Made-up times: each line of output comes a minute after the last."""
    lines = [(0, line) for line in f"~~~ Running commands\n$ {script}".splitlines()]
    lines += enumerate([*output.splitlines(), ""], start=1)
    return "".join(f"\x1b_bk;t={int((EPOCH + 60 * at) * 1000)}\x07{line}\r\n" for at, line in lines).encode()


def finished(project, steps):
    """Each job's step, script and log."""
    for step, job in zip(steps, run_jobs(project, steps), strict=True):
        yield step, script_of(step), log_of(script_of(step), job.output)


def save_logs(project, steps):
    shutil.rmtree(project.root / "logs", ignore_errors=True)
    for at, (_, _, log) in enumerate(finished(project, steps)):
        project.write(f"logs/{at}.log", log)


def audit(project, *arguments):
    result = project.json("audit", *arguments, status=None)
    assert [step["key"] for step in result["steps"]] == ["tests"]
    return sorted({finding["code"] for finding in result["findings"]})


@pytest.fixture
def steps(project):
    project.pipeline("export STATE=s", "pytest a", "pytest b", "pytest c", "pytest a")
    project.run(*WRITE)
    return steps_of(project)


def test_logs_are_audited_and_imported_as_one_step(project, steps):
    save_logs(project, steps)
    assert audit(project, "logs") == []
    project.run("import", "logs/0.log", "logs/1.log", "--build", 1)
    assert all(len(seconds) == 1 for seconds in project.samples().values()) and len(project.samples()) == 3
    save_logs(project, steps[:1])
    assert audit(project, "logs") == ["missing-shard"]
    save_logs(project, [*steps, steps[1]])
    assert "doubled-shard" in audit(project, "logs")


def test_a_table_that_names_the_jobs_is_the_steps_history(project, steps):
    project.run("import", project.timings({"pytest b": 5}, step=steps[1]["key"]))
    assert len(project.samples()["pytest b"]) == 12


def test_the_audit_follows_hand_edits(project, steps):
    other = next(text for text in steps[1]["commands"] if "pytest" in text and not text.endswith(" a"))
    steps[0]["commands"] += ["pytest added", other + "-copied-and-edited"]
    save(project, steps)
    save_logs(project, steps)
    assert audit(project, "logs") == [] == codes(project)
    steps[0]["commands"].append(other)
    save_logs(project, steps)
    assert audit(project, "logs") == ["doubled-test"]


def test_the_api_gives_one_step_with_no_pipeline_at_hand(project, steps, api):
    jobs = []
    for step, script, log in finished(project, steps):
        jobs.append((api_job(step["key"], script, 400, step_key=step["key"]), log))
    api.add_build(1, *jobs)
    api.add_build(2, jobs[0])
    pipeline = project.read()
    (project.root / PIPELINE).unlink()
    assert audit(project, "--build", 1, *api.options) == []
    assert audit(project, "--build", 2, *api.options) == ["missing-shard"]
    project.run("fetch", "--step", "tests", *api.options)
    project.write(PIPELINE, pipeline.encode())
    assert all(project.samples().values()) and project.plan("--shards", 2)["key"] == "tests"


@pytest.mark.parametrize("options", [(), ("--inline",)], ids=["checked in", "inline"])
def test_a_cut_command_runs_each_test_once(suite, options):
    project = suite.project
    for name in "ab":
        suite.add(name, "one")
    project.write("t/conftest.py", "import os\nassert 'BUILDKITE_PARALLEL_JOB' not in os.environ\n")
    tests = ["t/test_a.py::test_one", "t/test_b.py::test_one"]
    suite.plan(dict.fromkeys(tests, 60), "--shards", 2, "--style", "jobs", *options)
    steps = steps_of(project)
    assert [step["label"] for step in steps] == ["Tests [1/2] test_a", "Tests [2/2] test_b"] and codes(project) == []
    jobs = [suite.run(script_of(step), BUILDKITE_STEP_KEY=step["key"], **step.get("env", {})) for step in steps]
    assert [job.ran for job in jobs] == [tests[:1], tests[1:]]
    assert audit(project) == []
    for at, text in enumerate(steps[1]["commands"]):
        if "JOB=1" in text or "pytest" in text:
            edited = steps[1]["commands"].copy()
            edited[at] = text.replace("JOB=1", "JOB=0").replace("pytest t", "pytest t -x")
            save(project, [steps[0], steps[1] | {"commands": edited}])
            assert "jobs-differ" in codes(project)


def test_max_jobs_counts_them_and_dependents_wait_for_the_audit(project, uploaded):  # noqa: F811
    tests = {"key": "tests", "commands": [f"pytest {name}" for name in "abcd"]}
    save(project, [tests, {"command": "echo deploy", "depends_on": "tests"}])
    project.write("out.yml", uploaded(shards=4, style="jobs", **{"max-jobs": 5})[0].encode())
    *jobs, deploy, auditor = steps_of(project, "out.yml")
    assert auditor["depends_on"] == [job["key"] for job in jobs] and len(jobs) == 3
    assert deploy["depends_on"] == [*auditor["depends_on"], auditor["key"]]


def test_the_schema_and_the_agent_take_them_at_the_top_and_in_a_group(project, agent_folder):  # noqa: F811
    tests = {"label": "Tests", "commands": ["pytest a", "pytest b"]}
    group = {"group": "G", "steps": [tests | {"key": "inner", "matrix": ["x", "y"]}]}
    waiting = {"block": "Go", "depends_on": ["top", {"step": "inner", "allow_failure": True}]}
    save(project, [tests | {"key": "top"}, group, waiting])
    project.run(*WRITE)
    first, second, group, waiting = dry_run(agent_folder, project.read())["steps"]
    assert [job.ran for job in run_jobs(project, [first, second, *group["steps"]])] == [["a"], ["b"], ["a"], ["b"]]
    schema = ["check-jsonschema", "--builtin-schema", "vendor.buildkite", PIPELINE]
    done = subprocess.run(schema, env=with_our_python(), capture_output=True, text=True)
    assert done.returncode == 0 and len(waiting["depends_on"]) == 4, done.stdout


def test_a_whole_build_on_the_real_agent(suite, new_build, api, tmp_path, monkeypatch):  # noqa: F811
    project = suite.project
    for name in "ab":
        suite.add(name, "one")
    project.write("u/test_c.py", "def test_one(): pass\n")
    seconds = {"t/test_a.py::test_one": 600, "t/test_b.py::test_one": 500, "u/test_c.py::test_one": 50}
    project.write("made-up.json", json.dumps(seconds))
    project.pipeline("pytest t", "python -m pytest u && true")
    monkeypatch.setenv("RAN", str(tmp_path / "ran.log"))
    build = new_build(api)
    options = {"pipeline": PIPELINE, "timings": "made-up.json", "budget": "15m", "style": "jobs", "api-url": api.url}
    planner = build.run({"plugins": [{VENDORED: options}]})
    assert planner.status == 0, planner.text
    *jobs, auditor = build.steps
    assert [build.run(step).status for step in jobs] == [0, 0]
    assert sorted(map(json.loads, (tmp_path / "ran.log").read_text().splitlines())) == sorted(seconds)
    audited = build.run(auditor)
    assert audited.status == 0 and "3 tests ran exactly once" in audited.text, audited.text
