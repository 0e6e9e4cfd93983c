import shutil

import pytest
import yaml

from tests.harness import PIPELINE, REPOSITORY
from tests.verify.lines import validator

INDEX = "$$BUILDKITE_PARALLEL_JOB"
VALID = validator(2, "$$")


def on(shard, command):
    return f'if [ "{INDEX}" = "{shard}" ]; then {command}; fi'


def unless(shard, command):
    return f'test "{INDEX}" != "{shard}" || {command}'


A, B = on(0, "pytest a.py"), on(1, "pytest b.py")
PLANTED = [
    ("missing-validator", [A, B], {}),
    ("validator-mismatch", [validator(3, "$$"), A, B], {}),
    ("validator-mismatch", [f'case "{INDEX}" in 0|1) ;; *) exit 1;; esac', A, B], {}),
    ("validator-mismatch", [A, VALID, B], {}),
    ("validator-mismatch", [f"pytest t --shard-id={INDEX} --num-shards=3"], {}),
    ("guard-beyond-parallelism", [VALID, A, B, on(2, "pytest c.py")], {}),
    ("empty-shard", [VALID, A], {}),
    ("unguarded-test", ["pytest a.py"], {}),
    ("repeated-test", [VALID, A, f'case "{INDEX}" in 0|1) pytest b.py;; esac'], {}),
    ("guarded-setup", [VALID, on(0, "export X=1"), A, B], {}),
    ("guarded-setup", [VALID, unless(0, "cd tests"), A, B], {}),
    ("single-dollar", [VALID, A.replace("$$", "$"), B], {}),
    ("pinned-index", [VALID, A, B], {"env": {"BUILDKITE_PARALLEL_JOB": "0"}}),
    ("leaky-guard", [VALID, A, unless(1, "pytest b.py && pytest c.py")], {}),
    ("hidden-failure", [VALID, on(0, "pytest a.py && pytest c.py"), B], {}),
    ("guard-in-joined-lane", [VALID, A, unless(1, "pytest b.py")], {"mirror": {"amd": {"device": "mi300_1"}}}),
    ("mirror-repeats-tests", [VALID, A, B], {"mirror": {"amd": {"commands": ["pytest a.py"]}}}),
    ("dropped-variables", [VALID, A, B], {"plugins": [{"docker#v5.12.0": {"image": "x"}}]}),
    ("unguarded-test", [f"COVERAGE_FILE=.{INDEX} pytest t --junitxml out-{INDEX}.xml | tee {INDEX}.log"], {}),
    ("unguarded-test", [f"pytest t --num-shards={INDEX}_COUNT"], {}),
    ("unreadable", [VALID, A, B, f'if [ "{INDEX}" -gt 1 ]; then pytest c.py; fi'], {}),
    ("unreadable", [VALID, A, B, on("01", "pytest c.py")], {}),
    ("validator-mismatch", [VALID, on(0, f"pytest t --shard-id={INDEX} --num-shards=2"), B], {}),
    ("validator-mismatch", [f"pytest t --splits 2 --group {INDEX}"], {}),
    ("repeated-test", [VALID.replace("shardplan planned", "wants"), A, on(1, "pytest a.py")], {}),
    ("failing-guard", [VALID, A, f'[ "{INDEX}" = 1 ] && pytest b.py'], {}),
    ("hidden-failure", [VALID, on(0, "( pytest a.py || FAIL=1 )"), B, "exit $${FAIL:-0}"], {}),
    ("unreadable", ["pytest 'a.py"], {}),
]


@pytest.mark.parametrize(("code", "commands", "fields"), PLANTED)
def test_a_planted_fault_is_found(project, code, commands, fields):
    project.pipeline(*commands, parallelism=2, **fields)
    (finding,) = project.json("check", status=1)["findings"]
    assert finding["code"] == code and finding["file"] == PIPELINE and finding["line"] > 2 and finding["fix"]


@pytest.mark.parametrize(
    "commands",
    [
        [VALID, "export X=1", A, unless(1, "( pytest b.py && pytest c.py )")],
        [f"pytest t --shard-id={INDEX} --num-shards={INDEX}_COUNT"],
    ],
)
def test_sound_hand_written_steps_pass(project, commands):
    project.pipeline(*commands, parallelism=2)
    assert "No findings in 1 sharded step" in project.run("check").stdout


def test_a_count_from_a_variable_proves_nothing(project):
    project.pipeline("pytest a.py", parallelism="${N}")
    assert "unreadable" in project.run("check", status=1).stdout


def test_double_dollars_without_interpolation(project):
    project.pipeline(VALID, A, B, parallelism=2)
    assert {f["code"] for f in project.json("check", "--no-interpolation", status=1)["findings"]} == {"double-dollar"}


@pytest.mark.parametrize("edit", ["plan", "no plan", "command", "guard", "files"])
def test_a_stale_plan(suite, edit):
    project = suite.project
    suite.even()
    plan = project.root / ".buildkite/shardplans/tests.json"
    {
        "plan": lambda: plan.write_text(plan.read_text().replace("test_a", "test_z")),
        "no plan": plan.unlink,
        "command": lambda: project.write(PIPELINE, project.read().replace("pytest t ", "pytest t u ")),
        "guard": lambda: project.write(PIPELINE, project.read().replace(" 0,1 ", " 0 ")),
        "files": lambda: suite.add("new", "one"),
    }[edit]()
    assert "stale-plan" in [finding["code"] for finding in project.json("check", status=1)["findings"]]


def test_a_step_that_no_longer_fits(example):
    example.run("balance", "--budget", "20m", "--write")
    example.run("check", "--budget", "20m")
    assert [finding["code"] for finding in example.json("check", "--budget", "15m", status=1)["findings"]] == [
        "over-budget"
    ]


@pytest.mark.parametrize("shards", [2, 5])
def test_it_is_silent_on_all_that_balance_writes(project, shared_data, shards):
    shutil.copytree(shared_data / "vllm-pipelines", project.root / "pipelines", copy_function=shutil.copyfile)
    project.run("balance", "--shards", shards, "--write", "--take-over")
    assert project.json("check")["findings"] == []


def test_the_pre_commit_hook_runs_check(project):
    (hook,) = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    project.pipeline("pytest a.py", parallelism=4)
    assert "runs 4 times" in project.run(*hook["entry"].split()[1:], status=1).stdout


@pytest.mark.parametrize("fields", [{}, {"device": "h100"}], ids=["with markers", "with a generator's headers"])
def test_a_copied_guard_is_told_from_a_command_that_the_step_has_twice(project, fields):
    project.pipeline("pytest a", "pytest a", **fields)
    project.run("balance", "--shards", 2, "--write")
    project.run("check")
    commands = project.step()["commands"]
    project.pipeline(*commands, commands[1].replace('= "0"', '= "1"'), parallelism=2, **fields)
    assert [finding["code"] for finding in project.json("check", status=1)["findings"]] == ["repeated-test"]


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("./ci/specs.sh", {}),
        ("./ci/specs.sh", {"ci/specs.sh": "bundle exec rake specs"}),
        ("npm test", {}),
        ("pytest t", {"t/conftest.py": "import os; os.environ['BUILDKITE_PARALLEL_JOB']"}),
        ("go test ./...", {".buildkite/hooks/pre-command": "export PART=$BUILDKITE_PARALLEL_JOB"}),
    ],
)
def test_a_parallel_step_that_cannot_be_seen_into_gets_a_note_and_no_advice(project, command, files):
    for name, text in files.items():
        project.write(name, text)
    project.pipeline(command, parallelism=4)
    result = project.json("check")
    assert result["findings"] == [] and len(result["notes"]) == 1 and "balance" not in result["notes"][0]["message"]


def test_a_script_that_is_read_to_run_all_its_tests_is_a_finding(project):
    project.write("ci/run.sh", "set -e; pytest t")
    project.pipeline("bash ci/run.sh", parallelism=4)
    assert "runs 4 times" in project.run("check", status=1).stdout
