import pytest

from shardplan.pipeline.runtime_lines import with_split, without_split
from tests.runtime.step import PYTHON, SOURCE, needs, passed

OWN = ["a1", "a2"]
SEES_ITS_SETTINGS = "import mine\ndef test_1(): ran(os.environ['PYTHONPATH'].rpartition('/')[2])"


@pytest.mark.parametrize(
    "line",
    [
        "export PYTHONPATH=lib; python -m pytest tests",
        'env -i PATH="$PATH" RAN="$RAN" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=lib pytest tests',
        f"PYTHONPATH=lib:$SHARDPLAN_PATH {PYTHON} -m pytest tests",
    ],
    ids=["export", "env -i", "SHARDPLAN_PATH"],
)
def test_a_script_may_set_the_environment_anew(step, line):
    step.write("lib/mine.py", "")
    step.tests("a", SEES_ITS_SETTINGS)
    step.write("run.sh", f"#!/bin/sh\n{line}")
    assert passed([step.shard(0, "./run.sh")])[0].ran == ["lib"]


@pytest.mark.parametrize(
    ("prefix", "seen"),
    [
        ("PYTHONPATH=$(echo lib)", "lib"),
        ("env 'PYTHONPATH=a b'", "a b"),
        ("export PYTHONPATH=a;", "a"),
        ("PYTHONPATH=", ""),
    ],
)
def test_the_commands_own_path_keeps_the_runtime_however_it_is_spelled(step, prefix, seen):
    step.tests("a", "def test_1(): ran(os.environ.get('PYTHONPATH', ''))")
    command = f"{prefix} {PYTHON} -m pytest tests"
    written = with_split(command, "c1", [0, 1], "$")
    assert without_split(written) == (command, "c1 0,1")
    assert passed([step.run(f"{SOURCE}\n( {written} )", **step.index(0))])[0].ran == [seen]


def test_a_pytest_that_cannot_import_the_runtime_is_told_what_to_pass(step):
    job = step.shard(0, f"PYTHONPATH=. {PYTHON} -m pytest tests")
    assert job.status and not job.ran and "${SHARDPLAN_PATH:+:$SHARDPLAN_PATH}" in job.output


@pytest.mark.parametrize("command", ["{lost}; pytest tests", "pytest tests; {lost}"])
def test_one_session_of_several_that_loses_the_runtime_fails_the_job(step, command):
    job = step.shard(0, command.format(lost=f"env -u PYTHONPATH -u PYTEST_PLUGINS {PYTHON} -m pytest tests"))
    assert job.status == 78 and "a pytest ran without the runtime" in job.output


def test_a_pytest_that_keeps_only_the_path_finds_the_runtime_beside_the_installed_plugins(step):
    del step.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    assert passed([step.shard(0, f"PYTEST_PLUGINS= {PYTHON} -m pytest tests")])[0].ran == OWN


def test_a_cache_that_another_job_writes_can_be_declared(step):
    command = "pytest tests; touch -d tomorrow .pytest_cache/v/cache/nodeids"
    passed([step.shard(0, command, SHARDPLAN_SHARED_CHECKOUT="1")])


def test_tox_keeps_the_projects_own_variables(step):
    needs("tox")
    step.features.add("tox")
    step.write("lib/mine.py", "")
    step.tests("a", SEES_ITS_SETTINGS)
    step.write("tox.ini", f"""
        [tox]
        skipsdist = true
        [testenv:unit]
        passenv =
            RAN
            PYTEST_DISABLE_PLUGIN_AUTOLOAD
        setenv = PYTHONPATH = {{toxinidir}}/lib
        allowlist_externals = *
        list_dependencies_command = true
        commands = {PYTHON} -m pytest tests
        """)  # fmt: skip
    assert passed([step.shard(0, "tox -e unit", VIRTUALENV_NO_SEED="1")])[0].ran == ["lib"]


def test_nox(step):
    needs("nox")
    step.write(
        "noxfile.py",
        f"import nox\n@nox.session(python=False)\ndef unit(session): session.run({str(PYTHON)!r}, '-m', 'pytest', 'tests')",
    )
    assert passed([step.shard(0, "nox")])[0].ran == OWN


def test_uv_run(step):
    needs("uv")
    command = f"PYTHONPATH=. uv run --offline --no-project --python {PYTHON} pytest tests"
    assert passed([step.shard(0, command)])[0].ran == OWN
