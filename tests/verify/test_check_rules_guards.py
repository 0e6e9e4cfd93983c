"""`check` on guards and validators: the code and place of each fault, and the sound step that is nearest to it."""

import pytest

from tests.verify.checks import BY_HAND, COUNT, INDEX, OURS, A, B, check, on, on_both
from tests.verify.lines import validator

pytestmark = pytest.mark.usefixtures("project")
MIRROR = {"amd": {"device": "mi300_1"}}


def unless(shard, command):
    return f'test "{INDEX}" != "{shard}" || {command}'


def when(shard, command):
    return f'test "{INDEX}" = "{shard}" && {command}'


@pytest.mark.parametrize(
    "commands",
    [
        [OURS, "export X=1", A, B],
        [BY_HAND, A, B],
        [f'test "{INDEX}" -lt 2', f'test "{COUNT}" = 2', A, B],
        [BY_HAND, when(0, "pytest a.py"), unless(1, "pytest b.py")],
        [BY_HAND, A, unless(1, "( pytest b.py && pytest c.py )")],
        [BY_HAND, A, unless(1, "pytest b.py || true")],
        [BY_HAND, A, unless(1, "pytest b.py;")],
        [BY_HAND, A, on(1, "pytest b.py || true")],
        [BY_HAND, A, f'if [ "{INDEX}" = 1 ]; then pytest b.py && pytest c.py &\nfi', "wait"],
        [BY_HAND, on(0, "pip install x"), A, B],
        [BY_HAND, on(0, "( export X=1 )"), A, B],
        [BY_HAND, on_both("pip install x"), A, B],
    ],
)
def test_a_sound_step_has_no_finding(commands):
    assert check(*commands) == []


def test_guards_with_no_validator():
    assert check("export X=1", A, B) == [("missing-validator", A)]


@pytest.mark.parametrize(
    "wrong",
    [
        validator(3, "$$"),
        f'case "{INDEX}/{COUNT}" in 1/2|2/2) ;; *) exit 1;; esac',
        f'case "{INDEX}/{COUNT}" in 0/2|1/2|0/1) ;; *) exit 1;; esac',
        f'case "{INDEX}" in 0|1) ;; *) exit 1;; esac',
    ],
    ids=["another count", "other indexes", "a second count", "no count"],
)
def test_a_validator_that_lets_a_wrong_job_through(wrong):
    assert check(wrong, A, B) == [("validator-mismatch", wrong)]


def test_a_validator_that_comes_after_the_first_guard():
    assert check(A, BY_HAND, B) == [("validator-mismatch", BY_HAND)]


def test_with_no_guards_a_validator_need_only_fit_the_count():
    only_the_index = f'test "{INDEX}" -lt 2'
    assert check(only_the_index, f"pytest t --shard-id={INDEX} --num-shards=2") == []
    assert check(BY_HAND, "pytest t", parallelism=1) == [("validator-mismatch", BY_HAND)]


@pytest.mark.parametrize("command", [on(2, "pytest c.py"), f'case "{INDEX}" in 0) :;; 0) pytest c.py;; esac'])
def test_a_guard_that_no_shard_passes(command):
    assert check(BY_HAND, A, B, command) == [("guard-beyond-parallelism", command)]


def test_a_guard_in_a_step_that_is_not_parallel():
    assert check(A, parallelism=1) == [("guard-beyond-parallelism", A), ("missing-validator", A)]


def test_a_shard_with_no_test():
    assert check(BY_HAND, "export X=1", A, on(1, "pip install x")) == [("empty-shard", "parallelism")]
    assert check(BY_HAND, "export X=1") == []


def test_a_mirror_may_leave_a_shard_of_the_count_that_it_inherits_idle():
    assert check(BY_HAND, A, B, mirror={"amd": {"commands": [BY_HAND, A]}}) == []


def test_a_test_that_two_shards_run():
    again = on(1, "pytest a.py")
    assert check(BY_HAND, A, again) == [("repeated-test", again)]
    assert check(BY_HAND, on_both("pytest a.py")) == [("repeated-test", on_both("pytest a.py"))]


def test_a_command_that_comes_again_is_not_always_a_repeated_test():
    assert check(BY_HAND, A, "export MODE=fast", on(1, "pytest a.py")) == []
    assert check(BY_HAND, A, A, B) == []
    assert check(BY_HAND, on(0, "pip install x"), on(1, "pip install x"), A, B) == []


def marked(shard, marker):
    return on(shard, f'echo "+++ shardplan run {marker} shard {INDEX}"; pytest a.py')


def test_in_a_generated_step_a_copied_guard_has_the_same_marker():
    assert check(OURS, marked(0, "c1"), marked(1, "c2")) == []
    assert check(OURS, marked(0, "c1"), marked(1, "c1")) == [("repeated-test", marked(1, "c1"))]
    assert check(OURS, A, on(1, "pytest a.py")) == [("repeated-test", on(1, "pytest a.py"))]


def test_a_step_of_the_first_release_did_not_mark_its_repeats():
    released = BY_HAND.replace("exit 1", 'echo "shardplan planned 2 shards"; exit 78')
    assert check(released, A, on(1, "pytest a.py")) == []
    assert check(released, marked(0, "c1"), marked(1, "c1")) == [("repeated-test", marked(1, "c1"))]


@pytest.mark.parametrize("command", [on(0, "export X=1"), unless(1, "cd tests")])
def test_a_change_of_state_that_only_some_shards_meet(command):
    assert check(BY_HAND, command, A, B) == [("guarded-setup", command)]


def test_set_up_in_parentheses_changes_no_state():
    assert check(BY_HAND, on(0, "( cd data )"), A, B, settings={"setup": ["cd data"]}) == []


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (unless(1, "pytest c.py && pytest d.py"), "leaky-guard"),
        (when(1, "pytest c.py || pytest d.py"), "leaky-guard"),
        (unless(1, "pytest c.py; pytest d.py"), "leaky-guard"),
        (unless(1, "pytest c.py\npytest d.py"), "leaky-guard"),
        (on(1, "pytest c.py && pytest d.py"), "hidden-failure"),
        (when(1, "pytest c.py && pytest d.py"), "hidden-failure"),
    ],
)
def test_a_guard_round_several_commands_with_no_parentheses(command, code):
    assert check(BY_HAND, command, A, B) == [(code, command)]


def test_operators_within_a_block_are_not_the_commands_own():
    assert check(BY_HAND, A, on(1, "if test -d t && test -f b.py; then pytest b.py; fi")) == []


def test_a_failure_that_is_remembered_in_a_subshell():
    command = on(0, "( pytest a.py || FAIL=1 )")
    assert check(BY_HAND, command, B, "exit $${FAIL:-0}") == [("hidden-failure", command)]


def test_a_last_command_that_fails_the_other_shards():
    assert check(BY_HAND, A, when(1, "pytest b.py")) == [("failing-guard", when(1, "pytest b.py"))]


@pytest.mark.parametrize("command", [unless(1, "pytest b.py"), when(1, "pytest b.py")])
def test_a_bare_test_where_a_mirror_joins_the_commands_is_reported_once(command):
    assert check(BY_HAND, A, command, mirror=MIRROR) == [("guard-in-joined-lane", command)]


def test_an_item_that_ends_in_a_newline_where_a_mirror_joins_the_commands():
    assert check(BY_HAND, f"{A}\n", B, mirror=MIRROR) == [("newline-in-joined-lane", f"{A}\n")]
