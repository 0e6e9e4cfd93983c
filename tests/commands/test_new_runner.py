"""A new test runner is one new file in `shardplan/runners/`."""

import json

import pytest

from tests.added_module import run_with_module
from tests.harness import SETTINGS
from tests.logs import echo, log_of

# `toytest fast` runs specs/fast/*.toy. Its line names no path, so only this module can tell which files are its.
TOY_RUNNER = r"""
import re
from dataclasses import dataclass, field

from shardplan.model import TestCall


@dataclass
class ToySession:
    skipped = ()

    start: float
    ids_left: int
    end: float | None = None
    failures: int = 0
    running: str = ""
    seconds: dict = field(default_factory=dict)
    may_nest = False

    @property
    def is_open(self):
        return self.end is None

    def read(self, time, text, blank_line_at=None):
        if ran := re.fullmatch(r"toy: ran (\S+) in (\d+)s", text):
            self.seconds[ran[1]] = float(ran[2])
        elif text == "toy: done":
            self.end = time

    def stop(self, time):
        pass

    def passed(self, name):
        return True


class ToyOutput:
    line_starts = rb"toy: "

    def starts_session(self, text):
        return text == "toy: begin"

    def new_session(self, start, ids_left):
        return ToySession(start, ids_left)


class Toy:
    name = "toy"
    precedence = 50
    output_reader = ToyOutput()

    def calls_in(self, text):
        suites = re.findall(r"\btoytest (\w+)", text)
        return tuple(TestCall((f"specs/{suite}",), runner=self.name) for suite in suites)

    def is_visible(self, folder, call):
        return folder.locate(call.targets[0]).is_dir()

    def selected_files(self, folder, call):
        (suite,) = call.targets
        return sorted(f"{suite}/{file.name}" for file in folder.locate(suite).glob("*.toy"))


RUNNER = Toy()
"""


@pytest.fixture
def toy_project(project):
    project.pipeline("toytest fast", "toytest slow")
    project.write(SETTINGS, "steps:\n  tests:\n    tests: ['toytest *']\n")
    return project


def json_with_toy(project, *arguments):
    return json.loads(run_with_module(project, "shardplan.commands.runners", TOY_RUNNER, *arguments, "--json").stdout)


def test_its_files_times_are_matched_to_its_commands(toy_project):
    times = {"specs/fast/a.toy": 20, "specs/fast/b.toy": 40, "specs/slow/c.toy": 300}
    report = toy_project.write("times.json", json.dumps(times))
    assert toy_project.json("import", report)["files"][0]["matched"] == 0
    assert json_with_toy(toy_project, "import", report)["files"][0]["matched"] == 3
    (plan,) = json_with_toy(toy_project, "balance", "--shards", 2)["steps"]
    assert sorted(shard["test_s"] for shard in plan["shards"]) == pytest.approx([60, 300], rel=0.1)


def test_a_file_that_left_the_checkout_is_not_counted(toy_project):
    toy_project.write("specs/fast/a.toy", "")
    times = {"specs/fast/a.toy": 20, "specs/fast/deleted.toy": 40, "specs/slow/c.toy": 300}
    toy_project.run("import", toy_project.write("times.json", json.dumps(times)))
    (plan,) = json_with_toy(toy_project, "balance", "--shards", 2)["steps"]
    assert min(shard["test_s"] for shard in plan["shards"]) == pytest.approx(20, rel=0.1)


def test_its_output_is_read_from_a_log(toy_project):
    log = log_of(
        (0, echo("toytest fast\ntoytest slow")),
        (1, "toy: begin"),
        (21, "toy: ran specs/fast/a.toy in 20s\ntoy: done"),
        (22, "toy: begin"),
        (322, "toy: ran specs/slow/c.toy in 300s\ntoy: done"),
    )
    json_with_toy(toy_project, "import", toy_project.write("job.log", log), "--step", "tests")
    assert toy_project.samples() == {
        "toytest fast": [21],
        "specs/fast/a.toy": [20],
        "toytest slow": [301],
        "specs/slow/c.toy": [300],
    }
