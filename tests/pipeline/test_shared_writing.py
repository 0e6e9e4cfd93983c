"""What `balance --share` writes, and what is read back from it."""

from pathlib import Path

import pytest
import yaml

from shardplan.config import Settings
from shardplan.pipeline import read_pipelines
from tests.harness import PIPELINE, SETTINGS
from tests.pipeline.shared_steps import MINUTES, PLAN, edit, frozen, keep_whole, line_with, outline, share, share_text

A_LIST = """\
    steps:
      - key: tests
        commands:
          # About a.
          - pytest a  # Beside a.
          - 'pytest b'

        # About c,
          # on two lines.
          - >-
            pytest c
          - export STATE=set
          - "pytest d"
          - pytest e
    """
A_SCRIPT = """\
    steps:
      - key: tests
        command: |
          set -u
          # About a.
          pytest a  # Beside a.
          pytest b

          # About c,
            # on two lines.
          pytest c
          export STATE=set
          pytest d
          pytest e
    """
LAYOUTS = {
    "list": A_LIST,
    "script": A_SCRIPT,
    "crlf list": A_LIST.replace("\n", "\r\n"),
    "crlf script": A_SCRIPT.replace("\n", "\r\n"),
    "no last line break": A_LIST.rstrip(),
    "folded": A_LIST.replace("pytest c", "pytest\n            c"),
    "flow": 'steps:\n  - key: tests\n    commands: ["pytest a", "pytest b", "pytest c"]\n',
    "quoted script": 'steps:\n  - key: tests\n    command: "pytest a\\npytest b\\npytest c"\n',
    "block and deep comment": "steps:\n- key: tests\n  commands:\n  - pytest a\n       # Deep.\n  - pytest b\n  - |-\n    pytest c\n",
    "container": """\
        steps:
          - key: tests
            plugins:
              - docker#v5:
                  propagate-environment: true
                  command:
                    - sh
                    - -ec
                    - |
                      pytest a
                      pytest b
                      pytest c
        """,
}


def read_step(at=0, name=PIPELINE):
    return read_pipelines([Path(name)], Settings()).steps[at]


def texts(commands):
    return [command.text for command in commands]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_way_back_is_exact(project, layout):
    original = share_text(project, LAYOUTS[layout])
    shared = project.read()
    step = read_step()
    assert texts(step.tests_as_written)[:3] == ["pytest c", "pytest b", "pytest a"]
    assert texts(step.tests) == sorted(texts(step.tests)) and step.leaves_manifests
    project.run("check")
    project.run("balance", "--shards", 2, "--timings", "timings.csv", "--write")
    assert project.read() == shared

    share(project, "--no-share")
    guards = project.read()
    assert "shardplan_skips" not in guards and not (project.root / PLAN).exists()
    share(project)
    assert project.read() == shared
    share(project, "--no-share")
    assert project.read() == guards
    share(project)
    project.run("balance", "--shards", 1, "--write")
    assert without_timeout(project.read()) == original


def without_timeout(text):
    return "".join(line for line in text.splitlines(keepends=True) if "timeout_in_minutes" not in line)


@pytest.mark.parametrize("layout", ["list", "script"])
def test_comments_go_with_their_tests_and_no_test_crosses_set_up(project, layout):
    share_text(project, LAYOUTS[layout])
    marks = ["About c", "two lines", "pytest c", "pytest b", "About a", "pytest a", "export", "pytest e", "pytest d"]
    places = [project.read().index(mark) for mark in marks]
    assert places == sorted(places) and "Beside a" in line_with(project, "pytest a")


def test_a_repeated_command_keeps_its_number(project):
    commands = ["pytest a", "pytest c", "pytest a", "export STATE=set", "pytest a"]
    project.pipeline(*commands)
    share(project)
    step = read_step()
    assert [(test.text, test.nth) for test in step.tests] == [("pytest a", 1), ("pytest c", 1), *[("pytest a", n) for n in (2, 3)]]  # fmt: skip
    assert all(test.id == test.guard.marker for test in step.tests)
    project.run("check")
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"] == commands


@pytest.mark.parametrize(
    ("old", "new", "commands"),
    [
        ("pytest b;", "pytest b && pytest f;", "a|b && pytest f|c"),
        ("pytest b;", "pytest b; pytest f;", "a|b; pytest f|c"),
        ('; shardplan_ran "$$?"', "", "a|b|c"),
        ("if ! ", "if ", "a|b|c"),
        ("LINE", "", "a|c"),
        ("LINE", "  - pytest f\nLINE", "a|f|b|c"),
        ("LINE", "LINELINE", "a|b|b|c"),
    ],
)
def test_balance_takes_up_an_edit_by_hand(project, old, new, commands):
    project.pipeline("pytest a", "pytest b", "pytest c")
    keep_whole(project)
    share(project)
    line = line_with(project, "pytest b")
    edit(project, old.replace("LINE", line), new.replace("LINE", line))
    project.run("check", status=1)
    share(project)
    project.run("check")
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"] == [f"pytest {rest}" for rest in commands.split("|")]


def test_a_new_test_changes_no_other_rank(project):
    project.pipeline("pytest a", "pytest c", "pytest d")
    share(project)
    edit(project, line_with(project, "pytest c"), "  - pytest b\n" + line_with(project, "pytest c"))
    share(project)
    assert [str(test.guard.rank) for test in read_step().tests] == ["1", "1.1", "2", "3"]


def test_named_jobs_and_guards_by_hand_become_a_shared_step(project):
    by_hand = 'case "$$BUILDKITE_PARALLEL_JOB" in 0) pytest a; pytest b;; 1) pytest c;; esac'
    project.pipeline(by_hand, parallelism=2)
    share(project)
    shared = project.step()
    assert outline(shared["commands"]) == ["pytest c", "pytest b", "pytest a"]
    share(project, "--no-share", "--style", "jobs")
    assert texts(read_step().tests) == ["pytest a", "pytest b", "pytest c"] and read_step().jobs
    share(project, "--style", "guards")
    assert project.step() == shared


def test_commands_from_an_anchor_are_overridden_and_a_reused_step_is_left_alone(project):
    text = "common: &commands [pytest a, pytest b]\nsteps:\n  - key: tests\n    commands: *commands\n"
    share_text(project, text)
    assert outline(project.step()["commands"]) == ["pytest b", "pytest a"] and project.read().startswith(text[:39])

    edit(project, "    commands:", "    commands: &own")
    project.write(PIPELINE, (project.read() + "  - key: other\n    commands: *own\n").encode())
    reused = project.read()
    plan = project.plan("--step", "tests", "--shards", 1, "--write", status=1)
    assert "reuses it through an anchor" in plan["reason"] and project.read() == reused


def test_a_follow_up_keeps_the_authors_order_and_gets_no_store(project):
    project.pipeline("pytest a", "pytest b", "echo publish", env={"SHARDPLAN_SHARE": "/mnt/claims"})
    keep_whole(project, after=["echo publish"])
    original = project.step()["commands"]
    share(project)
    assert outline(project.step()["commands"]) == ["pytest b", "pytest a"]
    assert project.step(1)["commands"][-1] == "echo publish" and "env" not in project.step(1)
    project.run("check")
    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"] == original


def test_a_mirror_shares_by_its_own_plan(project):
    area = ".buildkite/test_areas/area.yaml"
    own = {"amd": {"device": "mi325_1", "commands": ["pytest a", "pytest d"]}}
    steps = [
        {"label": "T", "key": "tests", "commands": ["pytest a", "pytest b", "pytest c"], "mirror": own},
        {"label": "U", "key": "u", "commands": ["pytest a", "pytest b"], "mirror": {"amd": {"device": "mi325_1"}}},
    ]
    project.write(area, yaml.safe_dump({"group": "G", "steps": steps}, sort_keys=False))
    share(project)
    assert [read_step(at, area).shares_today for at in range(4)] == [True] * 4
    assert list(frozen(project, ".buildkite/shardplans/amd-tests.json")) == ["pytest a", "pytest d"]
    assert "'" not in str(project.step(name=area)["commands"][2:]).strip("[']").replace("', '", "")
    project.run("check")
    project.run("balance", "--shards", 1, "--write")
    for at, step in enumerate(steps):
        assert project.step(at, area)["commands"] == step["commands"]
    assert project.step(name=area)["mirror"]["amd"]["commands"] == own["amd"]["commands"]


@pytest.mark.parametrize("option", [["--write", "--inline"], ["--output", "out.yml"]])
def test_an_inline_plan_adds_no_file(project, option):
    project.pipeline("pytest a", "pytest b")
    project.run("balance", "--share", "--shards", 2, *option)
    name = "out.yml" if "--output" in option else PIPELINE
    assert not (project.root / ".buildkite/shardplans").exists()
    assert [test.split.planned.takers for test in read_step(name=name).tests] == [[0, 1], [0, 1]]
    project.run("check", name)


def test_the_plan_says_what_is_one_claim(project):
    project.pipeline("pytest a", "pytest b", "pytest c", "export STATE=set", "pytest d", "pytest e", "pytest f")
    keep_whole(project, together=[["pytest a", "pytest b"], ["pytest c", "pytest d"]])
    share(project, shards=3)
    plan = frozen(project)
    assert plan["pytest a"]["claim"] == plan["pytest b"]["claim"] == plan["pytest a"]["id"]
    assert plan["pytest c"]["takers"] == plan["pytest d"]["takers"] == plan["pytest d"]["shards"]
    assert [command.get("stretch", 0) for command in plan.values()] == [0, 0, 0, 1, 1, 1]


def test_the_plan_of_a_cut_command_orders_its_files(suite):
    project = suite.project
    files = [f"t/test_{name}.py" for name in "abcd"]
    for name in "abcd":
        suite.add(name, "one")
    project.write(SETTINGS, yaml.safe_dump({"collect": "own", "steps": {"tests": {"together": [files[:2]]}}}))
    seconds = {f"{file}::test_one": each for file, each in zip(files, (10, 20, 50, 60), strict=True)}
    suite.plan(seconds, "--share", "--shards", 2)
    planned = frozen(project)["pytest t"]
    assert planned["order"] == [files[3], files[2], *files[:2]] and planned["together"] == [files[:2]]
    assert "collect" not in planned and sorted(planned["units"]) == files
    assert f"then ( shardplan_split {planned['id']} 0,1 || exit; pytest t ); shardplan_ran" in project.read()
    project.run("check")


def test_the_users_retry_rules_stay(project):
    retry = {"automatic": [{"exit_status": -1, "limit": 3}], "manual": {"allowed": True}}
    project.pipeline(*MINUTES, retry=retry)
    share(project)
    assert project.step()["retry"] == retry
