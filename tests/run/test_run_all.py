import subprocess
from pathlib import Path

import pytest
import yaml

from tests.harness import PIPELINE, SETTINGS
from tests.programs import require
from tests.run.machine import is_running

MEET = ("touch a; await b", "touch b; await a")


@pytest.mark.parametrize("style", ["guards", "jobs"])
def test_shards_run_side_by_side_and_are_audited(machine, style):
    machine.step(*MEET, options=["--style", style])
    result = machine.json()
    assert [(shard["state"], shard["devices"]) for shard in result["shards"]] == [("passed", [])] * 2
    assert result["audit"]["steps"][0]["proved"] == ["commands"] and result["follow_up"] is None
    assert machine.project.json("audit", result["logs"])["steps"][0]["commands"] == 2


@pytest.mark.parametrize("device", ["h100", "mi300_1"])
def test_a_vllm_step_runs_as_planned_without_being_written(machine, device):
    project = machine.project
    project.write("tests/test_a.py", "def test_a(): pass")
    project.write("tests/test_b.py", "def test_b(): assert 1 == 2")
    step = {"label": "T", "key": "tests", "device": device, "commands": ["export A='b c'", "pytest -v test_a.py", "pytest -v test_b.py"]}  # fmt: skip
    written = project.write(".buildkite/test_areas/t.yaml", yaml.safe_dump({"group": "T", "steps": [step]}))
    before = written.read_text()
    result = machine.run("--shards", 2, status=1)
    assert "2 commands ran exactly once, on 2 shards" in result.stdout and "FAILED: shard 1 failed." in result.stdout
    assert "shard 1: runs pytest -v test_b.py" in result.stderr and "assert 1 == 2" in result.stderr
    assert "shard 0: runs pytest -v test_b.py" not in result.stderr and "+++" not in result.stderr
    assert written.read_text() == before


@pytest.mark.parametrize("style", ["guards", "jobs"])
def test_a_mirror_that_inherits_quiet_commands_is_audited(machine, style):
    project = machine.project
    project.write(machine.root / "bin/pytest", "#!/bin/sh\nsleep 0.3\n").chmod(0o755)
    commands = ["pytest -q a.py", "pytest -q b.py", "pytest -q c.py"]
    step = {
        "label": "T",
        "key": "t",
        "working_dir": ".",
        "commands": commands,
        "mirror": {"amd": {"device": "mi300_1"}},
    }
    project.write(PIPELINE, yaml.safe_dump({"group": "T", "steps": [step]}))
    result = project.json("run", "--step", "amd-t", "--all", "--shards", 2, "--style", style)
    assert result["audit"]["steps"][0]["commands"] == 3


def test_a_cut_command_is_audited_by_this_runs_manifests_alone(machine, suite, monkeypatch):
    _, tests = suite.even()
    machine.project.write("shardplan-manifests/stale.json", '{"shardplan_manifest": 2}')
    monkeypatch.setenv("RAN", "ran.log")
    monkeypatch.setenv("BUILDKITE_STEP_KEY", "outer")
    monkeypatch.setenv("BUILDKITE_BUILD_NUMBER", "41")
    result = machine.json()
    (step,) = result["audit"]["steps"]
    assert (step["key"], step["build"], step["tests"], step["proved"]) == ("tests", None, len(tests), ["tests"])
    assert len(machine.project.read("ran.log").splitlines()) == len(tests)
    assert len(list(Path("shardplan-manifests").iterdir())) == 1


def test_a_finding_fails_a_run_whose_shards_all_passed(machine):
    machine.step("", "")
    machine.project.write(PIPELINE, machine.project.read().replace('= "1"', '= "7"').encode())
    result = machine.json(status=1)
    assert {shard["state"] for shard in result["shards"]} == {"passed"}
    assert "missing-test" in [finding["code"] for finding in result["audit"]["findings"]]


def test_evidence_that_cannot_be_read_is_a_finding(machine):
    machine.step("""echo '{"shardplan_manifest": 2}' > "$SHARDPLAN_MANIFEST_DIR/a.json" """, "")
    result = machine.json(status=1)
    assert [finding["code"] for finding in result["audit"]["findings"]] == ["no-evidence"]
    assert [shard["state"] for shard in result["shards"]] == ["passed"] * 2


def test_the_end_of_a_failed_shards_log_is_shown_as_text(machine):
    machine.step("echo fine", r"seq 100; printf '\033]0;title\007[bold]x\377\n10%%\r99%%\nno newline'; kill -9 $$")
    result = machine.run(status=1)
    assert "shard 1: failed with status 137" in result.stderr and "shard 0: passed" in result.stderr
    assert "  100\n  \\x1b]0;title\\x07[bold]x\ufffd\n  99%\n  no newline" in result.stderr
    assert "  50\n" not in result.stderr and "fine" not in result.output
    (log,) = (machine.root / "runs").glob("*/shard-1.log")
    assert str(log) in result.stderr and b"] 50\n" in log.read_bytes()


def test_no_job_passes_for_an_outer_job_or_for_another(machine, monkeypatch):
    own = ["BUILDKITE_BUILD_ID", "BUILDKITE_STEP_ID", "BUILDKITE_JOB_ID", "BUILDKITE_RETRY_COUNT", "COVERAGE_FILE"]
    for name in [*own, "BUILDKITE_AGENT_ACCESS_TOKEN", "SHARDPLAN_SHARE", "SHARDPLAN_MANIFEST_DIR"]:
        monkeypatch.setenv(name, "of-the-outer-job")
    tell = f"! env | grep of-the-outer-job && echo ${' $'.join(own)} >> seen"
    machine.step(tell, tell)
    machine.run()
    machine.run()
    columns = zip(*map(str.split, machine.project.read("seen").splitlines()), strict=True)
    assert [len(set(column)) for column in columns] == [2, 2, 4, 1, 4]


def test_last_failed_uses_the_shards_own_cache(machine):
    machine.project.write("test_a.py", "def test_a(): assert False")
    machine.step("pytest --lf test_a.py", "")
    logs = Path(machine.json(status=1)["logs"])
    assert "test_a" in (logs / "shard-0/.pytest_cache/v/cache/lastfailed").read_text()
    assert not Path(".pytest_cache").exists()


def test_what_a_shard_leaves_running_is_gone_before_the_next_has_its_gpu(machine, monkeypatch):
    require("setsid")
    monkeypatch.setattr("shardplan.run.job._LINGER_S", 0)
    machine.gpus(1)
    leaves = "setsid sh -c 'echo $$ > draft; mv draft pid; exec sleep 600' & await pid"
    machine.step(leaves, '! grep -qs "(sleep) [^Z]" /proc/$(cat pid)/stat')
    assert "shard 0 left processes running, which were stopped" in machine.run().stderr
    assert not is_running(machine.project.read("pid"))


def test_output_that_is_written_just_after_the_shell_ends_is_kept(machine, monkeypatch):
    monkeypatch.setattr("shardplan.run.job._LINGER_S", 30)
    machine.project.pipeline("exec > >(sleep 0.2; cat)", "echo last words; exit 3")
    assert "\n  last words\n" in machine.run(status=1).stderr


def test_shared_writes_get_a_warning(machine, suite):
    suite.even(command=["pip install -e .", "pytest t --junitxml=out.xml"])
    warnings = machine.run("--dry-run").stderr
    assert "every shard runs `pip install -e .`" in warnings and "writes over the same out.xml" in warnings
    assert not machine.run("--dry-run", "--at-once", 1).stderr


def test_the_preview_is_shell_that_runs_each_shard_on_its_gpus(machine):
    machine.gpus(2)
    machine.step("echo a $CUDA_VISIBLE_DEVICES", "echo b $CUDA_VISIBLE_DEVICES")
    preview = machine.run("--dry-run").stdout
    assert subprocess.check_output(["bash", "-e", "-c", preview], text=True) == "a 0\nb 1\n"


def test_the_follow_up_runs_once_and_only_after_all_passed(machine):
    project = machine.project
    publish = "echo $$NAME >> published"
    settings = "after: ['*published']"
    machine.step("", "[ ! -e broken ]", before=["export NAME=v1"], after=[publish], settings=settings)
    assert machine.json()["follow_up"]["state"] == "passed"
    assert "not run: --no-follow-up was given" in machine.run("--no-follow-up").stdout
    project.write("broken", "")
    assert machine.json(status=1)["follow_up"]["reason"] == "a shard failed"
    assert project.read("published") == "v1\n"


def test_a_follow_up_that_needs_an_agent_is_not_run(machine):
    machine.step("", "", after=["buildkite-agent annotate done"], settings="after: ['buildkite-agent *']")
    assert "The follow-up job was not run: it calls buildkite-agent" in machine.run().stdout


def test_the_follow_up_holds_the_threshold_against_all_shards_coverage(machine):
    project = machine.project
    project.write("app.py", "def a():\n    return 1\ndef b():\n    return 2\ndef c():\n    return 3\n")
    for name in "ab":
        project.write(f"t/test_{name}.py", f"import app\ndef test_it(): app.{name}()\n")
    project.pipeline("python -m pytest -p pytest_cov.plugin t --cov=app --cov-fail-under=90")
    result = machine.run("--shards", 2, status=1)
    assert "FAILED: follow-up failed." in result.stdout and "Total coverage: 83.33%" in result.stderr


def test_a_step_with_one_shard_has_no_audit(machine):
    machine.project.pipeline("true")
    assert machine.json()["audit"] is None


def test_bad_usage_gets_one_message(machine):
    project = machine.project
    project.pipeline("pytest {{matrix}}", matrix=["a", "b"])
    project.write(SETTINGS, "")
    assert "one of --shard and --all" in project.error("run", "--step", "tests")
    assert "one of --shard and --all" in machine.error("--shard", 0)
    assert "go with --all" in project.error("run", "--step", "tests", "--shard", 0, "--devices", 0)
    assert "no combination 'c'" in machine.error("--combination", "c")
