"""The audit on job logs: whole commands, and sessions of a cut command that left no manifest."""

import pytest

from shardplan.model.names import command_id
from shardplan.runtime.plans import packed
from shardplan.sharding.runtime_lines import with_split
from shardplan.verify.results import ShardResult
from tests.logs import session, vllm_header, vllm_script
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
    part,
    planned,
    ran,
    script,
)

INDEX = "$BUILDKITE_PARALLEL_JOB"
ONE, TWO, THREE = (f"pytest t/test_{name}.py" for name in "abc")
STEP = script("pip install x", on([0], ONE), on([1], TWO))
SPLIT = with_split(CUT, command_id(CUT, 1), [0, 1], "$")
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
        (f"{on([0], ONE)}\n{on([2], TWO)}", {}),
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


def under_headers(commands, shard, seconds, *lines, **job):
    """A job of vLLM's generator, whose commands take these seconds."""
    starts = [1 + sum(seconds[:at]) for at in range(len(commands) + 1)]
    headers = [(start, vllm_header(at + 1, commands)) for at, start in enumerate(starts[:-1])]
    lines = sorted([*headers, *lines, (starts[-1], "done")], key=lambda line: line[0])
    return log(vllm_script(commands), *lines, shard=shard, shards=2, **job)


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


def printed(manifest, at=90):
    text = packed(manifest.model_dump(by_alias=True))
    return at, f"shardplan-manifest 0 {len(text)} {text}"


def with_sessions(manifest, *sessions, text=None, after=()):
    """Shard 0 has a log with these sessions, and then its one manifest."""
    lines = ran(0, CUT)[:1]
    for at, tests in enumerate(sessions):
        lines += session(20 + 10 * at, *((test, 1) for test in tests))
    return found(manifest, log(text, *lines, *after, printed(manifest)))


UNSPLIT = ("unsplit-session", CUT)


@pytest.mark.parametrize(
    ("sessions", "is_unsplit"),
    [([[A]], False), ([["other/test_a.py::test_it"]], False), ([[A], [A]], True), ([[C]], True), ([], False)],
    ids=["its own", "from another folder", "one more", "of other files", "none"],
)
def test_a_session_of_a_cut_command_that_left_no_manifest(sessions, is_unsplit):
    assert (UNSPLIT in with_sessions(half(0), *sessions)) is is_unsplit


@pytest.mark.parametrize(
    ("fields", "is_unsplit"),
    [
        ({"args": ["-q"]}, True),
        ({"args": ["-s"], "exit_status": 1}, True),
        ({"args": ["-q", "-s"]}, False),
        ({"args": ["-q"], "exit_status": 1}, False),
        ({"shardplan_manifest": 1}, False),
        ({"names": True}, False),
        ({"of": planned(CUT, [0])}, False),
    ],
)
def test_a_further_session_is_no_finding_where_a_test_may_have_started_it_or_nothing_is_cut(fields, is_unsplit):
    assert (UNSPLIT in with_sessions(half(0, **fields), [A], [C])) is is_unsplit


def test_a_session_that_prints_no_test_ids_is_taken_for_the_manifests_own():
    quiet = [(20, "===== test session starts ====="), (21, "===== 1 passed in 1.00s =====")]
    assert UNSPLIT not in with_sessions(half(0), after=quiet)


def test_each_session_of_a_command_may_run_other_files():
    manifests = [half(0), part(0, [C], session=2)]
    lines = [*ran(0, CUT, A), *session(30, (C, 1)), *map(printed, manifests)]
    assert UNSPLIT not in found(*manifests, log(None, *lines))


def test_a_pytest_that_could_not_import_the_runtime():
    failed = [(80, 'ImportError: Error importing plugin "shardplan_runtime": No module named shardplan_runtime')]
    assert UNSPLIT in with_sessions(half(0), [A], after=failed)
    assert UNSPLIT in with_sessions(half(0, args=["-q", "-s"]), [A], after=failed)


def test_under_our_marker_a_session_is_that_commands_whatever_else_the_script_holds():
    text = script(on([0, 1], CUT), f"case {INDEX} in 1) {ONE}; {TWO};; esac")
    assert UNSPLIT in with_sessions(half(0), [A], [C], text=text)


def test_a_session_under_a_header_for_several_commands_shows_only_the_one_that_the_shard_runs():
    commands = [f"case {INDEX} in 0) {ONE};; 1) {TWO};; esac"]
    logs = [under_headers(commands, shard, [10], *session(2, (test, 5))) for shard, test in enumerate([A, B])]
    assert found(*logs) == []


@pytest.mark.parametrize(("entry", "is_unsplit"), [(CUT, True), (f"case {INDEX} in 0) {CUT}; {THREE};; esac", False)])
def test_under_one_header_for_several_commands_a_session_may_be_anothers(entry, is_unsplit):
    lines = [*session(2, (A, 1)), *session(10, (C, 1)), printed(half(0), at=20)]
    assert (UNSPLIT in found(half(0), under_headers([entry], 0, [30], *lines))) is is_unsplit
