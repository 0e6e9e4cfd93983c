"""What the history folder keeps, how small it keeps it, and how little of it a command reads."""

import json
import random
import shutil
from dataclasses import fields

import pytest
import yaml

from shardplan.history import HistoryFolder, evidence
from shardplan.model import Job, Run
from tests.harness import PIPELINE, SAMPLES


@pytest.fixture
def folder(project):
    return HistoryFolder(project.root / "timing_data")


def report(build, tests, step="tests", **fields):
    return Job(step, str(build), runs=[Run(tests=tests)], **fields)


def test_any_part_of_the_names_in_any_order_reads_back_with_its_first_test_first(folder):
    rng = random.Random(1)
    names = [f"t.py::test[{n}]" for n in range(40)] + ["a +1 b", '"\n', "é\u2028", "<<<<<<< x", "\ud800", ""]
    jobs = []
    for build in range(30):
        chosen = rng.sample(names, rng.randint(1, 10 + build))
        jobs.append(report(build, {name: rng.randrange(10**5) / 1000 for name in chosen}))
        assert folder.add(jobs[-1:]) == 1
    assert folder.jobs() == jobs
    assert [next(iter(job.runs[0].tests)) for job in folder.jobs()] == [next(iter(job.runs[0].tests)) for job in jobs]


def test_times_keep_milliseconds_or_three_digits_and_adding_them_again_writes_nothing(folder):
    kept_as = {4321.98765: 4321.988, 0.12345: 0.123, 0.09996: 0.1, 0.012345: 0.0123, 0.0001234: 0.000123, 1e-9: 0}
    job = report(1, {str(seconds): seconds for seconds in kept_as}, wall_s=1.23456)
    folder.add([job])
    assert folder.jobs() == [report(1, {str(given): kept for given, kept in kept_as.items()}, wall_s=1.23456)]
    files = set(folder.path.rglob("*"))
    assert folder.add([job]) == 0 and set(folder.path.rglob("*")) == files


def test_a_later_record_wins_and_builds_with_no_number_keep_their_order(folder):
    for build, tests in [("z", {"a": 1, "b": 2}), ("y", {"a": 3}), ("z", {"a": 4}), ("z", {"a": 1})]:
        folder.add([report(build, tests)])
    assert folder.jobs() == [report("z", {"a": 1, "b": 2}), report("y", {"a": 3})]


def test_a_time_takes_under_seven_bytes_once_its_name_is_listed(folder):
    rng = random.Random(1)
    typical = {f"tests/models/test_{n // 20}.py::test_generates[{n}]": rng.lognormvariate(0, 2) for n in range(500)}
    for build in range(20):
        shuffled = rng.sample(list(typical), len(typical))
        folder.add([report(build, {name: typical[name] * rng.lognormvariate(0, 0.2) for name in shuffled})])
    assert len(list(folder.path.rglob("names-*"))) == 1
    assert sum(path.stat().st_size for path in folder.path.rglob("0*.jsonl")) < 7 * 20 * 500


def test_every_mapping_of_a_run_is_kept_and_packed(folder):
    mappings = {field.name: field.type for field in fields(Run) if field.default_factory is dict}
    values = {dict[str, float]: {"t.py::a": 3.0}, dict[str, list[str]]: {"key": ["t.py::a"]}}
    job = Job("tests", "1", runs=[Run(**{name: values[kind] for name, kind in mappings.items()})])
    folder.add([job])
    assert folder.jobs() == [job]
    assert "t.py::a" not in next(folder.path.rglob("0*.jsonl")).read_text()


def test_fields_that_a_later_release_adds_are_passed_over(folder):
    folder.add([report(1, {"t.py::a": 3})])
    (path,) = folder.path.rglob("0*.jsonl")
    path.write_text(path.read_text().replace("tests:ms", "counts:ms").replace('"runs"', '"rack": "r1", "runs"'))
    assert folder.jobs() == [Job("tests", "1", runs=[Run()])]


@pytest.mark.parametrize(("other_shard_ran", "seconds"), [("t/test_a.py::y", [30]), ("t/test_b.py::z", [])])
def test_a_shared_build_of_format_2_is_a_sample_unless_what_it_left_has_no_time(project, other_shard_ran, seconds):
    def shard(index, ran, left):
        run = {"command": "pytest t", "seconds": 15, "partial": True, "tests": {ran: 15}, "left": {"to others": left}}
        return {"build": "1", "shard": index, "shared_attempt": 0, "runs": [run]}

    records = [shard(0, "t/test_a.py::x", ["t/test_a.py::y"]), shard(1, other_shard_ran, ["t/test_a.py::x"])]
    project.write("timing_data/tests.jsonl", "\n".join(map(json.dumps, [{"format": 2, "step": "tests"}, *records])))
    assert project.samples().get("pytest t", []) == seconds


def test_the_tests_that_need_a_fixture_are_packed_in_their_order(folder):
    folder.add([report(1, dict.fromkeys(["t.py::a", "t.py::b", "t.py::c"], 1))])
    needs = {"model": ["t.py::b", "t.py::c", "t.py::new", "t.py::a"], "unused": []}
    job = Job("tests", "2", runs=[Run(fixtures={"model": 600}, needs=needs)])
    folder.add([job])
    assert folder.jobs()[1] == job
    assert "t.py" not in next(folder.path.rglob("00002-*")).read_text()


def test_a_format_1_file_is_added_to_unchanged_and_pruned_by_lines(project, folder):
    shutil.copytree(SAMPLES / "format-1/timing_data", folder.path)
    text = project.read("timing_data/tests.jsonl")
    old = folder.jobs()
    new = report(9, {"t/a_check.py::test_one": 2}, queue=old[0].queue)
    assert folder.add([*old, new]) == 1
    assert folder.jobs() == [*old, new] and project.read("timing_data/tests.jsonl") == text
    # An older release reads the header of each file at the top, and refuses a format that it does not know.
    assert project.read("timing_data/_format.jsonl") == '{"format": 3, "step": ""}\n'
    project.run("history", "prune", "--exclude", f"build={old[0].build}")
    assert folder.jobs() == [job for job in [*old, new] if job.build != old[0].build]
    assert set(project.read("timing_data/tests.jsonl").split("\n")) < set(text.split("\n"))


def test_the_format_2_sample_opens_whole():
    old = HistoryFolder(SAMPLES / "format-1/timing_data").jobs()
    later = report(3, {"t/c_check.py::test_new[é]": 0.0123, "t/a_check.py::test_one": 61.5}, queue="gpu")
    assert HistoryFolder(SAMPLES / "format-2/timing_data").jobs() == [*old, later]


def test_timings_takes_a_steps_file_or_folder_or_one_builds_file(project, folder):
    folder.add([report(1, {"t.py::a": 1}), report(2, {"t.py::a": 2}), report(1, {"u.py::a": 9}, "other")])
    for path in ("timing_data/tests.jsonl", "timing_data/tests.builds"):
        assert project.samples("--timings", path) == {"t.py::a": [1, 2]}
    assert project.samples("--timings", next(folder.path.glob("tests.builds/00002-*"))) == {"t.py::a": [2]}
    shutil.copy(folder.path / "tests.jsonl", project.root)
    assert "holds none of its builds" in project.error("history", "--timings", "tests.jsonl")


@pytest.mark.parametrize(
    ("pattern", "old", "new", "message"),
    [
        ("names-*", '"t.py::a"\n', "", "was edited"),
        ("names-*", "", None, "is missing"),
        ("0*", " 2000", " 2000 3000", "is not a whole JSON record"),
        ("0*", " 2000", " nan", "is not a whole JSON record"),
        ("0*", " 2000", " -2000", "negative"),
        ("0*", '["', '["../', "is not a whole JSON record"),
        ("0*", '"format": 3', '"format": 4', "newer shardplan"),
    ],
)
def test_a_damaged_file_is_named(project, folder, pattern, old, new, message):
    folder.add([report(1, {"t.py::a": 1, "t.py::b": 2})])
    (path,) = folder.path.glob(f"tests.builds/{pattern}")
    if new is None:
        path.unlink()
    else:
        path.write_text(path.read_text().replace(old, new))
    error = project.error("history")
    assert message in error and path.name in error


def test_windows_line_ends_change_nothing(folder):
    folder.add([report(1, {"t.py::a": 1, "t.py::b": 2})])
    for path in folder.path.rglob("*.jsonl"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert folder.jobs() == [report(1, {"t.py::a": 1, "t.py::b": 2})]


@pytest.fixture
def four_steps(project, folder):
    """They share a queue, and only the later steps have met its delays."""
    steps = [{"key": key, "agents": {"queue": "gpu"}, "command": f"pytest {key}"} for key in "abcd"]
    project.write(PIPELINE, yaml.safe_dump({"steps": steps}))
    for delay_s, key in zip([0, 90, 100, 110], "abcd", strict=True):
        tests = {f"{key}/test_{n // 2}.py::test_{n}": 100.0 + n for n in range(12)}
        folder.add(
            report(build, tests, key, queue="gpu", setup_s=30 + delay_s * (build % 2), branch=f"{key}{build}")
            for build in range(5)
        )


def test_one_step_is_planned_as_among_the_others_without_reading_their_tests(project, folder, four_steps):
    among_the_others = project.plan("--budget", "14m")
    for key in "bcd":
        for path in folder.path.glob(f"{key}.builds/names-*"):
            path.unlink()  # Any read of these steps' tests now fails.
    assert "is missing" in project.error("balance", "--budget", "14m", "--step", "b")
    assert project.plan("--budget", "14m", "--step", "a") == among_the_others
    assert project.plan("--budget", "14m", "--step", "a", "--timings", "timing_data/a.jsonl") != among_the_others


def test_another_steps_record_leaves_a_build_out(project, four_steps):
    assert project.json("history", "--step", "a", "--exclude", "branch=d2")["steps"][0]["builds"] == list("0134")


def test_a_report_is_the_same_when_few_steps_fit_in_memory(project, four_steps, monkeypatch):
    arguments = ("balance", "--budget", "14m", "--format", "markdown", "--diff")
    all_in_memory = project.run(*arguments).stdout
    monkeypatch.setattr(evidence, "_MOST_TIMES_KEPT", 0)
    assert project.run(*arguments).stdout == all_in_memory
