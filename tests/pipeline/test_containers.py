"""Steps whose command is in a container plugin's options."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness import PIPELINE, SETTINGS, ran
from tests.logs import log_of, session
from tests.pipeline.container_stand_ins import run_step
from tests.rest_api import api_job

SCRIPT = "export STATE=s\npytest a\npytest b"
VARIABLES = ["BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT"]
VECTOR = {"commandParams": {"interposer": "vector"}}


def docker(**options):
    return {"docker#v5.13.0": {"image": "ci", "propagate-environment": True, **options}}


def compose(**options):
    return {"docker-compose#v5.12.1": {"run": "app", "environment": VARIABLES, **options}}


def pod(key="podSpec", options=None, **container):
    return {"kubernetes": {key: {"containers": [{"name": "container-0", **container}]}, **(options or {})}}


def write_step(project, plugin, *, flow=False, **fields):
    step = {"key": "tests", **fields, "plugins": [plugin]}
    text = yaml.safe_dump({"steps": [step]}, sort_keys=False, default_flow_style=None if flow else False, width=10**6)
    project.write(PIPELINE, text.encode())
    return step


SCRIPTS = {
    "docker, sh -c": docker(command=["sh", "-ec", SCRIPT]),
    "docker, shell": docker(shell=["/bin/bash", "-euo", "pipefail", "-c"], command=[SCRIPT]),
    "docker, entrypoint": docker(entrypoint="/bin/bash", command=["-e", "-c", SCRIPT]),
    "compose, set -e": compose(command=["bash", "-c", f"set -eu\n{SCRIPT}"]),
    "pod, lines": pod(command=SCRIPT.split("\n")),
    "pod patch, lines": pod("podSpecPatch", command=SCRIPT.split("\n")),
    "pod, args": pod(command=["bash"], args=["-e", "-c", SCRIPT]),
    "pod, vector": pod(options=VECTOR, command=["sh", "-e", "-c"], args=[SCRIPT]),
}


@pytest.mark.parametrize("flow", [False, True])
@pytest.mark.parametrize("form", SCRIPTS)
def test_a_script_is_sharded_in_place_and_restored(project, form, flow):
    original = write_step(project, SCRIPTS[form], flow=flow)
    project.job("true", 0, 1)
    project.run("balance", "--shards", 2, "--write")
    jobs = run_step(project, project.step(), project.root / "bin")
    assert [(job.status, len(job.ran)) for job in jobs] == [(0, 1), (0, 1)] and ran(jobs) == ["a s", "b s"]
    assert sorted(job.status for job in run_step(project, project.step(), project.root / "bin", fail="a")) == [0, 6]

    written = project.read()
    project.run("check")
    project.run("balance", "--shards", 2, "--write")
    assert project.read() == written
    project.run("balance", "--shards", 1, "--write")
    assert project.step() == original


LISTS = {
    "docker": (docker(command=["pytest", "t", "-k", "one or two"]), {"image_entrypoint": ["env"]}, []),
    "compose, inline": (compose(command=["pytest", "t"]), {}, ["--inline"]),
    "docker, inline": (docker(entrypoint="", command=["pytest"]), {"image_entrypoint": ["false"]}, ["--inline"]),
    "pod": (pod(command=["pytest"], args=["t"]), {}, []),
    "pod, vector by default": (pod(command=["pytest"], args=["t"]), {"default_interposer": "vector"}, []),
    "pod, vector": (pod(options=VECTOR, command=["pytest", "t"]), {}, []),
}


@pytest.mark.parametrize("form", LISTS)
def test_a_list_of_words_is_cut_with_real_pytest_and_restored(project, suite, form):
    plugin, container, options = LISTS[form]
    suite.add("a", "one")
    suite.add("b", "two")
    original = write_step(project, plugin, flow="inline" in form)
    project.run("balance", "--shards", 2, "--write", *options)
    project.run("check")
    jobs = run_step(project, project.step(), Path(sys.executable).parent, **container)
    assert [(job.status, len(job.ran)) for job in jobs] == [(0, 1), (0, 1)], jobs
    assert list(map(json.loads, ran(jobs))) == ["t/test_a.py::test_one", "t/test_b.py::test_two"]
    project.run("balance", "--shards", 1, "--write")
    assert project.step() == original


TWO_PODS = {"kubernetes": {"podSpec": {"containers": [{"command": ["pytest t"]}, {"command": ["redis-server"]}]}}}
REFUSED = {
    "the image's default cannot be read": (docker(), {}),
    "what JuliaCI/julia-test#v1 runs": ({"JuliaCI/julia-test#v1": None}, {}),
    "make its `environment` a list": ({"docker#v5": {"command": ["pytest", "t"], "environment": {"A": "1"}}}, {}),
    "pins BUILDKITE_PARALLEL_JOB": (pod(command=["pytest t"], env=[{"name": VARIABLES[0], "value": "0"}]), {}),
    'command: ["/bin/sh", "-e", "-c", "pytest t"]': (docker(entrypoint="pytest", command=["t"]), {}),
    "may take its one word as a script": (docker(command=["pytest"]), {}),
    "filled in at upload": (docker(command=["pytest", "t", "-k", "$BUILDKITE_BRANCH"]), {}),
    "give that shell `-e`": (docker(command=["sh", "-c", SCRIPT]), {}),
    "gives its commands to no POSIX shell": (docker(entrypoint="python"), {"command": "pytest t"}),
    "keep one": (docker(command=["pytest", "t"]), {"command": "pytest t"}),
    "several containers": (TWO_PODS, {}),
    "whole lines of `command`": (pod(command=["pip install .", "pytest"], args=["t"]), {}),
    "interposer: buildkite": (pod(options={"commandParams": {"interposer": "legacy"}}, command=["pytest t"]), {}),
    "not a list of texts": (docker(command="pytest t"), {}),
    "pass --inline": (docker(command=["pytest", "t"], **{"mount-checkout": False}), {}),
    "make it the step's own `command`": (pod(command=["pytest t", "./publish.sh"]), {}),
}


@pytest.mark.parametrize("said", REFUSED)
def test_what_cannot_be_sharded_is_listed_with_its_reason(project, suite, said):
    suite.add("a", "one")
    suite.add("b", "two")
    project.write(SETTINGS, "after: [./publish.sh]")
    plugin, fields = REFUSED[said]
    original = write_step(project, plugin, **fields)
    plan = project.plan("--shards", 2, "--write")
    assert plan["status"] == "refused" and said in plan["reason"] and project.step() == original
    project.run("check")


def test_a_pods_command_outranks_the_steps_and_a_sidecars_does_not(project):
    write_step(project, pod(command=["pytest a", "pytest b"]), command="pytest unused")
    assert [shard["units"] for shard in project.plan("--shards", 2)["shards"]] == [["pytest a"], ["pytest b"]]
    write_step(project, pod("podSpecPatch", name="redis", command=["redis-server"]), commands=["pytest c", "pytest d"])
    assert [shard["units"] for shard in project.plan("--shards", 2)["shards"]] == [["pytest c"], ["pytest d"]]


def test_a_plugin_that_two_steps_share_is_not_edited(project):
    project.write(PIPELINE, f"steps:\n- plugins: &p {json.dumps([SCRIPTS['pod, lines']])}\n- plugins: *p\n".encode())
    before = project.read()
    plans = project.json("balance", "--shards", 2, "--write")["steps"]
    assert all("through an anchor" in plan["reason"] for plan in plans) and project.read() == before


def test_steps_that_only_build_are_not_listed_and_no_other_key_moves(project):
    steps = [{"plugins": [{"docker-compose#v5": {"build": "app"}}]}, {"plugins": [docker()]}, {"command": "pytest a"}]
    project.write(PIPELINE, json.dumps({"steps": steps}))
    assert [plan["key"] for plan in project.json("balance", "--shards", 2)["steps"]] == ["plugin-step-1", "step-1"]


def test_check_reads_the_plugins_command(project):
    write_step(project, docker(command=["pytest", "a"]), parallelism=2)
    assert "unguarded-test" in project.run("check", status=1).output
    write_step(project, docker(), parallelism=2)
    assert "default cannot be read" in project.run("check").output


def test_a_fetched_job_with_no_command_gives_times_to_the_plugins_command_and_to_the_fleet(project, api):
    write_step(project, docker(command=["pytest", "-v", "t"]))
    tests = session(30, ("t/test_a.py::test_one", 600), ("t/test_b.py::test_one", 600))
    api.add_build(1, (api_job("j", "", 1240), log_of((0, "~~~ Running plugin docker command hook"), *tests)))
    project.run("fetch", *api.options)
    plan = project.plan("--budget", "18m")
    assert [shard["units"] for shard in plan["shards"]] == [["t/test_a.py"], ["t/test_b.py"]]
    project.write("fleet.yml", "queues: [{name: gpu, agents: 2, gpus_per_agent: 1}]")
    assert '"tests"' in json.dumps(project.json("fleet", "place", "--fleet", "fleet.yml"))


@pytest.mark.parametrize("name", ["docker#v5", "docker-compose#v5"])
def test_the_index_and_count_are_passed_in_by_name_and_taken_out_again(project, name):
    original = write_step(project, {name: {"run": "app", "environment": ["CI"]}}, commands=["pytest a", "pytest b"])
    project.run("balance", "--shards", 2, "--write")
    assert sorted(project.step()["plugins"][0][name]["environment"]) == sorted([*VARIABLES, "CI"])
    project.run("check")
    project.run("balance", "--shards", 1, "--write")
    assert project.step() == original


def test_a_plugin_that_another_step_reuses_is_not_edited(project):
    steps = (
        "- {key: a, plugins: &p [docker#v5: {image: ci}], commands: [pytest a, pytest b]}\n- {command: ls, plugins: *p}"
    )
    project.write(".buildkite/pipeline.yml", steps)
    assert "under its `environment`, with no values" in project.plan("--shards", 2, "--write")["reason"]
