"""Runs a step that is written by hand, as the generator would write it, in a fresh checkout for each job."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from shardplan.pipeline.joining import runtime_files
from shardplan.runtime.manifest import from_log
from shardplan.runtime.surprises import possible_judges

# The Python whose pytest runs in the jobs. It needs no shardplan.
PYTHON = Path(os.environ.get("SHARDPLAN_TEST_PYTHON", sys.executable))
SHELLS = {"bash": ["bash"], "dash": ["dash"], "ash": ["busybox", "ash"]}
PLANS = ".buildkite/shardplans"
SOURCE = f"SHARDPLAN_PLAN={PLANS}/t.json && . {PLANS}/runtime.sh"
VALIDATE = 'eval "unset BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT; readonly BUILDKITE_PARALLEL_JOB=$BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT=$BUILDKITE_PARALLEL_JOB_COUNT"'
RECORD = """import os, pytest
def ran(name):
    with open(os.environ["RAN"], "a") as file:
        file.write(f"{name}\\n")
"""
# These plugins collect garbage and rewrite asserts, which would take a fifth of a job this short.
PYTEST_INI = "[pytest]\naddopts = -p no:unraisableexception --assert=plain\n"
ALL = ["a1", "a2", "b1", "b2"]


@functools.cache
def installed():
    code = "import pkgutil; print(*(module.name for module in pkgutil.iter_modules()))"
    return subprocess.run([PYTHON, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def needs(*modules):
    for module in modules:
        if module not in installed():
            pytest.skip(f"{module} is not installed for {PYTHON}")


@dataclass
class Job:
    status: int
    output: str
    folder: Path
    ran: list

    @property
    def manifests(self):
        found = [json.loads(path.read_text()) for path in (self.folder / "shardplan-manifests").glob("*.json")]
        return sorted(found, key=lambda manifest: manifest["session"])

    @property
    def logged(self):
        texts = []
        for number, piece in re.findall(r"^shardplan-manifest (\d+)/\d+ (.+)$", self.output, re.M):
            if number == "1":
                texts.append("")
            texts[-1] += piece
        return list(map(from_log, texts))

    @property
    def outcomes(self):
        return {name.partition("::")[2]: result[0] for name, result in self.manifests[-1]["tests"].items()}

    def __repr__(self):
        return f"exit {self.status}, ran {self.ran}\n{self.output}"


def ran(jobs):
    return sorted(name for job in jobs for name in job.ran)


def passed(jobs):
    for job in jobs:
        assert job.status == 0, job.output
    return jobs


class Step:
    """Two shards. tests/test_a.py is shard 0's and tests/test_b.py is shard 1's."""

    def __init__(self, folder):
        self.folder = folder
        self.checkout = folder / "checkout"
        self.entry = {"id": "c1", "command": "x", "shards": [0, 1]}
        self.entry["units"] = {"tests/test_a.py": 0, "tests/test_b.py": 1}
        self.plan = {"format": 4, "step": "t", "count": 2, "commands": [self.entry]}
        self.shell = "dash" if shutil.which("dash") else "bash"
        self.set_up = ":"
        self.features = set()  # Beyond those that the plan's own fields call for.
        self.knows_hooks = True
        self.jobs = 0
        (folder / "tmp").mkdir()
        self.env = {
            "PATH": f"{PYTHON.parent}:/usr/bin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # Loading every installed plugin would double the tests' time.
            "BUILDKITE_BUILD_NUMBER": "7",
        }
        self.write("pytest.ini", PYTEST_INI)
        for file in "ab":
            self.tests(file, f"def test_1(): ran('{file}1')\ndef test_2(): ran('{file}2')\n")

    def write(self, path, text):
        file = self.checkout / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        file.chmod(0o755)

    def tests(self, name, text):
        self.write(f"tests/test_{name}.py", RECORD + textwrap.dedent(text))

    def use(self, *plugins):
        needs(*(plugin.partition(".")[0] for plugin in plugins))
        self.env["PYTEST_ADDOPTS"] = " ".join(f"-p {plugin}" for plugin in plugins)

    def new_folder(self):
        by_the_plan = {
            "parts": any("::" in unit for unit in self.entry.get("units", ())),
            "own_files": self.entry.get("collect") == "own",
            "reports": self.entry.get("reports"),
            "combine": self.entry.get("coverage"),
        }
        for name, text in runtime_files({*self.features, *filter(by_the_plan.get, by_the_plan)}).items():
            self.write(f"{PLANS}/{name}", text)
        if self.knows_hooks:
            sources = [path.read_text() for path in self.checkout.rglob("conftest.py")]
            self.entry["hooks"] = {digest: name for source in sources for name, digest in possible_judges(source)}
        self.write(f"{PLANS}/t.json", json.dumps(self.plan))
        self.jobs += 1
        return shutil.copytree(self.checkout, self.folder / f"agent{self.jobs}" / "work")

    def run(self, script, folder=None, **env):
        folder = folder or self.new_folder()
        record = folder.parent / "ran"
        record.write_text("")
        done = subprocess.run(
            [*SHELLS[self.shell], "-e", "-c", script],
            cwd=folder,
            env={**self.env, "RAN": str(record), **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        return Job(done.returncode, done.stdout, folder, record.read_text().splitlines())

    def shard(self, index, command="pytest tests", folder=None, **env):
        script = f"{VALIDATE}\n{SOURCE}\n{self.set_up}\n( shardplan_split c1 0,1 || exit; {command} )"
        return self.run(script, folder, **{**self.index(index), **env})

    @staticmethod
    def index(index):
        return {"BUILDKITE_PARALLEL_JOB": str(index), "BUILDKITE_PARALLEL_JOB_COUNT": "2", "PYTHONHASHSEED": str(index)}

    def build(self, command="pytest tests", **env):
        folders = [self.new_folder(), self.new_folder()]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda index: self.shard(index, command, folders[index], **env), range(2)))

    def combine(self, command, shards, **env):
        folder = self.new_folder()
        for job in shards:
            if (job.folder / "shardplan-coverage").exists():
                shutil.copytree(job.folder / "shardplan-coverage", folder / "shardplan-coverage", dirs_exist_ok=True)
        return self.run(f"{SOURCE}\n( shardplan_combine c1 || exit; {command} )", folder, **env)
