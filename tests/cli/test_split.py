import json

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
