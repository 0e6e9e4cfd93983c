"""Two branches change the folder, and real git merges them."""

import json
import random
import subprocess

import pytest
import yaml

from shardplan.history import HistoryFolder
from tests.harness import PIPELINE


def git(*arguments, status=0):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *identity, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr


def commit():
    git("add", "timing_data")
    git("commit", "-m", "Change the history")


def merge(ours, theirs, status=0):
    """Commits what is there, and then each function's change on a branch of its own."""
    git("init", "-b", "ours")
    commit()
    git("checkout", "-b", "theirs")
    theirs()
    commit()
    git("checkout", "ours")
    ours()
    commit()
    git("merge", "--no-edit", "theirs", status=status)


def times_of(build):
    """Each build has a test that no other has."""
    rng = random.Random(build)
    return {f"t.py::test_{name}": rng.randrange(100, 9000) / 1000 for name in [*range(30), f"of_{build}"]}


def change(project, actions):
    for action in actions:
        if action == "prune":
            project.run("history", "prune", "--keep", 1)
        else:
            path = project.write("durations.json", json.dumps(times_of(action)))
            project.run("import", path, "--step", "tests", "--build", action)


def stored(project):
    return {int(job.build): job.runs[0].tests for job in HistoryFolder(project.root / "timing_data").jobs()}


@pytest.mark.parametrize("first_format", [1, 2])
@pytest.mark.parametrize(
    ("ours", "theirs", "builds"),
    [
        ([4], [5], [1, 2, 3, 4, 5]),
        ([4], [4], [1, 2, 3, 4]),
        ([4, 5], [5, 6, 4], [1, 2, 3, 4, 5, 6]),
        (["prune"], [4], [3, 4]),
        ([4, "prune"], [5], [4, 5]),
        ([4, "prune"], [5, "prune"], [4, 5]),
    ],
    ids=str,
)
def test_branches_merge_and_lose_nothing(project, first_format, ours, theirs, builds):
    if first_format == 1:
        records = [{"build": str(build), "runs": [{"tests": times_of(build)}]} for build in (1, 2, 3)]
        lines = map(json.dumps, [{"format": 1, "step": "tests"}, *records])
        project.write("timing_data/tests.jsonl", "\n".join(lines) + "\n")
    else:
        change(project, [1, 2, 3])
    merge(lambda: change(project, ours), lambda: change(project, theirs))
    assert stored(project) == {build: times_of(build) for build in builds}
    change(project, [7])
    assert stored(project) == {build: times_of(build) for build in [*builds, 7]}


@pytest.mark.parametrize("is_in_base", [True, False])
def test_a_long_table_takes_one_file_and_merges_with_its_pruned_self(project, is_in_base):
    def import_table():
        project.run("import", project.timings({"t.py::a": 1}, builds=400))

    def ours():
        import_table()
        assert len(list(project.root.glob("timing_data/tests.builds/0*"))) == 1
        project.run("history", "prune", "--keep", 350)

    def theirs():
        import_table()
        change(project, [401])

    project.write("timing_data/README.md", "Times.\n")
    if is_in_base:
        import_table()
    merge(ours, theirs)
    assert list(stored(project)) == list(range(51 if is_in_base else 1, 402))


def test_both_branches_may_be_the_first_to_record_a_step(project):
    project.write("timing_data/README.md", "Times.\n")
    merge(lambda: change(project, [1]), lambda: change(project, [2]))
    assert stored(project) == {1: times_of(1), 2: times_of(2)}


def test_a_build_keeps_the_names_that_only_a_pruned_build_had(project):
    change(project, [1, 2])
    again = project.write("again.json", json.dumps(times_of(1)))
    merge(lambda: change(project, ["prune"]), lambda: project.run("import", again, "--step", "tests", "--build", 3))
    assert stored(project) == {2: times_of(2), 3: times_of(1)}


@pytest.fixture
def two_steps(project):
    steps = [{"key": key, "commands": [f"pytest {key}/a.py", f"pytest {key}/b.py"]} for key in ("tests", "other")]
    project.write(PIPELINE, yaml.safe_dump({"steps": steps}))
    for key in ("tests", "other"):
        project.run("import", project.timings({f"{key}/a.py": 8, f"{key}/b.py": 8}, builds=6, step=key))


@pytest.mark.parametrize("pattern", ["tests.jsonl", "tests.builds/00003-*", "tests.builds/names-*"])
def test_a_conflict_blocks_only_its_own_step(project, two_steps, pattern):
    (path,) = (project.root / "timing_data").glob(pattern)
    text = path.read_text()
    path.write_text(f"<<<<<<< HEAD\n{text}=======\n{text}>>>>>>> theirs\n")
    message = f"{path.name}:1: has a merge conflict. Keep the lines of both sides"

    for goal in (["--budget", "14m"], ["--shards", 2]):
        blocked, other = project.json("balance", *goal)["steps"]
        assert blocked["status"] == "refused" and message in blocked["reason"]
        assert (other["status"], len(other["shards"])) == ("ok", 2)
    project.run("balance", "--budget", "14m", "--step", "tests", status=1)
    assert message in project.run("history").stderr
    assert message in project.run("history", "prune", "--keep", 1).stderr
    assert "1 new job" in project.run("import", project.timings({"other/a.py": 8}, builds=1, step="other")).stdout
    refused = project.run("import", project.timings({"tests/a.py": 8}, builds=7), status=2)
    assert f"{path.name}:1: has a merge conflict" in refused.stderr

    path.write_text(text if "names" in pattern else text + text)
    assert [len(step["builds"]) for step in project.json("history")["steps"]] == [2, 6]


def test_the_advice_resolves_a_conflict_that_an_older_release_caused(project):
    def append(build):
        with (project.root / "timing_data/tests.jsonl").open("a") as file:
            file.write(json.dumps({"build": str(build), "runs": [{"tests": times_of(build)}]}) + "\n")

    path = project.write("timing_data/tests.jsonl", '{"format": 1, "step": "tests"}\n')
    merge(lambda: append(1), lambda: append(2), status=1)
    assert "tests.jsonl:2: has a merge conflict" in project.error("history", "--step", "tests")
    path.write_text("".join(line for line in path.read_text().splitlines(keepends=True) if line.startswith("{")))
    assert stored(project) == {1: times_of(1), 2: times_of(2)}
