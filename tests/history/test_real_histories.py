"""Histories with skips, reruns, renames and parts of builds."""

import json
import subprocess

import pytest

from shardplan.history import HistoryFolder
from shardplan.model import Job, Run
from tests.harness import commit_all
from tests.logs import echo, log_of

SIX = {f"t/test_{letter}.py::test_{letter}": 500 for letter in "abcdef"}


def record(project, *runs, first=1, **fields):
    jobs = [Job("tests", str(build), runs=[run], **fields) for build, run in enumerate(runs, first)]
    HistoryFolder(project.root / "timing_data").add(jobs)


def junit(project, name, times, skipped=(), wall=None):
    cases = ""
    for test, seconds in times.items():
        file, function = test.split("::")
        skip = "<skipped/>" if test in skipped else ""
        cases += f'<testcase file="{file}" name="{function}" time="{0 if skip else seconds}">{skip}</testcase>'
    wall = wall or sum(seconds for test, seconds in times.items() if test not in skipped)
    return project.write(name, f'<testsuite name="pytest" time="{wall}">{cases}</testsuite>')


def check_out(project, tests):
    for test in tests:
        file, function = test.split("::")
        project.write(file, f"def {function}():\n    pass\n")


def whole(project):
    """The step's forecast time on one shard, and its notes."""
    plan = project.plan("--shards", 1)
    return pytest.approx(plan["shards"][0]["test_s"], rel=0.04), " ".join(plan["notes"])


@pytest.mark.parametrize("skipped_count", [1, 5])
def test_skips_in_logs_shorten_neither_the_tests_nor_the_command(project, skipped_count):
    project.pipeline("pytest -v t")
    for build in range(1, 7):
        lines = [(0, echo("pytest -v t")), (0, "=== test session starts ===")]
        clock = 0
        for at, test in enumerate(SIX):
            is_skipped = build > 2 and at < skipped_count
            lines.append((clock, f"{test} {'SKIPPED (not affected)' if is_skipped else 'PASSED'} [ 50%]"))
            clock += 0 if is_skipped else 500
        log = project.write("job.log", log_of(*lines, (clock, "=== 6 passed in 1.00s ===")))
        project.run("import", log, "--step", "tests", "--build", build)
    seconds, notes = whole(project)
    assert seconds == 3000 and "full run" in notes
    assert [shard["test_s"] for shard in project.plan("--shards", 3)["shards"]] == [pytest.approx(1000, rel=0.04)] * 3
    assert project.samples()["pytest -v t"] == [3000] * 6


def test_a_file_that_skips_itself_keeps_its_tests_times(project):
    project.pipeline("pytest t")
    skipping = Run(tests=dict(list(SIX.items())[1:]), skipped={"t/test_a.py": 0})
    record(project, Run(tests=SIX), *[skipping] * 5)
    assert whole(project)[0] == 3000


def test_a_test_that_the_step_skips_costs_nothing_though_an_import_timed_it(project):
    project.pipeline("pytest t")
    project.run("import", junit(project, "r.xml", SIX, skipped=list(SIX)[:2]), "--step", "tests", "--build", 1)
    project.run("import", project.write("d.json", json.dumps(SIX)))
    seconds, notes = whole(project)
    assert seconds == 2000 and "this step skips 2 tests" in notes
    split = project.json("split", "--shards", 1, stdin="t/test_a.py\nt/test_f.py\n")
    assert split["shards"][0]["test_s"] == 500


def test_builds_that_each_choose_a_few_tests_do_not_cancel_an_import(project):
    project.pipeline("pytest t")
    project.run("import", project.write("d.json", json.dumps(SIX)))
    record(project, *[Run(tests={ran: 500}, skipped=dict.fromkeys(SIX.keys() - {ran}, 0)) for ran in list(SIX)[:4]])
    assert whole(project)[0] == 3000


def test_a_test_that_twenty_builds_skip_is_switched_off(project):
    project.pipeline("pytest t")
    first, *rest = SIX
    record(project, Run(tests=SIX), *[Run(tests=dict.fromkeys(rest, 500), skipped={first: 0})] * 20)
    assert whole(project)[0] == 2500


@pytest.mark.parametrize("imported_s", [50, 2000])
def test_imports_with_no_number_do_not_outweigh_a_later_build(project, imported_s):
    project.pipeline("pytest t")
    for number in range(5):
        project.run("import", project.write("d.json", json.dumps(dict.fromkeys(SIX, imported_s + number))))
    record(project, Run(tests=SIX))
    assert whole(project)[0] == 3000
    assert project.json("split", "--shards", 1, stdin="t/test_a.py\n")["shards"][0]["test_s"] == pytest.approx(500)


@pytest.mark.parametrize(("builds", "seconds"), [(1, 3000), (3, 3500)])
def test_failed_attempts_count_once_reruns_are_usual(project, builds, seconds):
    project.pipeline("pytest t")
    record(project, *[Run(tests=SIX, failed={"t/test_a.py::test_a": 500})] * builds)
    assert whole(project)[0] == seconds


@pytest.mark.parametrize("numbered", [(), ("--build", 1)])
def test_two_reports_that_share_a_file_are_one_build(project, numbered):
    project.pipeline("pytest t")
    halves = [junit(project, f"{name}.xml", {f"t/test_a.py::{name}": 300}) for name in ("x", "y")]
    project.run("import", *halves, "--step", "tests", *numbered)
    assert whole(project)[0] == 600


@pytest.mark.parametrize(("command", "seconds"), [("pytest -n 4 t", 1000), ("pytest t", 3000)])
def test_a_suite_time_from_elsewhere_counts_for_a_command_with_workers(project, command, seconds):
    project.pipeline(command)
    project.run("import", junit(project, "r.xml", SIX, wall=1000))
    assert whole(project)[0] == seconds


@pytest.mark.parametrize("commands", [["pytest pkg"], ["cd pkg/t", "pytest"], ["pytest --rootdir pkg pkg"]])
def test_paths_from_the_rootdir_match(project, commands):
    check_out(project, [f"pkg/{test}" for test in SIX])
    if "--rootdir" not in commands[0]:
        project.write("pkg/pytest.ini", "[pytest]\n")
    project.pipeline(*commands)
    project.run("import", junit(project, "r.xml", SIX))
    shards = project.plan("--shards", 2)["shards"]
    assert [shard["test_s"] for shard in shards] == [pytest.approx(1500)] * 2
    assert {len(shard["units"]) for shard in shards} == {3}


def move(project, old, new):
    subprocess.run(["git", "mv", old, new], cwd=project.root, check=True)


@pytest.mark.parametrize(
    ("before", "moves", "after"),
    [
        ("t/test_a.py", [("t/test_a.py", "t/test_y.py"), ("t/test_y.py", "t/test_z.py")], "t/test_z.py"),
        ("t", [("t", "u")], "u"),
    ],
)
def test_a_command_follows_its_path_through_git(project, before, moves, after):
    check_out(project, SIX)
    record(project, *[Run(f"pytest {before}", seconds=900)] * 3)
    for old, new in moves:
        commit_all(project.root)  # The last move is only staged.
        move(project, old, new)
    project.pipeline(f"pytest {after}")
    seconds, notes = whole(project)
    assert seconds == 900 and f"renamed from `{before}`" in notes


@pytest.mark.parametrize("new", ["t/test_z.py", "t/deeper/test_a.py"])
def test_a_file_in_a_cut_command_is_followed_by_its_tests_names_without_git(project, monkeypatch, new):
    monkeypatch.setenv("PATH", "")
    check_out(project, [*list(SIX)[1:], f"{new}::test_a"])
    record(project, *[Run("pytest t", seconds=5000, tests=SIX | {"t/test_a.py::test_a": 2500})] * 3)
    project.pipeline("pytest t")
    shards = project.plan("--shards", 2)["shards"]
    (alone,) = [shard for shard in shards if shard["units"] == [new]]
    assert alone["test_s"] == pytest.approx(2500, rel=0.04)


def test_git_is_not_asked_where_every_unit_has_a_time(project, monkeypatch):
    project.write("bin/git", f'#!/bin/sh\necho "$@" >> {project.root}/asked\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"))
    check_out(project, list(SIX)[1:])
    record(project, Run(tests=SIX))
    project.pipeline("pytest t")
    assert whole(project)[0] == 2500 and not (project.root / "asked").exists()
    check_out(project, ["t/test_new.py::test_new"])
    whole(project)
    assert "rev-parse" in project.read("asked")


@pytest.mark.parametrize("long_one_is_gone", [False, True])
def test_an_untimed_command_may_be_like_a_long_one(project, long_one_is_gone):
    minutes = {"pytest long.py": 16, **{f"pytest short{n}.py": 1 for n in range(6)}}
    project.pipeline(*list(minutes)[long_one_is_gone:], "pytest new.py")
    budget = "15m" if long_one_is_gone else "30m"
    plan = project.plan("--shards", 1, "--budget", budget, "--timings", project.timings(minutes), status=None)
    assert 0.5 < plan["chance"] < 0.9
    assert plan["shards"][0]["test_s"] == pytest.approx(420 if long_one_is_gone else 1380, rel=0.05)


def test_history_follows_a_command_after_it_is_cut(project):
    record(project, *[Run("pytest t", seconds=610, startup_s=10)] * 4)
    for shard in range(3):
        part = Run("pytest t", seconds=613, startup_s=10, partial=True, tests={f"t/test_{shard}.py::x": 603})
        # The last build lacks a shard.
        record(project, *[part] * (4 if shard == 2 else 5), first=5, shard=shard)
    (unit,) = [unit for unit in project.json("history")["steps"][0]["units"] if unit["unit"] == "pytest t"]
    assert unit["seconds"] == [610] * 4 + [1819] * 4
    assert unit["trend"] == pytest.approx(2, abs=0.05)
