import json
import random

import pytest


@pytest.fixture
def timings(project):
    return [
        "--timings",
        project.write(
            "d.json",
            json.dumps({f"spec/{name}.rb": s for name, s in zip("abcde", [300, 300, 200, 200, 200], strict=True)}),
        ),
    ]


def test_split_beats_longest_first_and_proves_it(project, timings):
    result = project.json("split", "--shards", 2, *timings)
    assert (
        [shard["test_s"] for shard in result["shards"]] == [600, 600]
        and result["optimal"]
        and result["lower_bound_s"] == 600
    )
    assert len(project.json("split", "--budget", "1h", *timings)["shards"]) == 1
    project.run("split", "--budget", "1m", *timings, status=1)


def test_names_on_stdin_rule_whatever_their_order(project, timings):
    names = ["./spec/a.rb", "b.rb", "spec/new one.rb", "spec/c.rb"]

    def shard(index, listed):
        return project.run(
            "split", "--shards", 2, "--index", index, *timings, stdin="\r\n".join(listed)
        ).stdout.splitlines()

    assert sorted(shard(0, names) + shard(1, names[::-1])) == sorted(names)


def test_a_new_name_is_not_charged_an_hour_and_no_time_is_no_crash(project):
    timings = project.write("d.json", '{"long.py::t": 3600, "zero.py::t": 0}')
    result = project.json("split", "--shards", 2, "--timings", timings, stdin="long.py\nnew.py\nzero.py")
    assert sorted(shard["test_s"] for shard in result["shards"]) == [300, 3600]


def test_a_wrong_index_or_count_is_refused(project, timings, monkeypatch):
    assert "no shard 2" in project.error("split", "--shards", 2, "--index", 2, *timings)
    monkeypatch.setenv("BUILDKITE_PARALLEL_JOB_COUNT", "3")
    assert "is 3" in project.error("split", "--shards", 2, "--index", 0, *timings)


def table(project, seconds_by_name, step=""):
    """A name's list has its time in each build, or None where the build did not run it."""
    rows = ["step,build,unit,seconds"]
    for name, samples in seconds_by_name.items():
        for build, seconds in enumerate(samples, start=1):
            if seconds is not None:
                rows.append(f"{step},{build},{name},{seconds}")
    return ["--timings", project.write(f"{step or 'any'}.csv", "\n".join(rows) + "\n")]


def seconds_by_shard(project, *options, names):
    result = project.json("split", *options, stdin="\n".join(names))
    return {tuple(shard["units"]): shard["test_s"] for shard in result["shards"]}


SLOWED = {"a.py::t": [100] * 8 + [200] * 2}
WITH_GAPS = {
    "a.py::late": [None, None, 30, 31, 60, 62],
    "a.py::early": [10, 12, 11, None, None, None],
    "b.py::t": [50, None, 90, None, 95, None],
}
ONE_REPORT = {"a.py::t": [12.3456789], "b.py::t": [700]}


@pytest.mark.parametrize("history", [SLOWED, WITH_GAPS, ONE_REPORT])
def test_a_count_and_a_budget_rest_on_the_same_times(project, history):
    options = ["--shards", 3, *table(project, history)]
    names = ["a.py", "b.py", "new.py"]
    by_count = seconds_by_shard(project, *options, names=names)
    assert by_count == pytest.approx(seconds_by_shard(project, *options, "--budget", "9h", names=names), abs=1e-5)


def test_a_count_follows_a_change_in_the_last_builds_as_balance_does(project):
    timings = table(project, SLOWED)
    (seconds,) = seconds_by_shard(project, "--shards", 1, *timings, names=["a.py"]).values()
    assert 180 < seconds <= 200
    project.pipeline("pytest a.py")
    assert project.plan("--shards", 1, *timings)["shards"][0]["test_s"] == pytest.approx(seconds)


def test_the_order_of_names_changes_no_shard_with_a_history_of_many_builds(project):
    rng = random.Random(1)
    history = {f"t{index}.py": [rng.choice([10, 20, None]) for _ in range(4)] for index in range(60)}
    options = ["--shards", 4, *table(project, history)]
    listed = seconds_by_shard(project, *options, names=list(history))
    shuffled = seconds_by_shard(project, *options, names=rng.sample(list(history), len(history)))
    assert [set(names) for names in listed] == [set(names) for names in shuffled]


@pytest.mark.parametrize("names", ["", "a.py"])
@pytest.mark.parametrize("goal", [["--shards", 2], ["--budget", "1h"]])
def test_a_mistyped_step_is_named(project, goal, names):
    options = ["--step", "unti", *table(project, SLOWED, step="unit")]
    error = project.error("split", *goal, *options, stdin=names)
    assert "no step 'unti'" in error and "Did you mean 'unit'?" in error
    assert error == project.error("history", *options)


def test_records_that_name_no_step_serve_any_step_whose_names_they_time(project):
    options = ["--shards", 1, "--step", "other", *table(project, SLOWED, step="unit"), *table(project, {"b.py": [7]})]
    assert seconds_by_shard(project, *options, names=["b.py"]) == {("b.py",): 7}
    assert "no step 'other'" in project.error("split", *options, stdin="a.py")


def test_a_step_can_be_split_before_there_is_any_history(project):
    shards = seconds_by_shard(project, "--shards", 2, "--step", "unit", names=["a.py", "b.py"])
    assert shards == {("a.py",): None, ("b.py",): None}
