"""Which shards the audit looks for, and which of their attempts and runs count."""

from functools import partial

import pytest

from shardplan.verify import ShardResult
from tests.verify.evidence import CUT, A, B, C, D, audit, audits, found, half, halves, log, of_exec, part, planned

DOUBLED = [("doubled-shard", None), ("doubled-test", A)]
TWO_COMMANDS = [planned(CUT), planned("pytest u")]
first = partial(half, plan_has=TWO_COMMANDS)
second = partial(half, plan_has=TWO_COMMANDS, of="pytest u")


def test_no_evidence_is_a_finding():
    assert found() == [("no-evidence", None)]
    assert found(count=2) == [("missing-shard", None)] * 2


def test_a_step_that_never_started_passes_unless_it_left_evidence():
    result = audit(count=2, never_ran="skipped")
    assert (result.findings, result.never_ran) == ([], "skipped")
    assert result.shards == [ShardResult(0, "not_run"), ShardResult(1, "not_run")]
    assert ("missing-shard", None) in found(half(0), never_ran="skipped")


def test_each_shards_state_tests_and_time():
    sessions = [part(0, [A, C], seconds=10), part(0, {B: "failed", D: "not run"}, session=2, seconds=5)]
    result = audit(*sessions, half(1, seconds=None, count=3))
    assert result.shards == [ShardResult(0, "failed", 3, 15), ShardResult(1, "passed", 1), ShardResult(2, "missing")]


def test_a_shards_time_is_unknown_if_one_sessions_is():
    assert audit(half(0, seconds=10), half(0, session=2, seconds=None)).shards[0].test_s is None


def test_the_jobs_own_ending_outranks_its_sessions():
    job = log(shard=0, state="timed_out", wall_s=60)
    assert audit(half(0, "failed"), half(1), job).shards[0] == ShardResult(0, "timed_out", 1, 100, 60)


def test_a_shard_that_left_nothing():
    assert found(half(0)) == [("missing-shard", None), ("missing-test", B)]


def test_manifests_alone_cannot_miss_a_shard_that_leaves_none():
    plan_has = [planned(CUT), planned("make lint", [2], plugin=False)]
    assert found(*halves(count=3, plan_has=plan_has)) == [("no-evidence", "make lint")]


def test_shards_that_ran_different_plans():
    assert found(half(0), half(1, plan="other")) == [("different-plans", None)]
    assert found(of_exec(0), of_exec(1, plan="other")) == [("different-plans", None)]
    assert found(first(0), first(1), second(0, plan="other"), second(1, plan="other")) == [("different-plans", None)]


def test_each_command_of_exec_has_a_plan_of_its_own():
    other = [of_exec(shard, text="shardplan exec -- go", plan="other") for shard in (0, 1)]
    assert found(of_exec(0), of_exec(1), *other, *halves(plan="frozen")) == []


def test_the_plan_and_the_jobs_must_agree_on_the_count():
    assert found(half(0), half(1, count=3)) == [("different-plans", None)]
    assert found(*halves(), count=3) == [("different-plans", None)]
    assert found(*halves(), count=2) == []


def test_a_shard_that_ran_twice():
    assert found(*halves(began=1), half(0, attempt="again")) == DOUBLED


def test_only_a_shards_highest_retry_counts():
    assert found(*halves(), half(0, attempt="again", retry=1, began=1)) == []


@pytest.mark.parametrize("known", [{"job": "j"}, {"build": "7"}])
def test_a_retry_replaces_all_commands_of_the_job_before_it(known):
    before = [first(0, **known), second(0, **known), first(1, **known), second(1, **known)]
    again = first(0, attempt="again", retry=1, build=known.get("build", ""))
    assert found(*before, again) == [("missing-test", "pytest u"), ("missing-test", A)]


def test_a_command_in_a_container_does_not_know_that_its_job_is_a_retry():
    assert found(first(0, job="j", retry=1), second(0), first(1), second(1)) == []


def test_with_no_retry_count_a_failure_between_two_runs_shows_a_retry():
    again = [first(0, attempt="again", began=3), second(0, attempt="again", began=4), first(1), second(1)]
    assert found(first(0, "failed", began=1), *again) == []
    assert found(first(0, began=1), second(0, "failed", began=2), *again) == []


def test_a_failure_elsewhere_does_not_make_a_second_run_a_retry():
    assert found(half(0, began=1), half(0, "failed", attempt="again"), half(1)) == DOUBLED
    assert found(half(0, began=1), half(1, "failed", began=2), half(0, attempt="again")) == DOUBLED
    other_job = second(0, "failed", job="b", began=2)
    assert found(first(0, job="a", began=1), other_job, first(0, attempt="again"), first(1), second(1)) == DOUBLED


def test_a_failed_command_is_not_replaced_by_the_next_one():
    assert found(first(0, "failed", began=1), second(0), first(1), second(1)) == []


def test_a_command_in_a_container_is_replaced_with_the_job_that_it_ran_in():
    before = [first(0, began=1), second(0, "failed", job="a", began=2)]
    again = [first(0, attempt="again", began=3), second(0, attempt="again", job="b", retry=1, began=4)]
    assert found(*before, *again, first(1), second(1)) == []
    assert found(*before, *again, first(0, attempt="further", began=5), first(1), second(1)) == DOUBLED


def test_two_jobs_as_one_shard_that_each_left_one_command():
    assert found(first(0, job="a"), second(0, job="b"), first(1), second(1)) == [("doubled-shard", None)]


@pytest.mark.parametrize(("outcome", "expected"), [("failed", []), ("passed", DOUBLED)])
def test_a_job_that_ran_its_script_twice(outcome, expected):
    twice = [half(0, outcome, job="a", began=1), half(0, attempt="again", job="a", began=2)]
    assert found(log(manifests=twice), log(manifests=[half(1)])) == expected


def test_two_jobs_of_exec_as_one_shard():
    assert ("doubled-shard", None) in found(of_exec(0, job="a"), of_exec(0, job="b", attempt="again"), of_exec(1))


def test_the_log_of_a_replaced_attempt_is_left_out_with_its_manifests():
    old, new = half(0, began=1), half(0, attempt="again", retry=1)
    assert found(old, new, half(1), log(manifests=[old]), log(manifests=[new]), log(shard=1)) == []


def test_a_failed_log_file_gives_way_to_a_passing_one_and_takes_its_manifests_along():
    failed, passed = half(0), half(0, attempt="again", began=1)
    result = audit(failed, passed, half(1), log(manifests=[passed]), log(manifests=[failed], state="failed"))
    assert (result.findings, result.shards[0].state) == ([], "passed")


def test_of_two_failed_log_files_the_later_counts():
    old, new = half(0, began=1), half(0, attempt="again", began=2)
    logs = [log(manifests=[new], state="timed_out"), log(manifests=[old], state="failed"), log(shard=0, state="failed")]
    result = audit(old, new, half(1), *logs)
    assert (result.findings, result.shards[0].state) == ([], "timed_out")


def test_a_failed_job_that_buildkite_did_not_retry_counts():
    failed, passed = half(0), half(0, attempt="again", began=1)
    logs = [log(manifests=[passed], job="a"), log(manifests=[failed], job="b", state="failed")]
    assert found(failed, passed, half(1), *logs) == DOUBLED


def test_a_plan_that_names_a_shard_beyond_its_count_loses_that_shards_tests():
    command = planned(CUT, [0, 1])
    assert found(part(0, [A], [B], of=command, count=1)) == [("missing-test", B)]


def test_manifests_that_were_left_out_get_a_note():
    (note,) = audit(
        *halves(build="2"), *halves(build="1", attempt="old"), half(0, session=2, build="1"), as_a_folder=True
    ).notes
    assert "3 manifests" in note


old = partial(half, attempt="old", began=1)
EXEC_TOO = [of_exec(0, plan="own", began=2), of_exec(1, plan="own", began=2)]


@pytest.mark.parametrize(
    ("earlier", "latest"),
    [
        pytest.param([old(0, build="9", began=9)], halves(build="10", began=5), id="a lower build number"),
        pytest.param([old(0, build="x")], halves(build="y"), id="builds with no numbers"),
        pytest.param([old(0, build="x", began=9)], halves(build="1", began=5), id="a build with no number"),
        pytest.param([old(0)], halves(build="10"), id="a run by hand before a build"),
        pytest.param([old(0, build="10")], halves(), id="a build before a run by hand"),
        pytest.param([old(1, plan="other")], halves(), id="another plan"),
        pytest.param([old(1, of="pytest gone", plan="other")], halves(), id="another plan of other commands"),
        pytest.param([old(0), old(1)], halves(), id="every shard ran again"),
        pytest.param([old(0, session=2)], [half(0)], id="its first session was written over"),
        pytest.param([old(1, plan="other")], [*EXEC_TOO, *halves()], id="exec ran between"),
        pytest.param([of_exec(0, attempt="old", began=1)], EXEC_TOO, id="exec by another plan"),
        pytest.param(
            [old(1, plan="other")],
            halves(plan_has=[planned(CUT), planned("make lint", plugin=False)]),
            id="a command leaves no manifest",
        ),
    ],
)
def test_an_earlier_run_in_the_folder_is_left_out(earlier, latest):
    result = audit(*latest, *earlier, as_a_folder=True)
    assert result.notes.pop().startswith(f"Left out {len(earlier)} manifest")
    assert result == audit(*latest)


@pytest.mark.parametrize(
    "manifests",
    [
        pytest.param([old(0), *halves()], id="one shard ran twice"),
        pytest.param([old(0), half(0)], id="only that shard ran"),
        pytest.param([old(0), old(1), half(0, plan="other")], id="half a run by another plan"),
        pytest.param([old(1), half(0, began=2), half(1, plan="other")], id="shards differ in their plans"),
        pytest.param([old(0, build="9"), old(1, build="9"), *halves(build="9")], id="twice in one build"),
        pytest.param([old(0), old(0, session=2), half(0)], id="an earlier run is whole"),
        pytest.param([old(0), half(0, session=2)], id="a later run has lost its first session"),
        pytest.param([first(0, attempt="old", plan="other", began=1), second(0), second(1)], id="a command is absent"),
        pytest.param([old(1, plan="other"), old(0, began=2), half(0)], id="one shard twice is no whole run"),
        pytest.param([old(0, session=2), half(1)], id="a first session is missing"),
        pytest.param([first(0, build="9"), second(0)], id="a command in a container"),
        pytest.param([half(0, build="9"), *EXEC_TOO], id="exec in a container"),
        pytest.param([*EXEC_TOO, *(of_exec(at, text="shardplan exec -- go") for at in (0, 1))], id="two of exec"),
    ],
)
def test_what_may_be_of_one_run_is_all_audited(manifests):
    assert audit(*manifests, as_a_folder=True) == audit(*manifests)


def test_manifests_with_no_build_join_one_only_if_they_add_commands_of_its_plan():
    assert len(audits(first(0, build="9"), second(0))) == 1
    assert len(audits(first(0, build="9"), second(0, plan="other"))) == 2
