"""A new dialect is one new file in `shardplan/dialects/`."""

import json

from tests.added_module import run_with_module
from tests.harness import ran

TOY_DIALECT = """
from dataclasses import replace
from pathlib import Path

from shardplan.pipeline.dialects.buildkite import Buildkite


class Toy(Buildkite):
    name = "toy"
    precedence = 5

    def default_paths(self):
        return [Path("toy.yml")]

    def recognises(self, top, step_keys):
        return "cards" in step_keys

    def describe(self, step, fields):
        return replace(step, stated_gpus=fields["cards"], joined=True, prints_headers=True)


DIALECT = Toy()
"""


def balance(project, *options):
    done = run_with_module(
        project, "shardplan.pipeline.dialects", TOY_DIALECT, "balance", "--shards", 2, "--json", *options
    )
    return json.loads(done.stdout)["steps"][0]


def test_its_files_are_found_planned_and_written(project):
    project.write("toy.yml", "steps: [{key: t, cards: 4, commands: [pytest a, pytest b]}]")
    assert balance(project, "--write")["peak_gpus"] == 8
    jobs = project.build(project.step(name="toy.yml"), join=" && ")
    assert ran(jobs) == ["a", "b"]
    assert not any("shardplan run" in job.output for job in jobs)


def test_its_way_of_joining_commands_is_respected(project):
    project.write("toy.yml", "steps: [{key: t, cards: 4, commands: [pytest a; pytest b, pytest c]}]")
    assert "can hide a failure" in balance(project)["reason"]
