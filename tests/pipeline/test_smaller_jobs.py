"""Writing jobs that are smaller than their step, reading them back, and checking them."""

import pytest
import yaml

from tests.harness import PIPELINE
from tests.sizes import balance, jobs_of, settings, step_of

BUDGET = ("--budget", "20m")
MINUTES = {"a.py": 12, "b.py": 12}
POD = {"podSpec": {"containers": [{"image": "tests", "resources": {"limits": {"nvidia.com/gpu": 4}}}]}}
SMALL_POD = {"podSpec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 2}}}]}}


def codes(project):
    return [finding["code"] for finding in project.json("check", status=None)["findings"]]


@pytest.mark.parametrize("needs", [{"a.py": 2}, {"*": 2}], ids=["one small job", "all small"])
@pytest.mark.parametrize(
    ("fields", "size", "expected"),
    [
        (
            {"agents": {"queue": "gpu-4", "os": "linux"}},
            {"agents": {"queue": "s"}},
            {"agents": {"queue": "s", "os": "linux"}},
        ),
        ({"agents": ["queue=gpu 4", "os=$$X"]}, {"agents": {"queue": "s"}}, {"agents": ["queue=s", "os=$$X"]}),
        ({}, {"agents": {"queue": "s"}, "env": {"N": "2"}}, {"agents": {"queue": "s"}, "env": {"N": "2"}}),
        (
            {"plugins": [{"docker#v5": {"image": "x", "gpus": "all"}}]},
            {"plugins": [{"docker#v5": {"gpus": 2}}]},
            {"plugins": [{"docker#v5": {"image": "x", "gpus": 2}}]},
        ),
        (
            {"plugins": [{"kubernetes": POD}]},
            {"plugins": [{"kubernetes": SMALL_POD}]},
            {"plugins": yaml.safe_load(str([{"kubernetes": POD}]).replace("4", "2"))},
        ),
    ],
    ids=["queue", "tags", "new keys", "docker", "pod"],
)
def test_a_size_changes_only_its_own_values_and_is_undone(project, needs, fields, size, expected):
    project.pipeline("pytest a.py", "pytest b.py", **fields)
    project.timings({"pytest a.py": 12, "pytest b.py": 12})
    settings(project, needs, {2: size})
    original = project.read()
    balance(project, *BUDGET, "--write")
    assert {name: jobs_of(project)[-1][name] for name in expected} == expected and codes(project) == []
    written = project.read()
    balance(project, "--write")
    assert project.read() == written
    project.run("balance", "--shards", 1, "--write")
    assert yaml.safe_load(project.read()) == yaml.safe_load(original)
    assert project.read() == original or isinstance(fields.get("agents"), list)


def test_a_size_that_an_anchor_holds(project):
    project.write(
        PIPELINE,
        """\
        steps:
          - {key: other, agents: &gpus {queue: gpu-4}, command: "true"}
          - key: tests
            agents: *gpus
            commands: [pytest a.py, pytest b.py]
        """,
    )
    project.timings({"pytest a.py": 12, "pytest b.py": 12})
    settings(project, {"a.py": 2})
    balance(project, *BUDGET, "--step", "tests", "--write")
    assert [job["agents"]["queue"] for job in jobs_of(project)] == ["gpu-4", "gpu-4", "gpu-2"] and codes(project) == []


def test_one_smaller_job_can_stand_for_the_step(project):
    step_of(project, {"a.py": 5, "b.py": 5}, {"*": 2})
    original = project.read()
    assert balance(project, *BUDGET, "--write")["peak_gpus"] == 2
    assert [job["agents"] for job in jobs_of(project)] == [{"queue": "gpu-2"}] and codes(project) == []
    written = project.read()
    project.run("balance", "--write", "--timings", "timings.csv")
    assert project.read() == written
    settings(project, {})
    assert codes(project) == ["stale-size"] * 3
    balance(project, "--write")
    assert project.read() == original


def test_what_waited_for_the_step_waits_for_every_job_and_each_checks_its_own_gpus(project):
    step_of(project, MINUTES, {"a.py": 2}, preflight=True)
    project.write(PIPELINE, (project.read() + "- {key: later, depends_on: tests, command: 'true'}\n").encode())
    balance(project, *BUDGET, "--step", "tests", "--write")
    *jobs, later = jobs_of(project)
    assert later["depends_on"] == [job["key"] for job in jobs] and codes(project) == []
    assert ["shardplan preflight --gpus 2" in job["commands"] for job in jobs] == [False, True]


def test_the_follow_up_job_is_full_size(project):
    step_of(project, MINUTES, {"*": 2}, after=["./publish.sh"])
    project.write(PIPELINE, (project.read() + "  - ./publish.sh\n").encode())
    balance(project, *BUDGET, "--write")
    assert [job["agents"]["queue"] for job in jobs_of(project)] == ["gpu-2", "gpu-2", "gpu-4"] and codes(project) == []


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("queue: gpu-2", "queue: gpu-1", "stale-size"),
        (", 2 GPUs, by", ", by", "jobs-differ"),
        (", 2 GPUs, by", ", 3 GPUs, by", "stale-plan"),
    ],
)
def test_an_edit_of_a_size_is_found(project, old, new, code):
    step_of(project, MINUTES, {"a.py": 2})
    balance(project, *BUDGET, "--write")
    project.write(PIPELINE, project.read().replace(old, new).encode())
    assert codes(project) == [code]


def test_a_file_that_has_come_to_need_more_is_found_and_moved(project):
    step_of(project, MINUTES, {"a.py": 2})
    balance(project, *BUDGET, "--write")
    settings(project, {"b.py": 2})
    assert "`pytest a.py` needs more" in project.run("check", status=1).output
    plan = balance(project, "--write")
    assert sorted((shard["gpus"], *shard["units"]) for shard in plan["shards"]) == [
        (2, "pytest b.py"),
        (4, "pytest a.py"),
    ]
    assert codes(project) == []


def test_the_full_size_queue_can_be_changed_in_place(project):
    step_of(project, MINUTES, {"a.py": 2})
    balance(project, *BUDGET, "--write")
    project.write(PIPELINE, project.read().replace("queue: gpu-4", "queue: big").encode())
    assert codes(project) == []
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["agents"] == {"queue": "big"}


@pytest.mark.parametrize(
    ("size", "why"),
    [
        ({"agents": {"queue": "gpu-4"}}, "asks for just what the step does"),
        ({"agent": {"queue": "gpu-2"}}, "sets `agent`, which does not choose"),
        ({"num_devices": 2}, "only vLLM's generator knows"),
        ({"plugins": [{"docker#v6": {"gpus": 2}}]}, "which the step lacks"),
        ({"agents": "gpu-2"}, "gives `agents` no tag"),
    ],
)
def test_a_size_that_would_not_work_is_refused(project, size, why):
    step_of(project, MINUTES, {"a.py": 2}, sizes={2: size})
    original = project.read()
    assert why in balance(project, *BUDGET, "--write", status=None)["reason"] and project.read() == original


def pod(**container):
    return {"podSpec": {"containers": [container]}}


@pytest.mark.parametrize(
    ("name", "own", "size", "why"),
    [
        ("docker#v5.12.0", {"gpus": "4"}, {"gpu": 2}, "with `gpus: 4`; set that to 2"),
        ("docker#v5.12.0", {"gpus": "4"}, {"gpus": 1}, "with `gpus: 1`"),
        ("docker#v5.12.0", {"environment": ["TOKEN"]}, {"environment": ["TP=2"]}, "would replace the variables"),
        ("kubernetes", pod(env=[{"name": "TOKEN"}]), pod(env=[{"name": "TP"}]), "would replace the variables"),
        (
            "kubernetes",
            pod(resources={"requests": {"nvidia.com/gpu": 4}, "limits": {"nvidia.com/gpu": 4}}),
            pod(resources={"limits": {"nvidia.com/gpu": 2}}),
            "requests.nvidia.com/gpu: 4",
        ),
    ],
)
def test_a_size_that_would_break_a_plugin_is_refused(project, name, own, size, why):
    step_of(project, MINUTES, {"a.py": 2}, sizes={2: {"plugins": [{name: size}]}}, fields={"plugins": [{name: own}]})
    plan = balance(project, *BUDGET, "--write", status=None)
    assert plan["status"] == "refused" and why in plan["reason"]


@pytest.mark.parametrize(
    ("size", "why"),
    [
        ({"num_devices": 3}, "asks for 3 devices"),
        ({"device": "mi300_8"}, "asks for 8 devices"),
        ({"num_devices": 2, "working_dir": "/"}, "sets `working_dir`"),
    ],
)
def test_a_size_that_would_not_work_in_vllm_is_refused(project, size, why):
    step_of(project, MINUTES, {"a.py": 2}, sizes={2: size}, fields={"num_devices": 4})
    assert why in balance(project, *BUDGET, "--write", status=None)["reason"]


@pytest.mark.parametrize("own_commands", [{}, {"commands": ["pytest a.py", "pytest c.py"]}])
@pytest.mark.parametrize("minutes", [5, 12])
def test_a_mirror_keeps_its_hardware(project, own_commands, minutes):
    mirror = {"amd": {"device": "mi300_4", **own_commands}}
    project.pipeline("pytest a.py", "pytest b.py", num_devices=4, mirror=mirror)
    project.timings({"pytest a.py": minutes, "pytest b.py": minutes})
    settings(project, {"*": 2}, {2: {"num_devices": 2}}, gpus=None)
    original = project.read()
    step, amd = project.json("balance", *BUDGET, "--timings", "timings.csv", "--write", status=None)["steps"]
    assert {shard["gpus"] for shard in step["shards"]} == {2} and {shard["gpus"] for shard in amd["shards"]} <= {4}
    for job in jobs_of(project):
        written = job["mirror"]["amd"]
        assert (job["num_devices"], written["device"], written["num_devices"]) == (2, "mi300_4", 4)
        assert written.get("env") == (None if own_commands else {"SHARDPLAN_MIRROR": "1"})
    assert codes(project) == []
    project.run("balance", "--shards", 1, "--write")
    assert project.read() == original
