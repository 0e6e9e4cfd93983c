"""The audit on sessions of a cut command that left no manifest, and so were not split."""

import pytest

from shardplan.errors import InputError
from tests.logs import session, vllm_header
from tests.verify.evidence import (
    CUT,
    A,
    C,
    audit,
    found,
    half,
    log,
    on,
    part,
    planned,
    printed,
    ran,
    script,
    under_headers,
)

INDEX = "$BUILDKITE_PARALLEL_JOB"
ONE, TWO, THREE = (f"pytest t/test_{name}.py" for name in "abc")
UNSPLIT = ("unsplit-session", CUT)
QUIET_WITH_OUTPUT = {"quiet": True, "shows_output": True}


def unsplit(*lines):
    """The message of each such finding in one log."""
    return [finding.message for finding in audit(log(None, *lines)).findings if finding.code == "unsplit-session"]


def with_sessions(manifest, *sessions, text=None, after=()):
    """Shard 0 has a log with these sessions, and then its one manifest."""
    lines = ran(0, CUT)[:1]
    for at, tests in enumerate(sessions):
        lines += session(20 + 10 * at, *((test, 1) for test in tests))
    return found(manifest, log(text, *lines, *after, printed(manifest)))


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
        ({"quiet": True}, True),
        ({"shows_output": True, "exit_status": 1}, True),
        (QUIET_WITH_OUTPUT, False),
        ({"quiet": True, "exit_status": 1}, False),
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


@pytest.mark.parametrize("fields", [{"names": True}, QUIET_WITH_OUTPUT])
def test_a_command_that_cannot_be_judged_does_not_hide_the_next(fields):
    first = [*ran(0, ONE, A), printed(half(0, of=ONE, **fields), at=20)]
    second = [*ran(0, CUT, A, at=30), *session(50, (C, 1)), printed(half(0))]
    (message,) = unsplit(*first, *second)
    assert f"1 of the pytest sessions of `{CUT}`" in message


def test_a_log_that_has_lost_its_start_still_shows_a_session_with_no_manifest():
    lines = [(1, vllm_header(2, [ONE, CUT])), *session(2, (A, 1)), *session(10, (C, 1)), printed(half(0))]
    (message,) = unsplit(*lines)
    assert f"1 of the pytest sessions of `{CUT}`" in message


def test_a_manifest_that_a_log_cut_off_is_passed_over():
    at, line = printed(half(0))
    assert unsplit(*ran(0, CUT, A), (at, line[:-10])) == []


def test_a_log_with_a_manifest_of_a_newer_format_is_named():
    with pytest.raises(InputError, match=r"job\.log"):
        unsplit(*ran(0, CUT, A), printed(half(0, shardplan_manifest=5)))


def test_a_pytest_that_could_not_import_the_runtime():
    failed = [(80, 'ImportError: Error importing plugin "shardplan_runtime": No module named shardplan_runtime')]
    assert UNSPLIT in with_sessions(half(0), [A], after=failed)
    assert UNSPLIT in with_sessions(half(0, **QUIET_WITH_OUTPUT), [A], after=failed)


def test_under_our_marker_a_session_is_that_commands_whatever_else_the_script_holds():
    text = script(on([0, 1], CUT), f"case {INDEX} in 1) {ONE}; {TWO};; esac")
    assert UNSPLIT in with_sessions(half(0), [A], [C], text=text)


@pytest.mark.parametrize(("entry", "is_unsplit"), [(CUT, True), (f"case {INDEX} in 0) {CUT}; {THREE};; esac", False)])
def test_under_one_header_for_several_commands_a_session_may_be_anothers(entry, is_unsplit):
    lines = [*session(2, (A, 1)), *session(10, (C, 1)), printed(half(0), at=20)]
    assert (UNSPLIT in found(half(0), under_headers([entry], 0, [30], *lines))) is is_unsplit
