"""Plans from walls alone, and the totals that open the Markdown. All times here are made up."""

import re

import pytest
import yaml

from shardplan.quantities import show_time
from tests.harness import PIPELINE, SETTINGS

FLEET = "queues: [{name: gpu, agents: 9, gpus_per_agent: 4}]"


def walls(project, minutes, builds=12):
    rows = ["build,job,queue,state,wall_seconds"]
    for build in range(builds):
        rows += [f"{build},{name},gpu,passed,{value * 60 + build % 3 * 10 - 10}" for name, value in minutes.items()]
    return ["--timings", project.write("jobs.csv", "\n".join(rows) + "\n")]


def test_walls_within_the_budget_are_enough_and_nothing_is_edited(project):
    project.pipeline("pytest a.py", "pytest b.py")
    project.run("balance", "--shards", 2, "--write")
    before = project.read()
    timings = walls(project, {"Tests 1": 10, "Tests 2": 12})
    plan = project.plan("--budget", "20m", *timings, "--write")
    assert (plan["status"], [shard["units"] for shard in plan["shards"]]) == ("ok", [["pytest a.py"], ["pytest b.py"]])
    assert plan["chance"] > 0.9 and project.read() == before
    assert [round(seconds / 60) for seconds in plan["walls_s"]] == [10, 12] and round(plan["gpu_minutes"]) == 22
    assert 0.2 < project.plan("--budget", "12m", *timings, status=1)["chance"] < 0.8
    assert "walls of 12." in project.run("report", "--budget", "20m", *timings, "--format", "markdown").stdout
    project.run("report", "--budget", "20m", *timings)
    assert "walls of 12." in project.read("shardplan-report.html")


def test_walls_over_the_budget_say_how_to_get_times(project):
    project.pipeline("pytest a.py", "pytest b.py")
    plan = project.plan("--budget", "20m", *walls(project, {"Tests": 40}), "--write", status=1)
    assert plan["status"] == "over_budget" and "parallelism" not in project.step()
    assert "39.8m to 40.2m in 12 builds" in plan["reason"] and "shardplan fetch" in plan["reason"]


def test_walls_of_another_count_say_nothing_of_this_one(project):
    project.pipeline("pytest a.py", "pytest b.py")
    assert project.plan("--budget", "20m", *walls(project, {"Tests 1": 9, "Tests 2": 9}))["status"] == "no_history"


def test_a_time_out_since_the_last_pass_counts(project):
    project.pipeline("pytest a.py", "pytest b.py")
    timings = walls(project, {"Tests": 10})
    project.write("jobs.csv", project.read("jobs.csv") + "12,Tests,gpu,timed_out,3600\n")
    assert project.plan("--budget", "20m", *timings, status=1)["chance"] == 0


def test_a_miss_that_only_an_assumed_cold_start_causes_says_so(project):
    minutes = {f"pytest t{number}.py": 2 for number in range(10)}
    project.pipeline(*minutes)
    timings = ("--timings", project.timings(minutes, setup=0))
    assert "set-up is not known" in project.plan("--budget", "4m", *timings, status=1)["reason"]
    assert "vary too much" in project.plan("--budget", "122s", "--margin", 0, *timings, status=1)["reason"]
    project.write(".buildkite/shardplan.yml", "budget_includes_setup: false\n")
    assert project.plan("--budget", "4m", *timings)["chance"] >= 0.9


def test_a_lone_command_takes_the_wall_as_its_time(project):
    project.pipeline("pytest t")
    plan = project.plan("--budget", "30m", *walls(project, {"Tests": 40}), status=1)
    assert plan["reason"] == "one unit binds: `pytest t` takes 40.0m"
    assert "taken from its jobs' walls" in " ".join(plan["notes"])
    for name in "abcd":
        project.write(f"t/test_{name}.py", "def test_it(): pass\n")
    plan = project.plan("--shards", 2, "--timings", "jobs.csv")
    assert [round(shard["test_s"] / 60) for shard in plan["shards"]] == [20, 20]


def test_fleet_place_runs_each_shard_for_its_wall(project):
    project.pipeline("pytest a.py", "pytest b.py", agents={"queue": "gpu"})
    project.run("balance", "--shards", 2, "--write")
    fleet = project.write("fleet.yml", "queues: [{name: gpu, agents: 2, gpus_per_agent: 1}]\n")
    placed = project.json("fleet", "place", "--fleet", fleet, *walls(project, {"Tests 1": 5, "Tests 2": 15}))
    assert round(placed["finish_s"] / 60) == 15


def test_the_totals_come_first_and_own_up_to_steps_with_no_times(project):
    keys = ["slow", "quick", "new-1", "new-2"]
    steps = [{"key": key, "commands": ["pytest a.py", "pytest b.py"]} for key in keys]
    project.write(PIPELINE, yaml.safe_dump({"steps": steps}))
    timings = project.timings({"pytest a.py": 15, "pytest b.py": 15}, step="slow", setup=59)
    options = ["--budget", "20m", "--timings", timings, *walls(project, {"quick": 5}), "--format", "markdown"]
    opening, caveats, changed, table, *_ = (markdown := project.run("balance", *options).stdout).split("\n\n")
    assert re.fullmatch(r"### Jobs 4 → 5, wall 3[01].\dm → 16.\dm, job-minutes 36 → 37 \(2 of 4 steps timed\)", opening)
    assert "leave out 2 steps with no times" in caveats and changed == "**Changed:** 1 step: 1 ok"
    assert "| `slow` | 1 → 2 |" in table and markdown.count("quick") == 1
    assert markdown.index("<b>Unchanged:</b> 3 steps: 1 ok, 2 no history") < markdown.index("quick")


def test_a_plan_that_would_not_be_written_is_not_in_the_totals(project):
    project.pipeline("pytest a.py", "pytest b.py", automatic_shard=True)
    options = ["--budget", "10m", "--timings", project.timings({"pytest a.py": 7, "pytest b.py": 7})]
    markdown = project.run("balance", *options, "--format", "markdown").stdout
    assert markdown.startswith("### Jobs 1, wall 14.") and "would not be written" in markdown
    markdown = project.run("balance", *options, "--take-over", "--step", "tests", "--format", "markdown").stdout
    assert markdown.startswith("### Jobs 1 → 2")


def test_with_no_times_only_jobs_are_counted(project):
    project.pipeline("pytest a.py", "pytest b.py")
    markdown = project.run("balance", "--shards", 2, "--format", "markdown").stdout
    assert markdown.startswith("### Jobs 1 → 2, with no times to forecast from\n")


@pytest.mark.parametrize("kind", ["example", "shared", "concurrency", "after", "walls"])
def test_one_plan_has_one_typical_wall(project, kind):
    options = ["--budget", "20m", *(["--share"] if kind == "shared" else [])]
    if kind in ("example", "shared"):
        project.run("example", ".")
    elif kind == "walls":
        project.pipeline("pytest a.py", "pytest b.py")
        options += walls(project, {"Tests": 10})
    else:
        limit = {"concurrency": 2, "concurrency_group": "g"} if kind == "concurrency" else {}
        project.pipeline("pytest a.py", "pytest b.py", "pytest c.py", "./publish.sh", **limit)
        project.write(SETTINGS, "steps: {tests: {after: [./publish.sh]}}")
        minutes = {"pytest a.py": 3, "pytest b.py": 4, "pytest c.py": 5, "./publish.sh": 2}
        options += ["--timings", project.timings(minutes), "--shards", 3 if limit else 1]

    insights = project.json("insights", *options, status=None)
    placed = project.json("fleet", "place", *options, "--fleet", project.write("f.yml", FLEET), status=None)
    assert placed["finish_s"] == pytest.approx(insights["today"]["finish_s"])
    project.run("report", *options, status=None)
    page = re.sub(r"<[^>]*>|\s+", " ", project.read("shardplan-report.html"))
    follow_up_s = 151 if kind == "concurrency" else 0
    wall = show_time(placed["finish_s"] - follow_up_s)
    assert re.search(rf"(Typical wall +\S+ +|walls of ){wall}", page)
    if kind in ("example", "shared", "after"):
        timeline = page[: page.index("The figure is a shard")].rpartition("with a slow set-up")[2]
        assert f" {wall} " in timeline
    markdown = project.run("balance", *options, "--format", "markdown", status=None).stdout
    assert re.search(rf"wall (\S+ → )?{wall}, (GPU|job)-minutes", markdown)
