import json
import subprocess

import pytest

from tests.harness import PIPELINE


def fleet(project, agents, gpus=4, extra=""):
    return [
        "--fleet",
        project.write("fleet.yml", f"queues:\n- {{name: gpu, agents: {agents}, gpus_per_agent: {gpus}{extra}}}\n"),
    ]


@pytest.mark.parametrize(
    ("agents", "shards", "status"), [(1, 1, "over_budget"), (2, 2, "over_budget"), (4, 4, "ok"), (50, 4, "ok")]
)
def test_shards_follow_the_agents_that_exist(example, agents, shards, status):
    plan = example.plan("--budget", "20m", *fleet(example, agents), status=None)
    assert (len(plan["shards"]), plan["status"]) == (shards, status)


def test_a_cap_a_price_and_a_step_that_fits_nowhere(example):
    result = example.json(
        "balance", "--budget", "20m", "--max-gpus", 12, *fleet(example, 9, extra=", cost_per_hour: 6"), status=1
    )
    assert (result["build"]["peak_gpus"], len(result["steps"][0]["shards"])) == (12, 3)
    assert result["build"]["cost"] == pytest.approx(result["build"]["gpu_minutes"] / 4 / 60 * 6)
    assert "cost" in example.run("balance", "--budget", "20m", "--fleet", "fleet.yml").stdout
    assert example.plan("--budget", "20m", "--max-gpus", 8, status=1)["peak_gpus"] == 8
    assert (
        "needs 4 GPUs, and an agent of gpu has 2"
        in example.plan("--budget", "20m", *fleet(example, 9, gpus=2))["reason"]
    )


def test_place_fails_on_a_step_that_its_queue_cannot_hold(example):
    assert "no agent can hold it" in example.run("fleet", "place", *fleet(example, 9, gpus=2), status=1).stderr


def test_the_budget_counts_the_queues_usual_wait(project):
    project.pipeline(*(f"pytest {name}.py" for name in "abcd"))
    timings = ["--budget", "22m", "--timings", project.timings({f"pytest {name}.py": 4.5 for name in "abcd"})]
    timings += ["--timings", project.write("w.csv", "step,build,shard,kind,unit,seconds\ntests,1,0,wait,,480\n")]
    assert len(project.plan(*timings)["shards"]) == 1
    plan = project.plan(*timings, *fleet(project, 9))
    assert (len(plan["shards"]), plan["queue_wait_s"]) == (2, 480) and plan["tail_wall_s"] == pytest.approx(
        480 + 540 + 32, abs=10
    )


def test_steps_share_a_pool_and_place_honours_the_pipeline(project):
    steps = [{"key": key, "commands": ["pytest a.py", "pytest b.py"]} for key in "xyz"]
    project.write(PIPELINE, json.dumps({"steps": [steps[0], steps[1] | {"priority": 5}, "wait", steps[2]]}))
    options = [
        "--budget",
        "15m",
        "--timings",
        project.timings({"pytest a.py": 10, "pytest b.py": 10}, step="", setup=60),
        *fleet(project, 2),
    ]
    placed = project.json("fleet", "place", *options, status=1)
    assert [(job["step"], job["agent"]) for job in placed["jobs"]] == [
        ("y", "gpu/0"),
        ("x", "gpu/1"),
        ("z", "gpu/0"),
        ("z", "gpu/1"),
    ]
    assert placed["finish_s"] < placed["planned_alone"]["finish_s"] and placed["critical_path"][-1]["step"] == "z"


def test_the_printed_commands_run_and_place_launches_nothing(project):
    for name in "ab":
        project.write(f"tests/{name}.sh", f"echo {name} $MODE >> out")
    project.pipeline("export MODE='it is'", "bash tests/a.sh", "bash tests/b.sh # last")
    project.write(".buildkite/shardplan.yml", "tests: ['bash tests/*']")
    jobs = project.json("fleet", "place", "--shards", 2, "--commands", *fleet(project, 2))["jobs"]
    assert not (project.root / "out").exists()
    for job in jobs:
        subprocess.run(["sh", "-c", job["command"]], check=True)
    assert project.read("out") == "a it is\nb it is\n"
    remote = project.json("fleet", "place", "--shards", 2, "--commands", *fleet(project, 2, extra=", hosts: [h1, h2]"))
    assert [job["command"][:7] for job in remote["jobs"]] == ["ssh h1 ", "ssh h2 "]


def test_status_from_the_file_and_live(example, api):
    assert example.json("fleet", "status", *fleet(example, 3))["steps"][0]["fit_at_once"] == 3
    api.page_size = 2
    api.agents = [{"name": str(at), "meta_data": ["queue=gpu"], "job": {"id": "j"} if at else None} for at in range(5)]
    api.agents.append({"name": "other", "meta_data": ["queue=big", "gpus=8", "gpu_memory=80GiB"]})
    queues = example.json("fleet", "status", "--fleet", "fleet.yml", "--org", "acme", "--api-url", api.url)["queues"]
    assert [(q["name"], q["busy"], q["idle"], q["gpus"]) for q in queues] == [("gpu", 4, 1, 20), ("big", 0, 1, 8)]
    api.faults = [("agents", (403, {}, {}))]
    assert "read_agents" in example.error("fleet", "status", "--org", "acme", "--api-url", api.url, status=3)


@pytest.mark.parametrize(
    ("extra", "said"),
    [(", memory: 80", "not a size"), (", host: [a]", "Did you mean 'hosts'"), (", hosts: [-oX]", "hosts")],
)
def test_a_bad_fleet_file(example, extra, said):
    message = example.error("fleet", "status", *fleet(example, 1, extra=extra))
    assert "fleet.yml:2" in message and said in message
