"""`shards_itself`: the count and the timeout of a step that picks its own tests."""

import json
from itertools import product

import pytest
import yaml

from shardplan.cli.plugin import agent
from shardplan.cli.plugin.audit_step import EXPECTED_VARIABLE
from shardplan.files import MIB, unpacked
from tests.harness import PIPELINE, SETTINGS

INDEX = "$$BUILDKITE_PARALLEL_JOB"
COUNT = "$$BUILDKITE_PARALLEL_JOB_COUNT"
PYTEST_SHARD = f"pytest t --shard-id={INDEX} --num-shards={COUNT}"
EXEC = "shardplan exec --files 't/*.js' -- jest {}"
DOCKER = [{"docker#v5": {"image": "ci", "propagate-environment": True}}]


@pytest.fixture
def step(project):
    """Writes the step, and a history in which its jobs took these minutes, of which one is set-up."""

    def write(command, *walls, setup=True, key="tests", **fields):
        project.pipeline(command, **{"parallelism": len(walls[-1]), **fields})
        project.write(SETTINGS, "steps: {tests: {shards_itself: true}}")
        rows = ["step,build,shard,kind,unit,seconds"]
        for build, minutes in enumerate([each for each in walls for _ in range(8)]):
            for shard, wall in enumerate(minutes):
                rows.append(f"{key},{build},{shard},wall,,{wall * 60 * (0.99 + build % 3 / 100):.1f}")
                if setup:
                    rows.append(f"{key},{build},{shard},setup,,60")
        project.write("walls.csv", "\n".join(rows))

    return write


def plan(project, *options, **expected):
    return project.plan("--timings", "walls.csv", *options, **expected)


@pytest.mark.parametrize("command", ["bktec run", "bundle exec rake knapsack:rspec", PYTEST_SHARD, EXEC, "make test"])
def test_only_the_count_and_the_timeout_are_written(project, step, command):
    step(command, [6] * 8, timeout_in_minutes=90)
    before = project.step()
    planned = plan(project, "--budget", "20m", "--write")
    assert project.step() == before | {"parallelism": 3, "timeout_in_minutes": 25}
    assert planned["chance"] >= 0.9 and "never ran as 3 jobs" in planned["notes"][0]
    project.run("check")


def test_the_slowest_shard_counts_and_not_the_mean(project, step):
    step("bktec run", [16, 16, 16, 16])
    even = plan(project, "--budget", "20m")
    step("bktec run", [22, 16, 14, 12])
    uneven = plan(project, "--budget", "20m")
    assert len(even["shards"]) == 4 and not even["notes"] and len(uneven["shards"]) > 5
    forced = plan(project, "--budget", "20m", "--shards", 4, status=1)
    assert [round(shard["test_s"] / 60) for shard in forced["shards"]] == [21, 15, 13, 11] and forced["chance"] < 0.05


def test_two_counts_show_the_time_that_no_count_shortens(project, step):
    step("bktec run", [30] * 2, [25] * 4, setup=False)
    planned = plan(project, "--budget", "20m", "--write", status=1)
    assert planned["status"] == "over_budget" and planned["tail_wall_s"] > 20 * 60
    assert project.step()["parallelism"] == 4


def test_walls_alone_give_no_chance_above_the_counts_that_ran(project, step):
    step("bktec run", [21] * 4)
    project.write("fleet.yml", "queues: [{name: default, agents: 16, gpus_per_agent: 1}]")
    for options in ([], ["--fleet", "fleet.yml"], ["--shards", 8]):
        planned = plan(project, "--budget", "18m", *options, status=None)
        assert len(planned["shards"]) > 4 and planned["chance"] is None and "may outlast a shard" in planned["notes"][1]
    assert (
        "shards may meet 18m: chance not known"
        in project.run("balance", "--timings", "walls.csv", "--budget", "18m").stdout
    )
    assert "its chance is not known" in project.run("insights", "--timings", "walls.csv", "--target", "18m").stdout
    step("bktec run", [12] * 8, [21] * 4)
    assert plan(project, "--budget", "18m")["chance"] >= 0.9


def test_times_per_test_give_a_chance_and_their_longest_file_is_a_floor(project, step):
    def record(name_of, shards=range(4)):
        """Each shard has ten tests of two minutes."""
        step("bktec run", [21] * 4)
        places = product(range(8), shards, range(10))
        rows = [f"\ntests,{build},{shard},test,{name_of(shard, at)},120" for build, shard, at in places]
        project.write("walls.csv", project.read("walls.csv") + "".join(rows))

    record(lambda shard, at: f"t/test_{shard}_{at}.py::test")
    assert plan(project, "--budget", "18m")["chance"] >= 0.9
    record(lambda shard, at: f"t/test_{shard}_{at}.py::test", shards=[0])
    assert plan(project, "--budget", "18m")["chance"] is None
    record(lambda shard, at: f"t/test_{shard}.py::test_{at}")
    assert plan(project, "--budget", "18m", status=1)["tail_wall_s"] >= 20 * 60


def test_a_higher_count_keeps_room_in_the_timeout_until_it_has_run(project, step):
    step("bktec run", [60, 60])
    assert plan(project, "--shards", 12)["timeout_minutes"] >= 60


def test_builds_with_a_failed_or_missing_shard_do_not_count(project, step):
    step("bktec run", [1, 1])
    project.write("walls.csv", "step,build,shard,kind,unit,minutes,state\ntests,1,0,wall,,9,\ntests,1,1,wall,,1,failed")
    assert "no build has one for every shard" in plan(project, "--budget", "20m")["reason"]
    plan(project, "--shards", 5, "--write")
    assert project.step()["parallelism"] == 5


@pytest.mark.parametrize(
    ("command", "fields", "script", "said"),
    [
        (f"pytest --shard-id={INDEX} --num-shards 4", {}, "", "`--num-shards 4`"),
        (f"jest --shard=$$(({INDEX} + 1))/4", {}, "", "the count is also in its command"),
        ("bktec run", {"env": {"CI_NODE_TOTAL": 4}}, "", "`CI_NODE_TOTAL=4`"),
        (f"./split {INDEX} $$N", {"env": {"N": 4}}, "", "the count is also in its command"),
        ("bktec run", {"label": "Tests 1/4"}, "", "its label"),
        ("bktec run", {"label": "Tests %N of 4"}, "", "its label"),
        ("sh ci.sh", {}, "pytest --splits 4 \\\n --group $BUILDKITE_PARALLEL_JOB", "also in ci.sh"),
        ("sh ci.sh", {}, "pytest part$BUILDKITE_PARALLEL_JOB", "never the count"),
        ("sh ci.sh", {}, 'N="${BUILDKITE_PARALLEL_JOB_COUNT:-1}"\n[ "$FILES" -ne "$N" ] && exit 1', "of its own"),
        (f'if [ "{INDEX}" = 0 ]; then pytest a; fi', {}, "", "written for one count"),
        ("bktec run", {"plugins": [{"docker#v5": {"environment": {"A": "1"}}}]}, "", "drops the shard variables"),
    ],
)
def test_a_count_that_is_also_written_elsewhere_is_refused(project, step, command, fields, script, said):
    step(command, [30] * 4, **fields)
    project.write("ci.sh", script)
    planned = plan(project, "--shards", 6, "--write")
    assert planned["status"] == "refused" and said in planned["reason"] and project.step()["parallelism"] == 4


def test_a_hooks_count_is_refused_and_numbers_that_are_no_count_are_not(project, step):
    step("pytest -n 4", [30] * 4, label="Python 3.9/3.4 %N/%t", env={"OMP_NUM_THREADS": 4})
    assert "nothing here is seen to read the index" in plan(project, "--shards", 6)["notes"][-1]
    hook = 'export PYTEST_ADDOPTS="--shard-id=$BUILDKITE_PARALLEL_JOB --num-shards={}"'
    project.write(".buildkite/hooks/pre-command", "# Once --num-shards=4.\n" + hook.format(COUNT[1:]))
    assert plan(project, "--shards", 6)["status"] == "ok"
    project.write(".buildkite/hooks/pre-command", hook.format(4))
    assert "hooks/pre-command" in plan(project, "--shards", 6)["reason"]


@pytest.mark.parametrize(
    ("command", "fields", "chosen", "can_be_forced"),
    [
        (PYTEST_SHARD, {}, 2, False),
        (EXEC, {"plugins": DOCKER}, 2, False),
        (f"docker run -e BUILDKITE_PARALLEL_JOB -e BUILDKITE_PARALLEL_JOB_COUNT ci {EXEC}", {}, 2, False),
        ("bktec run", {}, 2, True),
        (EXEC, {}, 1, True),
        (
            "pytest --shard-id=$${BUILDKITE_PARALLEL_JOB:-0} --num-shards=$${BUILDKITE_PARALLEL_JOB_COUNT:-1}",
            {},
            1,
            True,
        ),
    ],
)
def test_one_job_is_chosen_only_where_it_is_seen_to_work(project, step, command, fields, chosen, can_be_forced):
    step(command, [2] * 4, **fields)
    assert len(plan(project, "--budget", "1h")["shards"]) == chosen
    plan(project, "--shards", 1, "--write")
    assert project.step().get("parallelism") == (None if can_be_forced else 4)


def test_a_mirror_takes_the_count_and_keeps_its_commands(project, step):
    step(PYTEST_SHARD, [6] * 8, mirror={"amd": {"device": "mi300_1"}})
    head, mirror = project.json("balance", "--timings", "walls.csv", "--budget", "20m", "--write")["steps"]
    assert len(head["shards"]) == len(mirror["shards"]) == project.step()["parallelism"] == 3
    assert project.step()["commands"] == [PYTEST_SHARD]


def test_every_view_shows_such_a_plan(project, step):
    step("bktec run", [22, 16, 14, 12])
    project.write("fleet.yml", "queues: [{name: default, agents: 8, gpus_per_agent: 1}]")
    options = ["--timings", "walls.csv", "--budget", "20m"]
    assert "the job walls of 8 builds, at `parallelism` 4" in project.run("balance", *options).output
    assert "picks its own tests" in project.run("balance", *options, "--format", "markdown").output
    assert plan(project, "--budget", "20m", "--fleet", "fleet.yml")["status"] == "ok"
    assert "over-budget" in project.run("check", *options, status=1).output
    project.run("report", *options, "--output", "report.html")
    assert "part 1 of" in project.read("report.html")


def test_the_plugin_gives_a_step_that_uses_exec_an_audit(project, step, monkeypatch):
    step("sh ci.sh", [30] * 2)
    project.write("ci.sh", EXEC)
    calls = {}
    monkeypatch.setattr(agent, "_call", lambda *arguments, stdin="": calls.update({arguments[0]: stdin}) or "")
    monkeypatch.setenv("BUILDKITE_PLUGIN_CONFIGURATION", json.dumps({"pipeline": PIPELINE, "shards": 3}))
    project.run("plugin")
    tests, audit = yaml.safe_load(calls["pipeline"])["steps"]
    assert (tests["parallelism"], tests["commands"]) == (3, ["sh ci.sh"])
    assert tests["artifact_paths"] == ["**/shardplan-manifests/*.json"] and audit["depends_on"] == ["tests"]
    expected = json.loads(unpacked(audit["env"][EXPECTED_VARIABLE], MIB))["steps"]["tests"]
    assert (expected["shards"], expected["manifests"]) == (3, True)
