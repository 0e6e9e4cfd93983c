"""Plans whose jobs differ in size. But for the reference case, all times are made up."""

import itertools

import pytest

from shardplan.plan.packing import Goal, choose
from tests.harness import SETTINGS
from tests.plan.brute_force import cheapest_by_brute_force, gpu_seconds, random_problem
from tests.sizes import ON_QUEUES, balance, files_by_size, jobs_of, settings, step_of

BUDGET = ("--budget", "20m")


def notes_of(plan):
    return " ".join(plan["notes"])


def test_the_reference_case_costs_less_than_unsharded(project):
    project.run("example", ".")
    assert [shard["gpus"] for shard in project.plan(*BUDGET)["shards"]] == [4] * 4
    plan = project.plan(*BUDGET, "--settings", "smaller-jobs.yml")
    assert plan["status"] == "ok" and plan["chance"] >= 0.9 and plan["gpu_minutes"] <= 155 and plan["peak_gpus"] <= 12
    assert "another size stands in" in notes_of(plan) and "any skip fails" in notes_of(plan)


@pytest.mark.parametrize("seed", [*range(12), 906])
def test_it_is_as_cheap_as_brute_force(seed):
    units = 5 + seed % 4  # The cheapest plan of 10 must be packed for its chance, and that of 906 exactly.
    problem = random_problem(seed, units)
    plan = choose(problem, Goal(1200)).assignment
    assert not plan.failed and sorted(itertools.chain(*plan.shards)) == list(range(units))
    for shard, gpus in zip(plan.shards, plan.gpus, strict=False):
        assert max(problem.needs[unit] for unit in shard) <= gpus
    assert gpu_seconds(problem, plan) <= 1.02 * cheapest_by_brute_force(problem, Goal(1200))


def test_a_small_unit_rides_on_a_large_job_where_that_saves_a_job(project):
    step_of(project, {"big.py": 10, "tiny.py": 1, "small.py": 15}, {"tiny.py": 2, "small.py": 2}, setup=200)
    assert files_by_size(balance(project, *BUDGET)) == [(2, ["small.py"]), (4, ["big.py", "tiny.py"])]


def test_many_units_of_three_sizes(project):
    minutes = {f"test_{gpus}_{number}.py": 1 + number % 5 for gpus in (1, 2, 4) for number in range(12)}
    step_of(project, minutes, {"test_1_*": 1, "test_2_*": 2}, sizes=ON_QUEUES)
    plan = balance(project, *BUDGET)
    sizes = [gpus for gpus, _ in files_by_size(plan)]
    assert plan["status"] == "ok" and sizes.count(4) == sizes.count(2) == 2
    assert all(file.startswith(f"test_{gpus}_") for gpus, files in files_by_size(plan) for file in files)


def test_only_a_size_that_is_named_is_used(project):
    step_of(project, {"a.py": 12, "b.py": 12}, {"a.py": 1})
    assert files_by_size(balance(project, *BUDGET)) == [(2, ["a.py"]), (4, ["b.py"])]


@pytest.mark.parametrize(
    ("needs", "more", "why"),
    [
        ({"a.py": 2}, {"sizes": {}}, "`sizes` names no job"),
        ({"a.py": 2}, {"gpus": None}, "set steps.tests.gpus"),
        ({"c.py": 2}, {}, "'c.py', which matches no unit"),
        ({"*.py": 2, "?.py": 4}, {}, "no smaller job would save"),
        ({"*.py": 2, "a.py::test_big": 4, "b.py": 8}, {}, "own jobs have only 4"),
    ],
)
def test_a_setting_that_saves_nothing_says_why(project, needs, more, why):
    step_of(project, {"a.py": 12, "b.py": 12}, needs, **more)
    plan = balance(project, *BUDGET)
    assert len({shard["gpus"] for shard in plan["shards"]}) == 1 and why in notes_of(plan)


def test_a_command_whose_skips_cannot_be_seen_stays_full_size(project):
    project.pipeline("go test ./a", "pytest b.py", agents={"queue": "gpu-4"})
    project.timings({"go test ./a": 12, "pytest b.py": 12})
    settings(project, {"*": 2})
    plan = balance(project, *BUDGET)
    assert files_by_size(plan) == [(2, ["b.py"]), (4, ["./a"])] and "skips cannot be seen" in notes_of(plan)


def test_a_glob_for_one_file_does_not_fit_a_command_that_runs_others(project):
    project.pipeline("pytest t/a.py t/b.py", "pytest c.py", agents={"queue": "gpu-4"})
    project.timings({"pytest t/a.py t/b.py": 12, "pytest c.py": 12})
    settings(project, {"b.py": 2})
    assert [shard["gpus"] for shard in balance(project, *BUDGET)["shards"]] == [4, 4]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"together": [["a.py", "c.py"]]}, [(2, ["b.py"]), (4, ["a.py", "c.py"])]),
        ({"apart": [["a.py", "b.py"]]}, [(2, ["a.py"]), (2, ["b.py"]), (4, ["c.py"])]),
        ({"alone": ["a.py"]}, [(2, ["a.py"]), (2, ["b.py"]), (4, ["c.py"])]),
        ({"max_shards": 1}, [(4, ["a.py", "b.py", "c.py"])]),
    ],
)
def test_rules(project, rule, expected):
    step_of(project, dict.fromkeys(["a.py", "b.py", "c.py"], 5), {"a.py": 2, "b.py": 2}, **rule)
    assert files_by_size(balance(project, *BUDGET)) == expected


@pytest.mark.parametrize("options", [["--shards", 2], ["--budget", "5m"]])
def test_with_no_budget_to_meet_it_is_as_fast_and_cheaper(project, options):
    step_of(project, {"a.py": 12, "b.py": 12}, {"a.py": 2})
    assert files_by_size(balance(project, *options, status=None)) == [(2, ["a.py"]), (4, ["b.py"])]


def test_with_no_times(project):
    step_of(project, {"a.py": 1, "b.py": 1}, {"a.py": 2})
    plan = project.plan("--shards", 2, "--write")
    assert files_by_size(plan) == [(2, ["a.py"]), (4, ["b.py"])] and plan["gpu_minutes"] is None
    assert "No file changed" in project.run("balance", "--write").output


def test_a_plan_stays_put(project):
    minutes = {f"{name}{number}.py": 3 + number / 10 for name in "sb" for number in range(8)}
    step_of(project, minutes, {"s?.py": 2})
    balance(project, *BUDGET, "--write")
    written = project.read()
    project.timings({f"pytest {file}": 6.7 - value for file, value in minutes.items()})
    assert balance(project, "--write")["moved"] == [] and project.read() == written

    # A new command needs the step's own GPUs, whichever job it was added to.
    project.write(".buildkite/pipeline.yml", (written + "  - pytest new.py\n").encode())
    assert jobs_of(project)[-1]["agents"] == {"queue": "gpu-2"}
    assert "stale-size" in project.run("check", status=1).output
    plan = balance(project, "--write")
    assert [gpus for gpus, files in files_by_size(plan) if "new.py" in files] == [4]
    project.run("check")


def add_builds_on_the_small_queue(project, minutes, setup_s):
    rows = []
    for build in range(13, 19):
        rows += [f"tests,{build},setup,,{setup_s},gpu-2", f"tests,{build},test,pytest a.py,{minutes * 60},gpu-2"]
        rows += [f"tests,{build},test,pytest b.py,720,gpu-4"]
    project.write("timings.csv", (project.read("timings.csv") + "\n".join(rows) + "\n").encode())


def test_a_size_that_has_run_has_its_own_times_and_set_up(project):
    step_of(project, {"a.py": 12, "b.py": 12}, {"a.py": 2})
    add_builds_on_the_small_queue(project, minutes=14, setup_s=120)
    plan = balance(project, *BUDGET)
    assert [round(shard["test_s"] / 60) for shard in plan["shards"]] == [12, 14]
    assert plan["tail_wall_s"] == pytest.approx(16 * 60) and "stands in" not in notes_of(plan)
    assert plan["gpu_minutes"] == pytest.approx(4 * 12.5 + 2 * 16, rel=0.01)


@pytest.mark.parametrize(("later_at_full_size", "minutes"), [(None, 6), (3, 6), (9, 9)])
def test_shared_work_takes_a_larger_sizes_time_only_if_that_is_newer_and_longer(project, later_at_full_size, minutes):
    step_of(project, {"a.py": 12, "b.py": 12}, {"a.py": 2})
    add_builds_on_the_small_queue(project, minutes=6, setup_s=30)
    if later_at_full_size:
        rows = [f"tests,{build},test,pytest a.py,{later_at_full_size * 60},gpu-4\n" for build in range(19, 29)]
        project.write("timings.csv", (project.read("timings.csv") + "".join(rows)).encode())
    plan = balance(project, "--budget", "14m", "--share")
    assert [round(shard["test_s"] / 60) for shard in plan["shards"]] == [12, minutes]


def test_a_file_that_is_slower_on_a_smaller_job_is_no_warm_up(project):
    project.pipeline("pytest t", agents={"queue": "gpu-4"})
    settings(project, {"test_a.py": 2})
    rows = ["step,build,shard,unit,seconds,queue"]
    for build in range(1, 4):
        rows += [f"tests,{build},0,t/test_big.py,600,gpu-4", f"tests,{build},0,t/test_a.py,420,gpu-4"]
        rows += [f"tests,{build + 3},0,t/test_big.py,600,gpu-4", f"tests,{build + 3},1,t/test_a.py,720,gpu-2"]
    project.write("timings.csv", "\n".join(rows))
    plan = balance(project, "--budget", "17m")
    assert [(shard["gpus"], round(shard["test_s"] / 60)) for shard in plan["shards"]] == [(4, 10), (2, 12)]


@pytest.mark.parametrize(("minutes", "setup_s"), [(25, 30), (12, 500)])
def test_a_size_that_proves_too_slow_is_given_up(project, minutes, setup_s):
    step_of(project, {"a.py": 12, "b.py": 12}, {"a.py": 2})
    balance(project, *BUDGET, "--write")
    add_builds_on_the_small_queue(project, minutes, setup_s)
    assert "over-budget" in project.run("check", *BUDGET, "--timings", "timings.csv", status=1).output
    plan = balance(project, "--write")
    assert (
        plan["status"] == "ok"
        and [(shard["gpus"], round(shard["test_s"] / 60)) for shard in plan["shards"]] == [(4, 12)] * 2
    )


def test_a_fleet_places_each_job_on_its_own_queue_with_its_own_wait(project):
    step_of(project, {"a.py": 12, "b.py": 12}, {"a.py": 2})
    queues = "[{name: gpu-4, agents: 1, gpus_per_agent: 4}, {name: gpu-2, agents: 1, gpus_per_agent: 2}]"
    project.write("fleet.yml", f"queues: {queues}")
    project.write(
        "jobs.csv", "job,build,queue,wall_seconds,queue_wait_seconds\ntests,20,gpu-4,750,200\ntests,21,gpu-2,750,10\n"
    )
    options = ["--fleet", "fleet.yml", "--timings", "timings.csv", "--timings", "jobs.csv"]
    build = project.json("fleet", "place", *BUDGET, *options)
    jobs = sorted((job["shard"], job["gpus"], job["queue"], job["wait_s"]) for job in build["jobs"])
    assert jobs == [(0, 4, "gpu-4", 200), (1, 2, "gpu-2", 10)] and build["peak_gpus"] == 6
    assert build["gpu_minutes"] == pytest.approx(6 * 12.5, rel=0.01)

    balance(project, *BUDGET, "--write")
    status = project.json("fleet", "status", "--fleet", "fleet.yml")["steps"]
    assert [(step["gpus"], step["queues"]) for step in status] == [(4, ["gpu-4"]), (2, ["gpu-2"])]
    project.write("fleet.yml", f"queues: {queues.replace('gpus_per_agent: 2', 'gpus_per_agent: 1')}")
    assert "for its jobs on 2 GPUs" in project.run("fleet", "place", "--fleet", "fleet.yml", status=1).stderr


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("sizes: {2: {}}", "has no keys"),
        ("sizes: {2: {command: x}}", "sets `command`"),
        ("sizes: {two: {num_devices: 2}}", "valid integer"),
        ("steps: {tests: {needs_gpus: {a.py: 0}}}", "greater than or equal to 1"),
    ],
)
def test_bad_settings(project, text, why):
    project.pipeline("pytest a.py")
    project.write(SETTINGS, text)
    message = project.error("balance", "--shards", 2)
    assert f"{SETTINGS}:1" in message and why in message
