"""Named jobs that someone has edited."""

import copy
import subprocess

import pytest

from tests.harness import PIPELINE, commit_all, ran
from tests.pipeline.named_jobs import RESTORE, WRITE, codes, refusal, run_jobs, save, steps_of

COMMANDS = ["export STATE=one", "pytest a", "pytest b", "pytest c", "pytest d"]


@pytest.fixture
def steps(project):
    save(project, [{"label": "Tests", "key": "tests", "commands": COMMANDS}, {"block": "Go", "depends_on": "tests"}])
    project.timings({"pytest a": 5, "pytest b": 3, "pytest c": 7, "pytest d": 5})
    project.run("import", "timings.csv")
    project.run(*WRITE)
    steps = steps_of(project)
    assert [job.ran for job in run_jobs(project, steps[:2])] == [["a one", "d one"], ["b one", "c one"]]
    return steps


def restored(project):
    project.run(*RESTORE)
    return [text.removeprefix("pytest ") for text in project.step()["commands"][1:]]


def test_an_added_test_is_kept_and_planned(project, steps):
    steps[1]["commands"].insert(-1, "pytest new")
    save(project, steps)
    assert codes(project) == []
    project.run(*WRITE)
    assert "new one" in ran(run_jobs(project, steps_of(project)[:2]))
    assert restored(project) == ["a", "b", "new", "c", "d"]


def test_an_edited_or_moved_test_keeps_its_place(project, steps):
    first, second = steps[0]["commands"], steps[1]["commands"]
    first[-1] += " -x"
    first.insert(-1, second.pop())
    save(project, steps)
    assert codes(project) == [] and restored(project) == ["a", "b", "c", "d -x"]


EDITS = {
    "set-up changed in one": (lambda steps: steps[1]["commands"].__setitem__(1, "export STATE=two"), "jobs-differ"),
    "set-up added to one": (lambda steps: steps[0]["commands"].append("export B=1"), "jobs-differ"),
    "unclear added to one": (lambda steps: steps[1]["commands"].append("./mystery"), "jobs-differ"),
    "field changed in one": (lambda steps: steps[1].update(soft_fail=True), "jobs-differ"),
    "key changed": (lambda steps: steps[1].update(key="mine"), "jobs-differ"),
    "header removed": (lambda steps: steps[1]["commands"].pop(0), "jobs-differ"),
    "wait between": (lambda steps: steps.insert(1, "wait"), "jobs-differ"),
    "first deleted": (lambda steps: steps.pop(0), "missing-job"),
    "last deleted": (lambda steps: steps.pop(1), "missing-job"),
    "moved to a group": (lambda steps: steps.append({"group": "G", "steps": [steps.pop(1)]}), "missing-job"),
    "copied": (lambda steps: steps.append(copy.deepcopy(steps[1])), "copied-job"),
    "copied with a new key": (lambda steps: steps.append(copy.deepcopy(steps[1]) | {"key": "more"}), "copied-job"),
    "line in two jobs": (lambda steps: steps[0]["commands"].append(steps[1]["commands"][-1]), "repeated-test"),
    "test in two jobs": (lambda steps: steps[1]["commands"].append("pytest a"), "repeated-test"),
    "new test in both": (lambda steps: [step["commands"].append("pytest e") for step in steps[:2]], "repeated-test"),
    "made parallel": (lambda steps: [step.update(parallelism=2) for step in steps[:2]], "repeated-test"),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_that_breaks_the_step_is_a_finding_and_stops_writing(project, steps, name):
    edit, code = EDITS[name]
    edit(steps)
    save(project, steps)
    assert set(codes(project)) == {code}
    assert refusal(project) and refusal(project, *RESTORE)


@pytest.mark.parametrize("depends_on", ["tests", "tests--shard-2-of-2"])
def test_waiting_for_less_than_all_the_jobs_is_found_and_mended(project, steps, depends_on):
    save(project, [*steps, {"trigger": "deploy", "depends_on": depends_on}])
    assert codes(project) == ["partial-dependency"]
    project.run(*WRITE)
    assert steps_of(project)[-1]["depends_on"] == steps[2]["depends_on"] and codes(project) == []


def test_two_branches_that_add_to_different_jobs_merge(project, steps):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    project.timings({"pytest after-a": 0.1, "pytest after-b": 0.1}, name="new.csv")
    project.run("import", "new.csv")
    commit_all(project.root)
    for name in "ab":
        git("checkout", "-b", name, "main")
        project.write(
            PIPELINE, project.read().replace(f"pytest {name}\n", f"pytest {name}\n  - pytest after-{name}\n").encode()
        )
        project.run(*WRITE)
        git("commit", "-am", name)
    git("merge", "a")
    assert codes(project) == [] and restored(project) == ["a", "after-a", "b", "after-b", "c", "d"]
