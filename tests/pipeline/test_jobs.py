"""Writing named jobs, and taking them off again."""

import json
import textwrap

import pytest

from tests.harness import PIPELINE, SETTINGS, SHELLS, ran
from tests.pipeline.named_jobs import RESTORE, WRITE, codes, refusal, run_jobs, save, steps_of

COMMENTED = """\
steps:
  # All the tests.
  - label: ":pytest: Tests"  # beside the label
    key: tests
    env: &env
      A: "1"
    commands:
      # Set-up.
      - export STATE=one
      - pytest a  # beside a

      # Above b.
      - 'pytest b'
      - export STATE=two
      - pytest c
      - >-
        pytest d
        -x
      - pytest a
      # - pytest old

  - label: Deploy
    env: *env
    command: echo deploy
    depends_on:
      - tests  # why
"""
SCRIPT = """\
steps:
- name: Tests
  command: |
    export STATE=one
    # Above a.
    pytest a  # beside a
    pytest b

    export STATE=two
    pytest c
    pytest d -x
    pytest a
    # The end.
"""
COMMANDS = ["export STATE=one", "pytest a", "pytest b", "export STATE=two", "pytest c", "pytest d -x", "pytest a"]
ALL = ["a one", "a two", "b one", "c two", "d two"]
LAYOUTS = {
    "list": COMMENTED,
    "crlf": COMMENTED.replace("\n", "\r\n"),
    "script": SCRIPT,
    "script in a list": "steps:\n- commands:\n  - |\n" + textwrap.indent("\n".join(COMMANDS), "    ") + "\n",
    "flow": json.dumps({"steps": [{"label": "Tests", "id": "tests", "commands": COMMANDS}]}),
}


def own_jobs(project):
    return [step for step in steps_of(project) if step.get("label") != "Deploy"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_test_runs_once_and_the_text_comes_back(project, layout):
    project.write(PIPELINE, LAYOUTS[layout].encode())
    for count in (2, 4, 3):
        project.run("balance", "--shards", count, "--style", "jobs", "--write")
        written = project.read()
        assert len(own_jobs(project)) == count and "BUILDKITE_PARALLEL" not in written and codes(project) == []
        assert ran(run_jobs(project, own_jobs(project))) == ALL
        project.run("balance", "--shards", count, "--write")
        assert project.read() == written
    project.run(*RESTORE)
    assert project.read() == LAYOUTS[layout]


@pytest.mark.parametrize("shell", SHELLS, ids=" ".join)
def test_only_the_job_that_names_a_failing_test_is_red(project, shell):
    project.pipeline("pytest t/test_a.py", "[ 1 = 2 ] && export X=1", "pytest t/test_b.py && true")
    project.run(*WRITE)
    steps = steps_of(project)
    assert [step["label"] for step in steps] == ["Tests [1/2] test_a", "Tests [2/2] test_b"]
    assert [step["key"] for step in steps] == ["tests--shard-1-of-2", "tests--shard-2-of-2"]
    for fail, statuses in {"": [0, 0], "t/test_a.py": [6, 0], "t/test_b.py": [0, 6]}.items():
        assert [job.status for job in run_jobs(project, steps, shell=shell, fail=fail)] == statuses


def test_a_label_holds_only_plain_words(project):
    project.pipeline("pytest ':fire:$$X/%N{{matrix}}<b>.py'", *(f"pytest {'long' * 6}{n}" for n in range(9)))
    project.run(*WRITE)
    for step in steps_of(project):
        assert len(step["label"]) < 80 and not set(step["label"]) & set(":$%{<")


def test_a_change_of_style_keeps_the_commands_and_their_shards(project):
    project.pipeline(*COMMANDS)
    project.run(*WRITE)
    named = project.read()
    by_job = [job.ran for job in run_jobs(project, steps_of(project))]
    project.run("balance", "--shards", 2, "--style", "guards", "--write")
    assert [job.ran for job in project.build(project.step())] == by_job
    project.run(*WRITE)
    assert project.read() == named
    project.run(*RESTORE)
    assert steps_of(project) == [{"label": "Tests", "key": "tests", "commands": COMMANDS}]


def test_a_steps_own_style_outranks_the_flag_unless_it_is_named(project):
    project.pipeline(*COMMANDS)
    project.write(SETTINGS, "steps: {tests: {style: guards}}")
    project.run(*WRITE)
    assert project.step()["parallelism"] == 2
    project.run(*WRITE, "--step", "tests")
    assert len(steps_of(project)) == 2


def test_whatever_waited_for_the_step_waits_for_every_job(project):
    dependents = [
        {"command": "echo a", "depends_on": "tests"},
        {"block": "Go", "depends_on": ["other", {"step": "tests", "allow_failure": True}]},
        {"trigger": "deploy", "depends_on": ["tests", "other"]},
        {"group": "Later", "depends_on": "tests", "steps": [{"command": "echo b", "depends_on": "tests"}]},
    ]
    save(project, [{"group": "G", "steps": [{"key": "tests", "commands": COMMANDS}]}, *dependents])
    for count in (3, 2, 1):
        project.run("balance", "--shards", count, "--style", "jobs", "--write", "--step", "tests")
        group, command, block, trigger, later = steps_of(project)
        keys = [step["key"] for step in group["steps"]]
        assert len(set(keys)) == count and codes(project) == []
        assert command["depends_on"] == later["depends_on"] == later["steps"][0]["depends_on"]
        assert command["depends_on"] == (keys if count > 1 else "tests")
        assert block["depends_on"] == ["other", *({"step": key, "allow_failure": True} for key in keys)]
        assert trigger["depends_on"] == [*keys, "other"]


def test_a_dependent_in_another_file_is_told_what_to_write(project):
    project.pipeline(*COMMANDS)
    project.write("other.yml", "steps: [{block: Go, depends_on: tests}]")
    line = "depends_on: [tests--shard-1-of-2, tests--shard-2-of-2]"
    assert line in refusal(project, *WRITE, PIPELINE, "other.yml")
    project.write("other.yml", f"steps: [{{block: Go, {line}}}]")
    project.run(*WRITE, PIPELINE, "other.yml")
    assert "depends_on: [tests]" in refusal(project, *RESTORE, PIPELINE, "other.yml")


def test_the_follow_up_waits_for_every_job(project):
    steps = [{"key": "tests", "commands": [*COMMANDS, "./publish"]}, {"block": "Go", "depends_on": ["tests"]}]
    save(project, steps)
    project.write(SETTINGS, "after: ./publish")
    project.run(*WRITE)
    written = project.read()
    first, second, follow_up, block = steps_of(project)
    assert follow_up["depends_on"] == [first["key"], second["key"]] and written.count("./publish") == 1
    assert block["depends_on"] == [first["key"], second["key"], follow_up["key"]] and codes(project) == []
    project.run(*WRITE)
    assert project.read() == written
    project.run(*RESTORE)
    assert steps_of(project) == steps


@pytest.mark.parametrize(
    "fields",
    [
        {"agents": {"os": "windows"}},
        {"num_nodes": 2, "num_devices": 2},
        {"plugins": [{"docker#v5": {"image": "python", "environment": {"A": "1"}}}]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_it_serves_steps_that_get_no_index(project, fields):
    project.pipeline("pytest a", "pytest b", **fields)
    original = steps_of(project)
    refusal(project, "balance", "--shards", 2, "--write")
    project.run(*WRITE)
    assert all(step.items() >= fields.items() for step in steps_of(project)) and codes(project) == []
    assert [job.ran for job in run_jobs(project, steps_of(project))] == [["a"], ["b"]]
    project.run(*RESTORE, "--style", "guards")
    assert steps_of(project) == original


def test_windows_gets_whole_commands_and_no_posix_shell(project):
    project.pipeline(r".\setup.ps1", r"pytest t\a", "pytest t", agents={"os": "windows"})
    project.timings({r"pytest t\a": 1, "t/test_a.py": 9, "t/test_b.py": 9})
    assert "a Windows shell is not read" in refusal(project)
    project.write(SETTINGS, r"setup: '.\setup.ps1'")
    project.run(*WRITE, "--timings", "timings.csv")
    assert sorted(step["commands"][1:] for step in steps_of(project)) == [
        [r".\setup.ps1", "pytest t"],
        [r".\setup.ps1", r"pytest t\a"],
    ]


@pytest.mark.parametrize(
    ("fields", "other", "reason"),
    [
        ({"env": {"SUITE": "$$BUILDKITE_STEP_KEY"}}, "echo", "reads BUILDKITE_STEP_KEY"),
        ({"notify": [{"github_commit_status": {"context": "tests"}}]}, "echo", "same GitHub status"),
        ({}, "buildkite-agent artifact download '*' . --step tests", "names a key that would go"),
        ({"key": "k" * 95}, "echo", "short, plain `key`"),
    ],
)
def test_what_relies_on_one_key_is_refused(project, fields, other, reason):
    save(project, [{"key": "tests", **fields, "commands": COMMANDS}, {"command": other}])
    assert reason in refusal(project)


@pytest.mark.parametrize("name", ["conftest.py", "choose.sh", ".buildkite/hooks/pre-command"])
def test_a_file_that_reads_the_steps_key_is_refused(project, name):
    project.pipeline("sh choose.sh", *COMMANDS)
    project.write("choose.sh", "echo all\n")
    project.write(name, 'echo "$BUILDKITE_STEP_KEY"\n')
    assert "reads BUILDKITE_STEP_KEY" in refusal(project)


def test_an_alias_is_written_out_so_that_its_anchor_can_follow(project):
    project.write(PIPELINE, "steps:\n- key: a\n  commands: &c\n  - pytest a\n  - pytest b\n- key: b\n  commands: *c\n")
    assert "anchor" in refusal(project, *WRITE, "--step", "a")
    project.run(*WRITE)
    assert ran(run_jobs(project, steps_of(project))) == ["a", "a", "b", "b"] and len(steps_of(project)) == 4


MIRRORED = """\
group: G
steps:
- label: Own
  key: own
  optional: true
  commands:
  - pytest a
  - pytest b
  mirror:
    amd:
      label: AMD Own
      device: mi300_1
      commands:
      - export STATE=amd
      - pytest c
      - pytest d
- label: Inherits (no key)
  commands:
  - pytest e
  - pytest f
  mirror:
    amd:
      device: mi300_1
"""


def test_mirrors_go_with_their_jobs(project):
    project.write(PIPELINE, MIRRORED)
    project.run(*WRITE)
    steps = steps_of(project)
    mirrors = [step | step["mirror"]["amd"] for step in steps]
    assert [mirror["label"] for mirror in mirrors[:2]] == ["AMD Own [1/2] c", "AMD Own [2/2] d"]
    joined = [project.job(" && ".join(mirror["commands"]), None, None) for mirror in mirrors]
    assert ran(joined) == ["c amd", "d amd", "e", "f"] and ran(run_jobs(project, steps)) == list("abef")
    assert codes(project) == []
    project.run(*RESTORE)
    assert project.read() == MIRRORED


def test_run_and_planning_see_one_step(project):
    save(
        project,
        [{"key": "tests", "commands": COMMANDS}, {"key": "later", "command": "pytest z", "depends_on": "tests"}],
    )
    project.run(*WRITE)
    second = project.json("run", "--step", "tests", "--shard", 1, "--dry-run")
    assert second["env"] == {} and [text.split()[1] for text in second["commands"] if "pytest" in text] == [
        name.split()[0] for name in run_jobs(project, steps_of(project))[1].ran
    ]
    assert [plan["key"] for plan in project.json("balance", "--shards", 2)["steps"]] == ["tests", "later"]


def test_the_jobs_of_a_later_step_keep_their_text_when_an_earlier_step_changes(project):
    tests = "commands: [pytest a, pytest b, pytest c]"
    project.write(PIPELINE, f"steps:\n  - key: first\n    {tests}\n  - key: later\n    {tests}\n")
    project.run(*WRITE)
    later = project.read()[project.read().index("later--shard-1") :]
    for count in (3, 1):
        project.run("balance", "--step", "first", "--shards", count, "--write")
        assert project.read().endswith(later) and len(steps_of(project)) == count + 2
