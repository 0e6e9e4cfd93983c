import json
import re
from collections import defaultdict
from xml.etree import ElementTree

import pytest

from shardplan.history import HistoryFolder, scan_log
from tests.harness import script_of
from tests.logs import EPOCH, echo, log_of, run_stamped, session, stamp, vllm_header, vllm_script

A, B, C = (f"pytest -v t/test_{name}.py" for name in "abc")
GOES_ON = "{ {}\n} || CI_OVERALL_STATUS=1"


def imported(project, log, *options):
    project.run("import", project.write("job.log", log), "--step", "tests", *options)
    step = project.json("history")["steps"][0]
    return step, {unit["unit"]: unit["seconds"] for unit in step["units"]}


def vllm_log(commands, seconds, wrap="{}", tail=()):
    lines, at = [(0, "~~~ Preparing plugins"), (10, echo(vllm_script(commands, wrap)))], 12
    for number, taken in enumerate(seconds, 1):
        lines.append((at, vllm_header(number, commands)))
        at += taken
    return log_of(
        *lines, *([(at, text) for text in tail] or [(at, "~~~ Running agent pre-exit hook"), (at + 3, "bye")])
    )


def test_the_real_vllm_log(project, shared_data):
    path = shared_data / "logs" / "vllm_elastic_ep_failed.log"
    log = scan_log([path.read_bytes()], path)
    assert round(log.parts[1].start - log.first, 1) == 14.1
    assert round(log.sessions[0].start - log.first, 1) == 31.0
    step, samples = imported(project, path.read_bytes())
    assert step["setup_s"] == [pytest.approx(14.1, abs=0.05)]
    assert step["units"][0]["not_passed_s"] == [pytest.approx(1327 - 14.1, abs=1)]
    assert len(samples) == 3 and not any(samples.values())


@pytest.mark.parametrize("flags", ["", "-v", "-v -s", "-s", "-v --color=yes"])
def test_file_times_from_real_pytest_match_junit(project, flags):
    for name, pause in (("a", 0.3), ("b", 0.1), ("c", 0.2)):
        project.write(f"t/test_{name}.py", f"""
            import time, pytest
            @pytest.mark.parametrize("case", ["one two", "x::y] z"])
            def test_it(case):
                print("setup.py is noise\\n=== a rule ===\\nno line end", end="")
                time.sleep({pause})
            """)  # fmt: skip
    commands = [
        f"pytest {flags} t/test_a.py t/test_b.py --junitxml=1.xml",
        f"pytest {flags} t/test_c.py --junitxml=2.xml",
    ]
    status, log = run_stamped("\n".join(commands), project.root)
    step, samples = imported(project, log)
    ours, junit = defaultdict(float), defaultdict(float)
    for unit, seconds in samples.items():
        ours[unit.partition("::")[0]] += seconds[0]
    for case in (case for name in ("1.xml", "2.xml") for case in ElementTree.parse(name).iter("testcase")):
        junit[case.get("classname").replace(".", "/") + ".py"] += float(case.get("time"))
    assert status == 0 and ours.keys() == {*commands, *junit}
    assert all(abs(ours[file] - junit[file]) < 1 for file in junit) and ours["t/test_a.py"] > ours["t/test_b.py"]
    assert ("t/test_a.py::test_it[x::y] z]" in samples) == (flags.startswith("-v") and "-s" not in flags)
    assert len(step["startup_s"]) == 2 and step["setup_s"][0] < 0.5


def test_a_real_failure_is_no_sample_but_what_passed_before_it_is(project):
    project.write("t/test_a.py", "def test_a(): pass")
    project.write("t/test_b.py", "def test_good(): pass\ndef test_bad(): assert 0")
    _, samples = imported(project, run_stamped(f"{A}\n{B}\n{C}", project.root)[1])
    assert {unit for unit, seconds in samples.items() if seconds} == {
        A,
        "t/test_a.py::test_a",
        "t/test_b.py::test_good",
    }
    assert C not in samples


def test_xdist_gives_the_commands_time_and_no_test_times(project):
    project.write("t/test_a.py", "def test_a(): pass\ndef test_b(): pass")
    _, samples = imported(project, run_stamped(f"{A} -n 1", project.root)[1])
    assert list(samples) == [f"{A} -n 1"]


@pytest.mark.parametrize(
    "wrap", ["{}", "({}) || CI_OVERALL_STATUS=1", GOES_ON, "ci_otel_start 1\n{}\n_CI_INFRA_OTEL_COMMAND_STATUS=$?"]
)
def test_vllm_headers_give_commands_by_number(project, wrap):
    long = "pytest -v -s " + "very/long/" * 9
    commands = ["pip install x", long + "test_a.py", long + "test_b.py"]
    step, samples = imported(project, vllm_log(commands, [5, 100, 200], wrap))
    assert samples == {commands[1]: [100], commands[2]: [200]}
    assert step["setup_s"] == [12 + 5 + 3]


def test_a_hand_guarded_shard_counts_only_what_it_ran(project):
    commands = [f'test "$BUILDKITE_PARALLEL_JOB" != "{shard}" || {text}' for shard, text in ((0, A), (1, B), (0, C))]
    assert imported(project, vllm_log(commands, [0.001, 50, 0.002]))[1] == {B: [50]}


def test_a_plain_hand_guarded_log_is_told_by_its_files(project):
    script = "\n".join(f'test "$BUILDKITE_PARALLEL_JOB" != "{shard}" || {text}' for shard, text in enumerate((A, B)))
    assert list(imported(project, log_of((0, echo(script)), *session(1, ("t/test_b.py::t", 4))))[1]) == [
        B,
        "t/test_b.py::t",
    ]


def test_a_job_that_goes_on_after_a_failure_gives_no_unproved_sample(project):
    log = vllm_log(
        ["bash tests/a.sh", "bash tests/b.sh"], [5, 9], GOES_ON, ["🚨 Error: The command exited with status 1"]
    )
    assert imported(project, log)[1] == {"bash tests/a.sh": [], "bash tests/b.sh": []}


def test_markers_are_told_from_their_echo_and_found_in_mid_line(project):
    project.pipeline(A, B, C)
    project.run("balance", "--shards", 2, "--write")
    script = script_of(project.step())
    first, second = re.findall(r'"0" \]; then echo "(\+\+\+ shardplan run \w+)', script)
    log = log_of((0, echo(script)), (20, f"{first} shard 0"), (21, f"dots...{stamp(50)}{second} shard 0"), (90, "end"))
    step, samples = imported(project, log)
    assert sorted(samples.values()) == [[30], [40]] and step["setup_s"] == [20]


def test_a_session_belongs_to_the_command_that_it_follows_even_within_one_millisecond(project):
    commands = [A, B]
    first = [text for _, text in session(0, ("t/test_a.py::t", 0))]
    lines = [(1, text) for text in (vllm_header(1, commands), *first, vllm_header(2, commands))]
    log = log_of((0, echo(vllm_script(commands))), *lines, *session(2, ("t/test_b.py::t", 4)))
    project.run("import", project.write("job.log", log), "--step", "tests")
    (job,) = HistoryFolder(project.root / "timing_data").jobs()
    assert [(run.command, list(run.tests)) for run in job.runs] == [(A, ["t/test_a.py::t"]), (B, ["t/test_b.py::t"])]


def test_where_set_up_ends_in_a_plain_step_is_not_guessed(project):
    lines = [
        (0, echo(f"pip install x\n{A}\n{B}")),
        *session(40, ("t/test_a.py::t", 9)),
        *session(55, ("t/test_b.py::t", 4)),
    ]
    step, samples = imported(project, log_of(*lines))
    assert (samples[A], samples[B], step["startup_s"], step["setup_s"]) == ([10], [10], [6], [40])


def test_a_command_with_no_session_leaves_set_up_unknown(project):
    step, samples = imported(project, log_of((0, echo(f"bash tests/x.sh\n{A}")), *session(500, ("t/test_a.py::t", 9))))
    assert step["setup_s"] == [] and "bash tests/x.sh" not in samples


def test_a_session_started_by_a_test_is_part_of_that_test(project):
    outer = session(1, ("t/test_a.py::outer", 20))
    log = log_of((0, echo(A)), *outer[:2], *session(5, ("inner/test_x.py::t", 2), closing="failed"), outer[2])
    assert imported(project, log)[1] == {A: [22], "t/test_a.py::outer": [20]}


def test_a_slow_summary_is_start_up_and_not_the_last_tests_time(project):
    lines = session(1, ("t/test_a.py::t", 20))
    step, samples = imported(
        project, log_of((0, echo(A)), *lines[:2], (7, ""), (7, "--- generated xml file ---"), lines[2])
    )
    assert (samples["t/test_a.py::t"], step["startup_s"]) == ([5], [17])


def test_a_cut_off_log_warns_and_its_last_command_is_no_sample(project):
    log = log_of((0, echo(A)), *session(1, ("t/test_a.py::one", 5), ("t/test_a.py::two", 5))[:-1])
    assert "cut off" in project.run("import", project.write("job.log", log), "--step", "tests").stderr
    assert project.samples() == {A: [], "t/test_a.py::one": [5], "t/test_a.py::two": []}


def test_the_old_timestamps_and_the_json_reply(project):
    old = f"~~~ Running commands\n[2024-01-01T00:00:00Z] $ {A}\n[2024-01-01T00:00:05Z] == test session starts ==\n[2024-01-01T00:00:06Z] t/test_a.py . [100%]\n[2024-01-01T00:01:06Z] == 1 passed in 61.00s ==\n"
    assert imported(project, json.dumps({"url": "u", "content": old, "size": 1}).encode())[1]["t/test_a.py"] == [60]


@pytest.mark.parametrize("size", [1, 7, 4096])
def test_chunk_borders_change_nothing(size):
    log = log_of((0, echo(vllm_script([A]))), (1, vllm_header(1, [A])), *session(2, ("t/test_a.py::t", 9)))
    assert scan_log([log[at : at + size] for at in range(0, len(log), size)], "") == scan_log([log], "")


def test_an_endless_line_keeps_its_last_time():
    chunks = [stamp(0).encode(), b"x" * 2**20, stamp(7).encode() + b"x" * 2**20, b"x" * 2**20]
    log = scan_log(chunks, "")
    assert log.last - log.first == 7


def test_a_log_finds_its_step_and_one_with_no_timestamps_is_refused(project):
    project.pipeline(A, key="unit")
    project.run(
        "import", project.write("ci_build_7_unit.log", log_of((0, echo(A)), *session(1, ("t/test_a.py::t", 2))))
    )
    assert [(step["key"], step["builds"]) for step in project.json("history")["steps"]] == [("unit", ["7"])]
    assert "no timestamps" in project.error("import", project.write("copied.log", "~~~ Running commands\n"))


def test_a_test_that_starts_after_the_commands_end_has_no_negative_time(project):
    opening, test, _ = session(10, ("t/test_a.py::t", 5))
    log = log_of((0, echo(A)), opening, (10, "~~~ Uploading artifacts"), test)
    step, _ = imported(project, log)
    assert {unit["unit"]: unit["not_passed_s"] for unit in step["units"]}["t/test_a.py::t"] == [0]


def test_a_stamp_that_comes_only_after_the_tests_gives_them_no_time(project):
    log = f"== test session starts ==\nt/test_a.py::t PASSED\n{stamp(0)}cut off in mid-line"
    assert "no timestamps" in project.error("import", project.write("job.log", log.encode()))


def test_a_stamp_of_zero_is_a_time_like_any_other(project):
    assert imported(project, log_of((-EPOCH, echo(A))))[1] == {A: [0]}
