import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from shardplan.errors import InputError
from shardplan.history import HistoryFolder
from shardplan.model import Job

NOBODY = 65534
WRITER = """
import os, sys
from pathlib import Path
from shardplan.history import HistoryFolder
from shardplan.model import Job, Run
if sys.argv[1] == "die":
    os.fsync = lambda _: os.kill(os.getpid(), 9)
for build in range(15):
    HistoryFolder(Path("timing_data")).add([Job("tests", str(build), sys.argv[1], runs=[Run(tests={f"{sys.argv[1]}.py::{build}": 1})])])
"""


def stored_files(project):
    return {path: path.read_bytes() for path in (project.root / "timing_data").rglob("*.jsonl")}


def writer(name):
    return subprocess.Popen([sys.executable, "-c", WRITER, name])


def test_two_writers_lose_nothing(project):
    assert [process.wait() for process in [writer("one"), writer("two")]] == [0, 0]
    assert len(HistoryFolder(project.root / "timing_data").jobs()) == 30


def test_a_kill_in_mid_write_leaves_the_folder_as_it_was(project):
    writer("one").wait()
    before = stored_files(project)
    assert writer("die").wait() == -9
    assert stored_files(project) == before
    assert writer("two").wait() == 0 and len(HistoryFolder(project.root / "timing_data").jobs()) == 30


def test_importing_twice_changes_nothing_whatever_the_file_is_called(project):
    project.run("import", project.write("a.json", '{"t.py::a": 1}'), project.timings({"pytest t.py": 1}))
    before = stored_files(project)
    assert "0 new jobs" in project.run("import", project.write("b.json", '{"t.py::a": 1}'), "timings.csv").stdout
    assert stored_files(project) == before


@pytest.mark.parametrize("arguments", [["history"], ["history", "prune"], ["import", "timings.csv"]])
def test_a_newer_format_is_refused_untouched(project, arguments):
    project.timings({"pytest t.py": 1})
    project.write("timing_data/other.jsonl", '{"format": 4, "step": "other"}\nnew\n')
    assert "newer shardplan" in project.error(*arguments)
    assert [path.name for path in (project.root / "timing_data").iterdir()] == ["other.jsonl"]


@contextmanager
def as_an_ordinary_user():
    """Root may read any folder, whatever its mode."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


USES = {
    "exists": HistoryFolder.exists,
    "read": HistoryFolder.jobs,
    "write": lambda folder: folder.add([Job("tests", "2")]),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("mode", [0o000, 0o111, 0o444], ids=oct)
def test_a_folder_without_permission_is_an_error_and_not_an_empty_history(project, use, mode):
    folder = HistoryFolder(Path("timing_data"))
    folder.add([Job("tests", "1")])
    project.root.chmod(0o755)
    folder.path.chmod(0o755)
    with as_an_ordinary_user():
        assert folder.exists()
    folder.path.chmod(mode)
    with as_an_ordinary_user(), pytest.raises(InputError, match=r"^timing_data: cannot be read \(Permission denied\)"):
        USES[use](folder)
    folder.path.chmod(0o755)
    assert folder.jobs() == [Job("tests", "1")]


@pytest.mark.parametrize("use", USES)
def test_a_file_in_the_folders_place_is_an_error_and_not_an_empty_history(project, use):
    project.write("timing_data", "notes")
    with pytest.raises(InputError, match=r"^timing_data: is not a folder"):
        USES[use](HistoryFolder(Path("timing_data")))
    assert project.read("timing_data") == "notes"


def test_a_missing_folder_is_an_empty_history(tmp_path):
    folder = HistoryFolder(tmp_path / "timing_data")
    assert not folder.exists()
    assert folder.jobs() == []


def test_no_key_names_a_path_outside_the_folder(tmp_path):
    keys = ["../up", "/abs", "a/b", "a-b", "A-B", "..", "", "x" * 999, "nul\0", "C:\\x"]
    folder = HistoryFolder(tmp_path / "folder")
    folder.add(Job(key, "1") for key in keys)
    assert sorted(job.step for job in folder.jobs()) == sorted(keys)
    assert {path.parent for path in tmp_path.rglob("*") if path.parent.suffix != ".builds"} == {tmp_path, folder.path}


def test_one_steps_file_can_be_named_whatever_its_key_order(project):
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


def test_history_shows_median_worst_and_trend(project):
    rows = "".join(f"{build},pytest t.py,{seconds}\n" for build, seconds in enumerate([60, 60, 90, 90, 90, 120]))
    shown = project.run("history", "--timings", project.write("t.csv", "build,unit,seconds\n" + rows)).stdout
    assert shown.splitlines()[1].split() == ["unit", "samples", "median", "worst", "trend"]
    assert shown.splitlines()[2].split() == ["pytest", "t.py", "6", "1.5m", "2.0m", "+50%"]


def test_a_file_in_place_of_the_default_folder_is_an_error_and_not_an_empty_history(project):
    project.write("timing_data", "left by mistake")
    assert "timing_data" in project.error("history")
