"""The audit's account of each test that one session collected."""

import pytest

from shardplan.runtime.ownership import digested
from tests.verify.evidence import CUT, NAMES, A, B, C, audit, found, half, halves, of_exec, part, planned

FORMAT_1 = {"shardplan_manifest": 1}
EACH_FORMAT = [{}, {"shardplan_manifest": 2}, FORMAT_1]


def cases(*ids):
    return [digested(f"{A}[{case}]") for case in ids]


def test_tests_that_each_ran_once_are_proved():
    result = audit(part(0, {A: "passed", C: "failed"}, [B]), part(1, {B: "skipped"}, [A, C]))
    assert (result.key, result.build, result.findings, result.notes) == ("tests", "", [], [])
    assert (result.tests, result.proved, result.collections_proved) == (3, ["tests"], True)


def test_after_a_finding_nothing_is_proved():
    result = audit(half(0))
    assert (result.tests, result.proved, result.collections_proved) == (1, [], False)


def test_exec_proves_names_and_says_so():
    result = audit(of_exec(0), of_exec(1))
    assert (result.names, result.tests, result.proved, result.collections_proved) == (2, 0, ["names"], True)
    assert len(result.notes) == 1 and all(result.notes)


@pytest.mark.parametrize("fields", [FORMAT_1, {"collect": "own"}])
def test_collections_that_cannot_be_compared_get_a_note_and_no_finding(fields):
    result = audit(part(0, [A], **fields), part(1, [B], **fields))
    assert (result.proved, result.collections_proved) == (["tests"], False)
    assert len(result.notes) == 1 and CUT in result.notes[0] and "None" not in result.notes[0]


def test_a_manifest_of_format_1_is_not_held_against_anothers_collection():
    assert found(part(0, [A], **FORMAT_1), half(1)) == []


def test_a_command_on_one_shard_has_no_collections_to_compare():
    result = audit(part(0, [A], of=planned(CUT, [0]), collect="own"))
    assert (result.collections_proved, result.notes) == (True, [])


@pytest.mark.parametrize("fields", EACH_FORMAT)
def test_a_test_that_each_shard_left_to_the_other(fields):
    assert found(part(0, [A], [B, C], **fields), part(1, [B], [A, C], **fields)) == [("missing-test", C)]


@pytest.mark.parametrize(("left", "named"), [({}, CUT), ({"t/test_a.py": 1}, "t/test_a.py")])
def test_a_lost_test_that_no_manifest_names_is_counted(left, named):
    assert found(part(0, [A], [B, C], left_tests=left), part(1, [B], [A, C], left_tests={})) == [
        ("missing-test", named)
    ]


def test_a_test_that_two_shards_ran():
    assert found(half(0), part(1, [A, B])) == [("doubled-test", A)]


def test_a_file_that_no_shard_imported():
    first = part(0, [A], collect="own", own_files=["t/test_a.py"], left_file_count=2)
    second = part(1, [B], collect="own", own_files=["t/test_b.py"], left_file_count=2)
    assert found(first, second) == [("missing-test", CUT)]
    assert found(first | {"left_files": ["t/test_c.py"]}, second) == [("missing-test", "t/test_c.py")]


def test_a_function_that_one_shard_did_not_collect():
    assert found(part(0, [A, C], [B]), half(1)) == [("different-collections", CUT)]


def test_as_many_tests_but_other_ones():
    assert found(half(0), part(1, [C], [A])) == [("different-collections", CUT), ("missing-test", B)]


def test_a_function_with_more_cases_on_one_shard():
    first = part(0, cases(1), cases(2))
    assert found(first, part(1, cases(2, 3), cases(1))) == [("different-collections", A)]


@pytest.mark.parametrize("fields", EACH_FORMAT)
@pytest.mark.parametrize(
    ("own", "left", "expected"),
    [
        (cases("r3", "r4"), cases(1), []),
        (cases("r3"), cases(1, "r4"), [("missing-test", A)]),
        (cases("r3", "r4", "r5"), [], [("doubled-test", A)]),
    ],
    ids=["other ids", "one too few", "one too many"],
)
def test_cases_with_random_ids_must_add_up(own, left, expected, fields):
    assert found(part(0, cases(1), cases("r1", "r2"), **fields), part(1, own, left, **fields)) == expected


def test_a_function_whose_one_case_ran_under_two_ids():
    assert found(part(0, cases("r1")), part(1, cases("r2"))) == [("doubled-test", A)]


def test_cases_that_a_plugin_adds_after_collection_are_not_doubled():
    collected = {"collection_size": 1, "collection_digest": "same"}
    assert found(part(0, cases(1, 2), **collected), part(1, [], [A], **collected)) == []
    collected["collection_size"] = 0
    assert found(part(0, cases(1), **collected), part(1, cases(2), **collected)) == []


def test_a_name_of_exec_is_never_taken_for_a_case():
    def ran(shard, own, left):
        return part(shard, own, left, of="shardplan exec", names=True)

    first = ran(0, ["a::b[1]"], ["a::b[2]"])
    assert found(first, ran(1, ["a::b[2]"], ["a::b[1]"])) == []
    assert found(first, ran(1, [], ["a::b[1]", "a::b[2]"])) == [("missing-test", "a::b[2]")]


@pytest.mark.parametrize(
    ("outcome", "status", "code"),
    [
        ("not run", 0, "missing-test"),
        ("crashed", 0, "missing-test"),
        ("not run", 1, "not-reached"),
        ("crashed", None, "not-reached"),
    ],
)
def test_a_test_that_did_not_run_to_its_end_is_lost_if_its_shard_passed(outcome, status, code):
    evidence = [half(0, outcome, exit_status=status), half(1)]
    assert found(*evidence) == [(code, A)]
    assert audit(*evidence).tests == 1


def test_a_name_that_exec_never_gave_to_its_runner():
    assert found(of_exec(0, "not run"), of_exec(1)) == [("missing-test", NAMES[0])]


def test_the_same_test_counts_once_in_each_session_and_command():
    plan_has = [planned(CUT), planned("pytest t --gpu")]
    first = [*halves(plan_has=plan_has), *halves(plan_has=plan_has, session=2)]
    result = audit(*first, *halves(plan_has=plan_has, of="pytest t --gpu"))
    assert (result.findings, result.tests) == ([], 6)
