"""Our plans beside vLLM's `automatic_shard`. All times here are made up."""

import json

import pytest
import yaml

from tests.harness import SETTINGS

AREA = ".buildkite/test_areas/area.yaml"
BY_PYTEST_SHARD = "--shard-id=$$BUILDKITE_PARALLEL_JOB --num-shards=$$BUILDKITE_PARALLEL_JOB_COUNT"
NATIVE_AMD = {"device": "mi300_1", "dind": False, "automatic_shard": True}


def write_steps(project, **fields_by_key):
    steps = [{"label": key, "key": key, "automatic_shard": True, **fields} for key, fields in fields_by_key.items()]
    project.write(AREA, yaml.safe_dump({"group": "Area", "steps": steps}, sort_keys=False))


def timed(project, key, seconds, setup_s=60):
    """Returns a command for each time."""
    names = [f"test_{number}.py" for number in range(len(seconds))]
    files = [
        {"command": f"pytest {name}", "file": name, "observedMs": each * 1000}
        for name, each in zip(names, seconds, strict=True)
    ]
    project.write(f"times/{key}.json", json.dumps({"stepKey": key, "setupMs": setup_s * 1000, "files": files}))
    return [f"pytest {name}" for name in names]


def balance(project, *options):
    return project.json("balance", "--timings", "times", *options, status=None)


@pytest.mark.parametrize(
    ("seconds", "setup_s", "shards", "tests_s"),
    [
        ([100, 200], 60, 1, 300),
        ([100, 600, 300, 500, 200, 400], 120, 3, 700),
        ([475] * 4, 180, 2, 950),
        ([475] * 4, 600, 2, 950),  # It charges three minutes of set-up at most.
        ([1000] * 16, 0, 8, 2000),  # Ten are the most, and are no faster.
        ([1500, *[60] * 30], 60, 3, 1500),
    ],
)
def test_the_rule(project, seconds, setup_s, shards, tests_s):
    write_steps(project, one={"commands": timed(project, "one", seconds, setup_s), "num_devices": 2})
    theirs = balance(project, "--budget", "20m")["steps"][0]["automatic_shard"]
    assert (theirs["shards"], theirs["tail_wall_s"]) == (shards, pytest.approx(tests_s + setup_s))
    assert theirs["gpu_minutes"] == pytest.approx(2 * (sum(seconds) + shards * setup_s) / 60)
    assert (theirs["chance"] > 0.5) == (tests_s + setup_s < 1200)


def test_it_goes_by_the_80th_percentile(project):
    write_steps(project, one={"commands": ["pytest a.py", "pytest b.py"]})
    rows = [
        f"one,{build},test,pytest {name}.py,{600 if build in (2, 4) else 400}" for build in range(9) for name in "ab"
    ]
    project.write("t.csv", "\n".join(["step,build,kind,unit,seconds", *rows]))
    assert project.plan("--budget", "20m", "--timings", "t.csv")["automatic_shard"]["shards"] == 1
    slower = [row.replace(",400", ",600") if row.startswith("one,6,") else row for row in rows]
    project.write("t.csv", "\n".join(["step,build,kind,unit,seconds", *slower]))
    assert project.plan("--budget", "20m", "--timings", "t.csv")["automatic_shard"]["shards"] == 2


@pytest.mark.parametrize(
    ("last", "fields"),
    [("python -m unittest", {}), ("pytest -n 4 x.py", {}), ("pytest $$X", {}), ("pytest x.py", {"device": "mi300_1"})],
)
def test_what_it_would_not_split_is_one_job(project, last, fields):
    write_steps(project, one={"commands": [*timed(project, "one", [700] * 3), last], **fields})
    assert balance(project, "--budget", "20m")["steps"][0]["automatic_shard"]["shards"] == 1


def test_a_step_that_it_does_not_own_has_no_baseline(project):
    write_steps(project, one={"commands": timed(project, "one", [700] * 3), "automatic_shard": False})
    result = balance(project, "--budget", "20m")
    assert "automatic_shard" not in result["steps"][0] and "totals" not in result


@pytest.fixture
def two_steps(project):
    """The rule leaves `tight` too little slack, and does as well as we can on `easy`."""
    tight = timed(project, "tight", [270] * 8)
    write_steps(project, tight={"commands": tight}, easy={"commands": timed(project, "easy", [650, 650])})
    return project


def owners(project):
    return [step["automatic_shard"] for step in yaml.safe_load(project.read(AREA))["steps"]]


def test_a_step_is_taken_over_only_where_ours_is_better(two_steps):
    result = balance(two_steps, "--budget", "20m", "--take-over", "--write")
    tight, easy = result["steps"]
    assert owners(two_steps) == [False, True] and (tight["taken_over"], easy["taken_over"]) == (True, False)
    assert "chance against" in tight["gain"] and "does as well" in easy["reason"] and easy["status"] == "ok"
    assert [result["totals"][name]["shards"] for name in ("automatic_shard", "shardplan", "as_written")] == [4, 5, 5]


@pytest.mark.parametrize("options", [["--budget", "20m", "--step", "easy"], ["--shards", 2]])
def test_a_name_or_a_count_takes_it_over_anyway_and_one_shard_gives_it_back(two_steps, options):
    original = two_steps.read(AREA)
    balance(two_steps, *options, "--take-over", "--write")
    assert owners(two_steps)[1] is False
    two_steps.run("balance", "--shards", 1, "--write")
    assert two_steps.read(AREA) == original


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_the_totals_show_the_price_and_the_setting(two_steps, form):
    output = two_steps.run("balance", "--budget", "20m", "--timings", "times", "--format", form).stdout
    for said in ("restated from its public description", "25% jobs", "--confidence 0.8 --margin 0"):
        assert said in " ".join(output.split())


def test_a_step_is_not_taken_over_at_its_mirrors_cost(project):
    commands = timed(project, "one", [270] * 8)
    timed(project, "amd-one", [900] * 8)
    write_steps(project, one={"commands": commands, "mirror": {"amd": NATIVE_AMD}})
    original = project.read(AREA)
    balance(project, "--budget", "20m", "--max-shards", 3, "--take-over", "--write")
    assert project.read(AREA) == original


def test_a_named_step_and_its_mirror_get_shards_that_suit_both(project):
    commands = timed(project, "one", [400, 400, 400, 10, 10, 10, 400, 10])
    timed(project, "amd-one", [10, 400, 10, 400, 10, 400, 10, 400])
    write_steps(project, one={"commands": commands, "mirror": {"amd": NATIVE_AMD}})
    steps = balance(project, "--budget", "20m", "--step", "one", "--take-over", "--write")["steps"]
    assert [(step["status"], len(step["shards"])) for step in steps] == [("ok", 2)] * 2
    written = project.read(AREA)
    balance(project, "--write")
    assert project.read(AREA) == written


def test_a_named_step_says_where_its_mirror_is_slower_than_before(project):
    commands = timed(project, "one", [270] * 8)
    timed(project, "amd-one", [900] * 8)
    write_steps(project, one={"commands": commands, "mirror": {"amd": NATIVE_AMD}})
    steps = balance(project, "--budget", "20m", "--max-shards", 3, "--step", "one", "--take-over")["steps"]
    assert ["slower than with automatic_shard" in " ".join(step["notes"]) for step in steps] == [False, True]


def test_a_step_that_is_given_back_gets_the_timeout_that_its_sharder_had(project):
    write_steps(project, one={"commands": timed(project, "one", [600] * 4), "timeout_in_minutes": 30})
    original = project.read(AREA)
    balance(project, "--budget", "20m", "--step", "one", "--take-over", "--write")
    assert project.read(AREA) != original
    balance(project, "--shards", 1, "--write")
    assert project.read(AREA) == original


def test_a_review_starts_from_the_shards_that_the_step_has_today(two_steps):
    options = ["--budget", "20m", "--timings", "times", "--take-over", "--format", "markdown"]
    assert two_steps.run("balance", *options).stdout.startswith("### Jobs 4 → 5,")


def test_a_step_that_stays_on_one_job_keeps_its_timeout(project):
    write_steps(project, one={"commands": timed(project, "one", [600]), "timeout_in_minutes": 5})
    original = project.read(AREA)
    balance(project, "--budget", "20m", "--take-over", "--write")
    assert project.read(AREA) == original


@pytest.mark.parametrize("options", [["--shards", 2], ["--shards", 1], ["--budget", "20m"]])
@pytest.mark.parametrize("files", [1, 2])
def test_a_mirror_keeps_the_shards_that_it_has(project, options, files):
    commands = timed(project, "one", [700] * files)
    mirror = NATIVE_AMD | {"parallelism": 9, "timeout_in_minutes": 60, "commands": [f"pytest a.py {BY_PYTEST_SHARD}"]}
    write_steps(project, one={"commands": commands, "mirror": {"amd": mirror}})
    head, amd = balance(project, *options, "--take-over", "--write")["steps"]
    assert (head["status"], amd["status"]) == ("ok", "refused")
    assert project.step(name=AREA)["mirror"]["amd"] == mirror


def test_shards_that_a_step_has_do_not_give_way_to_fewer_that_miss_the_goal(project):
    project.write("tests/test_0.py", "def test_it(): pass\n")
    command = timed(project, "one", [9000])[0]
    write_steps(project, one={"commands": [f"{command} {BY_PYTEST_SHARD}"], "parallelism": 9})
    original = project.read(AREA)
    (plan,) = balance(project, "--shards", 2, "--take-over", "--write")["steps"]
    assert plan["status"] == "refused" and "its own 9 shards stay" in plan["reason"] and project.read(AREA) == original


def test_a_mirror_that_timed_a_file_whole_spreads_that_over_its_parts(project):
    project.write("tests/test_0.py", "def test_a(): pass\ndef test_b(): pass\n")
    commands = timed(project, "amd-one", [500])
    tests = [{"nodeid": f"test_0.py::test_{name}", "observedMs": 800_000} for name in "ab"]
    file = {"command": commands[0], "file": "test_0.py", "observedMs": 1_600_000, "tests": tests}
    project.write("times/one.json", json.dumps({"stepKey": "one", "setupMs": 60_000, "files": [file]}))
    write_steps(project, one={"commands": commands, "mirror": {"amd": NATIVE_AMD}})
    _, amd = balance(project, "--budget", "20m")["steps"]
    assert [shard["test_s"] for shard in amd["shards"]] == [250, 250]


def test_no_slow_wall_is_shown_below_the_typical_one(project):
    write_steps(project, one={"commands": timed(project, "one", [600, 600], setup_s=120), "automatic_shard": False})
    project.write(SETTINGS, "budget_includes_setup: false")
    output = project.run("balance", "--budget", "15m", "--timings", "times", "--format", "markdown").stdout
    assert "| Typical wall | 22.0m | 12.0m |" in output and "| Wall with a slow set-up | 22.0m | 12.0m |" in output
