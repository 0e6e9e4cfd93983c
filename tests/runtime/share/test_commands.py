"""Whole commands, claimed in the step's shell."""

import shutil
from pathlib import Path

import pytest

from tests.runtime.share.shared_step import claimed, outcomes, record
from tests.runtime.step import SHELLS, VALIDATE, passed

FAILS_AT_FIRST = 'echo {} >>$RAN; test "$BUILDKITE_RETRY_COUNT" != 0'


@pytest.fixture
def lines(step):
    return [step.whole("x", 0), step.whole("y", 1), step.whole("z", 0)]


@pytest.mark.parametrize("joiner", ["\n", " && "])
@pytest.mark.parametrize("shell", SHELLS)
def test_a_free_shard_takes_a_late_ones_commands(step, lines, shell, joiner):
    if not shutil.which(SHELLS[shell][0]):
        pytest.skip(f"{shell} is not installed")
    step.shell = shell
    early, late = passed([step.lines(index, "set -u", *lines, joiner=joiner) for index in (1, 0)])
    assert (early.ran, late.ran) == (["x", "y", "z"], [])
    assert outcomes(late) == {"x": "taken", "y": "taken", "z": "taken"}
    assert record(late)["claims"]["x"]["holder"] == 1
    assert record(early)["claims"]["x"]["status"] == 0
    assert "+++ shardplan run x shard 1" in early.output
    assert "+++" not in late.output


@pytest.mark.parametrize("other", [{"BUILDKITE_BUILD_ID": "b-8"}, {"BUILDKITE_STEP_ID": "s-2"}])
def test_another_build_or_step_has_claims_of_its_own(step, lines, other):
    step.lines(0, *lines)
    assert step.lines(1, *lines, **other).ran == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        ({"SHARDPLAN_SHARE": ""}, "SHARDPLAN_SHARE is not set"),
        ({"SHARDPLAN_SHARE": "/dev/null/store"}, "the folder cannot be read (Not a directory)"),
        ({"SHARDPLAN_SHARE": ":hunter22@cache:6379"}, "neither a folder"),
        ({"SHARDPLAN_SHARE": "~/claims"}, "neither a folder"),
        ({"BUILDKITE_BUILD_ID": "", "BUILDKITE_BUILD_NUMBER": ""}, "BUILDKITE_BUILD_ID is not set"),
    ],
)
def test_with_no_store_a_shard_runs_its_planned_commands_and_a_retry_runs_all(step, lines, env, warning):
    first, retry = passed([step.lines(0, *lines, retry=retry, **env) for retry in (0, 1)])
    assert (first.ran, retry.ran) == (["x", "z"], ["x", "y", "z"])
    assert outcomes(first) == {"x": "unclaimed", "y": "left", "z": "unclaimed"}
    assert first.output.count("shardplan: warning") == 1
    assert warning in first.output
    assert "hunter22" not in first.output


def test_with_no_python_a_shard_runs_its_planned_commands_and_a_retry_runs_all(step, lines):
    for name in ("python3", "python"):
        step.write(f"old/{name}", "#!/bin/sh\nexit 1\n")
    path = f"{step.checkout}/old:/usr/bin:/bin"
    first, retry = passed([step.lines(0, *lines, retry=retry, PATH=path) for retry in (0, 1)])
    assert (first.ran, retry.ran) == (["x", "z"], ["x", "y", "z"])
    assert outcomes(first) == {"x": "unclaimed", "y": "left", "z": "unclaimed"}


def test_a_retry_runs_all_that_it_held_and_goes_on_claiming(step):
    lines = [step.whole("x", 0), step.whole("y", 1, FAILS_AT_FIRST.format("y")), step.whole("z", 1)]
    first = step.lines(0, *lines)
    retry = step.lines(0, *lines, retry=1)
    assert (first.status, first.ran) == (1, ["x", "y"])
    assert (retry.status, retry.ran) == (0, ["x", "y", "z"])


def going_on(lines):
    """As vLLM's generator wraps them."""
    return [*(f"{{ {line}\n}} || overall=$?" for line in lines), "exit $overall"]


def test_after_a_failure_a_shard_claims_only_its_own_commands_and_its_retry_does_the_same(step):
    lines = [step.whole("x", 1, FAILS_AT_FIRST.format("x")), step.whole("y", 1), step.whole("z", 0)]
    first, retry = (step.lines(0, *going_on(lines), retry=retry) for retry in (0, 1))
    assert (first.status, first.ran, record(first)["claims"]["x"]["status"]) == (1, ["x", "z"], 1)
    assert (retry.status, retry.ran, outcomes(retry)["y"]) == (0, ["x", "z"], "left")
    assert step.lines(1, *lines).ran == ["y"]


def test_a_retry_that_fails_still_runs_a_unit_whose_claim_the_store_has_lost(step):
    lines = [step.whole("x", 0, 'test -z "$SICK"'), step.whole("y", 1)]
    step.lines(0, *lines)
    assert step.lines(1, *lines).ran == []
    for claim in Path(step.store).glob("*/[0-9a-f]*"):
        if str(claim.readlink()) == "0":
            claim.unlink()
    assert step.lines(0, *going_on(lines), retry=1, SICK="1").ran == ["y"]


def test_a_failed_test_counts_where_its_command_passes(step):
    step.tests("a", "def test_1(): assert False")
    lines = [step.whole("x", 0, "( shardplan_split x 0 || exit; pytest tests || touch failed )"), step.whole("y", 1)]
    assert outcomes(step.lines(0, *lines)) == {"x": "claimed", "y": "left"}


def test_a_retry_that_finds_the_store_empty_runs_all_that_no_other_shard_holds(step):
    lines = [step.whole("x", 0), step.whole("y", 1, FAILS_AT_FIRST.format("y")), step.whole("z", 1)]
    step.lines(0, *lines)
    step.lines(1, *lines)
    shutil.rmtree(step.store)
    step.lines(1, lines[2], retry=1)
    assert step.lines(0, *lines, retry=1).ran == ["x", "y"]


def test_a_retry_that_has_no_retry_count_runs_all_that_it_held(step, lines):
    assert [step.lines(0, *lines).ran for _ in range(2)] == [["x", "y", "z"]] * 2


def test_commands_that_belong_together_are_one_claim_and_are_retried_together(step):
    lines = [step.whole("x", 0, claim="x"), step.whole("y", 0, FAILS_AT_FIRST.format("y"), claim="x")]
    assert step.lines(1, lines[0]).ran == ["x"]
    assert step.lines(0, *lines).ran == []
    assert step.lines(1, *lines, retry=1).ran == ["x", "y"]


def test_only_a_taker_runs_a_command_even_in_a_retry_with_no_store(step):
    line = step.whole("x", 0, takers=[0])
    assert step.lines(1, line, retry=1, SHARDPLAN_SHARE="").ran == []
    assert step.lines(0, line).ran == ["x"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (claimed("x", 1), "gives this command to shards [0]"),
        (claimed("new", 0), "does not hold the command new"),
        (claimed("y", 1), "two lines for the command y"),
        ("rm .buildkite/shardplans/t.json\n" + claimed("x", 0), "is missing"),
        ("echo [ >.buildkite/shardplans/t.json\n" + claimed("x", 0), "cannot be read"),
        ("rm .buildkite/shardplans/runtime.sh\n" + claimed("x", 0), "runtime.sh is gone"),
    ],
)
def test_a_line_that_disagrees_with_the_plan_fails_the_job(step, lines, line, message):
    job = step.lines(0, "set +e", lines[1], line, "true")
    assert (job.status, job.ran) == (78, ["y"])
    assert message in job.output


def test_a_job_whose_runtime_did_not_load_fails(step, lines):
    job = step.run(f"{VALIDATE}\n{lines[0]}", **step.index(0))
    assert (job.status, job.ran) == (127, ["x"])


@pytest.mark.parametrize("shell", SHELLS)
def test_the_password_reaches_no_trace_test_or_file(step, redis, shell):
    if not shutil.which(SHELLS[shell][0]):
        pytest.skip(f"{shell} is not installed")
    step.shell = shell
    step.tests("a", "def test_1(): print(os.environ)")
    cut = claimed("c1", "0,1", "( shardplan_split c1 0,1 || exit; pytest -s tests )")
    job = step.lines(0, "set -x", step.whole("x", 1, "env"), cut, SHARDPLAN_SHARE=redis.url)
    assert (job.status, outcomes(job), record(job)["store"]) == (0, {"x": "claimed", "c1": "claimed"}, "redis")
    assert job.ran == ["b1", "b2"]
    assert "s3cret" not in job.output
    assert not [path for path in step.folder.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
