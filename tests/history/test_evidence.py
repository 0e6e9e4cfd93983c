import pytest

from shardplan.history import HistoryFolder
from shardplan.model import Job, Run
from tests.harness import SETTINGS


def test_each_queue_has_its_own_times(project):
    project.run("import", project.timings({"pytest a.py": 5}, queue="h100"))
    project.pipeline("pytest a.py")
    assert project.plan("--budget", "1h")["shards"][0]["test_s"] == pytest.approx(300, rel=0.03)
    project.run("import", project.timings({"pytest a.py": 20}, queue="l4"))
    assert "h100, l4" in project.plan("--budget", "1h")["reason"]
    project.pipeline("pytest a.py", agents={"queue": "l4"})
    assert project.plan("--budget", "1h")["shards"][0]["test_s"] == pytest.approx(1200, rel=0.03)
    project.write(SETTINGS, "steps: {tests: {queue: h100}}")
    assert project.plan("--budget", "1h")["shards"][0]["test_s"] == pytest.approx(300, rel=0.03)


def test_a_command_with_edited_flags_borrows_its_files_history(project):
    project.pipeline("pytest -x -v a.py")
    plan = project.plan("--budget", "1h", "--timings", project.timings({"pytest a.py": 5}))
    assert plan["shards"][0]["test_s"] == pytest.approx(300, rel=0.03) and "borrowed" in plan["notes"][0]


def test_one_file_under_two_environments_is_two_units(project):
    minutes = {"V=0 pytest a.py": 2, "V=1 pytest a.py": 9}
    project.pipeline(*minutes)
    plan = project.plan("--shards", 2, "--timings", project.timings(minutes))
    assert {shard["units"][0]: round(shard["test_s"] / 60) for shard in plan["shards"]} == minutes


def test_a_file_split_over_shards_adds_up_and_a_missing_shard_is_no_sample(project):
    def shard(build, index, seconds):
        return Job(
            "tests", build, shard=index, shards=2, runs=[Run("pytest t", partial=True, tests={"t/test_a.py": seconds})]
        )

    HistoryFolder(project.root / "timing_data").add([shard("1", 0, 100), shard("1", 1, 200), shard("2", 0, 100)])
    project.pipeline("pytest t")
    assert project.plan("--budget", "1h")["shards"][0]["test_s"] == pytest.approx(300, rel=0.03)
