"""Made-up histories with a few percent of noise, read as the command reads them."""

import math
import random
from dataclasses import replace

import pytest
import yaml

from shardplan.build import FEWEST_BUILDS, find_slowdowns
from shardplan.cli.workspace import Workspace
from shardplan.history import Exclusion, History, HistoryFolder, VersionChange
from shardplan.model import Job, Run
from tests.harness import PIPELINE

BUILDS = range(1, 31)
WHOLE = "pytest t"


def command(number):
    return f"pytest t/test_{number}.py"


def slow(first, last=math.inf, by=1.5):
    """A factor on a time, by build."""
    return lambda build: by if first <= build <= last else 1


def steady(build):
    return 1


class Made:
    def __init__(self, project):
        self.project = project
        self.steps = []
        self.jobs = []
        self.rng = random.Random(1)

    def noisy(self, seconds):
        return seconds * self.rng.lognormvariate(0, 0.03)

    def step(self, *factors, key="tests", setup=steady, builds=BUILDS, **fields):
        """It has a command of 100 s for each factor."""
        self.steps.append({"key": key, "commands": [command(at) for at in range(len(factors))], **fields})
        for build in builds:
            runs = [Run(command(at), seconds=self.noisy(100 * factor(build))) for at, factor in enumerate(factors)]
            self.jobs.append(Job(key, str(build), setup_s=self.noisy(60 * setup(build)), runs=runs))

    def one_command(self, tests_in, startup=steady):
        self.steps.append({"key": "tests", "commands": [WHOLE]})
        for build in BUILDS:
            tests = {name: self.noisy(seconds) for name, seconds in tests_in(build).items()}
            startup_s = 50 * startup(build)
            run = Run(WHOLE, seconds=startup_s + sum(tests.values()), startup_s=startup_s, tests=tests)
            self.jobs.append(Job("tests", str(build), runs=[run]))

    def edit(self, change, builds=BUILDS):
        self.jobs = [change(job) if int(job.build) in builds else job for job in self.jobs]

    def result(self, **options):
        self.project.write(PIPELINE, yaml.safe_dump({"steps": self.steps}))
        workspace = Workspace(budget=3600, **options)
        if self.jobs:
            workspace.history = History(self.jobs)
        return find_slowdowns(workspace.planner(whole_build=True).evidence)

    def found(self, **options):
        return [(slowdown.unit, slowdown.build) for slowdown in self.result(**options).slowdowns]


@pytest.fixture
def made(project):
    return Made(project)


def test_a_slowdown_has_its_build_date_commits_and_versions(made):
    made.step(steady, slow(12), steady, env={"X": "1"})
    made.edit(lambda job: replace(job, commit=f"c0ffee{job.build}", date=f"2026-03-{job.build:0>2}"))
    made.edit(lambda job: replace(job, versions={"torch": "2.8", "vllm": "0.9"}), range(1, 10))
    made.edit(lambda job: replace(job, versions={"torch": "2.9", "vllm": "0.9"}), range(12, 20))
    made.edit(lambda job: replace(job, versions={"torch": "2.9", "vllm": "1.0"}), range(20, 31))
    (found,) = made.result().slowdowns
    assert (found.step, found.unit, found.build, found.lasted_builds) == ("tests", command(1), "12", 19)
    assert (found.before_s, found.after_s) == pytest.approx((100, 150), rel=0.03)
    assert found.gpu_minutes == pytest.approx((found.after_s - found.before_s) / 60)
    assert (found.date, found.commit_range) == ("2026-03-12", "c0ffee11..c0ffee12")
    assert found.version_changes == (VersionChange("torch", "12", "2.8", "2.9"),)


@pytest.mark.parametrize("others", [0, 1, 7])
@pytest.mark.parametrize(
    ("factor", "starts"),
    [
        pytest.param(steady, [], id="steady"),
        pytest.param(slow(15, by=1.3), ["15"], id="lasting"),
        pytest.param(slow(28), ["28"], id="three builds old"),
        pytest.param(slow(29, by=9), [], id="two builds old"),
        pytest.param(slow(15, 15, by=50), [], id="spike"),
        pytest.param(lambda build: {27: 7, 28: 3.5, 29: 2, 30: 1.05}.get(build, 1), [], id="a spike that dies away"),
        pytest.param(slow(10, 22), [], id="undone"),
        pytest.param(slow(15, by=0.5), [], id="faster"),
        pytest.param(slow(15, by=1.08), [], id="small"),
        pytest.param(slow(18, 22, by=0), [], id="a dip"),
        pytest.param(lambda build: slow(10)(build) * slow(20)(build), ["20", "10"], id="twice"),
        pytest.param(lambda build: slow(5, 12)(build) * slow(22)(build), ["22"], id="undone and back"),
        pytest.param(lambda build: slow(10)(build) * slow(18, 22, by=0.2)(build), ["10"], id="a dip since"),
        pytest.param(lambda build: slow(20)(build) * slow(8, 8, by=4)(build), ["20"], id="a spike before"),
    ],
)
def test_only_what_lasts_is_found(made, factor, starts, others):
    made.step(factor, *[steady] * others)
    assert made.found() == [(command(0), start) for start in starts]


def test_what_was_partly_undone_counts_as_it_is_now(made):
    made.step(lambda build: slow(10, by=3)(build) * slow(20, by=2 / 3)(build))
    (found,) = made.result().slowdowns
    assert (found.build, found.after_s) == ("10", pytest.approx(200, rel=0.05))


@pytest.mark.parametrize("units", [2, 4, 12])
@pytest.mark.parametrize(
    ("factor", "expected"), [(slow(15), [("whole step", "15")]), (slow(12, 19), []), (slow(27), [])]
)
def test_units_that_move_together_are_one_slowdown_once_it_outlasts_a_slow_day(made, units, factor, expected):
    made.step(*[factor] * units)
    assert made.found() == expected


def test_a_unit_that_rose_more_than_its_step_is_not_counted_twice(made):
    made.step(slow(15, by=4), *[slow(15)] * 7)
    found = {slowdown.unit: slowdown.after_s - slowdown.before_s for slowdown in made.result().slowdowns}
    assert found == pytest.approx({command(0): 300, "whole step": 350}, rel=0.08)


def test_two_of_three_units_are_each_named(made):
    made.step(slow(15, by=2), slow(15), steady)
    assert made.found() == [(command(0), "15"), (command(1), "15")]


def test_a_slowdown_shows_through_agents_that_differ_more_than_it(made):
    speeds = {build: made.rng.choice([1, 1.4, 2]) for build in BUILDS}
    made.step(lambda build: speeds[build] * slow(15, by=1.3)(build), *[speeds.get] * 7)
    assert made.found() == [(command(0), "15")]


def test_a_slow_day_shows_across_steps_of_one_unit(made):
    made.step(lambda build: slow(27)(build) * slow(12)(build), key="own")
    for number in range(6):
        made.step(slow(27), key=f"other-{number}", setup=slow(28, by=3))
    assert [(found.step, found.build) for found in made.result().slowdowns] == [("own", "12")]


def test_set_up_is_paid_by_each_job_and_steps_are_ranked_by_gpu_minutes(made):
    made.step(slow(10, by=2), key="one-job")
    made.step(steady, key="four-jobs", setup=slow(20, by=2), parallelism=4)
    found = [(slowdown.step, slowdown.unit, slowdown.gpu_minutes) for slowdown in made.result().slowdowns]
    assert found == [
        ("four-jobs", "set-up", pytest.approx(4, rel=0.1)),
        ("one-job", command(0), pytest.approx(1.67, rel=0.1)),
    ]


def three_files(build):
    return {f"t/test_{file}.py::test_{test}": 40 for file in "abc" for test in ("x", "y")}


@pytest.mark.parametrize(
    ("since", "unit", "test"),
    [
        ({"t/test_b.py::test_y": 200}, "t/test_b.py", "t/test_b.py::test_y"),
        ({"t/test_b.py::test_x": 100, "t/test_b.py::test_y": 100}, "t/test_b.py", ""),
        ({"t/test_b.py::test_new": 100}, "t/test_b.py", "t/test_b.py::test_new"),
        ({"t/test_d.py::test_x": 60, "t/test_d.py::test_y": 60}, WHOLE, "t/test_d.py"),
        (dict.fromkeys(three_files(0), 60), WHOLE, ""),
    ],
)
def test_the_finest_unit_that_explains_it_is_named(made, since, unit, test):
    made.one_command(lambda build: three_files(build) | (since if build >= 15 else {}))
    assert [(found.unit, found.test, found.build) for found in made.result().slowdowns] == [(unit, test, "15")]


def test_start_up_is_its_commands(made):
    made.one_command(three_files, startup=slow(15, by=3))
    assert made.found() == [(WHOLE, "15")]


def test_a_renamed_file_keeps_its_past(made):
    def tests_in(build):
        folder = "old" if build < 20 else "new"
        return three_files(build) | {f"t/{folder}/test_d.py::test_z": 30 * slow(12, by=2)(build)}

    for name in tests_in(30):
        made.project.write(name.partition("::")[0], "def test_z(): pass\n")
    made.one_command(tests_in)
    assert made.found() == [("t/new/test_d.py", "12")]


def test_the_range_spans_builds_that_gave_no_sample(made):
    made.step(slow(15), steady)
    made.edit(
        lambda job: replace(job, state="failed", runs=[Run(command(0), state="failed", seconds=900)]), [13, 14, 15]
    )
    (found,) = made.result().slowdowns
    assert (found.last_fast_build, found.build, found.lasted_builds) == ("12", "16", 15)


@pytest.mark.parametrize(("cut_off_s", "expected"), [(400, [(command(0), "26")]), (50, [])])
def test_a_unit_that_now_always_times_out_got_slower(made, cut_off_s, expected):
    made.step(steady)
    cut_off = Run(command(0), state="timed_out", seconds=cut_off_s)
    made.edit(lambda job: replace(job, state="timed_out", runs=[cut_off]), range(26, 31))
    assert made.found() == expected


def test_a_file_that_now_always_times_out_is_named(made):
    made.one_command(three_files)
    run = Run(
        WHOLE, state="timed_out", seconds=540, tests={"t/test_a.py::test_x": 40}, cut_off={"t/test_a.py::test_y": 450}
    )
    made.edit(lambda job: replace(job, state="timed_out", runs=[run]), range(26, 31))
    (found,) = made.result().slowdowns
    assert (found.unit, found.build, found.after_s) == ("t/test_a.py", "26", 490)


def test_other_queues_and_excluded_builds_are_not_compared(made):
    made.step(slow(20), agents={"queue": "gpu"})
    made.edit(lambda job: replace(job, queue="gpu"))
    store = HistoryFolder(made.project.root / "timing_data")
    store.add(made.jobs)
    jobs, made.jobs = made.jobs, []
    assert made.found() == [(command(0), "20")]
    assert made.found(exclude=(Exclusion.parse("build=20..30"),)) == []
    made.jobs = jobs
    made.edit(lambda job: replace(job, queue="slow-gpu"), range(20, 31))
    assert made.found() == []


def test_a_command_that_was_cut_into_shards_did_not_get_slower(made):
    made.one_command(three_files)
    whole = made.jobs[:15]
    for job in made.jobs[15:]:
        for shard, file in enumerate("abc"):
            tests = {name: seconds for name, seconds in job.runs[0].tests.items() if f"_{file}.py" in name}
            run = Run(WHOLE, seconds=50 + sum(tests.values()), startup_s=50, partial=True, tests=tests)
            whole.append(replace(job, shard=shard, shards=3, runs=[run]))
    made.jobs = whole
    assert made.found() == []


def walls(made, shards_in, factor=steady, setup=steady, known_setup=False):
    made.steps.append({"key": "tests", "commands": [command(0), command(1)]})
    for build in BUILDS:
        for shard in range(shards_in(build)):
            setup_s = 300 * setup(build)
            wall_s = setup_s + made.noisy(600 * factor(build)) / shards_in(build)
            made.jobs.append(
                Job("tests", str(build), shard=shard, wall_s=wall_s, setup_s=setup_s if known_setup else None)
            )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"shards_in": lambda _: 2, "factor": slow(15, by=2)}, [("whole step", "15")]),
        ({"shards_in": slow(15, by=4)}, []),
        ({"shards_in": steady, "setup": slow(15, by=2), "known_setup": True}, [("set-up", "15")]),
    ],
)
def test_walls_alone_are_judged_at_the_latest_count(made, options, expected):
    walls(made, **options)
    assert made.found() == expected


def test_a_thin_history_is_said_to_be_thin(made):
    made.step(slow(4, by=2), key="enough", builds=range(1, FEWEST_BUILDS + 1))
    made.step(slow(3, by=2), key="thin", builds=range(1, FEWEST_BUILDS))
    made.step(steady, key="none", builds=[])
    result = made.result()
    assert [(found.step, found.build) for found in result.slowdowns] == [("enough", "4")]
    assert (result.judged_steps, result.thin_steps) == (("enough",), ("thin", "none"))


def test_no_history_gives_nothing(made):
    made.step(steady, builds=[])
    assert made.found() == []


@pytest.mark.parametrize("image", [[], [{"key": "image", "plugins": ["docker-compose#v5.0.0"]}]])
def test_an_image_build_with_no_command_here_can_get_slower(build, image):
    build.jobs += [Job("image", str(number), wall_s=600 * slow(7)(number)) for number in range(1, 13)]
    project = build.write(*image, build.tests("a", [4], depends_on="image"))
    (found,) = project.json("insights")["slower"]
    assert (found["step"], found["build"], found["before_s"], found["after_s"]) == ("image", "7", 600, 900)
    assert project.json("insights", "--step", "a")["slower"] == []


@pytest.mark.parametrize(
    ("first", "others", "expected"),
    [(28, slow(28), 0), (26, slow(26), 4), (28, steady, 1)],
    ids=["a slow day", "it lasted", "one step alone"],
)
def test_a_slow_day_shows_in_a_build_of_two_steps(made, first, others, expected):
    made.step(slow(first), key="a", setup=others)
    made.step(others, key="b", setup=others)
    assert len(made.found()) == expected


def test_a_table_with_no_build_numbers_and_one_commit(project):
    project.pipeline("pytest a.py")
    rows = [f"tests,pytest a.py,{100 * slow(7)(day)},abcdef1,2026-03-{day:02}" for day in range(1, 13)]
    project.write("t.csv", "\n".join(["step,unit,seconds,commit,date", *rows]))
    assert "since 2026-03-07, with no new commit" in project.run("insights", "--timings", "t.csv").stdout
    assert project.json("insights", "--timings", "t.csv")["slower"][0]["commits"] is None
