import pytest

from tests.build.builds import two_stages
from tests.harness import SETTINGS


def pole(project, *options):
    result = project.json("insights", *options)
    return result["critical_path"], round(result["today"]["finish_s"] / 60, 2)


def test_it_runs_through_depends_on_and_wait_with_queue_waits(build):
    project = two_stages(build)
    assert pole(project) == (["image", "a", "c"], 54)
    assert pole(project, "--budget", "22m") == (["image", "a", "c"], 10 + 13 + 2 + 17)


def test_one_agent_puts_the_steps_that_share_it_on_the_path(build):
    assert pole(two_stages(build), *build.fleet(agents=1)) == (["image", "a", "b", "c"], 54 + 12)


def test_groups_block_steps_and_steps_that_only_run_plugins(build):
    build.walls("push", 7)
    project = build.write(
        {"group": "Tests", "key": "all", "steps": [build.tests("short", [2]), build.tests("long", [9])]},
        {"key": "push", "plugins": ["ecr#v2"], "depends_on": "all"},
        {"block": "Release?", "key": "gate"},
        {"input": "Notes", "key": "notes", "depends_on": "gate"},
        {"group": "Free", "depends_on": None, "steps": [build.tests("free", [19])]},
        {"group": "Late", "depends_on": [], "steps": [build.tests("last", [3], depends_on="notes")]},
    )
    assert pole(project) == (["long", "push", "last"], 10 + 7 + 4)


def test_a_step_in_the_history_alone_a_mirror_and_optional_steps(build):
    build.walls("image-build", 10, wait=1)
    build.walls("image-build-amd", 15)
    build.walls("nothing-waits-for-this", 500)
    build.ran("amd-lora", {"pytest test_0.py": 20}, queue="mi300_1")
    mirror = {"amd": {"device": "mi300_1", "depends_on": ["image-build-amd"]}}
    steps = [build.tests("lora", [20], mirror=mirror), build.tests("nightly", [90], optional=True)]
    project = build.write(*steps, group="LoRA", depends_on=["image-build"])

    assert pole(project) == (["image-build-amd", "amd-lora"], 36)
    assert "Left out: 1 optional step" in project.run("insights").stdout
    assert pole(project, "--optional") == pole(project, "--step", "nightly") == (["image-build", "nightly"], 102)
    assert project.json("fleet", "place", *build.fleet())["finish_s"] == pytest.approx(102 * 60)
    assert project.json("fleet", "place", "--no-optional", *build.fleet())["finish_s"] == pytest.approx(36 * 60)


def test_refused_steps_and_steps_that_shard_themselves_count_by_their_walls(build):
    build.ran("refused", {"./mystery": 30, "pytest a.py": 2})
    build.walls("own", 8, 12, 5, queue="gpu")
    own = {"key": "own", "parallelism": 3, "command": "pytest --shard-id=$$BUILDKITE_PARALLEL_JOB"}
    project = build.write({"key": "refused", "commands": ["./mystery", "pytest a.py"]}, "wait", own)
    assert pole(project) == (["refused", "own"], 33 + 12)
    project.write(SETTINGS, "steps: {own: {shards_itself: true}}")
    assert pole(project) == (["refused", "own"], 33 + 12)


def test_a_follow_up_job_is_on_the_path_before_and_after_it_is_written(build):
    commands = {"pytest a.py": 10, "pytest b.py": 10, "./publish": 3}
    build.ran("tests", commands)
    project = build.write({"key": "tests", "commands": list(commands)}, build.tests("next", [1], depends_on="tests"))
    project.write(SETTINGS, "after: [./publish]")
    assert pole(project) == (["tests", "next"], 24 + 2)
    sharded = (["tests", "tests-after", "next"], 11 + 4 + 2)
    assert pole(project, "--shards", 2) == sharded
    project.run("balance", "--step", "tests", "--shards", 2, "--write")
    assert pole(project) == sharded


def test_what_has_no_history_is_named(build):
    project = build.write({"key": "new", "command": "pytest"}, build.tests("a", [4], depends_on=["new", "tpyo"]))
    result = project.json("insights")
    assert (result["critical_path"], result["untimed"]) == (["new", "a"], ["new", "tpyo"])
    text = project.run("insights").stdout
    assert "counted as no time: `new`" in text and "in no pipeline and no history: `tpyo`" in text
    assert " unknown " in text


def test_with_no_history_at_all_it_says_how_to_get_one(project):
    project.pipeline("pytest a.py")
    assert "shardplan fetch" in project.run("insights").stdout
    result = project.json("insights")
    assert (result["critical_path"], result["curve"]) == ([], [])
    assert "is not known" in project.run("insights", "--target", "5m", status=1).stdout


def test_a_cycle_gets_one_message_and_the_report_goes_on(build):
    steps = [build.tests(key, [1], depends_on=other) for key, other in ("ab", "ba", "ca")]
    project = build.write(*steps)
    assert "these steps wait for one another: a, b. " in project.error("insights")
    assert "no insights: these steps wait" in project.run("report").stderr


@pytest.mark.parametrize("command", ["docker build .", "./build-image.sh"])
def test_an_image_build_with_no_walls_counts_by_its_commands(project, command):
    project.pipeline(command)
    project.timings({command: 10}, setup=59, builds=9)
    assert pole(project, "--timings", "timings.csv") == (["tests"], 11)


def test_a_step_that_shards_by_the_index_and_has_no_walls_shares_out_its_tests(project):
    flags = "--shard-id=$$BUILDKITE_PARALLEL_JOB --num-shards=$$BUILDKITE_PARALLEL_JOB_COUNT"
    project.pipeline(f"pytest t {flags}", parallelism=2)
    project.timings({"t/test_a.py": 6, "t/test_b.py": 4}, setup=59, builds=9)
    assert pole(project, "--timings", "timings.csv") == (["tests"], 6)


def test_a_build_of_optional_steps_is_not_said_to_lack_a_history(build):
    assert "Every step is optional" in build.write(build.tests("a", [4], skip=True)).run("insights").stdout
