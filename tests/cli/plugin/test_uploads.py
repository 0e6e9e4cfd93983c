"""What we emit, through the real agent's `pipeline upload --dry-run`."""

import json
import subprocess

import pytest

from shardplan.cli.plugin import agent
from tests.cli.plugin.buildkite import flattened
from tests.harness import PIPELINE, SETTINGS, ran, with_our_python

TESTS = ["pytest a", "pytest b && pytest c", "pytest $${NAME:-d} # last"]
SHAPES = {
    "list": f"steps:\n- commands: {json.dumps(['export STATE=s', *TESTS])}\n",
    "script": "steps:\n- command: |\n" + "".join(f"    {line}\n" for line in ["export STATE=s", *TESTS]),
    "group, anchor, CRLF, BOM": f"\ufeffx: &x {{timeout_in_minutes: 9}}\r\nsteps:\r\n- group: G\r\n  steps:\r\n  - <<: *x\r\n    commands: {json.dumps(['export STATE=s', *TESTS])}\r\n",
}


def dry_run(agent_folder, text, *options):
    command = [agent_folder / "buildkite-agent", "pipeline", "upload", "--dry-run", *options]
    done = subprocess.run(
        command, input=text.encode(), env=with_our_python(BUILDKITE_AGENT_ACCESS_TOKEN="unused"), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.fixture
def uploaded(project, monkeypatch):
    """Runs `mode: upload`, and returns what it gave the agent's upload and annotate commands."""

    def upload(status=0, **options):
        calls = {}
        monkeypatch.setattr(agent, "_call", lambda *arguments, stdin="": calls.update({arguments[0]: stdin}) or "")
        monkeypatch.setenv("BUILDKITE_PLUGIN_CONFIGURATION", json.dumps({"pipeline": PIPELINE, **options}))
        result = project.run("plugin", status=status)
        return calls.get("pipeline"), calls.get("annotate", result.stderr)

    return upload


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("way", ["write", "no interpolation", "plugin", "preflight"])
def test_each_kind_of_pipeline_is_accepted_and_runs_as_interpolated(project, agent_folder, uploaded, shape, way):
    options = ["--no-interpolation"] * (way == "no interpolation")
    project.write(PIPELINE, SHAPES[shape].replace("$$", "$" if options else "$$").encode())
    if way == "preflight":
        project.write(SETTINGS, "preflight: true")
        project.write("bin/shardplan", "#!/bin/sh\n").chmod(0o755)
    if way != "plugin":
        project.run("balance", "--shards", 3, "--write", *options)
    step = flattened(
        dry_run(agent_folder, uploaded(shards=3)[0] if way == "plugin" else project.read(), *options)["steps"]
    )[0]
    assert ran(project.job(step["command"], index, 3) for index in range(step["parallelism"])) == [
        "a s",
        "b s",
        "c s",
        "d s",
    ]
    assert project.job(step["command"], 3, 3).status == 78


def test_other_steps_mean_to_the_agent_what_they_meant(project, agent_folder, uploaded):
    others = "- {command: 'echo $$A', env: {A: 3.10, B: on, C: '1', D: 0755, E: 2020-01-01}, soft_fail: true}\n- wait: ~\n- block: Go\n"
    project.write(PIPELINE, f"steps:\n{others}- {{commands: [pytest a, pytest b], if: build.tag == null}}\n")
    before, after = (dry_run(agent_folder, text)["steps"] for text in (project.read(), uploaded(shards=2)[0]))
    assert after[:3] == before[:3] and after[4]["if"] == "build.tag == null"


def test_the_upload_quota_is_kept(project, uploaded):
    project.pipeline(*(f"pytest {name}" for name in "abcdef"))
    text, annotation = uploaded(shards=6, **{"max-jobs": 4})
    assert "parallelism: 3" in text and "within 4 jobs" in annotation


def test_a_step_that_cannot_be_depended_on_is_left_whole(project, uploaded):
    project.write(PIPELINE, "steps: [{label: Prüfung, commands: [pytest a, pytest b]}]")
    text, annotation = uploaded(shards=2)
    assert text == project.read() and "no valid key" in annotation


def test_a_step_over_budget_gets_its_best_plan(project, uploaded):
    project.pipeline("pytest a", "pytest b")
    text, annotation = uploaded(budget="5m", timings=str(project.timings({"pytest a": 9, "pytest b": 9})))
    assert "parallelism: 2" in text and "over the 5m budget" in annotation


def test_a_broken_history_or_planner_loses_no_step(project, uploaded, monkeypatch):
    project.pipeline("pytest a", "pytest b")
    project.write("broken.csv", "unit,seconds\na,NaN\n")
    text, annotation = uploaded(budget="5m", timings="broken.csv")
    assert text == project.read() and "broken.csv:2" in annotation
    monkeypatch.setattr("shardplan.plan.planner.Planner.plan_all", lambda _: 1 / 0)
    text, annotation = uploaded(shards=2)
    assert text == project.read() and "planning failed" in annotation


@pytest.mark.parametrize(
    ("fields", "options", "said"),
    [
        ({}, {"budget": 20}, "budget: 20 is not"),
        ({}, {}, "no budget"),
        ({}, {"budget": "5m", "step": "test"}, "no step 'test'"),
        ({}, {"budget": "5m", "mode": "uplod"}, "mode: Input should be"),
        ({"device": "h100"}, {"budget": "5m"}, "balance --write"),
        ({"plugins": [{"shardplan#v1": {"pipeline": PIPELINE}}]}, {"budget": "5m"}, "would upload itself"),
    ],
)
def test_a_wrong_setting_fails_the_step(project, uploaded, fields, options, said):
    project.pipeline("pytest a", **fields)
    text, message = uploaded(status=2, **options)
    assert text is None and said in message
