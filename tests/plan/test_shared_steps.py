"""`--share` from the command line, with made-up times."""

import json

import pytest

from tests.harness import SETTINGS

MINUTES = {f"pytest t/test_{number}.py": 1.3 + number / 50 for number in range(20)}
BUDGET = ("--timings", "timings.csv", "--budget", "20m")


@pytest.fixture
def step(project):
    """Two shards meet the budget only if they make up for each other's slow set-ups."""
    project.pipeline(*MINUTES, timeout_in_minutes=45)
    timings = project.timings(MINUTES, builds=20)
    timings.write_text(timings.read_text().replace("tests,7,setup,,31", "tests,7,setup,,330"))
    timings.write_text(timings.read_text().replace("tests,13,setup,,31", "tests,13,setup,,330"))
    return project


def in_files(project, **tests):
    for name, count in tests.items():
        project.write(f"t/test_{name}.py", "".join(f"def test_{number}(): pass\n" for number in range(count)))


def frozen_commands(project):
    (plan,) = project.root.glob(".buildkite/**/tests*.json")
    return json.loads(plan.read_text())["commands"]


def test_the_json_gives_the_order_and_what_guards_would_need(step):
    guarded = step.plan(*BUDGET)
    shared = step.plan(*BUDGET, "--share")
    assert not {"order", "guards", "without_store"} & guarded.keys()
    assert sorted(shared["order"]) == sorted(unit for shard in shared["shards"] for unit in shard["units"])
    assert (len(shared["shards"]), len(guarded["shards"]), shared["guards"]["shards"]) == (2, 3, 3)
    assert shared["guards"]["chance"] == guarded["chance"]
    assert shared["without_store"]["chance"] == guarded["sweep"][1]["chance"] < 0.9 < shared["chance"]


def test_each_view_says_what_sharing_gains_and_needs(step):
    step.run("report", *BUDGET, "--share", "--format", "html", "--output", "page.html")
    terminal = step.run("balance", *BUDGET, "--share").stdout
    markdown = step.run("balance", *BUDGET, "--share", "--format", "markdown").stdout
    for view in (terminal, markdown, step.read("page.html")):
        assert "would take 3 shards, 1 more" in view
        assert "the stated chance needs" in view
        assert "SHARDPLAN_SHARE" in view


@pytest.mark.parametrize(
    ("settings", "flags", "is_shared"),
    [
        ("share: true", (), True),
        ("share: true", ("--no-share",), False),
        ("steps: {tests: {share: false}}", ("--share",), False),
        ("steps: {tests: {share: false}}", ("--share", "--step", "tests"), True),
    ],
)
def test_a_steps_own_setting_outranks_the_flag_unless_it_is_named(step, settings, flags, is_shared):
    step.write(SETTINGS, settings)
    assert ("order" in step.plan(*BUDGET, *flags)) == is_shared


def test_named_jobs_cannot_share(step):
    step.write(SETTINGS, "style: jobs")
    plan = step.plan(*BUDGET, "--share")
    assert plan["status"] == "refused"
    assert "--style guards or --no-share" in plan["reason"]


def test_collect_own_gets_a_note(step):
    step.write(SETTINGS, "collect: own")
    assert any("`collect: own` has no effect" in note for note in step.plan(*BUDGET, "--share")["notes"])


def test_a_written_step_goes_on_sharing_and_stays_as_it_is(step):
    first = step.plan(*BUDGET, "--share", "--write")
    written = step.read()
    assert step.plan(*BUDGET) == first
    timings = step.root / "timings.csv"
    rows = [row.split(",") for row in timings.read_text().splitlines()]
    for row in rows:
        if "test_3.py" in row[3]:
            row[4] = str(float(row[4]) + 4)
    timings.write_text("".join(",".join(row) + "\n" for row in rows))
    assert step.plan(*BUDGET, "--fresh")["order"] != first["order"]
    assert step.plan(*BUDGET, "--write")["order"] == first["order"]
    assert step.read() == written


def test_check_holds_a_shared_step_to_its_shared_figures(step):
    step.plan(*BUDGET, "--share", "--write")
    step.run("check", *BUDGET)
    assert "over-budget" in step.run("check", "--timings", "timings.csv", "--budget", "17m", status=1).output


@pytest.mark.parametrize(("present", "expected"), [(None, 50), (20, 50), (45, 45), (120, 50)])
def test_the_timeout_lets_one_job_run_the_whole_step(step, present, expected):
    # The tests take 29.8 minutes, and a slow set-up 5.5.
    step.pipeline(*MINUTES, **({"timeout_in_minutes": present} if present else {}))
    assert step.plan(*BUDGET, "--share")["timeout_minutes"] == expected


def test_with_no_times_a_timeout_that_was_for_one_shard_grows_to_the_whole_step(project):
    project.pipeline("pytest a.py", "pytest b.py", "pytest c.py", timeout_in_minutes=10)
    assert project.plan("--shards", 3, "--share")["timeout_minutes"] == 10
    project.plan("--shards", 3, "--write")
    assert project.plan("--shards", 3, "--share", "--write")["timeout_minutes"] == 30
    assert project.plan("--shards", 2)["timeout_minutes"] == 30


def test_with_no_history_files_go_by_their_numbers_of_tests(project):
    in_files(project, a=2, b=9, c=4, d=6, e=1, f=3, g=5)
    project.write("other/test_x.py", "def test_one(): pass\n")
    project.pipeline("pytest t", "pytest other/test_x.py")
    plan = project.plan("--shards", 2, "--share", "--write")
    assert [unit for unit in plan["order"] if unit.startswith("t/")] == [f"t/test_{name}.py" for name in "bdgcfae"]
    assert (plan["chance"], plan["guards"]) == (None, None)
    written = frozen_commands(project)
    project.plan("--shards", 2, "--write")
    assert frozen_commands(project) == written


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("pytest t --cov=t --cov-fail-under=90", ""),
        ("bash run.sh", "inside: ['bash run.sh']"),
    ],
)
def test_combined_coverage_and_scripts_stay_with_their_owners(project, command, settings):
    in_files(project, a=5, b=5)
    project.write("run.sh", "pytest t\n")
    project.write("other/test_x.py", "".join(f"def test_{number}(): pass\n" for number in range(5)))
    project.write(SETTINGS, settings or "share: true")
    project.pipeline(command, "pytest other/test_x.py")
    project.plan("--shards", 3, "--share", "--write")
    assert [entry["takers"] for entry in frozen_commands(project)] == [[0, 1], [0, 1, 2]]


def test_a_background_test_stays_with_its_owner(project):
    project.pipeline("pytest a.py &", "pytest b.py", "pytest c.py", "wait")
    project.plan("--shards", 2, "--share", "--write")
    assert [len(entry["takers"]) for entry in frozen_commands(project)] == [1, 2, 2]


def test_a_backtest_plays_the_claims_out(step):
    step.write("timings.csv", step.read("timings.csv") + "tests,20,setup,,330,\n")
    options = (*BUDGET, "--shards", 2, "--builds", 1)
    # One of the last build's two set-ups was slow. Guards miss if either shard draws it, and sharing if both do.
    assert step.json("backtest", *options)["actual_overrun"] == 0.75
    assert step.json("backtest", *options, "--share")["actual_overrun"] == pytest.approx(0.25, abs=0.03)


def test_a_mirror_with_its_steps_commands_takes_the_same_claims_on_its_own_times(step):
    step.pipeline(*MINUTES, mirror={"amd": {"device": "mi300"}})
    step.timings({command: minutes / 2 for command, minutes in MINUTES.items()}, step="amd-tests", name="amd.csv")
    head, mirror = step.json("balance", *BUDGET, "--timings", "amd.csv", "--share")["steps"]
    assert mirror["order"] == head["order"]
    # Each of its two shards takes half of 14.9 minutes, ten claims and a set-up.
    assert mirror["tail_wall_s"] == pytest.approx(447 + 20 + 32, abs=15)


def test_a_mirror_with_fewer_tests_than_shards_lets_any_shard_take_them(project):
    project.pipeline("pytest a.py", "pytest b.py", "pytest c.py", mirror={"amd": {"commands": ["pytest x.py"]}})
    project.run("balance", "--shards", 3, "--share", "--write")
    (plan,) = project.root.glob(".buildkite/**/amd-tests*.json")
    assert [entry["takers"] for entry in json.loads(plan.read_text())["commands"]] == [[0, 1, 2]]
    written = project.read()
    project.run("balance", "--shards", 3, "--write")
    assert project.read() == written


def test_a_fleet_counts_the_usual_wait_into_shared_figures(step):
    options = ("--timings", "timings.csv", "--budget", "21m", "--share")
    alone = step.plan(*options)
    waits = step.write("waits.csv", "step,build,shard,kind,unit,seconds\ntests,1,0,wait,,20\n")
    fleet = step.write("fleet.yml", "queues:\n- {name: gpu, agents: 9, gpus_per_agent: 1}\n")
    waited = step.plan(*options, "--timings", waits, "--fleet", fleet)
    assert waited["order"] == alone["order"]
    assert waited["tail_wall_s"] == pytest.approx(alone["tail_wall_s"] + 20)
    assert waited["guards"]["tail_wall_s"] == pytest.approx(alone["without_store"]["tail_wall_s"] + 20)
