"""A 4-GPU step with smaller jobs, and a stand-in for the agents that run it. All times are made up."""

import os
import subprocess
from pathlib import Path

import yaml

from tests.harness import PIPELINE, SETTINGS, script_of, with_our_python

ON_QUEUES = {gpus: {"agents": {"queue": f"gpu-{gpus}"}} for gpus in (1, 2)}


def settings(project, needs, sizes=None, **more):
    own = {"gpus": 4, "needs_gpus": needs, "sizes": {2: ON_QUEUES[2]} if sizes is None else sizes, **more}
    project.write(SETTINGS, yaml.safe_dump({"steps": {"tests": own}}))


def step_of(project, minutes, needs, *, setup=30, fields=None, **more):
    """One command for each file, timed in `timings.csv`."""
    commands = {f"pytest {file}": value for file, value in minutes.items()}
    project.pipeline(*commands, **{"agents": {"queue": "gpu-4"}, **(fields or {})})
    project.timings(commands, setup=setup)
    settings(project, needs, **more)


def balance(project, *options, **expected):
    return project.plan("--timings", "timings.csv", *options, **expected)


def files_by_size(plan):
    return sorted((shard["gpus"], sorted(unit.split()[-1] for unit in shard["units"])) for shard in plan["shards"])


def jobs_of(project):
    return yaml.safe_load(project.read(PIPELINE))["steps"]


def gpus_of(job):
    return int(job["agents"]["queue"].removeprefix("gpu-"))


def run_job(project, job, **env):
    """With real pytest. The tests read their number of GPUs from GPUS."""
    own = {"GPUS": gpus_of(job), "BUILDKITE_STEP_KEY": job["key"], "BUILDKITE_STEP_ID": job["key"], **env}
    environment = with_our_python(PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **own)
    if python := os.environ.get("SHARDPLAN_TEST_PYTHON"):
        environment["PATH"] = os.pathsep.join([str(Path(python).parent), environment["PATH"]])
    command = ["bash", "-e", "-c", script_of(job)]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
