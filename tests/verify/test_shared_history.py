"""The builds that test_audit_shared.py audits, as the history takes them."""

import shutil

import pytest

from shardplan.cli.workspace import Workspace
from shardplan.history import History, HistoryFolder, gather, measured_builds, scan_log
from shardplan.runtime.ownership import digested
from tests.logs import echo, log_of, vllm_header
from tests.verify.shared_builds import CUT, IDS, ONE, REPORTED_S, TESTS, TWO, planned_build

FILE_S = {test.partition("::")[0]: REPORTED_S[test] + REPORTED_S[test.replace("[1]", "[2]")] for test in IDS[::2]}


@pytest.fixture(params=["folder", "logs", "fetch"])
def take_in(request):
    """Adds a build to the store."""

    def add(build):
        project = build.project
        if request.param == "fetch":
            options = build.publish(request.getfixturevalue("api"), request.getfixturevalue("host"))
            project.run("fetch", *options[2:])
        elif request.param == "logs":
            project.run("import", *sorted((project.root / "logs").iterdir()), "--build", build.number)
        else:
            project.run("import", build.folder())

    add.has_walls = request.param != "folder"
    return add


def times_of(project, text=CUT):
    (step,) = Workspace().local_steps
    evidence = gather(step, History(HistoryFolder(project.root / "timing_data").jobs()).records_of(step))
    return next(times for command, times in evidence.times.items() if command.text == text)


def test_each_unit_has_one_sample_from_its_shards_last_attempt(retried, take_in):
    take_in(retried)
    samples = {name: seconds for name, seconds in retried.project.samples().items() if seconds}
    assert {digested(name): len(times) for name, times in samples.items()} == dict.fromkeys([CUT, *TESTS, ONE, TWO], 1)
    assert min(samples[ONE] + samples[TWO]) > 0
    times = times_of(retried.project)
    assert set(times.files[0]) == set(FILE_S) and not any(times.unfinished.values())
    assert {digested(test): s for test, s in times.tests[0].items()} == {
        digested(test): s for test, s in REPORTED_S.items()
    }


def test_a_retry_gives_a_set_up_and_no_wall(retried, take_in):
    take_in(retried)
    (step,) = retried.project.json("history")["steps"]
    assert step["wall_s"] == []
    if take_in.has_walls:
        assert len(step["setup_s"]) >= 3  # That of the shard that found nothing left is among them.


def test_a_plan_is_the_same_as_after_a_static_build(retried, tmp_path):
    project = retried.project
    (tmp_path / "static").mkdir()
    static = planned_build(tmp_path / "static")
    assert [static.run(shard) for shard in range(3)] == [0, 0, 0]
    project.run("import", retried.folder(), "--timings", "after-shared")
    project.run("import", static.folder(), "--timings", "after-static")

    # The whole commands' times are the clock's, so they would differ between any two builds.
    project.pipeline(CUT)
    plans = [project.plan("--shards", 2, "--timings", store) for store in ("after-shared", "after-static")]
    shared, unshared = ([shard["units"] for shard in plan["shards"]] for plan in plans)
    assert shared == unshared and sorted(map(len, shared)) == [2, 2]
    for store in ("after-shared", "after-static"):
        shutil.rmtree(project.root / "timing_data", ignore_errors=True)
        shutil.copytree(project.root / store, project.root / "timing_data")
        assert times_of(project).files == {0: pytest.approx(FILE_S)}


def test_a_file_of_which_a_part_has_no_time_is_no_sample(retried):
    def leave_a_case(manifest):
        del manifest["tests"][TESTS[-1]]
        manifest["left_tests"]["t/test_d.py"] = 1

    retried.edit("s0r1", "manifest", leave_a_case)
    retried.project.run("import", retried.folder())
    assert times_of(retried.project).unfinished[0] == {"t/test_d.py"}


def test_a_header_of_a_command_that_is_skipped_gives_no_sample(doubled, take_in):
    """Shard 1 had no store. A copy of its log stands for a shard that found every command taken."""
    project = doubled.project
    commands = project.step()["commands"]
    lines = [(0, echo(doubled.script))]
    for number, command in enumerate(commands, 1):
        lines.append((number, vllm_header(number, commands)))
        if "shardplan_skips" in command:
            lines.append((number + 0.5, f"shardplan claim {command.split()[3]} shard 2/3 retry 0: taken (by another)"))
    doubled.lose("s1r0", "s2r0")
    project.write("logs/s2r0.log", log_of(*lines))
    del doubled.jobs[1]
    take_in(doubled)
    runs = [(job.shard, run.command, run.state, run.partial) for job in HistoryFolder(project.root / "timing_data").jobs() for run in job.runs]  # fmt: skip
    assert sorted(runs) == [(0, CUT, "passed", False), (0, ONE, "passed", False), (0, TWO, "failed", False)]


def test_a_claim_is_no_part_of_a_command(project):
    project.pipeline(ONE, TWO)
    project.plan("--share", "--shards", 2, "--write")
    first, second = (command.split()[3] for command in project.step()["commands"][2:])
    log = log_of(
        (0, "~~~ Running commands"),
        (30, f"shardplan claim {first} shard 0/2 retry 0: claimed (it runs here)"),
        (31, f"+++ shardplan run {first} shard 0"),
        (40, f"shardplan claim {first} shard 1/9 retry 0: ended with 3"),  # A test prints this one.
        (41, f"no end of lineshardplan claim {first} shard 0/2 retry 0: ended with 0"),
        (46, f"shardplan claim {second} shard 0/2 retry 0: taken (shard 1 holds it)"),
    )
    project.run("import", project.write("job.log", log))
    (step,) = project.json("history")["steps"]
    assert (list(project.samples().values()), step["setup_s"], step["wall_s"]) == ([[10]], [36], [46])
    assert scan_log([log], "job.log").claims[second].holder == 1


def test_a_report_shows_no_wall_for_a_retry_and_no_static_forecast_for_a_shard(retried):
    project = retried.project
    project.run("import", *sorted((project.root / "logs").glob("s[01]*")), "--build", 9, "--timings", "actual")
    (build,) = measured_builds(HistoryFolder(project.root / "actual").jobs())
    assert [(shard.wall_s, shard.state) for shard in build.shards[:2]] == [(None, "passed on a retry")] * 2
    project.pipeline(CUT, ONE, TWO)
    arguments = ["--timings", "made-up.csv", "--actual", "actual", "--shards", 3, "--format", "markdown"]
    assert "| shard 0 | n/a | n/a |" in project.run("report", *arguments).stdout
