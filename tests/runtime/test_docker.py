"""These tests have a stand-in for docker. They never call a real one."""

import sys
from pathlib import Path

import pytest

from tests.runtime.step import passed


@pytest.fixture
def step(step):
    stand_in = Path(__file__).with_name("docker_stand_in.py")
    step.write("bin/docker", f'#!/bin/sh\nexec {sys.executable} -S {stand_in} "$@"')
    step.env["IMAGE_PATH"] = step.env["PATH"]
    step.env["PATH"] = f"{step.checkout}/bin:{step.env['PATH']}"
    step.write("vars.env", "PYTHONPATH=file-lib\n")
    step.tests("a", "def test_1(): ran(os.environ['PYTHONPATH'])")
    step.set_up = "umask 077"
    step.features.add("docker")
    return step


@pytest.mark.parametrize(
    ("call", "path"),
    [
        ("docker --context run run --rm -it --gpus all -e RAN img", "image-lib"),
        ("docker run --env-file vars.env --env=RAN img", "file-lib"),
        ("docker run -e PYTHONPATH=own-lib --env-file=vars.env -eRAN img", "own-lib"),
        ("docker compose -f c.yml run --rm -T -e RAN img", "image-lib"),
    ],
)
def test_a_container_runs_its_part_and_keeps_its_own_path(step, call, path):
    (job,) = passed([step.shard(0, f"{call} pytest -v tests")])
    assert job.ran == [path] and job.logged == job.manifests and job.outcomes == {"test_1": "passed"}


def test_other_calls_are_passed_on_as_they_are(step):
    assert "arguments ['ps', 'run', 'a b']" in step.shard(0, "docker ps run 'a b'").output
