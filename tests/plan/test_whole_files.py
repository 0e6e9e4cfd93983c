"""No plan parts a file's tests unless the user has agreed, and a plan says what agreeing would gain."""

import json
import re

import pytest
import yaml

from shardplan.history import HistoryFolder
from shardplan.model import Job, Run
from tests.harness import PIPELINE, SETTINGS

LONG = "t/test_long.py"
SECONDS = {f"{LONG}::test_{number}": 400 for number in range(4)} | {"t/test_short.py::test_0": 60}
AREA = ".buildkite/test_areas/a.yaml"
AGREED = {"SHARDPLAN_SPLIT_FILES_OVER": "10m"}


def record(project, seconds=SECONDS, step="tests", builds=range(8)):
    """Made-up steady history, which names only the tests."""
    run = Run("pytest t", seconds=5 + sum(seconds.values()), startup_s=5, tests=seconds)
    HistoryFolder(project.root / "timing_data").add(Job(step, str(build), setup_s=30, runs=[run]) for build in builds)


def parted(plan):
    return {unit.partition("::")[0] for shard in plan["shards"] for unit in shard["units"] if "::" in unit}


def advice_of(plan):
    return "".join(note for note in plan["notes"] if "split_within" in note)


def follow(project, advice):
    key, line = re.search(r"under steps\.(\S+), add `(.*)`$", advice).groups()
    project.write(SETTINGS, f"steps:\n  {key}:\n    {line}\n")


@pytest.fixture
def timed(project):
    project.pipeline("pytest t")
    record(project)
    return project


@pytest.fixture
def untimed(project):
    project.pipeline("pytest t")
    project.write(LONG, "".join(f"def test_{number}(): pass\n" for number in range(200)))
    project.write("t/test_short.py", "def test_0(): pass\n")
    return project


@pytest.mark.parametrize(
    "options",
    ["--budget 20m", "--shards 2", "--shards 4", "--budget 20m --share", "--shards 3 --share", "--shards 2 --style jobs",
     "--budget 20m --max-gpus 8"],
)  # fmt: skip
def test_a_long_file_stays_whole_and_the_advice_comes_true(timed, options):
    plan = timed.plan(*options.split(), status=None)
    advice = advice_of(plan)
    assert not parted(plan) and f"`{LONG}` runs whole" in advice
    assert f"against {plan['tail_wall_s'] / 60:.1f}m on {len(plan['shards'])}" in advice
    follow(timed, advice)
    followed = timed.plan(*options.split())
    assert parted(followed) == {LONG} and not advice_of(followed)
    assert f"{len(followed['shards'])} shards and a wall of {followed['tail_wall_s'] / 60:.1f}m" in advice


@pytest.mark.parametrize("options", ["--shards 2", "--shards 4", "--shards 4 --share"])
def test_so_does_a_large_file_with_no_times(untimed, options):
    plan = untimed.plan(*options.split())
    assert not parted(plan) and re.search(r"about (101|51) tests on the largest, against 200 on 2", advice_of(plan))
    follow(untimed, advice_of(plan))
    assert parted(untimed.plan(*options.split())) == {LONG}


def test_a_plan_that_no_file_holds_back_has_no_advice(timed):
    assert not advice_of(timed.plan("--budget", "1h")) and not advice_of(timed.plan("--shards", 1))
    timed.write(SETTINGS, "never_split: [test_long.py]")
    assert not advice_of(timed.plan("--budget", "20m", status=1))


def test_with_no_times_per_test_it_says_what_is_needed(project):
    project.pipeline("pytest t")
    record(project, {LONG: 1600, "t/test_short.py": 60})
    for goal in (["--budget", "20m"], ["--shards", 2]):
        advice = advice_of(project.plan(*goal, status=None))
        assert "needs times per test" in advice and f'`split_within: ["{LONG}"]`' in advice


@pytest.mark.parametrize("other_steps", [0, 12])
def test_every_output_has_the_line_to_add(timed, other_steps):
    others = [{"key": f"other-{number}", "command": "true"} for number in range(other_steps)]
    timed.write(PIPELINE, yaml.safe_dump({"steps": [timed.step(), *others]}))
    for options in ([], ["--format", "markdown"]):
        shown = timed.run("balance", "--budget", "20m", *options, status=1).stdout
        assert f'split_within: ["{LONG}"]' in " ".join(shown.split())
    timed.run("report", "--budget", "20m", "--output", "report.html", status=None)
    assert "split_within: [" in timed.read("report.html")


@pytest.mark.parametrize(
    ("settings", "is_parted"),
    [
        ("split_within: test_long.py", True),
        ("split_within: ['./t/**/*_long.py']", True),
        ("{split_within: [test_long.py], steps: {tests: {split_within: [other.py]}}}", True),
        ("split_within: [long.py, test_short.py]", False),
        ("steps: {other: {split_within: ['*']}}", False),
        ("{never_split: [test_long.py], steps: {tests: {split_within: ['*']}}}", False),
        (f"steps: {{tests: {{alone: ['{LONG}::test_0'], apart: [['*::test_1', '*::test_2']]}}}}", False),
    ],
)
def test_only_the_files_that_the_setting_names_are_parted(timed, settings, is_parted):
    timed.write(SETTINGS, settings)
    assert parted(timed.plan("--budget", "20m", status=None)) == ({LONG} if is_parted else set())


def test_a_class_under_never_split_stays_whole_even_as_its_files_only_one(project):
    project.pipeline("pytest t")
    record(project, {f"{LONG}::TestFlow::test_{number}": 400 for number in range(4)})
    project.write(SETTINGS, "{split_within: ['*'], never_split: ['*::TestFlow']}")
    assert not parted(project.plan("--budget", "20m", status=1))


def test_another_plugins_flags_are_no_consent(timed):
    timed.pipeline("pytest t --shard-id=$$BUILDKITE_PARALLEL_JOB --num-shards=3", parallelism=3)
    plan = timed.plan("--shards", 3)
    assert len(plan["shards"]) == 2 and not parted(plan)


def test_a_file_that_was_parted_is_whole_again_once_the_setting_goes(timed):
    timed.split_within()
    written = timed.plan("--shards", 2, "--write")
    timed.run("check")
    timed.write(SETTINGS, "{}")
    (finding,) = timed.json("check", status=1)["findings"]
    assert f"parts the tests of {LONG}" in finding["message"]
    assert (
        timed.json("insights")["today"]["finish_s"] < 1.1 * written["tail_wall_s"]
    )  # The step is forecast as it runs.
    assert not parted(timed.plan("--shards", 2, "--write"))
    assert "::" not in timed.read(".buildkite/shardplans/tests.json")
    timed.run("check")


def test_insights_counts_on_no_cut_that_balance_would_not_make(timed):
    insights = timed.json("insights", "--target", "20m", status=None)
    assert min(point["finish_s"] for point in insights["curve"]) > 1600 and not insights["target"]["reached"]
    assert insights["floors"][0]["why"].endswith(f"`{LONG}`, which is not under `split_within`")
    timed.split_within()
    assert min(point["finish_s"] for point in timed.json("insights")["curve"]) < 600


NAMES = [f"./{LONG}::test_3", "t/test_short.py::test_0", *(f"{LONG}::test_{number}" for number in (1, 2, 0))]


@pytest.mark.parametrize("goal", ["--shards 3", "--budget 20m", "--shards 3 --timings none.json"])
def test_split_keeps_the_ids_of_a_file_together_and_in_order(timed, goal):
    timed.write("none.json", '{"other.py": 1}')

    def holders():
        shards = timed.json("split", *goal.split(), stdin="\n".join(NAMES), status=None)["shards"]
        return [own for shard in shards if (own := [name for name in shard["units"] if LONG in name])]

    assert holders() == [[name for name in NAMES if LONG in name]]
    timed.split_within("test_long.py")
    assert len(holders()) > 1


def test_so_does_exec_but_not_with_another_runners_names(project, monkeypatch):
    monkeypatch.setenv("BUILDKITE_PARALLEL_JOB_COUNT", "2")
    monkeypatch.setenv("BUILDKITE_STEP_KEY", "tests")

    def runs(*names):
        project.write("names.txt", "\n".join(names))
        project.write("ran.txt", "")
        for index in "01":
            monkeypatch.setenv("BUILDKITE_PARALLEL_JOB", index)
            project.run("exec", "--list", "cat names.txt", "--", "sh", "-c", 'echo "$@" >>ran.txt', "sh", "{}")
        return project.read("ran.txt").splitlines()

    steps = ["a.py::TestFlow::test_create", "a.py::TestFlow::test_read", "a.py::TestFlow::test_delete"]
    assert runs(*steps, "b.py::test_it") == [" ".join(steps), "b.py::test_it"]
    assert runs("crate::one", "crate::two") == ["crate::one", "crate::two"]
    project.write(SETTINGS, "steps: {tests: {split_within: [a.py]}}")
    assert len(runs(*steps)) == 2


def vllm_step(project, *, default=False, **fields):
    step = {"label": "Tests", "key": "tests", **fields, "commands": ["pytest t"]}
    project.write(AREA, yaml.safe_dump({"group": "A", "steps": [step]}, sort_keys=False))
    project.write(".buildkite/ci_config.yaml", f"automatic_shard_default: {json.dumps(default)}")


def parted_in_family(project, *options):
    return [bool(parted(plan)) for plan in project.json("balance", *options, status=None)["steps"]]


OWN = {"commands": ["pytest t"]}


@pytest.mark.parametrize(
    ("fields", "are_parted"),
    [
        ({}, [False]),
        ({"automatic_shard": True}, [True]),
        ({"default": True, "env": {"A": "b"}}, [True]),
        ({"default": True, "automatic_shard": False}, [False]),
        ({"default": True, "mirror": {"amd": {"device": "mi300_1"}}}, [True, True]),
        ({"automatic_shard": True, "mirror": {"amd": {"env": {"A": "b"}}}}, [True, True]),
        ({"default": True, "mirror": {"amd": {"automatic_shard": False}}}, [False, False]),
        ({"mirror": {"amd": {"automatic_shard": True}}}, [False, False]),
        ({"automatic_shard": False, "env": AGREED, "mirror": {"amd": {"automatic_shard": False}}}, [True, True]),
        ({"automatic_shard": False, "env": AGREED, "mirror": {"amd": OWN}}, [True, False]),
        ({"automatic_shard": False, "mirror": {"amd": {"env": AGREED, **OWN}}}, [False, True]),
        ({"default": True, "mirror": {"amd": {"automatic_shard": False, **OWN}}}, [True, False]),
        ({"mirror": {"amd": {"automatic_shard": True, **OWN}}}, [False, True]),
    ],
)
def test_automatic_shard_agrees_to_parting_long_files_and_taking_over_keeps_that(project, fields, are_parted):
    vllm_step(project, **fields)
    record(project)
    record(project, step="amd-tests")
    assert parted_in_family(project, "--shards", 2, "--take-over", "--write") == are_parted
    assert project.step(name=AREA)["parallelism"] == 2
    assert parted_in_family(project, "--shards", 2, "--fresh") == are_parted
    assert "No file changed" in project.run("balance", "--shards", 2, "--write").stderr
    project.run("check")


@pytest.mark.parametrize("options", [[], ["--inline"], ["--style", "jobs"]])
def test_the_consent_holds_for_a_file_that_grows_long_later(project, options):
    vllm_step(project, automatic_shard=True)
    record(project, {test: min(seconds, 140) for test, seconds in SECONDS.items()})
    assert not parted(project.plan("--shards", 2, "--take-over", "--write", *options))
    step = project.step(name=AREA)
    assert (step["automatic_shard"], step["env"]) == (False, AGREED)
    record(project, builds=range(8, 11))
    assert parted(project.plan("--budget", "20m", "--write", *options)) == {LONG}
    project.write(SETTINGS, "never_split: [tests/t/test_long.py]")
    assert not parted(project.plan("--budget", "20m", status=1))


def test_a_mirrors_never_split_outranks_its_steps_variable(project):
    vllm_step(project, automatic_shard=False, env=AGREED, mirror={"amd": {"automatic_shard": False}})
    record(project)
    project.write(SETTINGS, "steps: {amd-tests: {never_split: [test_long.py]}}")
    assert parted_in_family(project, "--shards", 2) == [False, False]


def test_a_limit_that_is_no_time_is_refused_with_its_place(project):
    vllm_step(project, device="h100", env={"SHARDPLAN_SPLIT_FILES_OVER": "long"})
    assert f"{AREA}:6: SHARDPLAN_SPLIT_FILES_OVER: 'long' is not" in project.error("balance", "--shards", 2)


def test_a_file_that_is_long_only_on_the_mirror_gets_advice_for_the_step(project):
    vllm_step(project, mirror={"amd": {"device": "mi300_1"}})
    record(project, {test: seconds / 4 for test, seconds in SECONDS.items()})
    record(project, step="amd-tests")
    _, mirror = project.json("balance", "--budget", "20m", status=1)["steps"]
    follow(project, advice_of(mirror))
    assert [parted(plan) for plan in project.json("balance", "--budget", "20m")["steps"]] == [{LONG}, {LONG}]
    project.write(SETTINGS, "{split_within: ['*'], steps: {amd-tests: {never_split: [test_long.py]}}}")
    assert parted_in_family(project, "--shards", 2) == [False, False]
