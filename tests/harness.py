"""A scratch project, and a stand-in for the way that an agent runs a step's commands."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml
from click.testing import CliRunner

from shardplan.cli.main import cli

REPOSITORY = Path(__file__).resolve().parents[1]
SAMPLES = REPOSITORY / "tests" / "samples"
PIPELINE = ".buildkite/pipeline.yml"
SETTINGS = ".buildkite/shardplan.yml"
SHELLS = [shell for shell in (["bash"], ["dash"], ["busybox", "ash"]) if shutil.which(shell[0])]

# Logs its first argument, and fails if FAIL names it.
_RECORDING_PYTEST = '#!/bin/sh\necho "$1${STATE:+ $STATE}" >> "$RAN"\n[ "$1" != "$FAIL" ] || exit 6\n'


def with_our_python(**extra):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {**os.environ, "PATH": path, **{name: str(value) for name, value in extra.items()}}


def interpolated(text):
    """What an upload leaves of a command, when the uploader has none of its variables."""
    return re.sub(r"\$\$|\\\$|\$\{?[A-Za-z_]\w*\}?", lambda found: "$" if found[0] in ("$$", "\\$") else "", text)


def script_of(step, join="\n"):
    commands = step.get("commands", step.get("command"))
    return interpolated(commands if isinstance(commands, str) else join.join(commands))


@dataclass
class Finished:
    status: int
    ran: list
    output: str


@dataclass
class Project:
    root: Path

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def read(self, name=PIPELINE):
        return (self.root / name).read_bytes().decode()

    def pipeline(self, *commands, **fields):
        step = {"label": "Tests", "key": "tests", **fields, "commands": list(commands)}
        return self.write(PIPELINE, yaml.safe_dump({"steps": [step]}, sort_keys=False, width=10**6).encode())

    def split_within(self, *files):
        """Settings that let plans part these files, or any."""
        return self.write(SETTINGS, yaml.safe_dump({"split_within": list(files or "*")}))

    def step(self, at=0, name=PIPELINE):
        return yaml.safe_load(self.read(name))["steps"][at]

    def timings(self, minutes, *, builds=12, setup=30, step="tests", name="timings.csv", queue=""):
        """Made-up steady times, a percent apart from build to build."""
        rows = ["step,build,kind,unit,seconds,queue"]
        for build in range(1, builds + 1):
            rows += [f"{step},{build},setup,,{setup + build % 3},{queue}"] * (setup is not None) if setup else []
            for unit, value in minutes.items():
                quoted = unit.replace('"', '""')
                rows.append(f'{step},{build},test,"{quoted}",{value * 60 * (0.99 + build % 3 / 100):.3f},{queue}')
        return self.write(name, "\n".join(rows).encode() + b"\n")

    def run(self, *arguments, status=0, stdin=None):
        result = CliRunner().invoke(cli, [str(a) for a in arguments], input=stdin, catch_exceptions=False)
        assert status is None or result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def plan(self, *arguments, **options):
        return self.json("balance", *arguments, **options)["steps"][0]

    def samples(self, *arguments, at=0):
        """Each unit's passing times, from `history`."""
        return {unit["unit"]: unit["seconds"] for unit in self.json("history", *arguments)["steps"][at]["units"]}

    def error(self, *arguments, status=2, **options):
        """The one line that bad input gets."""
        result = self.run(*arguments, status=status, **options)
        errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
        assert len(errors) == 1 and not result.stdout, result.output
        return errors[0]

    def job(self, script, index, count, *, shell=("bash",), fail=""):
        """Runs a script with a `pytest` that only records its calls."""
        recorder = self.root / "bin" / "pytest"
        if not recorder.exists():
            self.write("bin/pytest", _RECORDING_PYTEST).chmod(0o755)
        log = self.write("ran.log", "")
        shard = {"BUILDKITE_PARALLEL_JOB": index, "BUILDKITE_PARALLEL_JOB_COUNT": count}
        env = {name: str(value) for name, value in shard.items() if value is not None}
        env |= {"PATH": f"{recorder.parent}:{os.environ['PATH']}", "RAN": str(log), "FAIL": fail}
        done = subprocess.run([*shell, "-e", "-c", script], env=env, cwd=self.root, capture_output=True, text=True)
        return Finished(done.returncode, log.read_text().splitlines(), done.stdout + done.stderr)

    def build(self, step, *, join="\n", count=None, **options):
        count = count or step.get("parallelism", 1)
        return [self.job(script_of(step, join), index, count, **options) for index in range(count)]


def ran(jobs):
    return sorted(test for job in jobs for test in job.ran)


def commit_all(folder):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (
        ["init", "-q", "-b", "main"],
        ["add", "-A"],
        [*identity, "commit", "-q", "--allow-empty", "-m", "Change"],
    ):
        subprocess.run(["git", *arguments], cwd=folder, check=True)
