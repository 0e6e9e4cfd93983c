"""Executes the lines of a shared step."""

import pytest

from tests.harness import SHELLS, interpolated
from tests.pipeline.shared_steps import frozen, keep_whole, outline, share
from tests.pipeline.test_generated_shell import NEED_ERREXIT, SHAPES, commands_and_tests

MORE_SHAPES = ["pytest {0} <<EOF\nfi\nEOF", "if true; then pytest {0}; else pytest no; fi", "{{ pytest {0}; }}"]
# The runtime starts Python for each call. This only notes what it is told, and skips the command that SKIP names.
NOTING_RUNTIME = """
shardplan_skips() { [ "$3" = "${SKIP-}" ]; }
shardplan_ran() { echo "recorded $1" >> "$RAN"; return "$1"; }
"""


def by_newlines(commands):
    return "\n".join(commands)


def by_and(commands):
    return " && ".join(commands)


def going_on_after_a_failure(commands):
    """As vLLM's generator writes them."""
    wrapped = [f"{{ {command}\n}} || CI_OVERALL_STATUS=6".replace("'", '"') for command in commands]
    return "\n".join(["CI_OVERALL_STATUS=0", *wrapped, "exit $$CI_OVERALL_STATUS"])


def script(project, join=by_newlines):
    return interpolated(join(project.step()["commands"]))


def with_a_noting_runtime(project):
    project.write(".buildkite/shardplans/runtime.sh", NOTING_RUNTIME)


JOINS = [by_newlines, by_and, going_on_after_a_failure]


@pytest.mark.parametrize("join", JOINS)
def test_each_failure_fails_the_job_and_is_not_recorded_as_a_pass(project, join):
    commands, tests = commands_and_tests(SHAPES + MORE_SHAPES + NEED_ERREXIT * (join is by_newlines))
    project.pipeline(*commands)
    keep_whole(project)
    share(project, minutes={command: at + 1 for at, command in enumerate(commands)})
    with_a_noting_runtime(project)
    for turn, shell in enumerate(SHELLS, start=JOINS.index(join)):
        passing = project.job(script(project, join), 0, 2, shell=shell)
        assert passing.status == 0 and sorted(passing.ran) == ["recorded 0"] * len(commands) + tests
        # The shells take turns, so that each test fails once for each join, and each time in another shell.
        for test in tests[turn % len(SHELLS) :: len(SHELLS)]:
            failing = project.job(script(project, join), 0, 2, shell=shell, fail=test)
            following = failing.ran[failing.ran.index(test) + 1 :]
            assert failing.status == 6 and following[:1] in ([], ["recorded 6"]), (shell, test)
        skipping = project.job("SKIP=1\n" + script(project, join), 0, 2, shell=shell)
        assert skipping.status == 0 and sorted(skipping.ran) == ["recorded 0"] * (len(commands) - 1) + tests[1:]
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"] == commands


@pytest.mark.parametrize(
    "last",
    ["exec pytest f", "if true; then pytest f; exit 0; fi", "export STATE=set && pytest f", "{ cd /; pytest f; }"],
)
def test_a_last_test_that_goes_first_leaves_the_shell_to_the_others(project, last):
    project.pipeline("pytest a", "pytest b", last)
    keep_whole(project, tests=[last])
    share(project, minutes={"pytest a": 1, "pytest b": 2, last: 9})
    assert outline(project.step()["commands"])[0].startswith("( ")
    with_a_noting_runtime(project)
    job = project.job(script(project), 0, 2)
    assert job.status == 0 and job.ran[0].startswith("f") and job.ran[2::2] == ["b", "a"]
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"] == ["pytest a", "pytest b", last]


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[-1])
def test_with_no_runtime_the_test_runs_and_the_job_fails(project, shell):
    project.pipeline("pytest a", "pytest b")
    share(project)
    job = project.job(interpolated(by_newlines(project.step()["commands"][2:])), 0, 2, shell=shell)
    assert (job.status, job.ran) == (127, ["b"])


def test_with_the_real_runtime_a_retry_runs_all_that_it_held(project, tmp_path):
    project.pipeline("pytest a &", "wait", "pytest b # why", "export STATE=", "pytest c && pytest d")
    keep_whole(project)
    share(project)
    (shard,) = frozen(project)["pytest a &"]["takers"]
    variables = f"export SHARDPLAN_SHARE={tmp_path}/claims BUILDKITE_BUILD_ID=b BUILDKITE_RETRY_COUNT"

    def attempt(shard, retry, **how):
        return project.job(f"{variables}={retry}\n{script(project)}", shard, 2, shell=["dash"], **how)

    attempts = [attempt(shard, 0, fail="d"), attempt(1 - shard, 0), attempt(shard, 1)]
    assert [(job.status, job.ran) for job in attempts] == [(6, list("abcd")), (0, []), (0, list("abcd"))]
