"""CTRF, pytest-json-report and pytest-reportlog, and numbers and text as people save them.

`reports/` holds what the real reporters wrote for small tests that sleep, less paths, keywords and stack traces.
"""

import gzip
import json
from pathlib import Path

import pytest

from shardplan.errors import InputError
from tests.history.formats.test_runners_reports import run_in

REPORTS = Path(__file__).with_name("reports")
CHECKOUT = "/builds/agent-1/shop/"


def tenths(times, prefix="tests/test_a.py::"):
    return {name.removeprefix(prefix): round(seconds, 1) for name, seconds in times.items()}


@pytest.mark.parametrize(
    ("sample", "reruns_s", "startup_s", "wall_s"),
    [
        ("pytest.ctrf.json", 0.2, 1.06, None),
        ("xdist.ctrf.json", 0.2, 1.52, 0.85),
        ("pytest.report.json", 0.1, 1.19, None),  # It lists only the last attempt.
        ("xdist.log.jsonl", 0.2, None, 0.85),  # It does not time collection.
    ],
)
def test_pytests_plugins_give_the_same_times(sample, reruns_s, startup_s, wall_s):
    run = run_in(REPORTS / sample)
    assert tenths(run.tests) == {
        "test_phases": 0.6,
        "test_xfail": 0.1,
        "test_flaky": 0.1,
        "test_subtests": 0.2,
        "TestOuter::TestInner::test_inherited": 0.1,
        "TestOuter::TestInner::test_case[a::b c]": 0.1,
    }
    assert tenths(run.failed) == {"test_fails": 0.1, "test_teardown_fails": 0.1, "test_flaky": reruns_s}
    assert tenths(run.skipped).keys() == {"test_skipped"} | (set() if "ctrf" in sample else {"tests/test_s.py"})
    assert (run.startup_s, run.wall_s) == pytest.approx((startup_s, wall_s), abs=0.01)


@pytest.mark.parametrize(
    ("sample", "file", "passed", "failed"),
    [
        ("jest", CHECKOUT + "web/unit/a.test.js", [0.202, 0.101], [0.101]),
        ("playwright", CHECKOUT + "web/e2e/sub/a.spec.js", [0.203, 0.106] * 2, [0.107, 0.108]),
        ("mocha", CHECKOUT + "mo/a.js", [0.2], []),
        ("vitest", "vi/a.test.mjs", [0.2017], []),
    ],
)
def test_other_runners_ctrf(sample, file, passed, failed):
    run = run_in(REPORTS / f"{sample}.ctrf.json")
    of_file = [seconds for name, seconds in run.tests.items() if name.startswith(file + "::")]
    assert of_file == pytest.approx(passed, abs=1e-4)
    assert list(run.failed.values()) == pytest.approx(failed)


def ctrf(tool, tests, **summary):
    tests = [{"status": "passed", **test} for test in tests]
    return json.dumps({"results": {"tool": {"name": tool}, "summary": summary, "tests": tests}})


def test_gos_ctrf_names_packages_and_counts_subtests_once(project):
    tests = [
        {"name": name, "suite": ["x.io/m/a"], "filePath": "b/b_test.go", "duration": 2000}
        for name in ("TestA/x", "TestA")
    ]
    assert run_in(project.write("r", ctrf("gotest", tests))).tests == {"x.io/m/a::TestA": 2}


@pytest.mark.parametrize("duration", [60.0, 60_000.0])
def test_early_pytest_ctrf_has_its_clock_and_perhaps_its_durations_in_seconds(project, duration):
    now = 1_750_000_000.5
    tests = [{"name": "t/test_a.py::x", "duration": duration, "start": now + 9, "stop": now + 69}]
    run = run_in(project.write("r", ctrf("pytest", tests, start=now, stop=now + 70)))
    assert (run.tests, run.startup_s) == ({"t/test_a.py::x": 60}, 10)


def test_a_test_that_a_report_log_does_not_finish_is_no_sample(project):
    lines = (REPORTS / "xdist.log.jsonl").read_text().splitlines(keepends=True)
    run = run_in(project.write("r", "".join(lines[:-2])))
    assert "TestOuter::TestInner::test_inherited" in tenths(run.failed).keys() - tenths(run.tests).keys()


def in_each_format(*times):
    timed = {f"t{number}.py": time for number, time in enumerate(times)}
    phases = [
        {"nodeid": name, "outcome": "passed", "call": {"outcome": "passed", "duration": s}} for name, s in timed.items()
    ]
    return [
        "unit,seconds\n" + "".join(f'{name},"{time}"\n' for name, time in timed.items()),
        "<testsuite>" + "".join(f'<testcase name="{name}" time="{s}"/>' for name, s in timed.items()) + "</testsuite>",
        "".join(f"{name}:{time}\n" for name, time in timed.items()),
        json.dumps(timed),
        json.dumps([{"name": name, "result": "passed", "history": {"duration": s}} for name, s in timed.items()]),
        json.dumps({"exitcode": 0, "tests": phases}),
    ]


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (("1.234", "7"), [1.234, 7]),
        (("1,234", "0,500"), [1.234, 0.5]),
        (("1,234.5", "1.234"), [1234.5, 1.234]),
        (("1.234,5", "1,234,567"), [1234.5, 1234567]),
        (("1,234", "7"), None),
        (("1,234", "0.5"), None),
        (("1.234", "0,5"), None),
        (("1,234s", "2s"), None),
    ],
)
def test_every_format_reads_a_number_by_one_rule(project, written, seconds):
    for text in in_each_format(*written):
        if seconds:
            assert list(run_in(project.write("r", text)).tests.values()) == seconds, text
        else:
            with pytest.raises(InputError, match=r"r:\d: '1.234' could mean thousands or a decimal"):
                run_in(project.write("r", text))


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ("unit;seconds\na.py;1.234\nb.py;750\n", "bad:2: '1.234' could mean"),
        ("unit;seconds\na.py;1,234\nb.py;750\n", "bad:2: '1,234' could mean"),
        ("1,234.00s call     t/test_a.py::x\n2.00s call     t/test_a.py::y\n", "bad:1: '1,234.00s' is not a time"),
        ("build;unit;seconds\n83.000;a.py;5\n", "bad:2: the build '83.000' could mean"),
        (ctrf("jest", [{"name": "a", "duration": 1, "status": "ok"}]), "tests.0.status"),
        ("unit,seconds\n", "bad:1: has a header and no rows"),
        ("job,wall_seconds\n\n", "bad:1: has a header and no rows"),
        ("unit,minutes\na.py,1\nb.py,\n", "bad:3: the row has no minutes"),
        ("unit,seconds\na.py,1\ncafé.py,2\n".encode("cp1252"), "bad:3: is not UTF-8 text. Save it as UTF-8"),
        (gzip.compress(b"{}", mtime=0), "is compressed"),
        (ctrf("jest", [{"name": "a"}]), "is not CTRF (tests.0.duration"),
        ('{"exitcode": 0, "summary": {"passed": 1}}', "--json-report-summary"),
        ('{"$report_type": "SessionStart"}\n{"$report_ty', "bad:2: is cut off"),
    ],
)
def test_a_file_that_cannot_be_read_truly_is_refused(project, saved, said):
    assert said in project.error("import", project.write("bad", saved))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("build,unit,seconds\n1,a.py,5\n,b.py,6\n", "r:3: the row has no build"),
        ("step,unit,seconds\n,a.py,5\nt,b.py,6\n", "r:2: the row has no step"),
        ("job,wall_seconds\nA,5\nB,\n", "r:3: the row has no wall_seconds"),
        ("<testsuites/>", "lists no test"),
    ],
)
def test_a_gap_gets_a_warning(project, text, said):
    assert said in project.run("import", project.write("r", text)).stderr


def save_shards_durations(project, count):
    old = {f"t/test_{number}.py::x": 600 for number in range(3)}
    return [project.write(f"d{at}", json.dumps(old | dict.fromkeys(list(old)[at::count], 60))) for at in range(count)]


def test_of_durations_that_each_shard_saved_whole_the_new_times_count(project):
    for path in save_shards_durations(project, 3):
        project.run("import", path, "--build", 7)
    assert list(project.samples().values()) == [[60]] * 3


@pytest.mark.parametrize(("count", "options"), [(2, ["--build", 7]), (3, [])])
def test_where_the_new_times_cannot_be_told_the_import_says_so(project, count, options):
    assert "disagree" in project.run("import", *save_shards_durations(project, count), *options).stderr
