"""What a plan says to someone with no times, or with pytest hidden in a script."""

import json
import re

import pytest

from tests.harness import PIPELINE, SETTINGS, script_of
from tests.logs import run_stamped

FILES = {f"t/test_{name}.py": 10 for name in "abcd"}


@pytest.fixture
def script(project, suite):
    for name in "abcd":
        suite.add(name, "one")

    def write(command, text):
        project.pipeline(command)
        project.write("ci.sh", text)

    return write


def advice_of(plan):
    return "".join(note for note in plan["notes"] if "`inside` would" in note)


@pytest.mark.parametrize(
    ("command", "text", "status"),
    [
        ("sh ci.sh", "pytest t", "over_budget"),
        ("sh ci.sh", '"$VENV_PYTHON" -m pytest t', "over_budget"),
        ("sh ci.sh", "warm-up\npytest t", "refused"),
        ("docker run --rm ci pytest t", "", "refused"),
        ("docker compose run app sh -c 'pytest t'", "", "refused"),
        ("sh ci.sh", "docker run ci python -m pytest t", "refused"),
    ],
)
def test_the_gain_that_is_stated_is_the_one_that_the_line_brings(project, script, command, text, status):
    script(command, text)
    options = ["--budget", "15m", "--timings", project.timings({command: 40, **FILES})]
    plan = project.plan(*options, status=None)
    advice = advice_of(plan)
    assert plan["status"] == status and re.search(r"4 shards and a wall of 10\.\dm .*against 4\d\.\dm on 1", advice)
    assert "`inside` would" in project.run("balance", *options, status=None).output

    line = re.search(r"add `(.*)`$", advice)[1]
    project.write(SETTINGS, f"steps:\n  tests:\n    {line}\n")
    followed = project.plan(*options)
    assert followed["status"] == "ok" and len(followed["shards"]) == 4 and not advice_of(followed)
    assert f"{followed['tail_wall_s'] / 60:.1f}m" in advice


def test_a_time_for_the_whole_command_gives_an_estimate_and_a_short_one_no_advice(project, script):
    script("sh ci.sh", "pytest t")
    timings = project.timings({"sh ci.sh": 40})
    advice = advice_of(project.plan("--budget", "30m", "--timings", timings, status=1))
    assert re.search(r"about \d shards .* without times per file", advice)
    assert not advice_of(project.plan("--budget", "1h", "--timings", timings))


def test_a_script_with_no_pytest_gets_no_advice(project, script):
    script("sh ci.sh", "go test ./...")
    assert not advice_of(project.plan("--budget", "20m", "--timings", project.timings({"sh ci.sh": 40}), status=1))


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("form", [[], ["--format", "markdown"], ["--json"]])
def test_how_to_get_times_is_said_once(project, count, form):
    project.write(PIPELINE, json.dumps({"steps": [{"command": "pytest t"}] * count}))
    output = project.run("balance", "--budget", "20m", *form).stdout
    assert [output.count(way) for way in ("shardplan fetch", "JUnit", "--shards 4")] == [1, 1, 1]


@pytest.mark.parametrize("command", ["pytest t", "sh ci.sh"])
def test_one_sharded_build_gives_the_times_for_a_budget(project, script, command):
    script(command, "cd t\npytest .")
    project.write(SETTINGS, "inside: [sh ci.sh]")
    assert project.plan("--budget", "20m")["status"] == "no_history"
    project.run("balance", "--shards", 2, "--write")
    for index in "01":
        variables = {"BUILDKITE_PARALLEL_JOB": index, "BUILDKITE_PARALLEL_JOB_COUNT": 2, "BUILDKITE_BUILD_NUMBER": 1}
        status, log = run_stamped(script_of(project.step()), project.root, RAN=project.root / "ran.log", **variables)
        assert status == 0
        project.write(f"{index}.log", log)

    for store, sources in {"manifests": ["shardplan-manifests"], "logs": ["0.log", "1.log"]}.items():
        project.run("import", *sources, "--timings", store)
        plan = project.plan("--budget", "20m", "--timings", store)
        assert plan["status"] == "ok" and plan["chance"] > 0.9 and len(plan["shards"]) == 1
        plan = project.plan("--shards", 4, "--timings", store)
        assert sorted(unit for shard in plan["shards"] for unit in shard["units"]) == list(FILES)
        assert all(shard["test_s"] for shard in plan["shards"]) and not any(
            "per file" in note for note in plan["notes"]
        )
