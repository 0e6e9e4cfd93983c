"""vLLM's generator: how it joins commands, and what it does with keys, timeouts and devices."""

import pytest

from tests.harness import PIPELINE, SETTINGS, SHELLS, interpolated, ran

GUARDED_BLOCK = """\
    steps:
    - label: Models
      key: tests
      device: mi300_2
      parallelism: 2
      commands:
      - export A=1
      - |
        case "$$BUILDKITE_PARALLEL_JOB" in
          0) pytest a; pytest b ;;
          1) pytest c ;;
        esac
    """


def generated(commands, *, join, go_on):
    """A job's script as the generator makes it. It trims no command."""
    lines = ["CI_OVERALL_STATUS=0"] if go_on else []
    for number, command in enumerate(commands, 1):
        lines.append(f'echo "+++ :test_tube: Command ({number}/{len(commands)}): preview"')
        lines.append(f"{{ {command}\n}} || CI_OVERALL_STATUS=1" if go_on else command)
    if go_on:
        lines.append("exit $$CI_OVERALL_STATUS")
    return interpolated(join.join(lines).replace("'", '"'))


def build(project, *, join=" && ", go_on=False, **options):
    step = project.step()
    script = generated(step["commands"], join=join, go_on=go_on)
    return [project.job(script, index, step["parallelism"], **options) for index in range(step["parallelism"])]


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[-1])
@pytest.mark.parametrize("go_on", [False, True], ids=["stops", "goes on"])
@pytest.mark.parametrize("join", ["\n", " && "], ids=["NVIDIA", "AMD"])
def test_a_block_that_becomes_several_items_runs_in_every_way_of_joining(project, shell, join, go_on):
    project.write(PIPELINE, GUARDED_BLOCK)
    project.run("balance", "--shards", 3, "--write")
    assert not any(command.endswith("\n") for command in project.step()["commands"])
    jobs = build(project, join=join, go_on=go_on, shell=shell)
    assert (ran(jobs), [job.status for job in jobs]) == (["a", "b", "c"], [0, 0, 0])
    failing = build(project, join=join, go_on=go_on, shell=shell, fail="a")
    assert [bool(job.status) for job in failing] == ["a" in job.ran for job in jobs]


def test_an_item_that_ends_in_a_newline_is_found_and_mended(project):
    project.pipeline("pytest a", "pytest b", device="mi300_1")
    project.run("balance", "--shards", 2, "--write")
    validator, first, second = project.step()["commands"]
    project.pipeline(validator, first + "\n", second, device="mi300_1", parallelism=2)
    assert [job.status for job in build(project)] == [2, 2]
    assert "newline-in-joined-lane" in project.run("check", status=1).stdout
    project.run("balance", "--shards", 2, "--write")
    assert ran(build(project)) == ["a", "b"]


@pytest.mark.parametrize("device", ["mi355_dpx", "gfx1151", "gfx1201_2", "gfx90a"])
def test_a_native_amd_step_is_refused_a_test_that_can_hide_a_failure(project, device):
    project.pipeline("pytest a; pytest b", "pytest c", device=device)
    assert "can hide a failure" in project.plan("--shards", 2)["reason"]


@pytest.mark.parametrize("join", ["\n", " && "], ids=["NVIDIA", "AMD"])
def test_preflight_ends_the_job_with_75_even_where_it_would_go_on(project, join):
    project.pipeline("pytest a", "pytest b", device="h100", mirror={"amd": {"device": "mi300_1"}})
    project.write(SETTINGS, "preflight: true")
    project.write("bin/shardplan", "#!/bin/sh\nexit 75\n").chmod(0o755)
    project.run("balance", "--shards", 2, "--write")
    assert [(job.status, job.ran) for job in build(project, join=join, go_on=True)] == [(75, [])] * 2


def test_an_amd_device_names_its_gpus(project):
    project.pipeline("pytest a", "pytest b", device="mi355_8")
    project.write(SETTINGS, "preflight: true")
    assert project.plan("--shards", 2, "--write")["peak_gpus"] == 16
    assert "preflight --gpus 8" in project.read()


def test_a_gfx_device_takes_the_history_of_its_own_model(project):
    project.pipeline("pytest a", device="gfx1201")
    other = project.timings({"pytest a": 50}, queue="amd_gfx1151", name="other.csv")
    own = project.timings({"pytest a": 5}, queue="amd_gfx1201", name="own.csv")
    plan = project.plan("--budget", "20m", "--timings", other, "--timings", own)
    assert plan["shards"][0]["test_s"] == pytest.approx(300, rel=0.02)


def test_a_step_with_no_key_keeps_the_one_that_the_generator_derives(project):
    project.write(PIPELINE, "steps:\n- {label: Models + Tools (4 GPUs), device: h100, commands: [pytest a, pytest b]}")
    timings = project.timings({"pytest a": 10, "pytest b": 10}, step="models---tools-4-gpus")
    project.run("balance", "--budget", "15m", "--timings", timings, "--write")
    assert (project.step()["label"], project.step()["parallelism"]) == ("Models + Tools (4 GPUs)", 2)
