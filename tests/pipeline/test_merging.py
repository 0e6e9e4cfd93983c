"""Checked-in plans and history, changed on two branches at once."""

import subprocess

import pytest

from tests.harness import PIPELINE, commit_all, ran

PLAN = ".buildkite/shardplans/tests.json"
MINUTES = {f"t/test_{name}.py": 5 for name in "abcde"} | {"pytest u/test_u.py": 2, "pytest u/test_v.py": 2}


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], capture_output=True, text=True)


def import_build(project, number, minutes):
    rows = [f"tests,{number},test,{unit},{value * 60 + number % 3}" for unit, value in minutes.items()]
    text = "\n".join(["step,build,kind,unit,seconds", f"tests,{number},setup,,30", *rows])
    project.run("import", project.write("../build.csv", text))


@pytest.fixture
def planned(suite):
    project = suite.project
    for name in "abcde":
        suite.add(name, "one")
    for name in ("u", "v", "first", "last"):
        project.write(f"u/test_{name}.py", "def test_one(): pass\n")
    project.pipeline("pytest u/test_u.py", "pytest t", "pytest u/test_v.py", timeout_in_minutes=60)
    for number in range(1, 13):
        import_build(project, number, MINUTES)
    assert project.plan("--budget", "20m", "--write")["needs_plugin"]
    commit_all(project.root)
    return project


def test_two_branches_that_add_commands_at_opposite_ends_merge(planned, suite):
    for branch, number in (("first", 13), ("last", 14)):
        git("checkout", "-b", branch, "main")
        command = f"pytest u/test_{branch}.py"
        lines = planned.read().splitlines()
        first_test = next(at for at, line in enumerate(lines) if "shardplan run" in line)
        lines.insert(first_test if branch == "first" else len(lines), f"  - {command}")
        planned.write(PIPELINE, "\n".join([*lines, ""]).encode())
        import_build(planned, number, MINUTES | {command: 0.5})
        planned.run("balance", "--budget", "20m", "--write")
        commit_all(planned.root)
    merge = git("merge", "--no-edit", "first")
    assert merge.returncode == 0, merge.stdout
    planned.run("check", "--budget", "20m")
    assert planned.json("history")["steps"][0]["builds"][-2:] == ["13", "14"]
    assert ran(suite.build()) == sorted(suite.run("pytest t u").ran)
    planned.run("audit")


def test_no_guard_is_always_true(planned):
    (cut,) = [command for command in planned.step()["commands"] if command.endswith("pytest t )")]
    assert planned.step()["parallelism"] == 2 and cut.startswith("echo ")


def test_a_conflict_in_a_plan_is_named_and_planning_again_resolves_it(planned):
    planned.write(PLAN, f"<<<<<<< ours\n{planned.read(PLAN)}=======\n>>>>>>> theirs\n".encode())
    assert "has a merge conflict" in planned.run("check", status=1).stdout
    planned.run("balance", "--budget", "20m", "--write")
    planned.run("check")


def test_a_conflict_in_a_pipeline_is_named(project):
    project.write(PIPELINE, "steps:\n<<<<<<< ours\n- command: a\n=======\n- command: b\n>>>>>>> theirs\n")
    assert "pipeline.yml:2: has a merge conflict" in project.error("check")
