"""The audit on a shard that lacks a command or a session, and on sessions that repeat what failed."""

from functools import partial

import pytest

from tests.verify.evidence import CUT, A, B, C, D, audit, found, half, halves, log, of_exec, part, planned

SECOND = "pytest u"
TWO_COMMANDS = [planned(CUT), planned(SECOND)]
in_two = partial(half, plan_has=TWO_COMMANDS, began=1)
second = partial(part, of=SECOND, plan_has=TWO_COMMANDS, began=2)


def test_a_shard_that_passed_without_its_part_of_a_command():
    assert found(in_two(0), in_two(1), second(0, [C], [D])) == [("missing-test", SECOND), ("missing-test", D)]


def test_a_shard_that_failed_before_its_part_of_a_command():
    assert found(in_two(0), in_two(1, "failed"), second(0, [C], [D])) == [("not-reached", SECOND)]


def test_a_job_that_swallowed_a_failure_and_left_out_a_command_has_lost_it():
    evidence = [in_two(0), in_two(1, "failed"), second(0, [C], [D]), log(shard=1)]
    assert found(*evidence) == [("missing-test", SECOND)]


def test_a_command_that_no_shard_began():
    assert found(in_two(0), in_two(1)) == [("missing-test", SECOND)] * 2


def test_a_session_that_ended_before_it_collected():
    assert found(half(0), part(1, collected=False, exit_status=2)) == [("not-reached", CUT)]
    assert found(half(0), part(1, collected=False)) == [("missing-test", CUT), ("missing-test", B)]


def test_a_crash_in_a_job_that_passed_has_lost_the_test():
    assert found(half(0, "crashed", exit_status=None), half(1), log(shard=0)) == [("missing-test", A)]


def test_a_session_that_passed_without_a_test_has_lost_it_even_if_a_later_one_fails():
    later = [half(0, "failed", session=2), half(1, session=2)]
    assert found(half(0, "not run"), half(1), *later) == [("missing-test", A)]


def test_a_session_that_a_passing_shard_did_not_have():
    assert found(*halves(), part(0, [C], [D], session=2)) == [("missing-session", CUT)]


def test_a_session_that_a_shard_failed_before():
    later = part(0, [C], [D], session=2)
    assert found(half(0), half(1, "failed"), later) == [("not-reached", CUT)]
    assert found(*halves(), later, log(shard=1, state="failed")) == [("not-reached", CUT)]


def test_only_the_lacking_shards_own_job_excuses_it():
    later = part(0, [C], [D], session=2)
    assert found(*halves(), later, log(shard=0, state="failed"), log(shard=1)) == [("missing-session", CUT)]
    assert found(half(0), half(1, "failed"), later, log(shard=1)) == [("missing-session", CUT)]


def test_a_session_of_other_tests_that_runs_only_after_a_failure():
    evidence = [half(0, "failed"), half(1), part(0, [C], [D], session=2)]
    assert found(*evidence) == [("not-reached", CUT)]
    assert found(*evidence, log(shard=0)) == [("missing-session", CUT)]


def test_a_session_that_only_one_shard_has_is_not_excused_by_failing():
    assert found(*halves(), part(0, {C: "failed"}, [D], session=2)) == [("missing-session", CUT)]


def test_a_rerun_of_what_failed_is_no_finding_and_makes_the_failure_good():
    result = audit(half(0, "failed"), half(1), part(0, [A], session=2))
    assert (result.findings, result.tests, result.shards[0].state) == ([], 2, "passed")


@pytest.mark.parametrize(
    ("first", "again", "state"),
    [
        ({"tests": {A: "failed"}}, {A: "failed"}, "failed"),
        ({"tests": {A: "failed", C: "failed"}}, [A], "failed"),
        ({"tests": [A], "exit_status": 3}, [A], "failed"),
        ({"tests": {A: "crashed"}, "exit_status": 1}, [A], "passed"),
        ({"tests": {A: "crashed"}, "exit_status": None}, [A], "canceled"),
    ],
    ids=["fails again", "one of two passes", "no test failed", "a worker died", "the session died"],
)
def test_a_shard_passes_only_if_each_failed_test_passed_later(first, again, state):
    alone = partial(part, 0, of=planned(CUT, [0]))
    assert audit(alone(**first), alone(again, session=2)).shards[0].state == state


def test_failures_may_be_made_good_over_several_reruns():
    alone = partial(part, 0, of=planned(CUT, [0]))
    reruns = [alone([A], session=2), alone([B], session=3)]
    assert audit(alone({A: "failed", B: "failed"}), *reruns).shards[0].state == "passed"


def test_the_same_tests_again_with_no_failure_before_are_no_rerun():
    assert found(*halves(), half(0, session=2)) == [("missing-session", CUT)]
    assert found(*halves(), part(0, session=2)) == [("missing-session", CUT)]


def test_a_rerun_may_not_select_more_than_the_failed_session():
    first = [half(0, "failed"), half(1)]
    assert found(*first, part(0, [A], [B], session=2)) == []
    assert found(*first, part(0, [A], [B, C], session=2)) == [("missing-session", CUT)]


@pytest.mark.parametrize(
    ("again", "expected"),
    [
        ([A, C], []),
        ([A], [("missing-test", C)]),
        ({A: "failed", C: "not run"}, [("not-reached", C)] * 2),
        ({A: "failed", C: "crashed"}, [("not-reached", C)] * 2),
    ],
)
def test_a_rerun_may_run_what_a_failure_kept_from_running(again, expected):
    first = part(0, {A: "failed", C: "not run"}, [B])
    assert found(first, part(1, [B], [A, C]), part(0, again, session=2)) == expected


@pytest.mark.parametrize(
    ("again", "expected"),
    [
        (["r3", "r4"], []),
        (["r2"], []),
        (["r3"], [("not-reached", f"{A}[r2]")]),
    ],
)
def test_a_rerun_of_cases_with_random_ids_must_run_as_many(again, expected):
    alone = partial(part, 0, of=planned(CUT, [0]))
    first = alone({f"{A}[r1]": "failed", f"{A}[r2]": "not run"})
    assert found(first, alone([f"{A}[{case}]" for case in again], session=2)) == expected


def test_an_earlier_session_does_not_make_up_for_a_later_one():
    alone = partial(part, 0, of=planned(CUT, [0]))
    assert found(alone([C]), alone({A: "failed", C: "not run"}, session=2)) == [("not-reached", C)]


def test_last_failed_on_every_shard_selects_other_tests_on_each():
    reruns = [part(0, [A], session=2, rerun=True), part(1, [B], [A], session=2, rerun=True)]
    assert found(half(0, "failed"), half(1), *reruns) == []
    assert found(*halves(), *reruns) == [("different-collections", CUT)]


def test_without_last_failed_a_session_that_every_shard_has_is_audited():
    later = [part(0, [A], session=2), part(1, [B], [A], session=2)]
    assert found(half(0, "failed"), half(1), *later) == [("different-collections", CUT)]


def test_last_failed_in_a_later_command_follows_a_failure_of_its_own_shard():
    reruns = [second(0, [A], rerun=True), second(1, [B], [A], rerun=True)]
    assert found(in_two(0, "failed"), in_two(1), *reruns) == []
    assert found(in_two(0), in_two(1), *reruns) == [("different-collections", SECOND)]
    reruns = [second(0, [A], rerun=True), second(1, [C], [A], rerun=True)]
    assert found(in_two(0), in_two(1, "failed"), *reruns) == [("different-collections", SECOND)]


def test_last_failed_may_follow_a_failure_in_any_earlier_command_of_the_job():
    plan_has = [planned(CUT), planned(SECOND), planned("pytest --lf")]
    between = [second(0, [C], [D], plan_has=plan_has), second(1, [D], [C], plan_has=plan_has)]
    again = partial(part, of="pytest --lf", plan_has=plan_has, rerun=True)
    first = [in_two(0, "failed", plan_has=plan_has), in_two(1, plan_has=plan_has)]
    assert found(*first, *between, again(0, [A]), again(1, [C], [A])) == []


def test_calls_of_exec_in_one_job_are_sessions_of_one_run():
    calls = [of_exec(shard, nth=nth, began=nth) for shard in (0, 1) for nth in (1, 2, 3)]
    result = audit(*calls)
    assert (result.findings, result.names) == ([], 6)
    assert found(of_exec(0, "failed", began=1), of_exec(0, nth=2), of_exec(1)) == []
