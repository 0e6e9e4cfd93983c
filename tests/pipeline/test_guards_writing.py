"""What the written guards do in a real shell, and that they are read back as what they were made from."""

import json
from pathlib import Path

import pytest

from shardplan.config import Settings, StepSettings
from shardplan.model import Guard, PlannedCommand, RecordedGoal, Target, Validator, command_id
from shardplan.pipeline import read_pipelines, read_script, rewrite

pytestmark = pytest.mark.usefixtures("project")
JOB_SH = ".buildkite/shardplans/runtime.sh"


def sharded(*texts, shards=(1,), count=3, headers=False, cut=(), dollar="$", **settings):
    """The step as it reads once it is written, with all its tests on these shards."""
    fields = {"device": "h100"} if headers else {}
    Path("p.yml").write_text(json.dumps({"steps": [{"key": "tests", **fields, "commands": texts}]}))
    pipelines = read_pipelines([Path("p.yml")], Settings(**{"tests": ["*"]} | settings))
    tests = pipelines.steps[0].tests
    frozen = [PlannedCommand(id=test.id, command=test.text, shards=shards, plugin=test.text in cut) for test in tests]
    target = Target(count, {test.id: shards for test in tests}, None, frozen=tuple(frozen * bool(cut)), dollar=dollar)
    (result,) = rewrite(pipelines, {pipelines.steps[0]: target})
    return result.after.steps[0]


def lines(*texts, **options):
    return [entry.text for entry in sharded(*texts, **options).entries]


def written(text, shards=(1,), **options):
    return lines(text, shards=shards, **options)[-1]


def opening(**options):
    return lines("pytest a", **options)[:-1]


def test_a_test_runs_on_its_shards_and_announces_itself(project):
    jobs = [project.job(written("pytest a", (0, 2)), index, 3) for index in range(3)]
    assert [(job.status, job.ran) for job in jobs] == [(0, ["a"]), (0, []), (0, ["a"])]
    assert jobs[2].output == f"+++ shardplan run {command_id('pytest a', 1)} shard 2\n"


@pytest.mark.parametrize(
    "text", ["pytest a", "pytest a && pytest b", "pytest a # slow", "pytest a;", "true\npytest a", "( pytest a )"]
)
def test_a_failure_stops_the_job(project, text):
    job = project.job(f"{written(text)}\npytest later", 1, 3, fail="a")
    assert (job.status, job.ran) == (6, ["a"])


def test_a_here_document_keeps_its_last_line(project):
    job = project.job(written("pytest a <<END\ninput\nEND"), 1, 3)
    assert (job.status, job.ran) == (0, ["a"])


def test_a_plain_command_stays_on_one_line_of_the_pipeline():
    assert "\n" not in written("pytest a") + written("pytest a && pytest b")


def test_what_a_test_does_to_the_shell_stays_with_it(project):
    project.write("run.sh", "export STATE=changed; pytest a")
    script = written(". ./run.sh")
    assert project.job(f"{script}\npytest b", 1, 3).ran == ["a changed", "b"]


@pytest.mark.parametrize("text", ["pytest a &", "true && pytest a &"])
def test_a_test_in_the_background_can_be_waited_for(project, text):
    assert project.job(f"{written(text)}\nwait $!", 1, 3, fail="a").status == 6


@pytest.mark.parametrize(("index", "count"), [(3, 3), (0, 2), (0, 4), (None, None), ("", 3), ("01", 3)])
def test_a_job_that_was_not_planned_stops_before_any_test(project, index, count):
    job = project.job("\n".join([*opening(), "pytest a"]), index, count)
    assert (job.status, job.ran) == (78, [])


@pytest.mark.parametrize("index", range(3))
def test_a_planned_job_keeps_its_index_from_the_programs_that_it_runs(project, index):
    script = "\n".join([*opening(), 'echo "$BUILDKITE_PARALLEL_JOB"', "env | grep PARALLEL_JOB || true"])
    job = project.job(script, index, 3)
    assert (job.status, job.output) == (0, f"{index}\n")


def test_the_runtime_is_switched_on_for_its_own_commands(project):
    project.write(JOB_SH, 'shardplan_split() { export STATE="$*"; }')
    job = project.job("\n".join(lines("pytest a", "pytest b", shards=(0, 1), cut=["pytest a"])), 1, 3)
    assert job.ran == [f"a {command_id('pytest a', 1)} 0,1", "b"]


@pytest.mark.parametrize("shards", [(1,), (0, 1)])
def test_every_variable_is_spelled_to_survive_the_upload(shards):
    text = "PYTHONPATH=src pytest a"
    with_one = lines(text, shards=shards, cut=[text])
    with_two = lines(text, shards=shards, cut=[text], dollar="$$")
    assert with_two == [line.replace("$", "$$") for line in with_one]
    assert 'PYTHONPATH=src:"$$SHARDPLAN_PATH"' in with_two[-1]


def test_the_gpu_check_comes_between_the_validator_and_the_runtime():
    _, check, loader = opening(preflight=True, cut=["pytest a"])
    assert check == "shardplan preflight --gpus 1" and loader.endswith(f". {JOB_SH}")


def test_set_up_and_a_step_of_one_shard_are_left_plain():
    assert lines("export X=1", "pytest a", tests=[])[1] == "export X=1"
    assert lines("pytest a", shards=(0,), count=1) == ["pytest a"]


def test_our_validator_is_read_back():
    validator = sharded("pytest a").entries[0].validator
    assert validator == Validator({0, 1, 2}, {3}, is_ours=True, hides_variables=True, goal=RecordedGoal(shards=3))


@pytest.mark.parametrize(
    ("text", "subshell"),
    [
        ("pytest a", False),
        ("pytest a # slow", False),
        ("pytest a;", False),
        ("pytest a &", False),
        ("pytest a \\\n  -x", False),
        ("a && b", True),
        ("a && b # slow", True),
        ("a\nb", True),
        ("( a )", True),
    ],
)
def test_a_command_is_read_back_to_the_letter(text, subshell):
    assert [test.guard for test in sharded(text).tests] == [Guard(text, (1,), "if", subshell, command_id(text, 1))]


@pytest.mark.parametrize("headers", [False, True])
@pytest.mark.parametrize(("shards", "form"), [((0, 2), "case"), ((0, 1, 2), "all")])
def test_a_cut_command_runs_on_its_shards_and_is_read_back(project, shards, form, headers):
    (test,) = (step := sharded("pytest a", shards=shards, headers=headers, cut=["pytest a"])).tests
    jobs = [project.job(f"shardplan_split() {{ :; }}\n{step.entries[-1].text}", index, 3) for index in range(3)]
    assert tuple(index for index, job in enumerate(jobs) if job.ran) == shards

    body = f"shardplan_split {test.id} {','.join(map(str, shards))} || exit; pytest a"
    assert test.text == "pytest a" and test.guard == Guard(body, shards, form, True, None if headers else test.id)


def test_a_cut_command_with_more_after_it_is_not_read_as_one():
    text = written("pytest a", (0, 1, 2), cut=["pytest a"])
    assert [command.guard for command in read_script(f"{text} || true", 3, StepSettings()).commands] == [None]


def test_under_a_generators_headers_only_a_repeat_has_a_marker_and_it_prints_nothing(project):
    step = sharded("pytest a", "pytest a", headers=True)
    assert [test.guard.marker for test in step.tests] == [None, command_id("pytest a", 2)]
    job = project.job("\n".join(entry.text for entry in step.entries), 1, 3)
    assert (job.ran, job.output) == (["a", "a"], "")


def test_all_shards_are_jobs_of_one_step():
    step = sharded("pytest a")
    assert (step.keys, step.count) == (["tests"], 3)
