"""Where a checked-in plan is written, and how a job finds it."""

import json
from pathlib import Path

import pytest
import yaml

from tests.harness import PIPELINE

PLANS = ".buildkite/shardplans"
OTHER = "ci/nightly/pipeline.yaml"


def write(project, pipeline, shards, *options):
    project.write("times.json", json.dumps({f"t/test_{name}.py::test_one": 60 for name in "abcd"}))
    project.run("balance", pipeline, "--timings", "times.json", "--shards", shards, "--write", *options)


def plan_names():
    return sorted(path.name for path in Path(PLANS).glob("*.json"))


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_two_pipelines_that_share_a_key_keep_their_own_plans(project, is_a_copy):
    project.write(OTHER, project.pipeline("pytest t").read_bytes())
    write(project, PIPELINE, 2)
    first = project.read(f"{PLANS}/tests.json")
    if is_a_copy:
        project.write(OTHER, project.read().encode())
    for shards in (3, 4):
        write(project, OTHER, shards, "--style", "jobs")
        assert plan_names() == ["tests.2.json", "tests.json"] and project.read(f"{PLANS}/tests.json") == first
    project.run("check", PIPELINE, OTHER)

    write(project, PIPELINE, 1)
    write(project, OTHER, 2)
    assert plan_names() == ["tests.2.json"]
    project.run("check", OTHER)


def test_a_plan_is_removed_only_when_no_pipeline_loads_it(project):
    project.pipeline("pytest t")
    write(project, PIPELINE, 2)
    project.write(OTHER, project.read().encode())
    write(project, PIPELINE, 1)
    project.run("check", OTHER)
    project.write(OTHER, project.read(OTHER).replace("key: tests", "key: renamed").encode())
    write(project, OTHER, 2)
    assert plan_names() == ["renamed.json"]


@pytest.mark.parametrize(
    ("working_dir", "found_at"),
    [
        (None, f"../{PLANS}"),
        ("/vllm-workspace/", PLANS),
        ("/vllm-workspace/.buildkite/evals", "../shardplans"),
        ("/", f"/vllm-workspace/{PLANS}"),
        ("/vllm-workspace/../elsewhere", f"/vllm-workspace/{PLANS}"),
        ("$$WORKSPACE/tests", f"/vllm-workspace/{PLANS}"),
    ],
)
def test_the_runtime_is_loaded_from_where_vllms_generator_starts_the_job(project, working_dir, found_at):
    step = {"key": "tests", "working_dir": working_dir, "commands": ["pytest t"]}
    project.write(PIPELINE, yaml.safe_dump({"group": "Area", "depends_on": ["image"], "steps": [step]}))
    write(project, PIPELINE, 2)
    assert f"SHARDPLAN_PLAN={found_at}/tests.json && . {found_at}/runtime.sh" in project.step()["commands"]
    project.run("check")
    write(project, PIPELINE, 1)
    assert plan_names() == []
