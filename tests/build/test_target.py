import math
import random
from itertools import product

import pytest
import yaml

from shardplan.model import Job, Run
from tests.build.builds import two_stages
from tests.harness import SETTINGS


def shards(result):
    return {step["step"]: step["shards"] for step in result["target"]["steps"]}


def paste(project, target, *options):
    """Saves the settings as the terminal prints them, and returns the stated figures."""
    stated = project.json("insights", "--target", target, *options)["target"]
    printed = project.run("insights", "--target", target, *options).stdout
    project.write(SETTINGS, printed[printed.index("\nsteps:\n") :].encode())
    return stated


def assert_place_agrees(project, stated, *options):
    placed = project.json("fleet", "place", *options, status=None)
    assert stated["finish_s"] <= stated["target_s"]
    assert (placed["finish_s"], len(placed["jobs"])) == (pytest.approx(stated["finish_s"]), stated["jobs"])
    assert placed["gpu_minutes"] == pytest.approx(stated["gpu_minutes"])


def test_the_curve_of_two_stages(build):
    """Each job more costs its minute of set-up. `a` takes 25, 13 or 7, `b` 12 or 6.5, and `c` 17, 9 or 5."""
    curve = two_stages(build).json("insights")["curve"]
    points = [(round(point["finish_s"] / 60), point["jobs"], round(point["gpu_minutes"])) for point in curve]
    assert points == [(54, 4, 64), (42, 5, 65), (34, 6, 66), (30, 8, 68), (28, 9, 69), (24, 11, 71)]


@pytest.mark.parametrize(
    ("target", "counts", "minutes"),
    [("60m", {}, 54), ("45m", {"a": 2}, 42), ("43m", {"a": 2, "c": 2}, 34), ("26m", {"a": 4, "b": 2, "c": 4}, 24)],
)
def test_the_cheapest_counts_for_a_target(build, target, counts, minutes):
    """A typical build of 42 minutes does not meet 43, since each step must keep its margin."""
    result = two_stages(build).json("insights", "--target", target)
    assert shards(result) == counts and result["target"]["finish_s"] == pytest.approx(minutes * 60)


def test_the_example_gets_the_plan_of_a_budget(example):
    """Three shards typically take under 20 minutes too, but fail both gates."""
    planned = example.plan("--budget", "20m")
    stated = paste(example, "20m")
    assert stated["steps"] == [{"step": planned["key"], "budget_s": 1200, "max_shards": None, "shards": 4}]
    assert example.plan() == planned
    needed_s = example.json("insights", "--target", "15m", status=1)["target"]["needed_s"]
    assert needed_s == stated["needed_s"] == math.ceil(planned["tail_wall_s"] / 0.95)


@pytest.mark.parametrize(
    "flags",
    [
        ["--confidence", 0.6, "--margin", "0%"],
        ["--confidence", 0.6, "--margin", "0%", "--step", "lora-tp-distributed"],
        ["--budget", "10m"],
        ["--share"],
    ],
)
def test_pasted_settings_give_the_plan_that_was_shown_with_other_flags(example, flags):
    stated = paste(example, "20m30s", *flags)
    planned = example.plan(*(flag for flag in flags if flag == "--share"))
    assert (planned["status"], len(planned["shards"])) == ("ok", stated["jobs"])
    assert planned["gpu_minutes"] == pytest.approx(stated["gpu_minutes"], abs=0.1)
    assert stated["needed_s"] <= stated["steps"][0]["budget_s"] <= 1230


def test_the_budgets_along_a_path_add_up_to_no_more_than_the_target(build):
    stated = two_stages(build).json("insights", "--target", "43m")["target"]
    assert 10 * 60 + sum(step["budget_s"] for step in stated["steps"]) <= 43 * 60


def test_a_target_out_of_reach_names_what_is_in_the_way(build):
    project = two_stages(build)
    floors = project.json("insights", "--target", "20m", status=1)["target"]["floors"]
    named = [(floor["step"], floor["wall_s"] / 60, round(floor["finish_s"] / 60)) for floor in floors]
    assert named == [("image", 10, 26), ("a", 7, 26), ("c", 5, 26), ("b", 6.5, 25)]
    text = project.run("insights", "--target", "20m", status=1).stdout
    assert "20m is out of reach: the fastest counts need 25.7m" in text and "one unit takes 6.0m" in text
    assert "`max_shards: 2` binds" in project.run("insights", "--target", "25m", "--max-shards", 2, status=1).stdout
    assert "wait for agents" in project.run("insights", "--target", "30m", *build.fleet(agents=1), status=1).stdout
    assert "Give one of them" in project.error("insights", "--target", "20m", "--shards", 2)


def test_the_step_with_fewer_gpus_or_the_lower_price_gets_the_shard(build):
    project = build.write(build.tests("a", [5, 5]), "wait", build.tests("b", [5, 5], queue="cpu"))
    project.write(SETTINGS, "steps: {a: {gpus: 1}, b: {gpus: 4}}")
    assert shards(project.json("insights", "--target", "19m")) == {"a": 2}
    queues = [
        {"name": name, "agents": 9, "gpus_per_agent": 4, "cost_per_hour": 60 * price}
        for name, price in (("gpu", 9), ("cpu", 1))
    ]
    priced = project.json(
        "insights", "--target", "19m", "--fleet", project.write("f.yml", yaml.dump({"queues": queues}))
    )
    assert shards(priced) == {"b": 2} and priced["target"]["cost"] == pytest.approx(11 * 9 + 12)
    assert [point["cost"] for point in priced["curve"]] == pytest.approx([110, 111, 120])


def test_shards_that_the_target_does_not_need_are_given_up(build):
    project = build.write(build.tests("a", [5, 5, 5, 5]))
    project.run("balance", "--shards", 4, "--write")
    stated = paste(project, "12m")
    assert stated["jobs"] == 2
    assert_place_agrees(project, stated, *build.fleet())


def test_a_step_that_shards_itself_gets_a_budget_too(build):
    build.walls("own", 20, 20, queue="gpu")
    project = build.write(
        {
            "key": "own",
            "parallelism": 2,
            "command": "pytest --shard-id=$$BUILDKITE_PARALLEL_JOB --num-shards=$$BUILDKITE_PARALLEL_JOB_COUNT",
        }
    )
    project.write(SETTINGS, "steps: {own: {shards_itself: true}}")
    stated = project.json("insights", "--target", "15m")["target"]
    settings = yaml.safe_load(stated["settings"])
    settings["steps"]["own"]["shards_itself"] = True
    project.write(SETTINGS, yaml.dump(settings))
    assert stated["jobs"] > 2
    assert_place_agrees(project, stated, *build.fleet())


@pytest.mark.parametrize("agents", [None, 3])
def test_pasted_settings_give_the_stated_finish_with_noise_mirrors_waits_and_cut_commands(build, agents):
    rng = random.Random(2)
    for key, queue, pace in (("on", "gpu", 1), ("amd-on", "mi300_1", 1.6), ('a: "b" #c', "gpu", 0.7)):
        for number in range(1, 13):
            files = {f"tests/test_{file}.py": pace * (60 + 25 * file) * rng.uniform(0.9, 1.1) for file in range(10)}
            run = Run("pytest tests", seconds=sum(files.values()) + 8, startup_s=8, tests=files)
            build.jobs.append(Job(key, str(number), queue=queue, setup_s=rng.uniform(40, 90), wait_s=100, runs=[run]))
    build.walls("image-build", 6)
    first = {"key": "on", "command": "pytest tests", "mirror": {"amd": {"device": "mi300_1"}}}
    second = {"key": 'a: "b" #c', "command": "pytest tests", "depends_on": ["on"]}
    project = build.write(first, second, group="Tests", depends_on=["image-build"])

    fleet = build.fleet(agents=agents or 99)
    stated = paste(project, "32m", *(fleet if agents else []))
    assert stated["finish_s"] > 28 * 60
    assert_place_agrees(project, stated, *fleet)
    planned = {
        step["key"]: len(step["shards"])
        for step in project.json("balance", *(fleet if agents else []), status=None)["steps"]
    }
    assert planned == {step["step"]: step["shards"] for step in stated["steps"]}


def test_a_mirror_of_a_step_that_gets_no_budget_keeps_its_time(build):
    """Its walls have 9 minutes that its command and set-up do not show."""
    run = Run("pytest amd.py", seconds=60)
    build.jobs += [Job("amd-auto", str(n), queue="mi300_1", wall_s=660, setup_s=60, runs=[run]) for n in range(5)]
    mirror = {"amd": {"device": "mi300_1", "automatic_shard": True, "commands": ["pytest amd.py"]}}
    project = build.write(build.tests("auto", [1], automatic_shard=True, mirror=mirror), build.tests("a", [7, 7]))
    stated = paste(project, "12m")
    assert stated["finish_s"] == 660
    assert_place_agrees(project, stated, *build.fleet())


@pytest.mark.parametrize("seed", range(3))
def test_the_whole_command_matches_brute_force(build, seed):
    """A step of equal units has a wall that is plain to work out at each count. So is the margin's gate."""
    rng = random.Random(seed)
    units = [[rng.randint(3, 9)] * rng.randint(2, 4) for _ in range(4)]
    setups = [rng.randint(1, 3) for _ in units]
    after = [[other for other in range(at) if rng.random() < 0.5] for at in range(4)]
    depends_on = [[f"s{other}" for other in own] for own in after]
    project = build.write(
        *(build.tests(f"s{at}", units[at], setup=setups[at], depends_on=depends_on[at]) for at in range(4))
    )

    every = []
    for counts in product(*(range(1, len(own) + 1) for own in units)):
        ends = []
        for at, count in enumerate(counts):
            wall = setups[at] + units[at][0] * -(-len(units[at]) // count)
            ends.append(wall + max((ends[other] for other in after[at]), default=0))
        every.append(
            (max(ends), sum(sum(own) + n * setup for own, n, setup in zip(units, counts, setups, strict=True)))
        )
    target = (2 * min(every)[0] + max(every)[0]) // 3
    stated = project.json("insights", "--target", f"{target}m10s", "--confidence", 0.5)["target"]
    assert stated["gpu_minutes"] == pytest.approx(
        min(cost for finish, cost in every if finish / 0.95 <= target + 1 / 6)
    )


def test_a_cap_that_no_counts_meet_is_named(build):
    project = build.write(build.tests("a", [4]), build.tests("b", [4]))
    text = project.run("insights", "--max-gpus", "1", "--target", "1h", status=1).stdout
    assert "holds 2 GPUs at once" in text and "is out of reach: no counts" in text


def test_counts_that_just_fill_the_agents_are_found(build):
    """With agents to spare, 3 shards of `a` would cost less than 2 of each. With two agents, those take 38m."""
    project = build.write(build.tests("a", [8] * 6), "wait", build.tests("b", [1, 1], setup=2))
    result = project.json("insights", "--target", "30m", *build.fleet(agents=2))
    assert shards(result) == {"a": 2, "b": 2}
    assert result["curve"][-1]["finish_s"] == 28 * 60
