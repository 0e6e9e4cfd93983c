import os
import re
import shutil
import subprocess
import sys

import jsonschema
import pytest
import yaml

from shardplan.cli.plugin.options import PluginOptions
from shardplan.pipeline import own_steps, read_upload
from tests.harness import PIPELINE, REPOSITORY

SCHEMA = yaml.safe_load((REPOSITORY / "plugin.yml").read_text())["configuration"]


def test_plugin_yml_lists_the_options_that_there_are():
    assert set(SCHEMA["properties"]) == {field.alias for field in PluginOptions.model_fields.values()}


@pytest.mark.parametrize("name", ["README.md", "docs/plugin.md", "docs/vllm.md", PIPELINE])
def test_each_example_is_valid(name):
    text = (REPOSITORY / name).read_text()
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", text) if name.endswith(".md") else [text]
    files = [read_upload(block) for block in blocks if "plugins:" in block]
    examples = [step.options for file in files for step in own_steps(file.root)]
    assert examples
    for options in examples:
        jsonschema.validate(options, SCHEMA)
        PluginOptions.model_validate(options)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not on PATH; .ci/run installs it")
def test_shellcheck_passes():
    done = subprocess.run(["shellcheck", "hooks/command", ".ci/run"], cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_concurrent_jobs_install_once_and_a_cut_install_is_done_again(project):
    """pip is replaced, since tests reach no registry. `.ci/run` does the real install."""
    project.write("site/venv/__init__.py", "")
    project.write("site/venv/__main__.py", """
        import pathlib, sys, time
        folder = pathlib.Path(sys.argv[-1], "bin")
        folder.mkdir(parents=True, exist_ok=True)
        for name, body in (("python", "sleep 0.3; echo pip >> installs; test -e works"), ("shardplan", 'echo "ran $1"')):
            (folder / name).write_text(f"#!/bin/sh\\n{body}\\n")
            (folder / name).chmod(0o755)
        """)  # fmt: skip
    project.write("bin/python3", f'#!/bin/sh\nexec {sys.executable} "$@"\n').chmod(0o755)
    env = {"PATH": f"{project.root}/bin{os.pathsep}/usr/bin:/bin", "PYTHONPATH": "site", "SHARDPLAN_CACHE_DIR": "cache"}

    def hook():
        return subprocess.Popen(
            [REPOSITORY / "hooks/command"], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    assert "could not be installed" in hook().communicate()[1]
    project.write("works", "")
    assert [job.communicate()[0] for job in [hook() for _ in range(3)]] == ["ran plugin\n"] * 3
    assert project.read("installs") == "pip\npip\n"


def test_check_reports_a_planner_on_its_shards_queue(project):
    project.write("tests.yml", "agents: {queue: gpu}\nsteps: [{command: pytest a}]")
    planner = "steps:\n- agents: {queue: %s}\n  plugins: [{'acme/shardplan#v1': {pipeline: tests.yml, budget: 20m}}]"
    project.write(PIPELINE, planner % "cpu")
    project.run("check")
    project.write(PIPELINE, planner % "gpu")
    assert [(f["code"], f["line"]) for f in project.json("check", status=1)["findings"]] == [
        ("planner-on-shard-queue", 2)
    ]
