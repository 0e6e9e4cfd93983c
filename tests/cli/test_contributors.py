"""Someone who has never heard of shardplan adds or removes a test."""

import difflib
import re
import shlex
import subprocess

import pytest

from tests.harness import PIPELINE, SETTINGS, commit_all, ran

MINUTES = {"a": 9, "b": 6, "c": 4, "d": 4, "e": 2, "f": 1}
TIMES = ["--timings", "timings.csv"]
GOALS = {"budget": ["--budget", "25m"], "count": ["--shards", 2], "no times": ["--shards", 2]}
FORMS = {"guards": [], "shared": ["--share"], "jobs": ["--style", "jobs"]}


def sharded(project, goal, *form, minutes=MINUTES):
    """Returns the flags that name its history."""
    steps = "".join(f"      - pytest {name}.py\n" for name in minutes)
    other = "  - key: other\n    commands: [pytest x.py, pytest y.py]\n"
    project.write(PIPELINE, f"steps:\n{other}  - key: tests\n    timeout_in_minutes: 60\n    commands:\n{steps}")
    project.timings({f"pytest {name}.py": value for name, value in minutes.items()})
    times = [] if goal == "no times" else TIMES
    project.run("balance", "--step", "tests", *GOALS[goal], *form, *times, "--write")
    return times


def add_below(project, neighbour, name):
    project.write(
        PIPELINE, re.sub(rf".*pytest {neighbour}\.py.*\n", rf"\g<0>      - pytest {name}.py\n", project.read())
    )


def changed(before, after):
    """A named job's label and first command list its tests, and a timeout must make room for them."""
    lines = difflib.ndiff(before.splitlines(), after.splitlines())
    return [line for line in lines if line[0] in "+-" and not re.search("label:|shardplan job|timeout_in", line)]


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("goal", GOALS)
def test_a_command_comes_and_goes_with_no_flag_and_moves_no_other(project, goal, form):
    times = sharded(project, goal, *form)
    before = project.read()
    add_below(project, "c", "new")
    project.run("balance", *times, "--write")
    (line,) = changed(before, placed := project.read())
    assert line.startswith("+") and "pytest new.py" in line and "shardplan" in line
    project.run("check")
    assert "No file changed" in project.run("balance", *times, "--write").stderr

    project.write(PIPELINE, re.sub(r".*pytest a\.py.*\n", "", placed))
    project.run("balance", "--step", "tests", *GOALS[goal], *times, "--write")
    assert len(changed(placed, project.read())) == 1
    project.run("check")


@pytest.mark.parametrize("goal", GOALS)
def test_a_file_comes_and_goes_and_moves_no_other(suite, goal):
    project = suite.project
    for name, minutes in MINUTES.items():
        suite.add(name, *(f"n{at}" for at in range(minutes)))
    project.pipeline("pytest t")
    project.timings({f"t/test_{name}.py": minutes for name, minutes in MINUTES.items()})
    times = [] if goal == "no times" else TIMES
    project.run("balance", *GOALS[goal], *times, "--write")
    step = project.read()

    def owners():
        return set(re.findall(r'test_(\w+)\.py": (\d)', project.read(".buildkite/shardplans/tests.json")))

    before = owners()
    suite.add("new", *(f"n{at}" for at in range(12)))
    project.run("balance", *times, "--write")
    assert before < owners()
    (project.root / "t/test_a.py").unlink()
    before = owners()
    project.run("balance", *times, "--write")
    assert owners() == {owner for owner in before if owner[0] != "a"} and not changed(step, project.read())


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("goal", GOALS)
def test_two_branches_that_each_add_a_test_merge(project, goal, form):
    times = sharded(project, goal, *form)
    first, *_, last = re.findall(r"pytest ([a-f])\.py", project.read())
    commit_all(project.root)
    for branch, neighbour in (("one", first), ("two", last)):
        git("checkout", "-b", branch, "main")
        add_below(project, neighbour, branch)
        project.run("balance", *times, "--write")
        commit_all(project.root)
    merge = git("merge", "--no-edit", "one")
    assert merge.returncode == 0, merge.stdout
    project.run("check")
    steps = [project.step(1), project.step(2)] if "jobs" in form else [project.step(1)]
    jobs = [job for step in steps for job in project.build(step)]
    assert ran(jobs) == sorted(f"{name}.py" for name in [*MINUTES, "one", "two"])
    assert not any(job.status for job in jobs)


def test_the_goal_is_recorded_and_a_flag_or_a_setting_outranks_it(project):
    flags = "--budget 20m --confidence 0.95 --margin 0.1 --max-shards 3"
    sharded(project, "budget", *flags.split())
    assert f'shardplan balance {flags}"' in project.read()
    assert project.plan(*TIMES, "--write")["key"] == "tests" and flags in project.read()
    project.write(SETTINGS, "confidence: 0.9\n")
    project.run("balance", *TIMES, "--margin", "5%", "--write")
    assert 'shardplan balance --budget 20m --max-shards 3"' in project.read()
    project.run("balance", "--step", "tests", "--shards", 4, "--write")
    assert 'shardplan balance --shards 4"' in project.read()
    project.write(SETTINGS, "budget: 20m\n")
    assert len(project.plan("--step", "tests", *TIMES)["shards"]) == 2


def test_a_step_of_an_earlier_release_keeps_its_count_and_its_dollars(project):
    sharded(project, "no times", "--no-interpolation")
    project.write(PIPELINE, re.sub(r".*It was planned by.*\n", "", project.read()))
    add_below(project, "c", "new")
    project.run("balance", "--write")
    assert project.step(1)["parallelism"] == 2 and "$$" not in project.read()
    project.run("check", "--no-interpolation")


@pytest.mark.parametrize("flags", [[], ["--budget", "20m"], ["--budget", "5m", *TIMES]])
def test_a_new_command_is_placed_with_no_times_or_over_budget(project, flags):
    sharded(project, "budget")
    before = project.read()
    add_below(project, "c", "new")
    said = project.run("balance", *flags, "--write", status=None).stderr
    assert "keeps its 2 shards, and gets 1 new command" in said and len(changed(before, project.read())) == 1
    project.run("check")


def test_a_command_that_cannot_be_placed_is_named(project):
    sharded(project, "budget")
    project.write(PIPELINE, project.read() + "      - ./smoke.sh\n")
    said = project.run("balance", *TIMES, "--write", status=1).stderr
    assert "`./smoke.sh` still runs on every shard" in said and "could be a test or set-up" in said


@pytest.mark.parametrize("form", ["guards", "shared"])
def test_a_command_that_is_committed_plain_runs_on_every_shard_and_check_says_so(project, form):
    sharded(project, "budget", *FORMS[form])
    add_below(project, "c", "new")
    assert ran(project.build(project.step(1))).count("new.py") == 2
    (finding,) = project.json("check", status=1)["findings"]
    assert "`pytest new.py` has no guard, so it runs 2 times" in finding["message"]


def follow_the_remedy(project, *arguments):
    (finding,) = project.json("check", *arguments, status=1)["findings"]
    project.run(*shlex.split(re.search("`shardplan ([^`]*)`", finding["fix"])[1]))
    project.run("check", *arguments)


def test_each_remedy_works_as_printed(project):
    sharded(project, "budget")
    follow_the_remedy(project, "--budget", "12m", *TIMES)
    add_below(project, "c", "new")
    (project.root / PIPELINE).rename("my ci.yml")
    follow_the_remedy(project, "my ci.yml")
    guards = [f'if [ "$$BUILDKITE_PARALLEL_JOB" = "{at}" ]; then pytest {at}.py; fi' for at in (0, 1)]
    project.pipeline(*guards, parallelism=2)
    follow_the_remedy(project)


def test_new_times_still_even_out_a_count(project):
    sharded(project, "no times", minutes={"a": 9, "b": 1, "c": 9, "d": 1})
    project.timings({"pytest a.py": 9, "pytest b.py": 1, "pytest c.py": 9, "pytest d.py": 1})
    shards = project.plan(*TIMES, "--write")["shards"]
    assert [round(shard["test_s"] / 60) for shard in shards] == [10, 10]


def test_named_jobs_say_that_they_end_the_sharing(project):
    sharded(project, "no times", "--share")
    assert "stop sharing" in " ".join(project.plan("--style", "jobs")["notes"])
    assert "rule each other out" in project.error("balance", "--style", "jobs", "--share")


def test_a_named_jobs_long_list_of_tests_is_on_short_lines(project):
    original = project.pipeline(*(f"pytest t{at}.py" for at in range(60))).read_text()
    project.run("balance", "--shards", 2, "--style", "jobs", "--write")
    assert max(map(len, project.read().splitlines())) <= 200
    project.run("check")
    project.run("balance", "--shards", 1, "--write")
    assert project.read() == original


def test_a_shard_that_a_filter_may_leave_empty_is_named(suite):
    suite.add("a", "one")
    suite.add("b", "two")
    suite.project.pipeline("pytest t -k one")
    assert "may run no test" in " ".join(suite.project.plan("--shards", 2)["notes"])
