import pytest

from tests.harness import SETTINGS, ran

FOUR = {f"pytest {name}": 10 for name in "abcd"}
OWN = {"device": "mi300", "commands": ["export A=1", "pytest w", "pytest x", "pytest y", "pytest z"]}


def mirror_of(project):
    step = project.step()
    return {"commands": step["commands"], "parallelism": step.get("parallelism", 1)} | step["mirror"]["amd"]


def test_a_mirror_gets_its_own_guards_on_its_own_history(project):
    project.pipeline(*FOUR, mirror={"amd": OWN})
    project.timings(FOUR)
    project.timings({"pytest w": 20, "pytest x": 5, "pytest y": 5, "pytest z": 5}, step="amd-tests", name="amd.csv")
    project.run("balance", "--budget", "26m", "--timings", "timings.csv", "--timings", "amd.csv", "--write")
    assert "parallelism" not in project.step()["mirror"]["amd"]
    assert sorted(job.ran for job in project.build(mirror_of(project), join=" && ")) == [["w"], ["x", "y", "z"]]


def test_a_mirror_with_no_history_is_still_guarded_and_keeps_its_timeout(project):
    project.pipeline(*FOUR, timeout_in_minutes=90, mirror={"amd": OWN})
    project.timings(FOUR)
    plans = project.json("balance", "--budget", "26m", "--timings", "timings.csv", "--write")["steps"]
    assert [(plan["key"], plan["status"]) for plan in plans] == [("tests", "ok"), ("amd-tests", "no_history")]
    assert ran(project.build(mirror_of(project), join=" && ")) == ["w", "x", "y", "z"]
    assert 30 <= project.step()["timeout_in_minutes"] <= 45
    assert mirror_of(project)["timeout_in_minutes"] == 90


def test_a_mirror_with_fewer_tests_than_shards_runs_each_once(project):
    project.pipeline(*FOUR, mirror={"amd": {"commands": ["pytest x"]}})
    plans = project.json("balance", "--shards", 3, "--write")["steps"]
    assert ran(project.build(mirror_of(project), join=" && ")) == ["x"]
    assert "mirror_parallelism" in plans[1]["notes"][0]


def test_a_mirror_gets_its_own_count_only_by_the_setting(project):
    project.pipeline(*FOUR, mirror={"amd": {"commands": ["pytest x", "pytest y"]}})
    project.write(SETTINGS, "mirror_parallelism: true")
    project.run("balance", "--shards", 3, "--write")
    assert (project.step()["parallelism"], mirror_of(project)["parallelism"]) == (3, 2)
    assert [len(job.ran) for job in project.build(mirror_of(project), join=" && ")] == [1, 1]


def plans_with_amd_times(project, minutes, *options, mirror=None, **fields):
    project.pipeline(*FOUR, mirror={"amd": mirror or {"device": "mi300"}}, **fields)
    project.timings(FOUR)
    project.timings(minutes, step="amd-tests", name="amd.csv")
    timings = ["--timings", "timings.csv", "--timings", "amd.csv"]
    return project.json("balance", "--budget", "26m", *timings, *options, status=None)["steps"]


@pytest.mark.parametrize(
    ("mirror", "minutes"),
    [(None, dict.fromkeys(FOUR, 20)), (OWN, {f"pytest {name}": 20 for name in "wxyz"})],
    ids=["inherited commands", "own commands"],
)
def test_a_slower_mirror_raises_the_shared_count(project, mirror, minutes):
    plans = plans_with_amd_times(project, minutes, "--write", mirror=mirror)
    assert [(plan["status"], len(plan["shards"])) for plan in plans] == [("ok", 4), ("ok", 4)]
    assert "its mirror amd-tests" in plans[0]["notes"][-1]
    written = project.read()
    project.run("balance", "--budget", "26m", "--timings", "timings.csv", "--timings", "amd.csv", "--write")
    assert project.read() == written


def test_guards_are_balanced_for_both_lanes_before_the_count_is_raised(project):
    for long in ("ab", "ac", "ad"):
        minutes = {f"pytest {name}": 18 if name in long else 2 for name in "abcd"}
        plans = plans_with_amd_times(project, minutes)
        assert [(plan["status"], len(plan["shards"])) for plan in plans] == [("ok", 2), ("ok", 2)]


def test_a_mirror_that_no_count_can_save_names_its_unit_and_keeps_its_timeout(project):
    mirror = {"device": "mi300", "timeout_in_minutes": 150}
    step, amd = plans_with_amd_times(project, FOUR | {"pytest a": 40}, "--write", mirror=mirror)
    assert (len(step["shards"]), amd["status"]) == (2, "over_budget") and "one unit binds: `pytest a`" in amd["reason"]
    assert mirror_of(project)["timeout_in_minutes"] == 150


def test_a_mirror_that_needs_more_shards_than_its_step_can_have_says_so(project):
    commands = [f"pytest {name}" for name in "uvwxyz"]
    _, amd = plans_with_amd_times(project, dict.fromkeys(commands, 20), mirror={"commands": commands})
    assert "it needs 6 shards" in amd["reason"] and "mirror_parallelism" in amd["reason"]


def test_on_thin_evidence_a_timeout_is_halved_at_most_and_only_once(project):
    project.pipeline(*FOUR, timeout_in_minutes=120)
    project.timings(FOUR, builds=2)
    for _ in range(2):
        project.run("balance", "--shards", 4, "--timings", "timings.csv", "--write")
        assert project.step()["timeout_in_minutes"] == 60


def test_fewer_shards_with_no_history_scale_the_timeout_up(project):
    project.pipeline(*FOUR, timeout_in_minutes=15)
    project.run("balance", "--shards", 4, "--write")
    assert project.step()["timeout_in_minutes"] == 15
    project.run("balance", "--shards", 3, "--write")
    assert project.step()["timeout_in_minutes"] == 30


def test_unmeasured_set_up_keeps_its_room_in_the_timeout(project):
    project.pipeline(*FOUR, timeout_in_minutes=70)
    project.timings(FOUR, setup=None)
    project.run("balance", "--shards", 4, "--timings", "timings.csv", "--write")
    assert project.step()["timeout_in_minutes"] in (40, 45)


def test_an_untimed_command_never_lowers_the_timeout(project):
    project.pipeline(*FOUR, "pytest new", timeout_in_minutes=70)
    project.timings(FOUR)
    project.run("balance", "--shards", 4, "--timings", "timings.csv", "--write")
    assert project.step()["timeout_in_minutes"] == 70
