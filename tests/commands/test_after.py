"""The follow-up step that `after` writes, and the steps that must wait for it."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.cli.plugin.buildkite import flattened
from tests.harness import PIPELINE, SETTINGS

DOCKER = {"docker#v5": {"image": "python", "propagate-environment": True}}
RELEASE = {"acme/release#v1": {"channel": "stable"}}
COMMANDS = ["export A=1", "pytest a", "cd sub", "pytest b", "./publish", "echo done"]
STEP = {"label": "Tests", "key": "tests", "commands": COMMANDS}


def write(project, *steps, after=("./publish",), name=PIPELINE):
    project.write(SETTINGS, json.dumps({"steps": {"tests": {"after": list(after)}}}))
    return project.write(name, yaml.safe_dump({"steps": json.loads(json.dumps(steps))}, sort_keys=False)).read_text()


def shard(project, count=2, status=0):
    return project.plan("--step", "tests", "--shards", count, "--write", status=status)


def steps_of(project):
    return yaml.safe_load(project.read())["steps"]


def findings(project):
    return [finding["code"] for finding in project.json("check", status=None)["findings"]]


def assert_stable_and_reversible(project, before):
    written = project.read()
    assert findings(project) == []
    shard(project)
    assert project.read() == written
    shard(project, 1)
    assert with_lists_of_dependencies(project.read()) == with_lists_of_dependencies(before)


def with_lists_of_dependencies(text):
    """A `depends_on` that was one key comes back as a list of that key."""
    return yaml.safe_load(text.replace("depends_on: tests\n", "depends_on: [tests]\n"))


def test_the_follow_up_has_the_steps_surroundings_and_set_up(project):
    shared = {
        "agents": {"queue": "gpu"},
        "env": {"B": "2"},
        "if": "build.tag != null",
        "retry": {"automatic": True},
        "secrets": ["TOKEN"],
        "artifact_paths": ["dist/*"],
    }
    own = {"depends_on": "image", "allow_dependency_failure": True, "notify": [{"slack": "#ci"}]}
    before = write(project, STEP | shared | own | {"plugins": [DOCKER, "test-collector#v1"]})
    shard(project)
    step, follow_up = steps_of(project)
    assert follow_up == shared | {
        "label": "Tests (after all shards)",
        "key": "tests-after",
        "depends_on": "tests",
        "plugins": [DOCKER],
        "commands": ["export A=1", "cd sub", 'echo "+++ shardplan after all shards"', "./publish", "echo done"],
    }
    assert "publish" not in str(step)
    assert_stable_and_reversible(project, before)
    assert project.read() == before


LENIENT = {"step": "tests", "allow_failure": True}
DEPENDENTS = {
    "string": ({"command": "deploy", "depends_on": "tests"}, ["tests", "tests-after"]),
    "list": ({"command": "deploy", "depends_on": ["tests", "lint"]}, ["tests", "lint", "tests-after"]),
    "allow_failure": ({"command": "report", "depends_on": [LENIENT]}, [LENIENT, LENIENT | {"step": "tests-after"}]),
    "block": ({"block": "Release", "depends_on": "tests"}, ["tests", "tests-after"]),
    "trigger": ({"trigger": "deploy", "depends_on": ["tests"]}, ["tests", "tests-after"]),
    "wait": ({"wait": None, "depends_on": ["tests"]}, ["tests", "tests-after"]),
    "plugin alone": ({"plugins": [RELEASE], "depends_on": ["tests"]}, ["tests", "tests-after"]),
    "group": ({"group": "Deploy", "depends_on": "tests", "steps": [{"command": "deploy"}]}, ["tests", "tests-after"]),
}


@pytest.mark.parametrize("kind", DEPENDENTS)
def test_whatever_waited_for_the_step_waits_for_the_follow_up(project, kind):
    dependent, waits_for = DEPENDENTS[kind]
    before = write(project, STEP, dependent)
    shard(project)
    assert steps_of(project)[2]["depends_on"] == waits_for
    assert_stable_and_reversible(project, before)


def test_the_follow_up_stays_in_the_steps_group_and_before_a_wait(project):
    later = {"group": "Later", "steps": [{"command": "deploy", "depends_on": "tests"}]}
    before = write(project, {"group": "Checks", "key": "checks", "steps": [STEP, "wait"]}, later)
    shard(project)
    checks, later = steps_of(project)
    assert (checks["steps"][1]["key"], checks["steps"][2]) == ("tests-after", "wait")
    assert later["steps"][0]["depends_on"] == ["tests", "tests-after"]
    assert_stable_and_reversible(project, before)


@pytest.mark.parametrize("kind", ["string", "allow_failure", "trigger", "block", "group"])
def test_a_dependent_in_another_file_must_be_edited_first(project, kind):
    dependent, waits_for = DEPENDENTS[kind]
    before = write(project, STEP)
    other = project.root / "deploy.yml"
    write(project, dependent, name=other)
    arguments = (PIPELINE, other.name, "--step", "tests", "--shards", 2, "--write")
    assert "add tests-after to `depends_on` at deploy.yml:2" in project.plan(*arguments, status=1)["reason"]
    assert project.read() == before
    write(project, dependent | {"depends_on": waits_for}, name=other)
    project.plan(*arguments)
    assert len(steps_of(project)) == 2


@pytest.mark.parametrize("dependent", ["string", "trigger"])
def test_the_follow_up_stays_while_another_file_waits_for_it(project, dependent):
    write(project, STEP)
    shard(project)
    write(project, DEPENDENTS[dependent][0] | {"depends_on": ["tests", "tests-after"]}, name="deploy.yml")
    plan = project.plan(PIPELINE, "deploy.yml", "--step", "tests", "--shards", 1, "--write", status=1)
    assert "remove tests-after from `depends_on` at deploy.yml:2" in plan["reason"]


@pytest.mark.parametrize(
    "other", [{"command": "true"}, {"block": "Go"}, {"group": "G", "steps": [{"command": "true"}]}]
)
def test_the_follow_ups_key_must_be_free(project, other):
    write(project, STEP, other | {"key": "tests-after"})
    assert "needs the key tests-after" in shard(project, status=1)["reason"]


@pytest.mark.parametrize(
    ("plugins", "staying", "moved"),
    [
        ([DOCKER, RELEASE], [DOCKER], RELEASE),
        ([RELEASE], None, RELEASE),
        (["acme/release#v1"], None, "acme/release#v1"),
        (DOCKER | RELEASE, [DOCKER], RELEASE),
        ([DOCKER | RELEASE], [DOCKER], RELEASE),
        ([{"artifacts#v1": {"upload": "dist/*"}}], None, {"artifacts#v1": {"upload": "dist/*"}}),
    ],
    ids=["list", "alone", "name", "mapping", "two in one item", "one that could serve each job"],
)
def test_a_publishing_plugin_moves_to_the_follow_up_and_back(project, plugins, staying, moved):
    step = {"label": "Tests", "key": "tests", "plugins": plugins, "commands": ["pytest a", "pytest b"]}
    write(project, step, after=["acme/release", "artifacts"])
    for _ in range(2):
        shard(project)
        step, follow_up = steps_of(project)
        assert step.get("plugins") == staying
        assert follow_up["plugins"] == [*(staying or []), moved]
    shard(project, 1)
    (step,) = steps_of(project)
    assert step["plugins"] == [*(staying or []), moved]


def test_a_publishing_plugin_is_refused_until_it_is_listed(project):
    write(project, STEP | {"plugins": [RELEASE]})
    assert 'add "acme/release" to steps.tests.after' in shard(project, status=1)["reason"]


@pytest.mark.parametrize("soft_fail", [True, [{"exit_status": 1}]])
def test_a_soft_failure_would_let_the_follow_up_publish(project, soft_fail):
    before = write(project, STEP | {"soft_fail": soft_fail})
    assert "`soft_fail`" in shard(project, status=1)["reason"]
    assert project.read() == before


def test_a_command_that_a_test_follows_cannot_wait(project):
    write(project, STEP | {"commands": ["pytest a", "./publish", "pytest b"]})
    assert "a test comes after it" in shard(project, status=1)["reason"]


@pytest.mark.parametrize(
    ("written", "edited", "finding"),
    [
        ("export A=1", "export A=2", "stale-follow-up"),
        ("queue: gpu", "queue: other", None),
        ("B: one", "B: two", "stale-follow-up"),
        ("image: python", "image: pypy", "stale-follow-up"),
        ("branches: main", "branches: release", "stale-follow-up"),
        ("- label: Tests (after", "  - ./publish\n- label: Tests (after", "after-on-every-shard"),
    ],
)
def test_check_finds_an_edit_that_the_follow_up_lacks_and_writing_mends_it(project, written, edited, finding):
    fields = {"agents": {"queue": "gpu"}, "env": {"B": "one"}, "branches": "main", "plugins": [DOCKER]}
    write(project, {"label": "Tests"} | fields | STEP)
    shard(project)
    project.write(PIPELINE, project.read().replace(written, edited, 1))
    assert findings(project) == ([finding] if finding else [])
    shard(project)
    assert findings(project) == []


def test_check_finds_a_dependent_that_was_added_later(project):
    write(project, STEP)
    shard(project)
    project.write(PIPELINE, project.read() + "- trigger: deploy\n  depends_on: tests\n")
    assert findings(project) == ["stale-follow-up"]
    shard(project)
    assert steps_of(project)[2]["depends_on"] == ["tests", "tests-after"]


def test_writing_twice_changes_nothing_though_the_step_gains_a_retry(project):
    write(project, STEP | {"timeout": 30})
    project.write(SETTINGS, "preflight: true\nsteps: {tests: {after: [./publish]}}")
    shard(project)
    written = project.read()
    shard(project)
    assert "retry" in written and project.read() == written and findings(project) == []


def test_a_step_with_no_key_gets_one(project):
    write(project, {"label": "Tests", "commands": COMMANDS})
    shard(project)
    step, follow_up = steps_of(project)
    assert follow_up["depends_on"] == step["key"] == "tests"


def test_the_result_passes_the_official_schema(project):
    dependents = [dependent for dependent, _ in DEPENDENTS.values()]
    write(project, STEP | {"plugins": [DOCKER, RELEASE]}, *dependents, after=["./publish", "acme/release"])
    shard(project)
    assert flattened(steps_of(project))[1]["key"] == "tests-after"
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.buildkite", PIPELINE]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
