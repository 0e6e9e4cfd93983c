"""The probe outputs here are written in nvidia-smi's documented format; none was captured from a GPU."""

import importlib.util
import os
import subprocess
import sys

import pytest

from tests.harness import PIPELINE, SETTINGS, with_our_python
from tests.run.machine import TORCH_WITH_TWO_GPUS

TWO_CARDS = "0, GPU-1a2b, NVIDIA L4, 22478, 23034\n1, GPU-3c4d, NVIDIA L4, 1021, 23034\n"


@pytest.fixture
def nvidia_smi(project, monkeypatch):
    monkeypatch.setattr("shardplan.run.gpus.find_spec", lambda name: None)
    monkeypatch.setenv("PATH", f"{project.root}/bin{os.pathsep}/usr/bin:/bin")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda script: project.write("bin/nvidia-smi", f"#!/bin/sh\n{script}\n".encode()).chmod(0o755)


@pytest.mark.parametrize(
    ("script", "options", "status", "said"),
    [
        (f"echo '{TWO_CARDS}'", ["--gpus", 2], 0, "ready"),
        (f"echo '{TWO_CARDS}'", ["--free-memory", "20GiB"], 0, "22GiB free"),
        (f"echo '{TWO_CARDS}'", ["--gpus", 2, "--free-memory", "20GiB"], 75, "1GiB free"),
        (f"echo '{TWO_CARDS}'", ["--gpus", 4, "--wait", "1h"], 75, "needs 4 GPUs"),
        (f"echo '{TWO_CARDS}'", ["--free-memory", "100GiB", "--wait", "1h"], 75, "100GiB"),
        ("echo '0, GPU-1, NVIDIA GB10, [N/A], [N/A]'", ["--free-memory", "1GiB"], 75, "n/a free"),
        (
            "echo 'NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.'; exit 9",
            [],
            75,
            "driver",
        ),
        ("echo 'No devices were found'", [], 75, "No devices"),
        ("sleep 60", ["--probe-timeout", "0.2s"], 75, "hung"),
    ],
)
def test_what_nvidia_smi_says(project, nvidia_smi, script, options, status, said):
    nvidia_smi(script)
    assert said in project.run("preflight", *options, status=status).stdout


@pytest.mark.parametrize(
    ("visible", "free_mib"),
    [("1", [1021]), ("GPU-3c,0", [1021, 22478]), ("", []), ("0,-1,1", [22478]), ("0,0", [22478])],
)
def test_only_visible_devices_count(project, nvidia_smi, monkeypatch, visible, free_mib):
    nvidia_smi(f"echo '{TWO_CARDS}'")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = project.json("preflight", status=0 if free_mib else 75)
    assert [gpu["free_bytes"] >> 20 for gpu in found["gpus"]] == free_mib


def test_it_waits_for_a_busy_card(project, nvidia_smi, monkeypatch):
    monkeypatch.setattr("shardplan.run.gpus.POLL_S", 0.01)
    nvidia_smi('echo >> polls; echo "0, GPU-1, NVIDIA L4, $(wc -l < polls)000, 23034"')
    assert project.run("preflight", "--free-memory", "3000MiB", "--wait", "5m").stderr.count("Waiting") == 2


def test_torch_is_asked_in_a_child(project):
    project.write("site/torch.py", TORCH_WITH_TWO_GPUS)
    command = [sys.executable, "-m", "shardplan", "preflight", "--gpus", "2", "--free-memory", "100GiB"]
    said = subprocess.check_output(command, env=with_our_python(PYTHONPATH="site"), text=True)
    assert "GPUs ready" in said and said.count("MI300X") == 2
    assert project.read("torch-ran-as") == "-c"


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")
def test_a_real_torch_with_no_gpu_fails_closed(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "torch sees no GPU" in project.run("preflight", status=75).stdout


OURS = {"exit_status": 75, "limit": 1}


@pytest.mark.parametrize(
    ("retry", "rules"),
    [
        ("", [OURS]),
        ("  retry:\n    automatic: true # kept\n", [OURS, {"exit_status": "*", "limit": 2}]),
        ("  retry:\n    manual: false # kept\n", [OURS]),
        (
            "  retry:\n    automatic:\n    - exit_status: -1 # kept\n      limit: 3\n",
            [OURS, {"exit_status": -1, "limit": 3}],
        ),
        ("  retry: {automatic: {exit_status: -1}} # kept\n", [OURS, {"exit_status": -1}]),
        ("  retry: {automatic: [{exit_status: [1, 75], limit: 4}]} # kept\n", [{"exit_status": [1, 75], "limit": 4}]),
    ],
)
@pytest.mark.parametrize(
    "commands",
    [
        "  commands:\n  - pytest a\n  - pytest b\n  - pytest c\n",
        "  command: |\n    pytest a\n    pytest b\n    pytest c\n",
    ],
)
def test_the_setting_adds_it_after_the_validator_with_one_retry(project, retry, rules, commands):
    project.write(PIPELINE, plain := f"steps:\n- key: tests\n{retry}{commands}")
    project.write(SETTINGS, "preflight: {free_memory: 20GiB, wait: 5m}\nsteps: {tests: {gpus: 4}}")
    for shards in (2, 3):
        project.run("balance", "--shards", shards, "--write")
        step = project.step()
        script = "\n".join(step.get("commands") or [step["command"]])
        lines = script.partition("\nesac\n")[2].splitlines()
        assert lines[0] == "shardplan preflight --gpus 4 --free-memory 20GiB --wait 300s" and len(lines) == 4
        assert step["retry"]["automatic"] == rules and ("# kept" in project.read()) == bool(retry)
    assert "No file changed" in project.run("balance", "--shards", 3, "--write").stderr
    project.run("check")
    project.run("balance", "--shards", 1, "--write")
    assert "preflight" not in project.read() and (retry or project.read() == plain)
