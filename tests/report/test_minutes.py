"""A step with no GPU is described in job-minutes. All times here are made up."""

import re

import pytest
import yaml

from tests.harness import PIPELINE, SETTINGS
from tests.report.test_markdown import Parsed

MINUTES = {"pytest a.py": 15, "pytest b.py": 15}


def all_that_a_person_reads(project, *options):
    options = ["--budget", "20m", "--timings", project.timings(MINUTES, builds=4), *options]
    project.run("report", *options)
    shown = [project.run(*command, *options).stdout for command in (["balance"], ["insights", "--target", "20m"])]
    shown.append(project.run("balance", *options, "--format", "markdown").stdout)
    return [*shown, Parsed(project.read("shardplan-report.html")).text]


@pytest.mark.parametrize("settings", ["{}", "steps: {tests: {gpus: 0}}"])
def test_a_step_with_no_gpu_is_never_described_in_gpus(project, settings):
    project.pipeline(*MINUTES)
    project.write(SETTINGS, settings)
    for shown in all_that_a_person_reads(project):
        assert "GPU" not in shown and re.search(r"job-min(utes)?\b[\s\S]*\b31\b", shown)
    replayed = project.run("backtest", "--budget", "20m", "--timings", "timings.csv").stdout
    assert "GPU" not in replayed and "31 (31)" in replayed


@pytest.mark.parametrize("gpus", [0, 4])
def test_a_fleet_says_whether_a_plain_step_has_gpus(project, gpus):
    project.pipeline(*MINUTES, agents={"queue": "q"})
    fleet = ["--fleet", project.write("fleet.yml", f"queues: [{{name: q, agents: 4, gpus_per_agent: {gpus}}}]")]
    forms = all_that_a_person_reads(project, *fleet)
    forms.append(project.run("fleet", "place", "--timings", "timings.csv", *fleet).stdout)
    for shown in forms:
        assert ("GPU" in shown, "job-min" in shown) == (bool(gpus), not gpus)


def test_steps_with_and_without_gpus_are_not_added_up(project):
    steps = [{"key": key, "commands": list(MINUTES)} for key in "abcd"]
    project.write(PIPELINE, yaml.safe_dump({"steps": steps}))
    project.write(SETTINGS, "steps: {a: {gpus: 2}}")
    options = ["--budget", "1h", "--timings", project.timings(MINUTES, step="", setup=None)]
    rows = [line.split() for line in project.run("balance", *options).stdout.splitlines()]
    assert (rows[2][4:], rows[3][4:]) == (["60", "2", "ok"], ["30", "job-min", "-", "ok"])
    markdown = project.run("balance", *options, "--format", "markdown").stdout
    assert "GPU-minutes 60, job-minutes with no GPU 90\n" in markdown
