"""The audit step that an upload adds: where it stands, what it runs with, and when it fails a build."""

import json

import pytest
import yaml

from shardplan.cli.plugin import agent
from tests.cli.plugin.conftest import VENDORED
from tests.cli.plugin.test_uploads import dry_run, uploaded  # noqa: F401
from tests.harness import PIPELINE

TESTS = {"commands": ["pytest a", "pytest b"]}
OPTIONS = {"pipeline": "tests.yml", "shards": 2}
SECRET = "s3cret-value"


@pytest.fixture
def upload(project, uploaded):  # noqa: F811
    """Returns the pipeline that a planning step with these fields uploads, and its annotation."""

    def upload(*steps, top=None, planner=None, planners_top=None, **options):
        planner = {"plugins": [{VENDORED: OPTIONS | options}], **(planner or {})}
        project.write(PIPELINE, json.dumps({**(planners_top or {}), "steps": [planner]}))
        project.write("tests.yml", json.dumps({**(top or {}), "steps": steps or [{"key": "tests", **TESTS}]}))
        text, annotation = uploaded(**OPTIONS | options)
        return yaml.safe_load(text), annotation

    return upload


@pytest.mark.parametrize(
    "barrier",
    ["wait", "waiter", {"wait": None}, {"type": "wait"}, {"type": "waiter"}, {"type": "block"}, {"manual": "Go"}],
    ids=str,
)
def test_it_comes_before_a_barrier_and_never_waits_for_its_own_dependents(upload, barrier):
    deploy = {"command": "deploy", "depends_on": "b"}
    pipeline, _ = upload({"key": "a", **TESTS}, {"key": "b", "depends_on": "a", **TESTS}, barrier, deploy)
    _, second, first_audit, second_audit, wait, deploy = pipeline["steps"]
    assert (first_audit["depends_on"], second_audit["depends_on"], wait) == (["a"], ["b"], barrier)
    assert (second["depends_on"], deploy["depends_on"]) == (["a", first_audit["key"]], ["b", second_audit["key"]])


def test_it_has_the_planners_surroundings_and_not_the_tests(upload, agent_folder):
    pod = {"kubernetes": {"podSpec": {"hostNetwork": True}}}
    planner = {
        "image": "python:3.12",
        "secrets": ["API_TOKEN"],
        "agents": ["os=linux"],
        "env": {"SHARDPLAN_CACHE_DIR": "/cache/$$USER"},
        "checkout": {"ssh_secret": "KEY"},
        "plugins": [{"./login": {"mode": "oidc"}}, {VENDORED: OPTIONS}, pod],
    }
    planners_top = {"agents": {"queue": "cpu"}, "env": {"PIP_NO_INDEX": 1}, "checkout": {"submodules": True}}
    top = {"image": "cuda", "agents": {"gpu": "h100"}, "checkout": {"skip": True, "flags": {"clone": "-q"}}}
    top["env"] = {"BUILDKITE_SKIP_CHECKOUT": "true", "BUILDKITE_GIT_SPARSE_CHECKOUT_PATHS": "t"}
    own = {"command": "lint", "checkout": {"skip": False, "flags": {"fetch": "-v"}}}
    pipeline, _ = upload({"key": "tests", **TESTS}, own, top=top, planner=planner, planners_top=planners_top)
    tests, lint, audit = pipeline["steps"]
    assert pipeline.keys() == {"env", "steps"} and audit["env"].pop("SHARDPLAN_EXPECTED")
    assert [tests[name] for name in ("image", "agents", "checkout")] == ["cuda", top["agents"], top["checkout"]]
    assert lint["checkout"] == {"skip": False, "flags": {"clone": "-q", "fetch": "-v"}}
    assert (audit["image"], audit["secrets"]) == ("python:3.12", ["API_TOKEN"])
    assert audit["agents"] == {"queue": "cpu", "os": "linux"}
    assert audit["checkout"] == {"submodules": True, "ssh_secret": "KEY"}
    assert audit["plugins"] == [planner["plugins"][0], {VENDORED: {"mode": "audit", "pipeline": "tests.yml"}}, pod]
    assert dry_run(agent_folder, json.dumps(pipeline))["steps"][2]["env"] == {
        "BUILDKITE_SKIP_CHECKOUT": "false",
        "BUILDKITE_GIT_SPARSE_CHECKOUT_PATHS": "",
        "PIP_NO_INDEX": "1",
        "SHARDPLAN_CACHE_DIR": "/cache/$USER",
    }


def test_what_the_first_upload_filled_in_comes_from_the_job(upload, monkeypatch):
    monkeypatch.setenv("INDEX", "a$b")
    monkeypatch.setenv("BUILDKITE_AGENT_META_DATA_CPU_ARCH", "arm")
    monkeypatch.setenv("BUILDKITE_PLUGINS", json.dumps([{"login#v1": {"role": "c$d"}}, {"./renamed": OPTIONS}]))
    planner = {"env": {"INDEX": "$GONE"}, "agents": {"queue": "cpu", "cpu-arch": "$ARCH"}}
    audit = upload(planner=planner)[0]["steps"][1]
    assert (audit["env"]["INDEX"], audit["agents"]) == ("a$$b", {"queue": "cpu", "cpu-arch": "arm"})
    assert audit["plugins"][0] == {"login#v1": {"role": "c$$d"}} and list(audit["plugins"][1]) == ["./renamed"]
    assert upload(planner=planner, queue="other")[0]["steps"][1]["agents"] == {"queue": "other"}


def test_a_planning_step_that_is_in_no_file_is_asked_for(upload, monkeypatch):
    monkeypatch.setattr(agent, "this_step", lambda: json.dumps({"agents": ["os=linux"], "env": {"A": "$b"}}))
    audit = upload(planner={"plugins": []})[0]["steps"][1]
    assert (audit["agents"], audit["env"]["A"]) == ({"os": "linux", "queue": "default"}, "$$b")


def test_no_secret_is_copied(upload, monkeypatch):
    monkeypatch.setenv("BUILDKITE_REDACTED_VARS", "PIN,*_PASS")
    monkeypatch.setenv("BUILDKITE_SECRETS_CONFIG", json.dumps([{"key": "k", "environment_variable": "VAULT"}]))
    for name in ("PIN", "VAULT"):
        monkeypatch.setenv(name, f"{SECRET}-{name}")
    monkeypatch.setenv("FILLED", f"Bearer {SECRET}-PIN")
    env = {"A_TOKEN": SECRET, "DB_PASS": SECRET, "FILLED": "$X", "LATE": "${VAULT}", "URL": f"https://u:{SECRET}@h"}
    monkeypatch.setenv("HEADER", "Bearer s3cret-of-the-first-upload")
    env["HEADER"] = "Bearer $GONE_TOKEN"
    plugins = [{"login#v1": {"with": ["$PIN"]}}, {"vault#v1": {"env": {"API_TOKEN": "ci/path"}}}, {VENDORED: OPTIONS}]
    pipeline, annotation = upload(planner={"env": env | {"NAME": "$$VAULT"}, "plugins": plugins})
    audit = pipeline["steps"][1]
    assert audit["env"].keys() == {"NAME", "SHARDPLAN_EXPECTED"} and audit["secrets"] == {"VAULT": "k"}
    assert [next(iter(plugin)) for plugin in audit["plugins"]] == ["vault#v1", VENDORED]
    assert annotation.count("holds a secret") == 7 and "s3cret" not in str(pipeline) + annotation

    with monkeypatch.context() as job:
        job.setenv("BUILDKITE_PLUGINS", json.dumps([{"x/login-buildkite-plugin#v1": {"with": "s3cret"}}, plugins[2]]))
        assert "s3cret" not in str(upload(planner={"plugins": plugins}))

    pipeline, annotation = upload(planner={"plugins": [{f"https://u:{SECRET}@h/shardplan.git": OPTIONS}]})
    assert pipeline["steps"] == [{"key": "tests", **TESTS}] and "uploaded unchanged" in annotation


def test_steps_that_fail_softly_have_audits_that_do(upload):
    listed = [{"exit_status": 42}]
    steps = [{"key": key, "soft_fail": soft, **TESTS} for key, soft in {"a": True, "b": listed, "c": True}.items()]
    audits = upload(*steps, {"key": "d", **TESTS})[0]["steps"][4:]
    assert [(audit["depends_on"], audit.get("soft_fail")) for audit in audits] == [
        (["a", "c"], True),
        (["b"], listed),
        (["d"], None),
    ]


def test_the_agents_warnings_are_passed_on(project, new_build):
    project.write("tests.yml", json.dumps({"steps": [{"env": {"MY_TOKEN": SECRET}, **TESTS}]}))
    job = new_build().run({"plugins": [{VENDORED: OPTIONS}]})
    assert "secret environment variables" in job.text and "No meta-data" not in job.text
