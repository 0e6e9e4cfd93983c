"""A command that reads PYTHONPATH or PYTEST_PLUGINS sees what it saw unsharded, or stays whole."""

import json
import sys
from pathlib import Path

import pytest

from tests.harness import SETTINGS, script_of
from tests.programs import require

ACTIVATE = f'export PATH="{Path(sys.executable).parent}:$PATH"'
SEES = """
import json, os, sys
def test_sees():
    with open(os.environ["RAN"], "a") as file:
        print(json.dumps([os.environ.get(name) for name in ("PYTHONPATH", "PYTEST_PLUGINS")] + [os.getcwd() in sys.path]), file=file)
"""
NOTE = 'echo "\\"[${PYTHONPATH-unset}] [${PYTEST_PLUGINS-unset}]\\"" >> "$RAN"'
TOX = "[tox]\nskipsdist = true\n[testenv]\nsetenv = PYTHONPATH = {env:PYTHONPATH:src}\npassenv = *\nallowlist_externals = *\nlist_dependencies_command = true\ncommands = %s -m pytest t\n"


def plan(project, command, files):
    for name in "ab":
        project.write(f"t/test_{name}.py", SEES)
    for name, text in {"src/mine.py": "", SETTINGS: f"inside: ['{command}']", **files}.items():
        project.write(name, text.encode())
    project.pipeline(command)
    return project.plan("--shards", 2, "--write", status=None)


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("PYTHONPATH=src sh run.sh", {"run.sh": f"{NOTE}\nexport PYTEST_PLUGINS=${{PYTEST_PLUGINS:-mine}}\npytest t"}),
        ("sh run.sh", {"run.sh": 'export PYTHONPATH=$(python ask.py)\npython -m pytest t', "ask.py": "import os\nprint(os.environ.get('PYTHONPATH', 'src'))"}),
        ("make test", {"Makefile": "export PYTHONPATH ?= src\ntest:\n\tpytest t\n"}),
        ("tox -e py", {"tox.ini": TOX % sys.executable}),
        ("sh run.sh", {"run.sh": f"{ACTIVATE}\nexport PYTHONPATH=$PYTHONPATH:src\npytest t"}),
        ("sh run.sh", {"run.sh": f'{ACTIVATE}\nexport PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}src"\necho "$PYTHONPATH"\npytest t'}),
        ("sh run.sh", {"run.sh": f"{ACTIVATE}\nexport PYTHONPATH=${{PYTHONPATH:-src}}${{SHARDPLAN_PATH:+:$SHARDPLAN_PATH}}\npytest t"}),
    ],
    ids=["own value", "python", "make", "tox", "extended", "extended unless empty", "the remedy"],
)  # fmt: skip
def test_scripts_and_tests_see_what_they_saw_unsharded(project, suite, monkeypatch, command, files):
    if "Makefile" in files:
        require("make")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (project.root / "conftest.py").unlink()
    assert plan(project, command, files)["reason"] is None
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "VIRTUALENV_NO_SEED": 1}
    whole, shard = suite.run(command, **env), suite.shard(0, script_of(project.step()), **env)
    assert (whole.status, shard.status) == (0, 0), shard.output
    assert shard.ran == whole.ran[:-1]


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (". venv/bin/activate\nexport PYTHONPATH=${PYTHONPATH:-src}\npytest t", "reads PYTHONPATH"),
        ('[ -n "$PYTHONPATH" ] || export PYTHONPATH=src\n.venv/bin/pytest t', "reads PYTHONPATH"),
        ("conda activate ci\nexport PYTHONPATH=src\npytest t", "sets PYTHONPATH anew"),
        ("pytest t\nenv -u PYTHONPATH .venv/bin/pytest t || true", "sets PYTHONPATH anew"),
        ("python -I -m pytest t", "starts Python with -I"),
        ("$PYTHON -uE -X dev -m pytest t", "starts Python with -uE"),
        ("PY='python -I'\n$PY -m pytest t", "starts Python with -I"),
        ("python3 -Im pytest t", "starts Python with -Im"),
        ("env -i python -m pytest t", "clears the environment"),
        ("sudo -E pytest t", "sudo"),
    ],
)
def test_a_pytest_that_the_runtime_cannot_reach_stays_whole(project, script, why):
    assert why in plan(project, "sh run.sh", {"run.sh": script})["reason"]


@pytest.mark.parametrize(
    ("script", "hides"),
    [
        (". venv/bin/activate\n# ${PYTHONPATH:-src}\nPYTHONPATH=tools python -I -c 'print(1)'\npytest t -E", []),
        (". venv/bin/activate\nexport PYTEST_PLUGINS=${PYTEST_PLUGINS:-mine}\npytest t", ["PYTEST_PLUGINS"]),
        ("docker run -e PYTHONPATH=${PYTHONPATH:-src} image pytest t", ["PYTHONPATH"]),
        ("PYTHONPATH=${PYTHONPATH:-src} uv run pytest t", ["PYTHONPATH"]),
    ],
)
def test_only_a_variable_that_is_read_is_left_to_the_shims(project, script, hides):
    assert plan(project, "sh run.sh", {"run.sh": script})["reason"] is None
    assert json.loads(project.read(".buildkite/shardplans/tests.json"))["commands"][0].get("hides", []) == hides


def test_an_isolated_python_beside_a_cut_command_runs_without_the_runtime(project):
    for name in "abc":
        project.write(f"t/test_{name}.py", SEES)
    project.pipeline("pytest t", "python -I -m pytest t/test_a.py")
    project.plan("--shards", 3, "--write")
    assert ["shardplan_split" in line for line in project.step()["commands"][-2:]] == [True, False]
