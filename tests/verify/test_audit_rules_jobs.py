"""The audit on the logs of named jobs."""

import pytest

from shardplan.model import command_id
from tests.logs import vllm_header, vllm_script
from tests.verify.evidence import audit, found, log
from tests.verify.lines import named_job

ONE, TWO, THREE = "pytest a", "pytest b", "pytest c"


def job(shard, *tests, reached=None, state="passed", **form):
    """`reached` is how many of its tests printed their markers."""
    lines = [(0.01, f"shardplan job {shard + 1}/2 of tests")]
    if form.get("marked", True):
        lines += [(2, f"+++ shardplan run {command_id(text, 1)}") for text in tests[:reached]]
    return log("\n".join(named_job(shard, *tests, **form)), *lines, shard=shard, state=state)


def test_jobs_that_each_ran_their_own_commands():
    result = audit(job(0, ONE, THREE), job(1, TWO))
    assert (result.findings, result.commands, len(result.notes)) == ([], 3, 1)


def test_a_job_that_passed_without_one_of_its_commands():
    assert found(job(0, ONE, THREE, reached=1), job(1, TWO)) == [("missing-test", THREE)]


def test_a_command_in_two_jobs():
    assert found(job(0, ONE), job(1, TWO, ONE)) == [("doubled-test", ONE)]


def test_one_jobs_log_does_not_show_anothers_commands():
    assert found(job(0, ONE), log(shard=1)) == [("no-evidence", None)]


@pytest.mark.parametrize(("state", "expected"), [("passed", []), ("failed", [("not-reached", TWO)])])
def test_a_command_with_no_marker_ran_if_its_job_passed(state, expected):
    assert found(job(0, ONE, marked=False), job(1, TWO, marked=False, state=state)) == expected


def test_only_a_jobs_own_tests_are_taken_to_have_run():
    header, test = named_job(0, ONE, marked=False)
    passed = log("\n".join([header, "export X=1", test]), (0.01, "shardplan job 1/2 of tests"))
    assert audit(passed).commands == 1


def test_a_marker_that_names_no_shard_leaves_the_job_the_one_that_buildkite_says():
    result = audit(log(None, (1, f"+++ shardplan run {command_id(TWO, 1)}"), shard=1, shards=2))
    assert [shard.state for shard in result.shards] == ["missing", "passed"]


def test_under_a_generators_headers_a_command_with_no_header_did_not_run():
    commands = named_job(1, TWO, marked=False)
    stopped = log(vllm_script(commands), (1, vllm_header(1, commands)), (1, "shardplan job 2/2 of tests"), shard=1)
    assert found(job(0, ONE), stopped) == [("missing-test", TWO)]
