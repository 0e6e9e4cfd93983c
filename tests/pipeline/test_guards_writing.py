"""What the written guards do in a real shell, and that they are read back as what they were made from."""

from pathlib import Path

import pytest

from shardplan.config import StepSettings
from shardplan.model import Command, Effects, Guard, Runtime, Step, Target, Validator
from shardplan.pipeline.forms.guards import Guards
from shardplan.pipeline.forms.runtime_lines import with_split

CHANGES_SHELL = Effects(changes_shell=True)


def step(preflight=None, **fields):
    return Step("tests", "Tests", StepSettings(preflight=preflight), "buildkite", Path("p.yml"), 1, {}, True, **fields)


def written(text, shards=(1,), *, count=3, role="test", headers=False, runtime=None, dollar="$", **fields):
    command = Command(text, 1, role, **fields)
    target = Target(count, {command.id: shards}, None, runtime=runtime, dollar=dollar)
    return Guards().written(step(prints_headers=headers), command, target)


def opening(count=3, runtime=None, dollar="$", **fields):
    return Guards().opening(step(**fields), Target(count, {}, None, runtime=runtime, dollar=dollar))


def runtime_for(*commands):
    return Runtime(". ./job.sh", frozenset(Command(text, 1, "test").id for text in commands), ())


def test_a_test_runs_on_its_shards_and_announces_itself(project):
    jobs = [project.job(written("pytest a", (0, 2)), index, 3) for index in range(3)]
    assert [(job.status, job.ran) for job in jobs] == [(0, ["a"]), (0, []), (0, ["a"])]
    assert jobs[2].output == f"+++ shardplan run {Command('pytest a', 1, 'test').id} shard 2\n"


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
    script = written(". ./run.sh", effects=CHANGES_SHELL)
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
    runtime = runtime_for("pytest a")
    project.write("job.sh", 'shardplan_split() { export STATE="$*"; }')
    lines = [written("pytest a", (0, 1), runtime=runtime), written("pytest b", runtime=runtime)]
    job = project.job("\n".join([*opening(runtime=runtime), *lines]), 1, 3)
    assert job.ran == [f"a {Command('pytest a', 1, 'test').id} 0,1", "b"]


@pytest.mark.parametrize("shards", [(1,), (0, 1)])
def test_every_variable_is_spelled_to_survive_the_upload(shards):
    text = "PYTHONPATH=src pytest a"
    with_one = [*opening(), written(text, shards, runtime=runtime_for(text))]
    with_two = [*opening(dollar="$$"), written(text, shards, runtime=runtime_for(text), dollar="$$")]
    assert with_two == [line.replace("$", "$$") for line in with_one]
    assert 'PYTHONPATH=src:"$$SHARDPLAN_PATH"' in with_two[-1]


def test_the_gpu_check_comes_between_the_validator_and_the_runtime():
    assert opening(preflight=True, runtime=runtime_for())[1:] == ["shardplan preflight --gpus 1", ". ./job.sh"]


def test_set_up_and_a_step_of_one_shard_are_left_plain():
    assert written("export X=1", role="setup") == "export X=1"
    assert (opening(count=1), written("pytest a", (0,), count=1)) == ([], "pytest a")


def test_our_validator_is_read_back():
    (text,) = opening()
    assert Guards().read_validator(text) == Validator({0, 1, 2}, {3}, is_ours=True, hides_variables=True)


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
    marker = Command(text, 1, "test").id
    assert Guards().read_guards(written(text), 3) == [Guard(text, (1,), "if", subshell, marker)]


@pytest.mark.parametrize("headers", [False, True])
@pytest.mark.parametrize(("shards", "form"), [((0, 2), "case"), ((0, 1, 2), "all")])
def test_a_cut_command_runs_on_its_shards_and_is_read_back(project, shards, form, headers):
    text = written("pytest a", shards, headers=headers, runtime=runtime_for("pytest a"))
    jobs = [project.job(f"shardplan_split() {{ :; }}\n{text}", index, 3) for index in range(3)]
    assert tuple(index for index, job in enumerate(jobs) if job.ran) == shards

    name = Command("pytest a", 1, "test").id
    body = with_split("pytest a", name, shards, "$")
    assert Guards().read_guards(text, 3) == [Guard(body, shards, form, True, None if headers else name)]


def test_a_cut_command_with_more_after_it_is_not_read_as_one():
    text = written("pytest a", (0, 1, 2), runtime=runtime_for("pytest a"))
    assert Guards().read_guards(f"{text} || true", 3) == []


def test_under_a_generators_headers_only_a_repeat_has_a_marker_and_it_prints_nothing(project):
    first = written("pytest a", headers=True)
    second = written("pytest a", headers=True, nth=2)
    markers = [Guards().read_guards(text, 3)[0].marker for text in (first, second)]
    assert markers == [None, Command("pytest a", 1, "test", nth=2).id]
    job = project.job(f"{first}\n{second}", 1, 3)
    assert (job.ran, job.output) == (["a", "a"], "")


def test_all_shards_are_jobs_of_one_step():
    assert (Guards().keys("tests", 3), Guards().parallelism(3)) == (["tests"], 3)
