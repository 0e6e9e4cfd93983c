"""An audit held against an unsharded run."""

import json
from pathlib import Path

import pytest

from shardplan.errors import InputError
from shardplan.runtime.ownership import digested
from tests.logs import log_of, session
from tests.verify.evidence import (
    CUT,
    A,
    B,
    C,
    audit,
    audits,
    findings_of,
    found,
    half,
    halves,
    log,
    of_exec,
    part,
    planned,
    ran,
    without_ids,
)

pytestmark = pytest.mark.usefixtures("project")


def saved(text, name="baseline.json"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(name)


def baseline_of(tests, skipped=()):
    return saved(json.dumps(part(0, dict.fromkeys(tests, "passed") | dict.fromkeys(skipped, "skipped"))))


def held(evidence, tests, skipped=(), **known):
    return found(*evidence, baseline=baseline_of(tests, skipped), **known)


def whole(tests, **fields):
    return [part(0, tests, of=planned(CUT, [0]), **fields)]


def test_a_test_of_the_baseline_that_no_shard_ran():
    assert held(halves(), [A, B]) == []
    assert held(halves(), [A, B], skipped=[C]) == [("missing-test", C)]


def test_a_test_that_is_newly_skipped():
    assert held([half(0, "skipped"), half(1)], [A, B]) == [("newly-skipped", A)]
    assert held([half(0, "skipped"), half(1)], [B], skipped=[A]) == []


def test_a_test_that_ran_in_any_session_is_not_skipped():
    assert held([*halves(), half(0, "skipped", session=2), half(1, session=2)], [A, B]) == []


def test_a_list_of_tests_cannot_show_that_one_is_newly_skipped():
    result = audit(half(0, "skipped"), half(1), baseline=saved(f"{A}\n{B}\n", "listed.txt"))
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
    evidence = whole({f"{A}[{case}]": outcome for case, outcome in now.items()})
    assert held(evidence, [f"{A}[r1]", f"{A}[r2]"]) == expected


def test_a_baseline_from_another_folder():
    assert held(halves(), [f"repo/{A}", B.removeprefix("t/")]) == []


def test_a_file_is_matched_to_its_own_spelling_or_else_the_longest():
    def matched(file, files):
        all_skipped = whole({f"{each}::test_it": "skipped" for each in files})
        return held(all_skipped, [f"{file}::test_it"])

    assert matched("t/a.py", ["t/a.py", "repo/t/a.py"]) == [("newly-skipped", "t/a.py::test_it")]
    assert matched("repo/a/z.py", ["z.py", "a/z.py", "other/b/z.py"]) == [("newly-skipped", "a/z.py::test_it")]


def test_a_test_that_has_a_finding_does_not_get_a_second():
    assert held([half(0), half(1, "not run")], [A, B, C]) == [("missing-test", B), ("missing-test", C)]


def test_a_test_that_ran_twice_may_be_newly_skipped_too():
    assert held([part(0, {A: "skipped"}), part(1, {A: "skipped"})], [A]) == [("doubled-test", A), ("newly-skipped", A)]


@pytest.mark.parametrize(
    ("name", "is_held"),
    [("t/test_a.py", True), ("repo/t/test_a.py", True), ("t", True), ("./t/", True), ("u", False), ("t/test", False)],
)
def test_a_name_of_exec_stands_for_the_tests_in_it(name, is_held):
    assert held(whole([name], names=True), [A]) == ([] if is_held else [("missing-test", A)])


def test_a_folder_of_exec_is_matched_by_its_whole_name():
    assert held(whole(["XML/"], names=True), ["XML/test_a.py::test_it"]) == []


def test_the_steps_of_a_build_are_held_against_it_together():
    evidence = [*whole(["t/test_a.py"], names=True, step="b"), *whole([B], step="c", attempt="c")]
    evidence += [of_exec(0, step="d"), of_exec(1, step="d")]
    results = audits(*evidence, keys="abcd", never_ran="skipped", baseline=baseline_of([A, B, C]))
    by_key = {result.key: findings_of(result) for result in results}
    assert by_key == {"a": [], "b": [("missing-test", C)], "c": [], "d": []}


def test_a_step_that_never_started_is_not_held_against_it():
    assert held([], [A], never_ran="skipped") == []


def test_evidence_with_no_test_ids_cannot_be_held_against_it():
    assert held([log("make test")], [A]) == [("no-evidence", None)]
    assert held([log(CUT, *without_ids(1, "t/test_a.py"))], [A]) == [("no-evidence", None)]


def skipping(lines):
    return [(at, text.replace("PASSED", "SKIPPED (no GPU)")) for at, text in lines]


def test_a_log_shows_the_tests_of_a_whole_command_and_which_were_skipped():
    assert held([log(CUT, *session(1, (A, 1)))], [A]) == []
    assert held([log(CUT, *skipping(session(1, (A, 1))))], [A]) == [("newly-skipped", A)]
    assert held([log(CUT, *session(1, (A, 1)), *skipping(session(9, (A, 1))))], [A]) == []


def test_a_log_that_spells_a_manifests_test_in_another_way_does_not_add_a_case():
    manifest = part(0, [digested(f"{A}[1]")], of=planned(CUT, [0]), count=1)
    evidence = [manifest, log(None, *ran(0, CUT, f"repo/{A}[1]"))]
    assert held(evidence, [f"{A}[1]", f"{A}[2]"])[-1] == ("missing-test", f"{A}[2]")


JUNIT = """
<?xml version="1.0"?><testsuite>
<testcase file="t/test_a.py" name="test_it"/><testcase file="t/test_b.py" name="test_it"><skipped/></testcase>
</testsuite>"""
MANIFEST = json.dumps(part(0, {A: "failed", B: "skipped", C: "not run", "t/test_z.py": "passed"}))


@pytest.mark.parametrize(
    ("name", "text", "tests", "that_ran"),
    [
        ("whole.xml", JUNIT, [A, B], [A]),
        ("manifest.json", MANIFEST, [A, B, C], [A]),
        ("whole.log", log_of(*session(1, (A, 1)), *skipping(session(9, (B, 1)))), [A, B], [A]),
        ("listed.txt", f"{A}\n{B}\n\n2 tests collected in 0.01s\n", [A, B], []),
        ("durations.json", json.dumps({A: 1, B: 2, "t/test_z.py": 3}), [A, B], []),
    ],
    ids=["JUnit", "a manifest", "pytest -v", "pytest --collect-only", "durations"],
)
def test_each_kind_of_baseline(name, text, tests, that_ran):
    assert looked_for(saved(text, name)) == tests
    all_skipped = whole(dict.fromkeys(tests, "skipped"))
    assert found(*all_skipped, baseline=Path(name)) == [("newly-skipped", test) for test in that_ran]


def looked_for(baseline):
    """Its tests, which are all missing from a build that ran another."""
    findings = found(*whole(["u/test_other.py::test_it"]), baseline=baseline)
    assert {code for code, _ in findings} == {"missing-test"}
    return [test for _, test in findings]


def test_a_test_that_failed_or_was_skipped_in_an_imported_baseline_is_still_looked_for(project):
    rows = f"step,build,kind,unit,seconds,state\ntests,1,test,{A},1,passed\ntests,1,test,{B},1,failed\n"
    assert looked_for(project.write("timings.csv", rows)) == [A, B]
    events = [{"Action": action, "Package": "pkg", "Test": "TestIt", "Elapsed": 0} for action in ("run", "skip")]
    events.append({"Action": "pass", "Package": "pkg", "Elapsed": 1})
    assert looked_for(project.write("go.json", "\n".join(map(json.dumps, events)))) == ["pkg::TestIt"]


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
        looked_for(project.write(name, BAD[name]))
