"""Executes what `balance` writes."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardplan.config import Settings
from shardplan.model import Target
from shardplan.pipeline import read_pipelines, rewrite
from tests.harness import PIPELINE, SHELLS, interpolated, ran, script_of

SHAPES = [
    "pytest {0}",
    "A='x y' pytest {0} -k 'not slow'",
    "pytest {0} && pytest {1}",
    "(cd . && pytest {0})",
    "true | pytest {0}",
    'pytest {0} "$${{HOME:-x}}" "a: #b"',
    "pytest {0} # why",
    "pytest {0} && pytest {1} # why",
    "pytest {0};",
    "pytest {0} \\\n  -v",
]
NEED_ERREXIT = ["pytest {0}; pytest {1}", "pytest {0}\npytest {1}", "for t in {0} {1}; do pytest $$t; done"]


def commands_and_tests(shapes):
    commands = [shape.format(f"t{at}a", f"t{at}b") for at, shape in enumerate(shapes)]
    return commands, sorted(f"t{at}{x}" for at, shape in enumerate(shapes) for x in "ab"[: 1 + ("{1}" in shape)])


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[-1])
@pytest.mark.parametrize("join", ["\n", " && "], ids=["newline", "and"])
def test_each_test_runs_once_and_each_failure_shows(project, shell, join):
    commands, tests = commands_and_tests(SHAPES + NEED_ERREXIT * (join == "\n"))
    project.pipeline(*commands)
    project.run("balance", "--shards", 3, "--write")
    jobs = project.build(project.step(), shell=shell, join=join)
    assert (ran(jobs), [job.status for job in jobs]) == (tests, [0, 0, 0])
    for test in tests:
        failing = project.build(project.step(), shell=shell, join=join, fail=test)
        assert [job.status for job in failing] == [6 * (test in job.ran) for job in jobs], test


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[-1])
@pytest.mark.parametrize("join", ["\n", " && "], ids=["newline", "and"])
def test_a_wrong_index_or_count_exits_78_before_any_test(project, shell, join):
    project.pipeline("pytest a", "pytest b", "pytest c")
    project.run("balance", "--shards", 3, "--write")
    indexes = [(index, 3) for index in (None, "", 3, -1, "00", "0 ", "*", "x", "0/3|1")]
    for index, count in [*indexes, (0, None), (0, ""), (0, 2), (0, 4), (0, 33), (None, None)]:
        job = project.job(script_of(project.step(), join), index, count, shell=shell)
        assert (job.status, job.ran) == (78, []), (index, count)
        assert "planned 3 shards" in job.output


@given(data=st.data(), shapes=st.lists(st.sampled_from(SHAPES), min_size=1, max_size=7))
def test_any_step_at_any_series_of_counts(project, data, shapes):
    commands, tests = commands_and_tests(shapes)
    exported_at = data.draw(st.integers(0, len(commands)))
    commands.insert(exported_at, "export STATE=set")
    project.pipeline(*commands)
    project.write(".buildkite/shardplan.yml", 'never_split: ["*"]\n')
    for count in data.draw(st.lists(st.integers(2, 8), min_size=1, max_size=2)):
        project.run("balance", "--shards", count, "--write")
    step = project.step()
    assert step.get("parallelism", 1) == min(count, len(shapes))
    if len(shapes) > 1:
        how = {"shell": data.draw(st.sampled_from(SHELLS)), "join": data.draw(st.sampled_from(["\n", " && "]))}
        jobs = project.build(step, **how)
        assert ran(jobs) == [test + " set" * (int(test[1]) >= exported_at) for test in tests]
        assert all(job.ran and job.status == 0 for job in jobs)
        assert sum(job.status for job in project.build(step, fail=data.draw(st.sampled_from(tests)), **how)) == 6
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"] == commands


def test_a_background_test_is_still_waited_for(project):
    project.pipeline("pytest a &", "pytest b", "wait")
    project.run("balance", "--shards", 2, "--write")
    assert ran(project.build(project.step())) == ["a", "b"]


def test_without_interpolation_the_text_runs_as_written(project):
    project.pipeline("pytest a", "pytest b")
    project.run("balance", "--shards", 2, "--write", "--no-interpolation")
    script = "\n".join(project.step()["commands"])
    assert "$$" not in script
    assert ran([project.job(script, index, 2) for index in (0, 1)]) == ["a", "b"]


def test_we_add_no_single_quote(project):
    project.pipeline("pytest a && pytest b", "pytest c")
    project.run("balance", "--shards", 2, "--write")
    assert "'" not in project.read()


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[-1])
@pytest.mark.parametrize("join", ["\n", " && "], ids=["newline", "and"])
def test_no_test_sees_the_index_and_no_set_up_can_change_it(project, shell, join):
    project.write("bin/pytest", '#!/bin/sh\necho "$1 $(env | grep -c PARALLEL_JOB)" >> "$RAN"\n').chmod(0o755)
    project.pipeline("set -a", "pytest a", "pytest b")
    project.run("balance", "--shards", 2, "--write")
    step = project.step()
    assert ran(project.build(step, shell=shell, join=join)) == ["a 0", "b 0"]
    step["commands"].insert(1, "BUILDKITE_PARALLEL_JOB=7")
    assert all(job.status and not job.ran for job in project.build(step, shell=shell, join=join))


@pytest.mark.parametrize("count", [16, 17, 20, 99, 100, 101, 210, 499, 500])
def test_at_any_count_the_lines_are_short_and_just_the_planned_jobs_pass(project, count):
    project.pipeline(*(f"pytest t{at}" for at in range(count)))
    (result,) = rewrite_on(count)
    assert max(map(len, result.after.text.splitlines())) <= 200
    (first, *_) = result.after.steps[0].entries
    assert (first.validator.indexes, first.validator.counts) == (set(range(count)), {count})

    # Some runners of vLLM's put the commands on one line.
    check = interpolated(first.text).replace("\n", " ")
    tried = [*range(count + 12), 999, 1000, "00", "01", "010", "1x"]
    loop = f"for BUILDKITE_PARALLEL_JOB in {' '.join(map(str, tried))}; do ( {check} ) 2>&- && echo ok || echo $?; done"
    for shell in SHELLS:
        statuses = project.job(loop, 0, count, shell=shell).output.split()
        assert statuses == ["ok"] * count + ["78"] * (len(tried) - count)


def rewrite_on(count):
    pipelines = read_pipelines([Path(PIPELINE)], Settings())
    shards_of = {test.id: (at,) for at, test in enumerate(pipelines.steps[0].tests)}
    return rewrite(pipelines, {pipelines.steps[0]: Target(count, shards_of, None)})


def test_one_comment_says_what_to_do_and_goes_with_the_shards(project):
    original = project.pipeline("pytest a", "pytest b", "pytest c").read_text()
    for options in (["--shards", 2], ["--shards", 3], ["--shards", 3, "--share"]):
        project.run("balance", *options, "--write")
        (comment,) = [line for line in project.read().splitlines() if "#" in line]
        assert "add its plain command" in comment and "shardplan balance --write" in comment
    project.run("balance", "--shards", 1, "--write")
    assert project.read() == original


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[-1])
@pytest.mark.parametrize("join", ["\n", " && "], ids=["newline", "and"])
def test_a_failed_shard_with_no_runtime_ends_by_saying_how_to_repeat_it(project, shell, join):
    project.write(".buildkite/shardplan.yml", "tests: ['sh -c *']")
    project.pipeline("sh -c 'exit 0'", "sh -c 'exit 3'")
    project.run("balance", "--shards", 2, "--write")
    project.run("check")
    jobs = project.build(project.step(), shell=shell, join=join)
    assert [job.status for job in jobs] == [0, 3] and "repeat" not in jobs[0].output
    assert jobs[1].output.endswith("\nTo repeat this shard: shardplan run --step tests --shard 1\n")
    assert project.run("run", "--step", "tests", "--shard", 1, status=None).exit_code == 3
