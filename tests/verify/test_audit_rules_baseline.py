"""An audit held against an unsharded run."""

import json

import pytest

from shardplan.errors import InputError
from shardplan.runtime.ownership import digested
from shardplan.verify import hold_against, read_baseline
from shardplan.verify.baseline import Baseline
from shardplan.verify.baseline_match import closest_path
from tests.logs import log_of, session
from tests.verify.evidence import (
    CUT,
    A,
    B,
    C,
    audit,
    findings_of,
    half,
    halves,
    log,
    of_exec,
    part,
    planned,
    ran,
    without_ids,
)


def held(result, tests, skipped=()):
    hold_against([result], Baseline({*tests, *skipped}, set(tests)))
    return findings_of(result)


def whole(tests, **fields):
    return audit(part(0, tests, of=planned(CUT, [0]), **fields))


def test_a_test_of_the_baseline_that_no_shard_ran():
    assert held(audit(*halves()), [A, B]) == []
    assert held(audit(*halves()), [A, B], skipped=[C]) == [("missing-test", C)]


def test_a_test_that_is_newly_skipped():
    assert held(audit(half(0, "skipped"), half(1)), [A, B]) == [("newly-skipped", A)]
    assert held(audit(half(0, "skipped"), half(1)), [B], skipped=[A]) == []


def test_a_test_that_ran_in_any_session_is_not_skipped():
    assert held(audit(*halves(), half(0, "skipped", session=2), half(1, session=2)), [A, B]) == []


def test_a_list_of_tests_cannot_show_that_one_is_newly_skipped():
    result = audit(half(0, "skipped"), half(1))
    hold_against([result], Baseline({A, B}, None))
    assert result.findings == [] and len(result.notes) == 1 and all(result.notes)


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ({"r3": "passed", "r4": "passed"}, []),
        ({"r3": "passed", "r4": "passed", "r5": "skipped"}, []),
        ({"r3": "passed"}, [("missing-test", A)]),
        ({"r1": "passed"}, [("missing-test", f"{A}[r2]")]),
        ({"r3": "passed", "r4": "skipped"}, [("newly-skipped", A)]),
        ({"r1": "passed", "r4": "skipped"}, [("newly-skipped", A)]),
    ],
)
def test_cases_with_random_ids_are_matched_by_their_number(now, expected):
    result = whole({f"{A}[{case}]": outcome for case, outcome in now.items()})
    assert held(result, [f"{A}[r1]", f"{A}[r2]"]) == expected


def test_a_baseline_from_another_folder():
    assert held(audit(*halves()), [f"repo/{A}", B.removeprefix("t/")]) == []


def test_a_file_is_matched_to_its_own_spelling_or_else_the_longest():
    assert closest_path("t/a.py", ["t/a.py", "repo/t/a.py"]) == "t/a.py"
    assert closest_path("repo/a/z.py", ["z.py", "a/z.py", "other/b/z.py"]) == "a/z.py"


def test_a_test_that_has_a_finding_does_not_get_a_second():
    assert held(audit(half(0), half(1, "not run")), [A, B, C]) == [("missing-test", B), ("missing-test", C)]


def test_a_test_that_ran_twice_may_be_newly_skipped_too():
    result = audit(part(0, {A: "skipped"}), part(1, {A: "skipped"}))
    assert held(result, [A]) == [("doubled-test", A), ("newly-skipped", A)]


@pytest.mark.parametrize(
    ("name", "is_held"),
    [("t/test_a.py", True), ("repo/t/test_a.py", True), ("t", True), ("./t/", True), ("u", False), ("t/test", False)],
)
def test_a_name_of_exec_stands_for_the_tests_in_it(name, is_held):
    assert held(whole([name], names=True), [A]) == ([] if is_held else [("missing-test", A)])


def test_a_folder_of_exec_is_matched_by_its_whole_name():
    assert held(whole(["XML/"], names=True), ["XML/test_a.py::test_it"]) == []


def test_the_steps_of_a_build_are_held_against_it_together():
    audits = [audit(never_ran="skipped"), whole(["t/test_a.py"], names=True), whole([B]), audit(of_exec(0), of_exec(1))]
    hold_against(audits, Baseline({A, B, C}, {A, B, C}))
    assert [findings_of(result) for result in audits] == [[], [("missing-test", C)], [], []]


def test_a_step_that_never_started_is_not_held_against_it():
    assert held(audit(never_ran="skipped"), [A]) == []


def test_evidence_with_no_test_ids_cannot_be_held_against_it():
    assert held(audit(log("make test")), [A]) == [("no-evidence", None)]
    assert held(audit(log(CUT, *without_ids(1, "t/test_a.py"))), [A]) == [("no-evidence", None)]


def skipping(lines):
    return [(at, text.replace("PASSED", "SKIPPED (no GPU)")) for at, text in lines]


def test_a_log_shows_the_tests_of_a_whole_command_and_which_were_skipped():
    assert held(audit(log(CUT, *session(1, (A, 1)))), [A]) == []
    assert held(audit(log(CUT, *skipping(session(1, (A, 1))))), [A]) == [("newly-skipped", A)]
    assert held(audit(log(CUT, *session(1, (A, 1)), *skipping(session(9, (A, 1))))), [A]) == []


def test_a_log_that_spells_a_manifests_test_in_another_way_does_not_add_a_case():
    manifest = part(0, [digested(f"{A}[1]")], of=planned(CUT, [0]), count=1)
    result = audit(manifest, log(None, *ran(0, CUT, f"repo/{A}[1]")))
    assert held(result, [f"{A}[1]", f"{A}[2]"])[-1] == ("missing-test", f"{A}[2]")


JUNIT = """
<?xml version="1.0"?><testsuite>
<testcase file="t/test_a.py" name="test_it"/><testcase file="t/test_b.py" name="test_it"><skipped/></testcase>
</testsuite>"""
MANIFEST = part(0, {A: "failed", B: "skipped", C: "not run", "t/test_z.py": "passed"}).model_dump_json(by_alias=True)


@pytest.mark.parametrize(
    ("name", "text", "baseline"),
    [
        ("whole.xml", JUNIT, Baseline({A, B}, {A})),
        ("manifest.json", MANIFEST, Baseline({A, B, C}, {A})),
        ("whole.log", log_of(*session(1, (A, 1)), *skipping(session(9, (B, 1)))), Baseline({A, B}, {A})),
        ("listed.txt", f"{A}\n{B}\n\n2 tests collected in 0.01s\n", Baseline({A, B}, None)),
        ("durations.json", json.dumps({A: 1, B: 2, "t/test_z.py": 3}), Baseline({A, B}, None)),
    ],
    ids=["JUnit", "a manifest", "pytest -v", "pytest --collect-only", "durations"],
)
def test_each_kind_of_baseline(project, name, text, baseline):
    assert read_baseline(project.write(name, text)) == baseline


def test_a_test_that_failed_or_was_skipped_in_an_imported_baseline_is_still_looked_for(project):
    rows = f"step,build,kind,unit,seconds,state\ntests,1,test,{A},1,passed\ntests,1,test,{B},1,failed\n"
    assert read_baseline(project.write("timings.csv", rows)).tests == {A, B}
    events = [{"Action": action, "Package": "pkg", "Test": "TestIt", "Elapsed": 0} for action in ("run", "skip")]
    events.append({"Action": "pass", "Package": "pkg", "Elapsed": 1})
    assert read_baseline(project.write("go.json", "\n".join(map(json.dumps, events)))).tests == {"pkg::TestIt"}


BAD = {
    "cut.xml": JUNIT[:-20],
    "cut.json": MANIFEST[:-20],
    "files.json": '{"t/test_a.py": 1}',
    "notes.txt": "no tests",
    "reply.json": '{"content": "cut off',
}


@pytest.mark.parametrize("name", BAD)
def test_a_baseline_that_is_cut_off_or_names_no_test_is_bad_input(project, name):
    with pytest.raises(InputError, match=name):
        read_baseline(project.write(name, BAD[name]))
