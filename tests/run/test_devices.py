import pytest

from tests.run.machine import TORCH_WITH_TWO_GPUS
from tests.sizes import step_of

SAY = 'echo "$CUDA_VISIBLE_DEVICES|$HIP_VISIBLE_DEVICES|${ROCR_VISIBLE_DEVICES-unset}" >> seen'
TWO_EACH = "steps: {tests: {gpus: 2}}"
WITH_MIG = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-5d5b-00)
  MIG 3g.20gb     Device  0: (UUID: MIG-c6d4-00)
  MIG 3g.20gb     Device  1: (UUID: MIG-cba6-00)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-5e77-00)"""


def seen(machine):
    return sorted(machine.project.read("seen").splitlines())


def test_each_shard_gets_as_many_gpus_of_its_own_as_the_step_needs(machine, monkeypatch):
    machine.gpus(8)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    machine.step(SAY, SAY, settings=TWO_EACH, env={"CUDA_VISIBLE_DEVICES": "0,1"})
    result = machine.run("--devices", "7, 2,GPU-ab4,5,6")
    assert seen(machine) == ["7,2|7,2|unset", "GPU-ab4,5|GPU-ab4,5|unset"]
    assert "the step's env sets CUDA_VISIBLE_DEVICES" in result.stderr
    assert "shard 0: started on GPUs 7,2" in result.stderr


def test_shards_take_turns_and_never_hold_one_gpu_at_once(machine):
    machine.gpus(2)
    holds = 'set -e; mkdir "held$CUDA_VISIBLE_DEVICES"; {}; rmdir "held$CUDA_VISIBLE_DEVICES"'
    # The first holds its GPU until the last has run, so the three others must pass the second GPU on.
    machine.step(*map(holds.format, ["await done", "sleep 0.1", "sleep 0.1", "touch done"]))
    assert [shard["devices"] for shard in machine.json()["shards"]] == [["0"], ["1"], ["1"], ["1"]]


def test_without_the_flag_the_environment_decides_and_then_the_machine(machine, monkeypatch):
    machine.gpus(5)
    machine.step("", "", "", settings=TWO_EACH)
    assert machine.devices() == ["0,1", "2,3", "0,1"]
    assert machine.devices("--at-once", 1) == ["0,1"] * 3
    assert machine.json("--dry-run")["shards"][0]["env"]["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,1,-1,2,3")
    assert machine.devices() == ["4,1"] * 3
    assert "CUDA_DEVICE_ORDER" not in machine.json("--dry-run")["shards"][0]["env"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine.devices() == [""] * 3
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert "needs 2 GPUs, but CUDA_VISIBLE_DEVICES leaves only 1" in machine.error()


def test_a_gpu_that_is_cut_into_slices_is_used_through_them(machine):
    machine.nvidia_smi(WITH_MIG)
    machine.step("", "", "")
    assert machine.devices() == ["MIG-c6d4-00", "MIG-cba6-00", "1"]


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ("1,1", "1 is named twice"),
        ("1,GPU-5e", "1 and GPU-5e are the same GPU"),
        ("MIG-c6d4-00,0", "MIG-c6d4-00 and 0 are the same GPU"),
        ("0,MIG-c6d4-00", "are the same GPU"),
        ("1,2", "this machine has no GPU 2. It has MIG-c6d4-00, MIG-cba6-00, 1."),
        ("GPU-5", "is the start of 2 UUIDs"),
        ("0-3", "'0-3' is neither"),
        ("1,", "'' is neither"),
        ("", "'' is neither"),
        ("1", "needs 2 GPUs, but --devices names only 1"),
    ],
)
def test_a_bad_list_gets_one_message(machine, devices, message):
    machine.nvidia_smi(WITH_MIG)
    machine.project.pipeline("pytest a", "pytest b")
    machine.project.write(".buildkite/shardplan.yml", TWO_EACH)
    assert message in machine.error("--devices", devices)
    assert not list((machine.root / "runs").iterdir())


def test_amds_variables_are_composed_as_rocm_composes_them(machine, monkeypatch):
    machine.amd()
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,3,4,5,6,7")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "5,0,1,2")
    machine.step(SAY, SAY, settings=TWO_EACH)
    machine.run()
    assert seen(machine) == ["0,1|0,1|3,4", "0,1|0,1|7,2"]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "6,7")
    assert "HIP_VISIBLE_DEVICES: '6' is not among the 6 GPUs" in machine.error()
    assert machine.devices("--devices", "0,1,2,3") == ["0,1", "2,3"]


def test_torch_is_asked_where_nvidia_smi_lists_nothing(machine, monkeypatch):
    monkeypatch.setattr("shardplan.run.gpus.find_spec", lambda name: True)
    machine.project.write("site/torch.py", TORCH_WITH_TWO_GPUS)
    monkeypatch.setenv("PYTHONPATH", "site")
    machine.step("", "", "")
    assert machine.devices() == ["0", "1", "0"]
    assert "no GPU 2" in machine.error("--devices", "2")


def test_a_probe_that_fails_is_reported(machine):
    machine.nvidia_smi("Failed to initialize NVML", status=9)
    machine.step("", "")
    assert "nvidia-smi exited with 9: Failed to initialize NVML" in machine.run("--dry-run").stderr
    assert machine.devices("--devices", "3,4") == ["3", "4"]


def test_a_step_that_needs_no_gpu_sees_none_and_takes_no_turns(machine):
    machine.gpus(1)
    tell = 'echo "[${CUDA_VISIBLE_DEVICES-unset}]" >> seen'
    machine.step(f"touch a; await b; {tell}", f"touch b; await a; {tell}", settings="steps: {tests: {gpus: 0}}")
    machine.run()
    assert seen(machine) == ["[]", "[]"]


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("CUDA_VISIBLE_DEVICES=0 pytest a", True),
        ("export CUDA_VISIBLE_DEVICES=$$BUILDKITE_PARALLEL_JOB", True),
        ("unset FOO CUDA_VISIBLE_DEVICES", True),
        ("env -u CUDA_VISIBLE_DEVICES pytest a", True),
        ('CUDA_VISIBLE_DEVICES="" pytest a', False),
        ("CUDA_VISIBLE_DEVICES=-1 pytest a", False),
        ("CUDA_VISIBLE_DEVICES=$${CUDA_VISIBLE_DEVICES%%,*} pytest a", False),
        ("echo $$CUDA_VISIBLE_DEVICES", False),
    ],
)
def test_a_command_that_would_leave_its_shards_gpus_is_refused(machine, command, is_refused):
    machine.gpus(2)
    machine.project.pipeline(command, "pytest b", parallelism=2)
    result = machine.run("--dry-run", status=2 if is_refused else 0)
    assert ("pipeline.yml:6: `" in result.stderr) == is_refused
    assert machine.devices("--devices", "0") == ["0", "0"]


def test_a_script_that_picks_gpus_gets_a_warning(machine):
    machine.gpus(2)
    machine.step("CUDA_VISIBLE_DEVICES=0 pytest a", "")
    assert "tests/0.sh sets CUDA_VISIBLE_DEVICES" in machine.run("--dry-run").stderr


@pytest.mark.parametrize("options", [[], ["--share"]])
def test_a_smaller_job_gets_only_its_own_gpus_and_is_watched(machine, options):
    project = machine.project
    counts = "import os, pytest\nGPUS = os.environ['CUDA_VISIBLE_DEVICES'].count(',') + 1\n"
    project.write("a.py", counts + "def test_it(): assert GPUS >= 2\n")
    project.write("b.py", counts + "def test_it(): assert GPUS == 4\n")
    step_of(project, {"a.py": 12, "b.py": 12}, {"a.py": 2})
    machine.gpus(6)
    options = ["--timings", "timings.csv", "--shards", 2, *options]
    result = machine.json(*options)
    assert [(shard["gpus"], ",".join(shard["devices"])) for shard in result["shards"]] == [(4, "0,1,2,3"), (2, "4,5")]
    assert result["audit"]["ok"] and machine.devices(*options, "--devices", "1,2,3,4") == ["1,2,3,4", "1,2"]
    assert "the largest shard of tests needs 4 GPUs" in machine.error(*options, "--devices", "0,1")

    project.write("a.py", counts + "def test_it():\n    if GPUS < 4: pytest.skip()\n")
    assert "was skipped on this 2-GPU job" in machine.run(*options[:4], status=1).output
