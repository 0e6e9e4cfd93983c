"""The follow-up job on the real agent: what waits for it, and the coverage threshold that it holds."""

import subprocess
from subprocess import PIPE

import pytest

from tests.cli.plugin.test_uploads import dry_run, uploaded  # noqa: F401
from tests.harness import PIPELINE, SETTINGS, with_our_python

STEPS = """
    steps:
      - key: tests
        commands: [export A=$$HOME, pytest a, pytest b, ./publish $$A]
      - {key: deploy, trigger: deploy, depends_on: tests}
      - {key: report, command: report, depends_on: [{step: tests, allow_failure: true}]}
      - {key: later, group: Later, depends_on: tests, steps: [{command: later}]}
    """


@pytest.fixture
def publishing(project):
    project.write(PIPELINE, STEPS)
    project.write(SETTINGS, "steps: {tests: {after: ['./publish *']}}")
    return project


def test_the_agent_takes_the_follow_up_and_leaves_its_variables_to_the_job(publishing, agent_folder):
    publishing.run("balance", "--step", "tests", "--shards", 2, "--write")
    follow_up = dry_run(agent_folder, publishing.read())["steps"][1]
    assert follow_up["command"] == 'export A=$HOME\necho "+++ shardplan after all shards"\n./publish $A'


def test_the_follow_up_and_the_dependents_wait_for_the_audit(publishing, agent_folder, uploaded):  # noqa: F811
    steps = dry_run(agent_folder, uploaded(shards=2, step="tests")[0])["steps"]
    _, follow_up, deploy, report, later, audit = steps
    assert audit["depends_on"] == ["tests"]
    assert follow_up["depends_on"] == ["tests", audit["key"]]
    all_three = ["tests", "tests-after", audit["key"]]
    assert deploy["depends_on"] == later["depends_on"] == all_three
    assert report["depends_on"] == [{"step": key, "allow_failure": True} for key in all_three]


# Each test file covers 4 of the 6 statements, or 67%. Together they cover 83%.
MEASURED = "def a():\n    return 1\ndef b():\n    return 2\ndef c():\n    return 3\n"
WAYS = {
    "a flag": (["python -m pytest t --cov=lib --cov-fail-under={}"], ""),
    "configuration": (["python -m pytest t --cov=lib"], "[report]\nfail_under = {}"),
    "coverage report": (["coverage run --source=lib -m pytest t", "coverage report --fail-under={}"], ""),
}


def with_threshold(project, way, threshold):
    commands, configuration = WAYS[way]
    project.write("lib/__init__.py", MEASURED)
    for name in "ab":
        project.write(f"t/test_{name}.py", f"import lib\ndef test_it():\n    assert lib.{name}()\n")
    project.write(".coveragerc", configuration.format(threshold))
    project.pipeline(*(command.format(threshold) for command in commands))
    return project.timings({"t/test_a.py": 10, "t/test_b.py": 10})


@pytest.mark.parametrize("way", WAYS)
def test_a_coverage_threshold_passes_and_fails_as_it_does_unsharded(project, new_build, agent_folder, way):
    timings = with_threshold(project, way, "$$LEAST" if way != "configuration" else "${LEAST}")
    (whole,) = dry_run(agent_folder, project.read())["steps"]
    project.run("balance", "--shards", 2, "--write", "--timings", timings)
    step, follow_up = dry_run(agent_folder, project.read())["steps"]
    build = new_build()
    assert [job.status for job in build.run_shards(step, LEAST=90)] == [0, 0]
    for least, passes in ((80, True), (90, False)):
        unsharded = subprocess.run(["bash", "-ec", whole["command"]], env=with_our_python(LEAST=least), stdout=PIPE)
        job = build.run(follow_up, LEAST=least)
        assert (unsharded.returncode == 0) is (job.status == 0) is passes, job.text
        assert b"83%" in unsharded.stdout and "83%" in job.text


def test_the_threshold_is_held_against_all_named_jobs(project, new_build, agent_folder):
    timings = with_threshold(project, "a flag", "$$LEAST")
    project.run("balance", "--shards", 2, "--style", "jobs", "--write", "--timings", timings)
    first, second, follow_up = dry_run(agent_folder, project.read())["steps"]
    build = new_build()
    assert [build.run(job, LEAST=90).status for job in (first, second)] == [0, 0]
    for least, status in ((80, 0), (90, 1)):
        job = build.run(follow_up, LEAST=least)
        assert job.status == status and "83%" in job.text, job.text


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [
        ({"soft_fail": True}, "to a step of your own that depends on this one"),
        ({"plugins": [{"docker#v5": {"propagate-environment": True}}]}, "`mount-buildkite-agent: true`"),
        ({"device": "h100"}, "to a step of your own that depends on this one"),
    ],
)
def test_where_coverage_cannot_be_combined_the_step_stays_whole_and_says_how(project, fields, remedy):
    timings = with_threshold(project, "a flag", 80)
    before = project.pipeline("pytest t --cov=lib --cov-fail-under=80", **fields).read_text()
    plan = project.plan("--shards", 2, "--write", "--timings", timings, status=None)
    assert remedy in plan["reason"]
    assert project.read() == before
