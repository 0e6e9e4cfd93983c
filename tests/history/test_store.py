import subprocess
import sys

import pytest

from shardplan.history.store import Store
from shardplan.model.job import Job

WRITER = """
import os, sys
from pathlib import Path
from shardplan.history.store import Store
from shardplan.model.job import Job
if sys.argv[1] == "die":
    os.fsync = lambda _: os.kill(os.getpid(), 9)
for build in range(15):
    Store(Path("timing_data")).add([Job("tests", str(build), sys.argv[1], wall_s=1)])
"""


def writer(name):
    return subprocess.Popen([sys.executable, "-c", WRITER, name])


def test_two_writers_lose_nothing(project):
    assert [process.wait() for process in [writer("one"), writer("two")]] == [0, 0]
    assert len(Store(project.root / "timing_data").jobs()) == 30


def test_a_kill_in_mid_write_leaves_the_store_as_it_was(project):
    writer("one").wait()
    before = project.read("timing_data/tests.jsonl")
    assert writer("die").wait() == -9
    assert project.read("timing_data/tests.jsonl") == before
    assert writer("two").wait() == 0 and len(Store(project.root / "timing_data").jobs()) == 30


def test_importing_twice_changes_nothing_whatever_the_file_is_called(project):
    project.run("import", project.write("a.json", '{"t.py::a": 1}'), project.timings({"pytest t.py": 1}))
    before = {path: path.read_bytes() for path in (project.root / "timing_data").iterdir()}
    assert "0 new jobs" in project.run("import", project.write("b.json", '{"t.py::a": 1}'), "timings.csv").stdout
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("arguments", [["history"], ["history", "prune"], ["import", "timings.csv"]])
def test_a_newer_format_is_refused_untouched(project, arguments):
    project.timings({"pytest t.py": 1})
    project.write("timing_data/other.jsonl", '{"format": 2, "step": "other"}\nnew\n')
    assert "newer shardplan" in project.error(*arguments)
    assert [path.name for path in (project.root / "timing_data").iterdir()] == ["other.jsonl"]


def test_no_key_names_a_path_outside_the_store(tmp_path):
    keys = ["../up", "/abs", "a/b", "a-b", "A-B", "..", "", "x" * 999, "nul\0", "C:\\x"]
    store = Store(tmp_path / "store")
    store.add(Job(key, "1") for key in keys)
    assert sorted(job.step for job in store.jobs()) == sorted(keys)
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {store.folder}


def test_one_store_file_can_be_named_whatever_its_key_order(project):
    path = project.write("copy", '{"step": "tests", "format": 1}\n{"build": "1", "setup_s": 5}\n')
    assert project.json("history", "--timings", path)["steps"][0]["setup_s"] == [5]


def test_prune_keeps_the_newest_builds_of_each_queue(project):
    project.run("import", project.timings({"pytest t.py": 1}, builds=12, queue="a"))
    project.run("import", project.timings({"pytest t.py": 1}, builds=2, queue="b"))
    assert project.json("history", "prune", "--keep", 3, "--exclude", "build=11") == {
        "format": 1,
        "removed": 9,
        "kept": 5,
    }
    assert [step["builds"] for step in project.json("history")["steps"]] == [["9", "10", "12"], ["1", "2"]]


def test_history_shows_typical_worst_and_trend(project):
    rows = "".join(f"{build},pytest t.py,{seconds}\n" for build, seconds in enumerate([60, 60, 90, 90, 90, 120]))
    shown = project.run("history", "--timings", project.write("t.csv", "build,unit,seconds\n" + rows)).stdout
    assert shown.splitlines()[2].split() == ["pytest", "t.py", "6", "1.5m", "2.0m", "+50%"]
