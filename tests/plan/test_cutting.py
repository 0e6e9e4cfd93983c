import json

import pytest

from shardplan.history import HistoryFolder
from shardplan.model import Job, Run
from tests.harness import PIPELINE, SETTINGS


def record(project, *runs):
    """Made-up steady history. A run is a command, its start-up and its tests' seconds."""
    made = [
        Run(text, seconds=startup + sum(tests.values()), startup_s=startup, tests=tests)
        for text, startup, tests in runs
    ]
    HistoryFolder(project.root / "timing_data").add(
        Job("tests", str(build), setup_s=30, runs=made) for build in range(12)
    )
    project.pipeline(*(run[0] for run in runs))


def units(plan):
    return sorted(unit for shard in plan["shards"] for unit in shard["units"])


FILES = {f"t/test_{name}.py::test_{case}": 150 for name in "abcd" for case in "xy"}


def test_commands_stay_whole_while_they_meet_the_budget(project):
    record(project, ("pytest t", 20, FILES), ("pytest u/test_u.py", 20, {"u/test_u.py::t": 600}))
    assert units(project.plan("--budget", "30m")) == ["pytest t", "pytest u/test_u.py"]
    plan = project.plan("--budget", "15m")
    assert units(plan) == ["pytest u/test_u.py", *(f"t/test_{name}.py" for name in "abcd")]
    assert plan["needs_plugin"]


def test_start_up_is_charged_once_a_shard(project):
    record(project, ("pytest t", 100, FILES))
    assert [shard["test_s"] for shard in project.plan("--shards", 2)["shards"]] == pytest.approx([700, 700])


def test_only_a_file_that_is_too_long_alone_is_cut_and_no_finer_than_it_must(project):
    project.split_within()
    long = {
        "t/test_long.py::TestA::t1": 200,
        "t/test_long.py::TestA::t2": 200,
        "t/test_long.py::t[a]": 500,
        "t/test_long.py::t[b]": 500,
    }
    record(project, ("pytest t", 10, {"t/test_a.py::x": 100, "t/test_a.py::y": 100} | long))
    assert units(project.plan("--budget", "12m")) == [
        "t/test_a.py",
        "t/test_long.py::TestA",
        "t/test_long.py::t[a]",
        "t/test_long.py::t[b]",
    ]


def test_a_second_write_changes_nothing_and_one_shard_restores_the_command(project):
    record(project, ("pytest t", 20, FILES))
    project.run("balance", "--budget", "15m", "--write")
    assert "No file changed" in project.run("balance", "--budget", "15m", "--write").stderr
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"] == ["pytest t"]


def test_the_checkout_adds_new_files_and_drops_deleted_ones_without_importing_any(project):
    record(project, ("pytest t", 20, FILES))
    for name in "abcz":
        project.write(f"t/test_{name}.py", "raise SystemExit('imported')")
    assert units(project.plan("--shards", 2)) == [f"t/test_{name}.py" for name in "abcz"]


@pytest.mark.parametrize(
    "flags",
    [
        "--shard-id=$$BUILDKITE_PARALLEL_JOB --num-shards=$$BUILDKITE_PARALLEL_JOB_COUNT",
        "--splits 3 --group $$((BUILDKITE_PARALLEL_JOB + 1))",
    ],
)
def test_another_plugins_flags_are_replaced_only_given_file_times(project, flags):
    project.pipeline(f"pytest t {flags}", parallelism=3)
    assert "already shards" in project.plan("--shards", 2)["reason"]
    project.run("balance", "--shards", 2, "--write", "--timings", project.write("d.json", json.dumps(FILES)))
    assert "|| exit; pytest t )" in project.read(PIPELINE) and flags[:8] not in project.read(PIPELINE)


@pytest.mark.parametrize(("command", "said"), [("go test ./...", "shardplan exec"), ("pytest t", "times per file")])
def test_it_says_why_a_command_is_not_split(project, command, said):
    project.pipeline(command)
    assert said in project.plan("--budget", "5m", "--timings", project.timings({command: 20}), status=1)["notes"][-1]


def test_a_report_from_a_faster_machine_gives_proportions_only(project):
    project.pipeline("pytest t")
    timings = ["--timings", project.write("d.json", json.dumps(FILES)), "--timings", project.timings({"pytest t": 40})]
    assert [shard["test_s"] for shard in project.plan("--shards", 2, *timings)["shards"]] == pytest.approx(
        [1200] * 2, rel=0.03
    )


def test_a_bare_pytest_after_cd_takes_paths_recorded_from_above(project):
    project.pipeline("cd t", "pytest")
    for name in ("test_a", "test_b", "test_c", "test_d", "outside_testpaths/test_e"):
        project.write(f"t/{name}.py", "")
    plan = project.plan("--shards", 2, "--write", "--timings", project.write("d.json", json.dumps(FILES)))
    assert units(plan) == [f"test_{name}.py" for name in "abcd"]
    project.run("check")


def shard_of(plan):
    return {unit.split("_")[-1][0]: shard["index"] for shard in plan["shards"] for unit in shard["units"]}


def test_rules_in_the_settings(project):
    record(project, ("pytest t", 20, FILES))
    project.write(
        SETTINGS,
        "steps: {tests: {together: [[test_a.py, t/test_d.py]], apart: [[test_a.py, test_b.py]], alone: ['*_c.py', nothing]}}",
    )
    plan = project.plan("--budget", "1h")
    place = shard_of(plan)
    assert place["a"] == place["d"] and len({place["a"], place["b"], place["c"]}) == 3
    assert "the rule for 'nothing' matches no unit" in plan["notes"]
    project.write(SETTINGS, "never_split: [pytest t]")
    assert units(project.plan("--budget", "15m", status=1)) == ["pytest t"]
    project.write(SETTINGS, "steps: {tests: {together: [[test_a.py, test_b.py]], alone: [test_a.py]}}")
    assert "the rules of tests: the rules conflict" in project.error("balance", "--budget", "1h")


def test_a_budget_that_leaves_out_set_up(project):
    project.pipeline("pytest a.py", "pytest b.py")
    timings = project.timings({"pytest a.py": 8, "pytest b.py": 8}, setup=1000)
    plan = project.plan("--budget", "20m", "--timings", timings, status=1)
    assert "set-up binds" in plan["reason"] and len(plan["shards"]) == 1
    project.write(SETTINGS, "budget_includes_setup: false")
    assert len(project.plan("--budget", "20m", "--timings", timings)["shards"]) == 1
