"""What Buildkite accepts beyond its usual spellings."""

import json

import pytest

from tests.harness import PIPELINE, SETTINGS, ran

TESTS = "commands: [pytest a, pytest b]"


def test_repeated_merges_load_and_the_step_is_sharded(project):
    top = "a: &a {timeout_in_minutes: 9}\nb: &b {timeout_in_minutes: 7, agents: {queue: gpu}}\n"
    project.write(PIPELINE, f"{top}steps:\n- <<: *a\n  <<: *b\n  {TESTS}\n")
    assert project.plan("--shards", 2, "--write")["timeout_minutes"] == 9
    assert project.read().count("<<:") == 2 and ran(project.build(project.step())) == ["a", "b"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ("commands: [pytest c]", "gives `commands` twice"),
        ("env: {A: 1}\n  env: {B: 2}", "gives `env` twice"),
        ("<<: {label: x, label: y}", "gives `label` twice"),
        ("timeout: 5\n  timeout_in_minutes: 6", "both `timeout` and `timeout_in_minutes`"),
        ("command: pytest c", "both `command` and `commands`"),
    ],
)
def test_an_ambiguous_step_loads_and_only_its_neighbour_is_rewritten(project, fields, said):
    ambiguous = f"steps:\n- {fields}\n  {TESTS}\n"
    project.write(PIPELINE, f"{ambiguous}- {TESTS}\n")
    first, second = project.json("balance", "--shards", 2, "--write")["steps"]
    assert first["status"] == "refused" and said in first["reason"] and len(second["shards"]) == 2
    assert project.read().startswith(ambiguous) and project.read().count("parallelism: 2") == 1
    project.run("check")


def test_the_timeout_is_written_under_the_alias_that_the_step_uses(project):
    project.pipeline("pytest a", "pytest b", timeout=60)
    project.timings({"pytest a": 10, "pytest b": 10})
    project.run("balance", "--shards", 2, "--timings", "timings.csv", "--write")
    assert project.step()["timeout"] == 20 and "timeout_in_minutes" not in project.step()


def test_a_shards_report_is_added_under_the_artifacts_alias(project, suite):
    suite.add("a", "one")
    suite.add("b", "one")
    project.pipeline("pytest t --junitxml=out.xml", artifacts="out.xml")
    project.run("balance", "--shards", 2, "--write")
    assert project.step()["artifacts"] == ["out.xml", "out-shard*.xml"] and "artifact_paths" not in project.step()


def test_agent_query_rules_name_the_queue(project):
    project.pipeline("pytest a", agent_query_rules=["queue=fast"])
    slow = project.timings({"pytest a": 50}, queue="slow", name="slow.csv")
    fast = project.timings({"pytest a": 5}, queue="fast", name="fast.csv")
    plan = project.plan("--budget", "20m", "--timings", slow, "--timings", fast)
    assert plan["shards"][0]["test_s"] == pytest.approx(300, rel=0.02)


@pytest.mark.parametrize("other", [{"group": "G", "steps": []}, {"block": "B"}, {"trigger": "t"}])
@pytest.mark.parametrize("name", ["key", "id", "identifier"])
def test_a_derived_key_never_collides_with_another_kind_of_steps(project, other, name):
    project.write(PIPELINE, json.dumps({"steps": [{"label": "Unit", "command": "pytest a"}, {name: "unit", **other}]}))
    assert project.plan("--shards", 2)["key"] == "unit-2"


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("pytest a", {"agents": {"os": "windows"}}),
        ("pytest a", {"agents": ["queue=win-2022"]}),
        ("pytest a", {"agent_query_rules": ["queue=Windows"]}),
        ("pytest a", {"env": {"BUILDKITE_SHELL": "pwsh -Command"}}),
        ("pytest a", {"plugins": [{"docker#v5": {"image": "python:3.12-windowsservercore"}}]}),
        ("pytest a", {"plugins": [{"kubernetes": {"podSpec": {"nodeSelector": {"kubernetes.io/os": "windows"}}}}]}),
        (r".\ci\setup.ps1", {}),
        ("call ci/setup.bat", {}),
        ("powershell -File setup.ps1", {}),
        ("pytest %TEST_DIR%", {}),
    ],
)
def test_a_windows_step_gets_no_guards(project, command, fields):
    before = project.pipeline(command, "pytest b", **fields).read_text()
    assert "runs on Windows" in project.plan("--shards", 2, "--write")["reason"] and project.read() == before


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("pytest a", {"agents": {"queue": "darwin", "windows": False}}),
        ("pytest a", {"agents": {"queue": "non-windows", "os": "!windows"}}),
        ("pytest a", {"label": "Netstack on Windows"}),
        ("pytest a", {"agents": {"os": "windows"}, "env": {"BUILDKITE_SHELL": "bash -e -c"}}),
        ("pytest --cov=app.cmd --pyargs app.cmd", {}),
        ("pytest tests/test_windows.py -k powershell", {}),
        ("pytest --script tests/hello.bat", {}),
        ("pytest --junitxml=$$(date +%Y%m%d%H%M).xml", {}),
        ("pytest -k %SLOW%", {"agents": {"os": "linux"}}),
    ],
)
def test_a_posix_step_is_not_taken_for_one(project, command, fields):
    project.pipeline(command, "pytest b", **fields)
    assert len(project.plan("--shards", 2)["shards"]) == 2


SKIP, SPARSE = {"checkout": {"skip": True}}, {"checkout": {"sparse": {"paths": ["t"]}}}


@pytest.mark.parametrize(
    ("top", "fields", "is_full"),
    [
        ({}, SKIP, False),
        ({}, SPARSE, False),
        (SKIP, {"checkout": {"depth": 1}}, False),
        (SPARSE, {"checkout": {"skip": False}}, False),
        ({}, {"checkout": {"skip": "$SKIP"}}, False),
        ({"env": {"BUILDKITE_SKIP_CHECKOUT": True}}, {}, False),
        ({}, {"env": {"BUILDKITE_GIT_SPARSE_CHECKOUT_PATHS": "t"}}, False),
        ({}, {"env": {"BUILDKITE_REPO": ""}}, False),
        ({}, {"plugins": [{"sparse-checkout#v1": {"paths": ["t"]}}]}, False),
        (SKIP, {"checkout": {"skip": "false"}}, True),
        ({"env": {"BUILDKITE_SKIP_CHECKOUT": True}}, {"checkout": {"skip": False}}, True),
        ({"checkout": {"depth": 1}}, {}, True),
    ],
)
def test_a_checked_in_plan_needs_a_full_checkout(project, suite, top, fields, is_full):
    suite.add("a", "one")
    suite.add("b", "one")
    project.write(SETTINGS, "steps: {tests: {setup: [sparse-checkout]}}")
    project.pipeline("pytest t")
    project.run("balance", "--shards", 2, "--write")
    project.write(PIPELINE, json.dumps(top | {"steps": [project.step() | fields]}))
    findings = project.json("check", status=None)["findings"]
    reason = project.plan("--shards", 2, "--write", status=None)["reason"]
    if is_full:
        assert not findings and not reason
        return
    assert "no full checkout" in findings[0]["message"] and "pass --inline" in reason
    project.run("balance", "--shards", 2, "--write", "--inline")
    assert "shardplans/" not in project.read()
    project.run("check")


@pytest.mark.parametrize("between", [{"type": "wait"}, {"type": "manual"}, {"type": "input"}, "input"], ids=str)
def test_named_jobs_may_not_be_parted_by_a_step_of_any_spelling(project, between):
    project.pipeline("pytest a", "pytest b")
    project.run("balance", "--shards", 2, "--style", "jobs", "--write")
    project.write(PIPELINE, json.dumps({"steps": [project.step(0), between, project.step(1)]}))
    assert [finding["code"] for finding in project.json("check", status=1)["findings"]] == ["jobs-differ"]
