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


def test_an_inheriting_mirror_is_held_against_its_own_times(project):
    project.pipeline(*FOUR, mirror={"amd": {"device": "mi300"}})
    project.timings(FOUR)
    project.timings(dict.fromkeys(FOUR, 20), step="amd-tests", name="amd.csv")
    plans = project.json("balance", "--budget", "26m", "--timings", "timings.csv", "--timings", "amd.csv", status=1)
    assert [(plan["status"], len(plan["shards"])) for plan in plans["steps"]] == [("ok", 2), ("over_budget", 2)]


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
