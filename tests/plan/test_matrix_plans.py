"""Plans for a matrix step, on made-up times: one count and one assignment, which must suit every combination."""

import random

import pytest

from tests.harness import SETTINGS


def history(project, minutes, *, noise=0.01, builds=12):
    """`minutes` are by combination, and then by unit."""
    generator = random.Random(0)
    rows = ["step,build,combination,kind,unit,seconds"]
    for build in range(1, builds + 1):
        for name, units in minutes.items():
            rows.append(f'tests,{build},"{name}",setup,,{30 + build % 3}')
            for unit, value in units.items():
                rows.append(f'tests,{build},"{name}",test,{unit},{value * 60 * generator.gauss(1, noise):.3f}')
    project.write("timings.csv", "\n".join(rows) + "\n")


def plan(project, *options):
    return project.plan("--timings", "timings.csv", *options, status=None)


def minutes_of(planned):
    return {each["name"]: sorted(round(seconds / 60) for seconds in each["test_s"]) for each in planned["combinations"]}


def commands(*minutes):
    return {f"pytest t{number}": value for number, value in enumerate(minutes)}


def test_one_assignment_suits_combinations_whose_slow_tests_differ(project):
    project.pipeline(*commands(1, 1, 1, 1), matrix=["x", "y"])
    history(project, {"x": commands(10, 10, 1, 1), "y": commands(1, 1, 10, 10)})
    planned = plan(project, "--budget", "16m", "--write")
    assert minutes_of(planned) == {"x": [11, 11], "y": [11, 11]} and planned["status"] == "ok"
    assert planned["peak_gpus"] == 4 and planned["gpu_minutes"] == pytest.approx(46, rel=0.02)
    assert plan(project, "--budget", "16m")["moved"] == []


def test_the_slowest_combination_sets_the_count(project):
    project.pipeline(*commands(1, 1, 1), matrix={"setup": {"os": ["a", "b"], "py": ["3"]}})
    history(project, {"os=a,py=3": commands(1, 1, 1), "os=b,py=3": commands(9, 9, 9)})
    planned = plan(project, "--budget", "15m")
    assert len(planned["shards"]) == 3 and planned["gpu_minutes"] == pytest.approx(33, rel=0.02)


def test_combinations_that_run_different_files_are_each_balanced(project):
    times = {
        "u": {f"u/test_{n}.py": 6 for n in range(4)},
        "e": {f"e/test_{n}.py": m for n, m in enumerate([4, 2, 1, 1])},
    }
    for name in (*times["u"], *times["e"]):
        project.write(name, "def test_one(): pass\n")
    project.pipeline("pytest {{matrix}}", matrix=["u", "e"])
    for shard in plan_without_times(project)["shards"]:
        assert sorted(unit[0] for unit in shard["units"]) == ["e", "e", "u", "u"]
    history(project, times)
    assert minutes_of(plan(project, "--budget", "17m")) == {"u": [12, 12], "e": [4, 4]}


def plan_without_times(project):
    return project.plan("--shards", 2)


def test_a_combination_with_no_times_takes_the_slowest_and_keeps_the_timeout(project):
    project.pipeline(*commands(1, 1), matrix=["x", "y", "new"], timeout_in_minutes=90)
    history(project, {"x": commands(2, 2), "y": commands(5, 5)})
    planned = plan(project, "--shards", 2)
    assert minutes_of(planned) == {"x": [2, 2], "y": [5, 5], "new": [5, 5]} and planned["timeout_minutes"] == 90
    assert [each["has_own_times"] for each in planned["combinations"]] == [True, True, False]


def test_the_chance_is_that_of_all_combinations(project):
    names = [f"v{number}" for number in range(8)]
    project.pipeline(*commands(1, 1), matrix=names)
    history(project, dict.fromkeys(names, commands(10, 10)), noise=0.05, builds=40)
    planned = plan(project, "--shards", 2, "--budget", "690s")
    # Each of 16 jobs has 659 s for tests of 600 s, which is 1.97 deviations: 0.976 to the 16th.
    assert planned["chance"] <= 0.68 < min(each["chance"] for each in planned["combinations"])


def test_concurrency_counts_the_jobs_of_all_combinations(project):
    project.pipeline(*commands(1, 1), matrix=["x", "y"], concurrency=2, concurrency_group="g")
    history(project, dict.fromkeys("xy", commands(10, 10)))
    assert plan(project, "--shards", 2)["tail_wall_s"] > 20 * 60
    assert "concurrency: 2" in plan(project, "--budget", "15m")["reason"]


def test_rules_hold_in_a_matrix(project):
    project.write(SETTINGS, "steps: {tests: {alone: [pytest t0], apart: [[pytest t2, pytest t3]]}}")
    project.pipeline(*commands(1, 1, 1, 1, 1), matrix=["x", "y"])
    history(project, {"x": commands(1, 9, 1, 1, 3), "y": commands(1, 1, 2, 2, 9)})
    shards = [set(shard["units"]) for shard in plan(project, "--shards", 3)["shards"]]
    assert {"pytest t0"} in shards and not any({"pytest t2", "pytest t3"} <= units for units in shards)


def test_a_queue_that_the_matrix_names_has_each_combinations_times(project):
    project.pipeline(*commands(1, 1), matrix=["fast", "slow"], agents={"queue": "{{matrix}}"})
    fast = project.timings(commands(1, 1), queue="fast", name="fast.csv")
    project.timings(commands(7, 7), queue="slow")
    assert minutes_of(plan(project, "--timings", fast, "--shards", 2)) == {"fast": [1, 1], "slow": [7, 7]}


@pytest.mark.parametrize("command", ["insights", "backtest", "report"])
def test_the_other_commands_take_it(project, command):
    project.pipeline(*commands(1, 1, 1, 1), matrix=["x", "y"])
    history(project, {"x": commands(10, 10, 1, 1), "y": commands(1, 1, 10, 10)})
    assert project.run(command, "--timings", "timings.csv", "--budget", "16m").output


def test_advice_names_the_script_as_it_is_written(project):
    project.write("run.sh", "pytest u\n")
    for name in "ab":
        project.write(f"u/test_{name}.py", "def test_one(): pass\n")
    project.pipeline("bash run.sh {{matrix}}", matrix=["x", "y"])
    history(project, {name: {f"bash run.sh {name}": 30} for name in "xy"})
    assert 'inside: ["bash run.sh {{matrix}}"]' in " ".join(plan(project, "--budget", "25m")["notes"])
    project.write(SETTINGS, 'steps: {tests: {inside: ["bash run.sh {{matrix}}"]}}')
    assert len(plan_without_times(project)["shards"]) == 2
