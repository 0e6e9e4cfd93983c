"""The audit on job logs, which show commands as wholes."""

import pytest

from shardplan.verify import ShardResult
from tests.logs import session, vllm_header
from tests.verify.evidence import (
    CUT,
    EXEC,
    A,
    B,
    C,
    audit,
    found,
    half,
    halves,
    log,
    of_exec,
    on,
    planned,
    ran,
    script,
    under_headers,
    without_ids,
)
from tests.verify.lines import with_split

INDEX = "$BUILDKITE_PARALLEL_JOB"
ONE, TWO, THREE = (f"pytest t/test_{name}.py" for name in "abc")
STEP = script("pip install x", on([0], ONE), on([1], TWO))
SPLIT = with_split(CUT, [0, 1])
WRAPPED = f"python -m {EXEC}"
OF_PYTEST = "shardplan exec --files 't/*.py' -- pytest {}"
NO_SHARD = ("missing-shard", None)


def both(text=STEP):
    return [log(text, *ran(0, ONE, A)), log(text, *ran(1, TWO, B))]


def unless(shard, text):
    return f'test "{INDEX}" != "{shard}" || {text}'


def test_logs_prove_commands_and_say_so():
    result = audit(*both())
    assert (result.findings, result.commands, result.proved, result.collections_proved) == ([], 2, ["commands"], False)
    assert result.shards[1] == ShardResult(1, "passed", None, 7, 17)
    assert len(result.notes) == 1 and all(result.notes)


def test_a_shard_with_no_log():
    assert found(both()[0]) == [NO_SHARD, ("missing-test", TWO)]


def test_two_jobs_that_took_themselves_for_one_shard():
    logs = [log(STEP, *ran(0, ONE, A), shard=shard) for shard in (0, 1)]
    assert found(*logs) == [("doubled-shard", None), ("doubled-test", ONE), NO_SHARD, ("missing-test", TWO)]


def test_a_command_that_did_not_run_is_lost_unless_its_own_shard_failed():
    text = script(on([0], ONE), on([1], TWO), on([1], THREE))
    first, second = ran(0, ONE, A), ran(1, TWO, B)
    assert found(log(text, *first), log(text, *second, state="failed")) == [("not-reached", THREE)]
    assert found(log(text, *first, state="failed"), log(text, *second)) == [("missing-test", THREE)]


def test_a_failed_job_that_does_not_say_which_shard_it_was_may_be_any():
    assert found(both()[0], log(state="failed")) == [NO_SHARD, ("not-reached", TWO)]


@pytest.mark.parametrize(("state", "code"), [("passed", "missing-test"), ("failed", "not-reached")])
def test_a_command_whose_runner_never_closed(state, code):
    assert found(both()[0], log(STEP, *ran(1, TWO, B)[:-1], state=state)) == [(code, TWO)]


def test_logs_that_do_not_show_the_commands():
    assert found(log()) == [("no-evidence", None)]


def test_shards_that_ran_other_commands_or_guards():
    moved = script(on([1], ONE), on([1], TWO))
    assert found(both()[0], log(moved, *ran(1, TWO, B))) == [("different-plans", None)]
    edited = script(on([0], ONE + " -x"), on([1], TWO))
    assert ("different-plans", None) in found(both()[0], log(edited, *ran(1, TWO, B)))


@pytest.mark.parametrize(
    ("text", "job"),
    [
        (script(on([0], ONE), count=3), {}),
        (script(on([0], ONE), count=3), {"shards": 2}),
        (on([0], ONE), {"shards": 3}),
        (f"{on([2], TWO)}\n{on([0], ONE)}", {}),
    ],
    ids=["the validator", "the validator over Buildkite", "Buildkite", "a guard"],
)
def test_the_highest_count_that_any_source_gives_is_looked_for(text, job):
    assert len(audit(log(text, *ran(0, ONE, A), **job)).shards) == 3


def test_a_validator_that_disagrees_with_buildkite_on_the_count():
    assert found(*both(), count=3) == [("different-plans", None), NO_SHARD]


def test_a_log_that_names_no_shard_stands_for_one_idle_shard_if_it_passed():
    text = script(on([0], ONE), count=3)
    busy = log(text, *ran(0, ONE, A))
    result = audit(busy, log(), log())
    assert (result.findings, [shard.state for shard in result.shards]) == ([], ["passed"] * 3)
    assert found(busy, log()) == found(busy, log(), log(state="failed")) == [NO_SHARD]
    assert NO_SHARD in found(both()[0], log())
    assert found(log(script(on([0], ONE)), *ran(0, ONE, A)), log(state="failed")) == [NO_SHARD]


def test_a_logs_shard_is_its_markers_or_else_buildkites_or_else_its_manifests():
    def shard_of(*lines, **job):
        result = audit(log(None, *lines, manifests=[half(1, count=3)], wall_s=60, **job))
        return [shard.index for shard in result.shards if shard.wall_s]

    assert shard_of(*ran(2, ONE), shard=0) == [2]
    assert shard_of(shard=0) == [0]
    assert shard_of() == [1]


def test_guards_that_were_written_by_hand_and_print_no_marker():
    text = "\n".join([unless(0, ONE), unless(1, TWO)])
    assert found(log(text, *session(1, (A, 5))), log(text, *session(1, (B, 5)))) == []


def test_with_logs_an_idle_shard_is_looked_for_too():
    assert found(*halves(count=3), log(shard=0), log(shard=1)) == [NO_SHARD]


def test_a_step_that_is_not_parallel_is_shard_0():
    result = audit(log(ONE, *session(1, (A, 5))))
    assert (result.findings, [shard.state for shard in result.shards]) == ([], ["passed"])


def test_a_test_with_no_guard_that_ran_in_each_job():
    assert found(*(log(ONE, *session(1, (A, 5)), shard=shard, shards=2) for shard in (0, 1))) == [("doubled-test", ONE)]


def test_a_guarded_command_of_unclear_role_is_audited_as_a_test():
    text = "\n".join([on([0], ONE), on([1], "./frob"), "twiddle"])
    assert found(log(text, *ran(0, ONE, A)), log(shard=1)) == [("missing-test", "./frob")]


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (f"( {SPLIT} )", CUT),
        (f"{CUT} --shard-id={INDEX} --num-shards=2", CUT),
        (f"{CUT} --part {INDEX}", f"{CUT} --part {INDEX}"),
        (EXEC, EXEC),
    ],
)
def test_logs_cannot_prove_a_split_command_but_show_a_test_that_ran_twice(written, text):
    step = script(f'if [ "{INDEX}" = 0 ] || [ "{INDEX}" = 1 ]; then {written}; fi')
    logs = [log(step, *ran(0, text, A, C)), log(step, *ran(1, text, B, C))]
    assert found(*logs) == [("doubled-test", C), ("no-evidence", text)]


def test_a_file_that_two_shards_print_is_no_doubled_test():
    text = f"{CUT} --part {INDEX}"
    logs = [log(text, *without_ids(1, "t/test_a.py"), shard=shard) for shard in (0, 1)]
    assert found(*logs) == [("no-evidence", text)]


def test_a_shard_that_never_reached_a_split_command_has_printed_none_of_its_tests():
    step = script(on([0, 1], f"{CUT} --part {INDEX}"))
    logs = [log(step, *ran(0, f"{CUT} --part {INDEX}", A)), log(shard=1, state="failed")]
    assert found(*logs) == [("no-evidence", f"{CUT} --part {INDEX}")]


def test_a_command_with_a_plan_and_one_shard_is_whole():
    step = script(f'if [ "{INDEX}" = 0 ]; then ( {SPLIT} ); fi', count=1)
    assert found(log(step, *ran(0, CUT, A))) == []


def test_a_step_is_proved_by_manifests_and_logs_together():
    plan_has = [planned(CUT), planned(THREE, [1], plugin=False)]
    step = script(on([0, 1], CUT), on([1], THREE))
    logs = [log(step, *ran(0, CUT, A)), log(step, *ran(1, CUT, B), *ran(1, THREE, C, at=30))]
    result = audit(*halves(plan_has=plan_has), *logs)
    assert (result.findings, result.tests, result.commands, result.proved) == ([], 2, 1, ["tests", "commands"])


def test_with_no_script_the_plans_whole_commands_are_found_by_their_markers():
    evidence = halves(plan_has=[planned(CUT), planned(ONE, [0], plugin=False), planned(TWO, [1], plugin=False)])
    first = log(None, *ran(0, ONE))
    result = audit(*evidence, first, log(None, *ran(1, TWO)))
    assert (result.findings, result.commands) == ([], 2)
    assert found(*evidence, first, log(None, *ran(1, ONE))) == [("doubled-test", ONE), ("no-evidence", TWO)]


@pytest.mark.parametrize(
    ("commands", "unproved"),
    [
        ([EXEC], []),
        (["make test"], []),
        ([EXEC, "make test"], ["make test"]),
        ([WRAPPED], []),
        ([WRAPPED, "make test"], ["make test"]),
        ([WRAPPED, OF_PYTEST], [WRAPPED, OF_PYTEST]),
        ([EXEC, OF_PYTEST], [OF_PYTEST]),
        (["make test", "npm test"], ["make test", "npm test"]),
        ([ONE], [ONE]),
        (["make test", ONE], [ONE]),
        (["go test ./..."], []),
    ],
)
def test_the_manifests_of_one_call_of_exec_account_for_one_command_that_may_have_made_it(commands, unproved):
    logs = [log("\n".join(commands), shard=shard, shards=2) for shard in (0, 1)]
    assert sorted(test for _, test in found(of_exec(0), of_exec(1), *logs)) == sorted(unproved)


def test_a_guarded_script_is_not_taken_for_a_call_of_exec():
    logs = [log(on([0], "make test"), *ran(shard, "make test")) for shard in (0, 1)]
    assert found(of_exec(0), of_exec(1), *logs) == [("doubled-test", "make test")]


@pytest.mark.parametrize(("seconds", "expected"), [(0.001, [("missing-test", TWO)]), (5, [])])
def test_a_header_is_no_proof_that_a_runner_started_but_its_time_is(seconds, expected):
    commands = [unless(0, ONE), unless(1, TWO)]
    logs = [under_headers(commands, 0, [5, 0.001]), under_headers(commands, 1, [0.001, seconds])]
    assert found(*logs) == expected


def test_a_session_under_a_header_shows_a_run_whatever_the_guard_says():
    commands = [unless(0, ONE), unless(1, TWO)]
    logs = [under_headers(commands, 0, [10, 0.001]), under_headers(commands, 1, [10, 10], *session(2, (A, 5)))]
    assert found(*logs) == [("doubled-test", ONE)]


@pytest.mark.parametrize(("state", "expected"), [("passed", []), ("failed", [("not-reached", "make test")])])
def test_a_script_that_prints_nothing_is_shown_to_have_run_only_by_its_job_passing(state, expected):
    assert found(log("pip install x\nmake test", state=state)) == expected


def test_a_script_that_took_time_under_its_header_ran_even_if_it_failed():
    assert audit(under_headers(["make test"], 0, [5], state="failed")).commands == 1


def test_with_no_script_the_headers_show_the_commands_if_none_is_missing():
    second = [(10, vllm_header(2, [ONE, TWO])), *session(11, (B, 5))]
    assert audit(log(None, (1, vllm_header(1, [ONE, TWO])), *session(2, (A, 5)), *second)).commands == 2
    assert found(log(None, *second)) == [("no-evidence", None)]


def test_a_session_under_a_header_for_several_commands_shows_only_the_one_that_the_shard_runs():
    commands = [f"case {INDEX} in 0) {ONE};; 1) {TWO};; esac"]
    logs = [under_headers(commands, shard, [10], *session(2, (test, 5))) for shard, test in enumerate([A, B])]
    assert found(*logs) == []
