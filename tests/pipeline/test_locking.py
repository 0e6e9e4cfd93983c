import subprocess

from tests.harness import PIPELINE, with_our_python


def test_of_several_writes_at_once_none_is_lost(project):
    keys = ["a", "b", "c"]
    steps = "".join(f"- {{key: {key}, commands: [pytest {key}1, pytest {key}2]}}\n" for key in keys)
    project.write(PIPELINE, f"steps:\n{steps}")
    runs = [
        subprocess.Popen(["shardplan", "balance", "--shards", "2", "--write", "--step", key], env=with_our_python())
        for key in keys
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert [project.step(at).get("parallelism") for at in range(3)] == [2, 2, 2]


def test_a_file_that_is_edited_during_planning_is_not_overwritten(project, monkeypatch):
    project.pipeline("pytest a", "pytest b")
    monkeypatch.setattr("shardplan.cli.balance.unified_diff", lambda _: project.pipeline("pytest edited") and "")
    assert "was edited while" in project.error("balance", "--shards", 2, "--write", "--diff")
    assert project.step()["commands"] == ["pytest edited"]
