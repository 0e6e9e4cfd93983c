import json

import pytest

from shardplan.model import Job, Run
from tests.build.builds import two_stages
from tests.harness import SETTINGS


def savings(project, *options):
    found = {}
    for saving in project.json("insights", *options)["savings"]:
        minutes = [round(saving[name] / 60, 2) for name in ("build_seconds", "seconds")]
        found[saving["step"], saving["unit"]] = (*minutes, saving["shards"], round(saving["gpu_minutes"], 2))
    return found


def test_what_is_on_the_critical_path_comes_first(build):
    found = savings(two_stages(build))
    assert next(iter(found.items())) == (("image", "whole step"), (5, 5, 0, 5))
    assert found["a", "pytest test_0.py"] == (3, 3, 0, 3)
    assert found["b", "pytest test_0.py"] == (0, 2.75, 0, 2.75)
    assert found["c", "set-up"] == (0.5, 0.5, 0, 0.5)


def test_a_planned_step_is_planned_again(build):
    """At 18m it needs {12}, {8, 3} and {7}. With 6 in place of 12, {8, 3} and {7, 6} will do."""
    project = build.write(build.tests("a", [12, 8, 7, 3], setup=2))
    project.write(SETTINGS, "steps: {a: {gpus: 4}}")
    found = savings(project, "--budget", "17.5m")
    assert found["a", "pytest test_0.py"] == (3, 3, 1, 4 * (6 + 2))
    assert found["a", "pytest test_3.py"] == (0, 0, 0, 4 * 1.5)


def test_a_command_is_looked_into(build):
    run = Run("pytest tests", seconds=610, startup_s=10, tests={"tests/test_a.py": 480, "tests/test_b.py": 120})
    build.jobs += [Job("a", str(number), setup_s=60, runs=[run]) for number in range(5)]
    found = savings(build.write({"key": "a", "command": "pytest tests"}))
    assert list(found) == [("a", "tests/test_a.py"), ("a", "tests/test_b.py"), ("a", "set-up")]
    assert found["a", "tests/test_a.py"] == (4, 4, 0, 4)


def test_retries_are_counted_from_buildkite_and_from_a_table_of_jobs(build):
    step = build.tests("a", [10])
    build.jobs += [Job("a", number, "lost", queue="gpu", state="failed", retried=True, wall_s=360) for number in "35"]
    project = build.write(step, {"key": "b", "label": "b", "command": "make"})
    rows = "build,job,state,wall_seconds\n1,b,failed,120\n1,b,passed,300\n2,b,failed,50\n"
    project.run("import", project.write("jobs.csv", rows))
    retries = project.json("insights")["retries"]
    assert [(one["step"], one["attempts"], one["builds"]) for one in retries] == [("a", 2, 12), ("b", 1, 2)]
    assert [one["gpu_minutes"] for one in retries] == pytest.approx([1, 1])
    assert "Retries lose 2.0m of jobs a build" in project.run("insights").stdout


@pytest.mark.parametrize("options", [[], ["--share"], ["--style", "jobs"]])
def test_shards_that_were_written_are_evened_out_again(build, options):
    """{8, 2} and {6, 4} become {6, 2} and {4, 4}."""
    project = build.write(build.tests("a", [8, 6, 4, 2]))
    project.run("balance", "--shards", "2", "--write", *options)
    found = savings(project)
    assert next(iter(found)) == ("a", "pytest test_0.py")
    assert found["a", "pytest test_0.py"] == pytest.approx((2, 2, 0, 4), abs=0.1)


def test_steps_with_no_gpu_are_ranked_by_their_job_time(build):
    """There are more steps than are tried, and the longest of those beside the critical path comes last."""
    steps = [build.tests(f"s{minutes}", [minutes]) for minutes in (60, *range(2, 18))]
    project = build.write(*steps)
    project.write(SETTINGS, json.dumps({"steps": {step["key"]: {"gpus": 0} for step in steps}}))
    found = savings(project)
    assert [step for step, _ in found][:4] == ["s60", "s17", "s16", "s15"]
    assert not any(gpu_minutes for *_, gpu_minutes in found.values())
