import json
import subprocess

import yaml

from tests.harness import SETTINGS


def four_commands(machine, first="", last="", **fields):
    """Returns the options that plan them on two shards, with the first far the longest."""
    commands = machine.scripts(f"{first}\necho 0 >> ran", "echo 1 >> ran", "echo 2 >> ran", f"echo 3 >> ran\n{last}")
    machine.project.pipeline(*fields.pop("before", []), *commands, **fields)
    machine.project.write(SETTINGS, "tests: ['bash tests/*']")
    machine.project.timings(dict(zip(commands, [10, 8, 6, 4], strict=True)))
    return ["--shards", 2, "--timings", "timings.csv"]


def ran(machine):
    names = machine.project.read("ran").splitlines()
    machine.project.write("ran", "")
    return sorted(names)


def test_a_free_shard_takes_the_work_of_a_busy_one_through_the_runs_own_store(machine, monkeypatch):
    fleets = machine.root / "fleet"
    fleets.mkdir()
    monkeypatch.setenv("SHARDPLAN_SHARE", str(fleets))
    monkeypatch.setenv("BUILDKITE_BUILD_ID", "outer")
    monkeypatch.setenv("BUILDKITE_RETRY_COUNT", "1")
    # Planned, the first and the last are on one shard, where the first would wait for ever.
    fields = {"env": {"SHARDPLAN_SHARE": str(fleets)}, "before": [f"export SHARDPLAN_SHARE={fleets}"]}
    options = four_commands(machine, "await done; rm done", "touch done", **fields)
    machine.project.run("balance", *options, "--write")
    result = machine.json("--share", "--timings", "timings.csv")
    assert result["shared"] and result["audit"]["steps"][0]["commands"] == 4
    assert all(shard["forecast_s"] for shard in result["audit"]["steps"][0]["shards"])
    assert ran(machine) == ["0", "1", "2", "3"]
    assert not list(fleets.iterdir())


def test_one_shard_of_a_shared_step_runs_its_planned_units_and_so_does_its_preview(machine, monkeypatch):
    options = four_commands(machine)
    machine.project.run("balance", *options, "--share", "--write")
    monkeypatch.setenv("SHARDPLAN_SHARE", str(machine.root))
    monkeypatch.setenv("BUILDKITE_BUILD_ID", "outer")
    monkeypatch.setenv("BUILDKITE_RETRY_COUNT", "1")
    one = ["run", "--step", "tests", "--shard", 0]
    machine.project.run(*one)
    assert ran(machine) == ["0", "3"]
    subprocess.run(["bash", "-e", "-c", machine.project.run(*one, "--dry-run").stdout], check=True)
    assert ran(machine) == ["0", "3"]
    assert not machine.json("--no-share", "--dry-run")["shared"]


def test_shards_of_a_vllm_step_share_the_files_of_one_pytest(machine, suite, monkeypatch):
    project = machine.project
    for name in "abcd":
        suite.add(name, "one")
    step = {"label": "T", "key": "tests", "working_dir": "/vllm-workspace", "commands": ["pytest t"]}
    top = {"group": "T", "steps": [step]}
    project.write(".buildkite/pipeline.yml", yaml.safe_dump(top))
    monkeypatch.setenv("RAN", "ran")
    result = machine.json("--shards", 2, "--share")
    assert result["audit"]["steps"][0]["proved"] == ["tests"]
    assert ran(machine) == [json.dumps(f"t/test_{name}.py::test_one") for name in "abcd"]


def test_the_preview_of_a_shared_pytest_runs_the_planned_files(machine, suite):
    plan, _ = suite.even(files=4)
    machine.project.run("balance", "--shards", 2, "--timings", "durations.json", "--share", "--write")
    shown = machine.project.run("run", "--step", "tests", "--shard", 1, "--dry-run").stdout
    done = suite.run(shown)
    assert done.status == 0, done.output
    assert {test.partition("::")[0] for test in done.ran} == set(plan["shards"][1]["units"])


def test_one_shard_cannot_share(machine):
    machine.project.pipeline("pytest a", "pytest b")
    assert "Pass --budget or --shards too" in machine.error("--share")
