"""Runs a case's build before and after it is sharded, with real shells, and compares the two."""

import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from shardplan.config import load_settings
from shardplan.pipeline import read_pipelines
from tests.cli.plugin.buildkite import flattened
from tests.commands.random_steps import TIMINGS
from tests.harness import PIPELINE, Project, script_of

SAME = "same"
REFUSED = "refused"

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_HOOKS = ".buildkite/hooks"
# As the agent does, this sources the repository's hooks round the step's commands.
_JOB = """
hook() { if [ -f ".buildkite/hooks/$1" ]; then . "./.buildkite/hooks/$1"; fi; }
hook pre-command || exit
"$@"
export BUILDKITE_COMMAND_EXIT_STATUS=$?
hook post-command
exit $BUILDKITE_COMMAND_EXIT_STATUS
"""


class Build(NamedTuple):
    is_green: bool
    ran: Counter  # In each job's last attempt.
    published: Counter  # In any attempt, since a retry cannot take that back.


def outcome(case, failing, *, share=False):
    """SAME, REFUSED, or what went wrong. Each name in `failing` gets a pair of builds in which that test fails."""
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        case.write(work / "unsharded")
        case.write(work / "sharded")
        stack.enter_context(pytest.MonkeyPatch.context()).chdir(work / "sharded")
        timings = ["--timings", TIMINGS] if TIMINGS in case.files else []
        project = Project(work / "sharded")
        sharing = ["--share", *(timings or _timings_that_reverse(project))] if share else timings
        plan = project.plan("--shards", case.shards, "--write", *sharing, status=None)
        if "parallelism" not in (work / "sharded" / PIPELINE).read_text():
            return REFUSED if plan["reason"] else "left whole, with no reason"
        for test in failing:
            unsharded = _run_build(work / "unsharded", case, test)
            sharded = _run_build(work / "sharded", case, test, share=share)
            if fault := _difference(unsharded, sharded):
                return f"{fault}, when {test or 'no test'} fails"
    return SAME


def _timings_that_reverse(project):
    """Each test is longer than the one before it, so sharing runs them in the opposite order."""
    (step,) = read_pipelines([Path(PIPELINE)], load_settings()).steps
    project.timings({test.text: at + 1 for at, test in enumerate(step.tests)}, builds=1)
    return ["--timings", TIMINGS]


def _difference(unsharded, sharded):
    lost = list(unsharded.ran - sharded.ran)
    extra = list(sharded.ran - unsharded.ran)
    if unsharded.is_green and not sharded.is_green:
        return "a green build turned red"
    if sharded.is_green and not unsharded.is_green:
        return "a red build turned green"
    if sharded.is_green and (lost or extra):
        return f"a green build lost {lost} and added {extra}"
    # After a failure, the other shards go on with tests that one job would not have reached.
    if sharded.published - unsharded.published:
        return "a red build published"
    return None


def _run_build(checkout, case, failing, *, share=False):
    """Each red job is retried once."""
    ran = Counter()
    replaced = Counter()
    is_green = {}
    for step in flattened(yaml.load((checkout / PIPELINE).read_text(), _LOADER)["steps"]):
        if "depends_on" in step and not is_green[step["depends_on"]]:
            continue
        env = {"FAILING": failing, "BUILDKITE_STEP_KEY": step["key"], **step.get("env", {})}
        if share:
            env |= {"SHARDPLAN_SHARE": str(checkout.with_suffix(".claims")), "BUILDKITE_BUILD_ID": f"build-{failing}"}
        statuses = []
        for shard in _shard_variables(step):
            status, records = _run_job(checkout, case.shell, step, env | shard)
            if status:
                replaced.update(records)
                retry = {"BUILDKITE_RETRY_COUNT": "1", "FAILING": "" if case.heals else failing}
                status, records = _run_job(checkout, case.shell, step, env | shard | retry)
            ran.update(records)
            statuses.append(status)
        is_green[step["key"]] = not any(statuses)
    published = Counter(record for record in (ran + replaced).elements() if record.startswith("publish"))
    return Build(all(is_green.values()), ran, published)


def _shard_variables(step):
    if "parallelism" not in step:
        return [{}]
    count = step["parallelism"]
    return [{"BUILDKITE_PARALLEL_JOB": str(at), "BUILDKITE_PARALLEL_JOB_COUNT": str(count)} for at in range(count)]


def _run_job(checkout, shell, step, env):
    """Each job has a checkout of its own, as it has on an agent of its own."""
    folder = shutil.copytree(checkout, checkout.with_suffix(".job"))
    path = f"{folder}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
    record = checkout.with_suffix(".ran")
    record.write_text("")
    env = env | {"RAN": str(record), "PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [shell, "-e", "-c", script_of(step)]
    if (folder / _HOOKS).exists():
        command = ["bash", "-c", _JOB, "job", *command]
    # Reading the output to its end also waits for the tests that run in the background.
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    shutil.rmtree(folder)
    return done.returncode, record.read_text().splitlines()
