from pathlib import Path

import pytest

from shardplan.commands import obstacles_of
from shardplan.config import load_settings
from shardplan.pipeline import read_pipelines
from tests.harness import PIPELINE, SETTINGS, ran

TWO = ("pytest a", "pytest b")


@pytest.mark.parametrize(
    ("commands", "fields", "reason"),
    [
        (
            ("./run.sh", *TWO),
            {},
            'pipeline.yml:5: `./run.sh` could be a test or set-up. In .buildkite/shardplan.yml, add "./run.sh" to steps.tests.tests',
        ),
        (("cd x && pytest c", *TWO), {}, "changes the shell's state"),
        (TWO, {"num_nodes": 2}, "multi-node"),
        (TWO, {"matrix": ["x", "y"], "parallelism": 2}, "matrix"),
        (("pytest c --part $$BUILDKITE_PARALLEL_JOB", *TWO), {"parallelism": 2}, "already shards"),
        (("bktec run", *TWO), {}, "already shards"),
        (("bktest run", *TWO), {}, "already shards"),
        (("./run_tests.sh", *TWO), {"parallelism": 2}, "may pick its own tests"),
        (TWO, {"env": {"BUILDKITE_PARALLEL_JOB": "0"}}, "pins"),
        (TWO, {"parallelism": "$N"}, "not a whole number"),
        (TWO, {"command": "pytest c"}, "both"),
        (("pytest a &&", "pytest b"), {}, "runs on into the next"),
        (("if true; then", "pytest b", "fi"), {}, "not whole shell"),
        (({"echo a": "b"}, *TWO), {}, "not text"),
        (('test "$$BUILDKITE_PARALLEL_JOB" != 0 || export A=1', *TWO), {"parallelism": 2}, "set-up behind a guard"),
        (("pytest c; pytest d", *TWO), {"mirror": {"amd": {"device": "mi300"}}}, "can hide a failure"),
        (TWO, {"mirror": {"amd": {"commands": ["../run.sh"]}}}, "its mirror amd-tests"),
        (TWO, {"automatic_shard": True}, "--take-over"),
        (TWO, {"mirror": {"amd": {"automatic_shard": True}}}, "--take-over"),
    ],
)
def test_refused_with_the_reason_and_left_alone(project, commands, fields, reason):
    before = project.pipeline(*commands, **fields).read_bytes()
    plan = project.plan("--shards", 2, "--write", "--step", "tests", status=1)
    assert plan["status"] == "refused"
    assert reason in plan["reason"]
    assert project.read().encode() == before


def test_a_script_that_reads_the_index_is_refused(project):
    project.write("tests/run.sh", "pytest --part $BUILDKITE_PARALLEL_JOB")
    project.pipeline("bash tests/run.sh", *TWO)
    assert "already shards" in project.plan("--shards", 2)["reason"]


@pytest.mark.parametrize(("setting", "runs"), [("tests", 1), ("setup", 2)])
def test_the_named_setting_resolves_a_doubt(project, setting, runs):
    project.write("run.sh", "#!/bin/sh\npytest script").chmod(0o755)
    project.pipeline("./run.sh", *TWO)
    project.write(SETTINGS, f"steps: {{tests: {{{setting}: [./run.sh]}}}}")
    project.run("balance", "--shards", 2, "--write")
    assert ran(project.build(project.step())) == ["a", "b"] + ["script"] * runs


def test_a_test_that_changes_state_for_later_tests_is_refused_even_when_declared(project):
    project.pipeline("export STATE=x && pytest c", *TWO)
    project.write(SETTINGS, "tests: ['export STATE*']")
    assert "changes the shell's state for the commands after it" in project.plan("--shards", 2)["reason"]


def test_a_sourced_test_that_a_guard_isolates_stays_isolated(project):
    project.write("t.sh", "export STATE=x; pytest c")
    project.write(SETTINGS, "tests: ['. ./t.sh']")
    guard = 'if [ "$$BUILDKITE_PARALLEL_JOB" = "{}" ]; then {}; fi'
    project.pipeline(
        guard.format(0, "( . ./t.sh )"), guard.format(0, "pytest a"), guard.format(1, "pytest b"), parallelism=2
    )
    project.run("balance", "--shards", 2, "--write")
    assert [job.ran for job in project.build(project.step())] == [["c x", "a"], ["b"]]


def test_a_comment_that_names_the_index_and_a_wrapper_with_no_program_are_read(project):
    project.pipeline("# $$BUILDKITE_PARALLEL_JOB", "ls | xargs python -m", *TWO)
    assert "could be a test or set-up" in project.plan("--shards", 2)["reason"]
    project.run("check")


def test_automatic_shard_by_default_is_planned_and_can_be_taken_over(project):
    project.write(".buildkite/ci_config.yaml", "automatic_shard_default: true")
    project.pipeline(*TWO, mirror={"amd": {"device": "mi300"}})
    plan = project.plan(PIPELINE, "--shards", 2)
    assert (len(plan["shards"]), "automatic_shard" in plan["reason"]) == (2, True)
    project.run("balance", "--shards", 2, "--write", "--take-over")
    assert project.step()["automatic_shard"] is project.step()["mirror"]["amd"]["automatic_shard"] is False


@pytest.mark.parametrize(
    ("commands", "said"),
    [
        (["pytest a || FAIL=1", "pytest b || FAIL=1", "exit $${FAIL:-0}"], "sets FAIL"),
        (["pytest a", "pytest --last-failed"], "depends on the run before it"),
        (["bash server.sh &", "pytest a"], "a server"),
        *(
            ([prepares, "pytest a"], "test or set-up")
            for prepares in ("python tests/generate_data.py", "npm run test:setup")
        ),
    ],
)
def test_commands_that_serve_other_commands_are_not_parted_from_them(project, commands, said):
    project.pipeline(*commands)
    project.write("server.sh", "pytest --serve")
    project.write(".buildkite/shardplan.yml", "tests: ['*FAIL=1']")
    assert said in project.plan("--shards", 2)["reason"]


def test_all_of_a_steps_obstacles_are_listed_and_the_first_is_its_refusal(project):
    project.pipeline("./run.sh", "pytest a > out.txt", "pytest b < out.txt", plugins=["acme/release#v1"])
    (step,) = read_pipelines([Path(PIPELINE)], load_settings()).steps
    role, plugin, file = (obstacle.why for obstacle in obstacles_of(step))
    assert "could be a test or set-up" in role and "may publish" in plugin and "uses out.txt" in file
    assert role in project.plan("--shards", 2)["reason"]


@pytest.mark.parametrize("name", ["pre-command", "post-command"])
def test_a_hook_that_is_no_text_is_refused_until_a_setting_vouches_for_it(project, name):
    project.write(f".buildkite/hooks/{name}", b"\x7fELF\0")
    project.pipeline(*TWO, env={"A": "1"})
    assert "could not be read" in project.plan("--shards", 2)["reason"]
    project.write(SETTINGS, f"setup: [.buildkite/hooks/{name}]")
    assert len(project.plan("--shards", 2)["shards"]) == 2
