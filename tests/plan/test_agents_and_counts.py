"""Agents that differ, `concurrency`, and forced counts. The times are made up, except where a test says otherwise."""

import json
import shutil

import pytest

from shardplan.cli.workspace import Workspace

COMMANDS = [f"pytest t/test_{number}.py" for number in range(4)]


def history(project, builds):
    """Each build is an agent, and the seconds of every command or of each."""
    rows = ["step,build,unit,seconds,agent"]
    for build, (agent, seconds) in enumerate(builds, start=1):
        each = seconds if isinstance(seconds, list) else [seconds] * len(COMMANDS)
        rows += [
            f"tests,{build},{command},{one + build % 3},{agent}" for command, one in zip(COMMANDS, each, strict=True)
        ]
    project.write("timings.csv", "\n".join(rows))
    return ["--timings", "timings.csv"]


def test_a_change_that_comes_with_another_agent_is_spread(project):
    project.pipeline(*COMMANDS)
    timings = history(project, [("slow", 840)] * 3 + [("fast", 600)] * 9)
    plan = project.plan("--budget", "25m", *timings)
    assert len(plan["shards"]) == 4 and "40% longer on agent `slow`" in str(plan["notes"])
    # Each of two shards gets the fast agent three times in four.
    assert project.plan("--budget", "25m", "--shards", 2, *timings, status=1)["chance"] == pytest.approx(
        0.75**2, abs=0.05
    )


@pytest.mark.parametrize(
    "builds",
    [
        [("one", 840)] * 3 + [("one", 600)] * 9,
        [("one", 840), ("two", 840)] * 3 + [("one", 600), ("two", 600)] * 5,
        [(f"pod-{number}", 840 if number < 3 else 600) for number in range(12)],
        [("one", [840, 600, 600, 360])] * 3 + [("two", 600)] * 9,
        [("retired", 840)] * 3 + [("fast", 600)] * 20,
    ],
    ids=["one agent", "both changed", "pods", "some tests changed", "retired"],
)
def test_other_changes_are_a_new_level(project, builds):
    project.pipeline(*COMMANDS)
    plan = project.plan("--budget", "25m", *history(project, builds))
    assert len(plan["shards"]) == 2 and "agent" not in str(plan["notes"])


def test_a_confident_plan_fits_both_of_two_real_machines(project, shared_data):
    folder = shared_data / "gpu-run"
    project.write(".buildkite/pipeline.yml", (folder / "pipeline.yml").read_bytes())
    for log in sorted(folder.glob("build-*.log")):
        build = int(log.stem.split("-")[1])
        agent = "first" if build <= 3 else "second"
        project.run("import", log, "--step", "gpu", "--build", build, "--agent", agent)
        project.run("import", log, "--step", "gpu", "--build", build, "--timings", agent)
    shutil.copy(".buildkite/pipeline.yml", "plain.yml")

    confident = 0
    for budget_s in (60, 70, 80, 90):
        shutil.copy("plain.yml", ".buildkite/pipeline.yml")
        plan = project.plan("--budget", f"{budget_s}s", "--write", status=None)
        if plan["chance"] < 0.9 or len(plan["shards"]) == 1:
            continue
        confident += 1
        for agent in ("first", "second"):
            planner = Workspace(timings=(project.root / agent,), budget=budget_s).planner()
            assert planner.as_written(planner.steps[0]).assignment.tail_wall_s <= budget_s
    assert confident >= 4


def test_concurrency_binds_with_no_fleet_file(project):
    project.pipeline(*COMMANDS, concurrency=2, concurrency_group="gpus")
    timings = history(project, [("", 600)] * 12)
    plan = project.plan("--budget", "15m", *timings, status=1)
    assert len(plan["shards"]) == 2 and plan["chance"] == 0 and "`concurrency: 2` binds" in plan["reason"]
    assert project.plan("--budget", "15m", "--shards", 4, *timings, status=1)["chance"] == 0
    in_turns = project.plan("--budget", "30m", "--shards", 4, *timings)
    assert in_turns["chance"] > 0.9 and "wait for others" in str(in_turns["notes"])


@pytest.mark.parametrize(
    ("tests_in_files", "shards", "minutes", "units"),
    [((9, 1), 2, [5, 5], 10), ((4, 4, 4), 2, [6, 6], 6), ((10, 11), 2, [10, 11], 2), ((10, 1, 1), 3, [4, 4, 4], 12)],
)
def test_a_forced_count_is_cut_as_far_as_it_takes_to_be_even(suite, tests_in_files, shards, minutes, units):
    suite.project.split_within()
    seconds = {}
    for file, count in enumerate(tests_in_files):
        suite.add(file, *range(count))
        seconds |= {f"t/test_{file}.py::test_{test}": 60 for test in range(count)}
    plan = suite.plan(seconds, "--shards", shards)
    assert sorted(shard["test_s"] / 60 for shard in plan["shards"]) == minutes
    assert sum(len(shard["units"]) for shard in plan["shards"]) == units
    again = suite.project.plan("--shards", shards, "--timings", "durations.json")
    assert json.dumps(again["shards"]) == json.dumps(plan["shards"])
