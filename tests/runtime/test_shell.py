import shutil
import subprocess

import pytest

from shardplan.pipeline.bundle import runtime_files
from shardplan.runtime.job import Job
from shardplan.runtime.plans import PlanError
from tests.runtime.step import PLANS, SHELLS, SOURCE, VALIDATE, passed


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shard_runs_its_part_under_any_shell_options_and_redirection(step, shell):
    step.shell = shell
    step.set_up = "cd tests; set -u -a -f -C; IFS=,"
    for compiled in list(step.checkout.rglob("__pycache__")):
        shutil.rmtree(compiled)
    (job,) = passed([step.shard(1, "pytest . >../out.log 2>&1")])
    assert job.ran == ["b1", "b2"] and len(job.manifests) == 1 and job.logged == job.manifests
    assert not list((job.folder / PLANS).rglob("__pycache__"))
    assert not list((step.folder / "tmp").rglob("*.py"))


@pytest.mark.parametrize("shell", SHELLS)
def test_the_trap_keeps_a_failure_and_fails_a_command_with_no_session(step, shell):
    step.shell = shell
    assert step.shard(0, "sh -c 'exit 9'").status == 9
    wrapped = f"{VALIDATE} && {SOURCE}\n{{ ( shardplan_split c1 0,1 || exit; true )\n}} || S=$?\necho status=$S ${{PYTEST_PLUGINS-off}}"
    output = step.run(wrapped, **step.index(0)).output
    assert "status=78 off" in output and "Pass PYTEST_PLUGINS and PYTHONPATH" in output


@pytest.mark.parametrize(
    ("plan", "entry", "message"),
    [
        ({"count": 3}, {}, "of 3, but this job is 0/2"),
        ({"format": 5}, {}, "format 5"),
        ({"commands": 5}, {}, "cannot be read"),
        ({}, {"id": "other"}, "does not hold the command"),
        ({}, {"shards": [0], "units": {}}, "the step has it on 0,1"),
        ({}, {"units": {"tests/test_a.py": 2}}, "a shard that does not run"),
        ({}, {"units": {}, "takers": [0, 1]}, "a whole command several owners"),
    ],
)
def test_a_plan_must_agree_with_the_step(step, plan, entry, message):
    step.plan.update(plan)
    step.entry.update(entry)
    folder = step.shard(0, 'cp -R "$SHARDPLAN_PATH/.." command').folder
    with pytest.raises(PlanError, match=message):
        Job(folder / "command").read_plan()


def test_a_wrong_plan_runs_nothing_and_fails_even_if_the_status_is_dropped(step):
    step.plan["count"] = 3
    job = step.shard(0, "pytest tests || echo status=$?")
    assert (job.status, job.ran) == (78, []) and "status=78" in job.output and "balance --write" in job.output, job


def test_a_job_that_is_told_to_stop_still_logs_its_manifest(step):
    step.tests("a", "def test_1(): os.kill(os.getppid(), 15); os.kill(os.getpid(), 15)")
    job = step.shard(0)
    assert job.status == 143 and job.logged[0]["tests"]["tests/test_a.py::test_1"][0] == "crashed", job


def test_a_missing_plan_stops_the_command(step):
    step.set_up = f"rm {PLANS}/t.json"
    job = step.shard(0)
    assert (job.status, job.ran) == (78, []) and "t.json is missing" in job.output


def test_folders_may_have_spaces_and_manifests_another_folder(step):
    (step.folder / "t m'p").mkdir()
    (job,) = passed([step.shard(0, TMPDIR=str(step.folder / "t m'p"), SHARDPLAN_MANIFEST_DIR="out/m s")])
    assert job.ran == ["a1", "a2"] and len(list((job.folder / "out/m s").iterdir())) == 1


def test_the_scripts_are_posix(step):
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    scripts = [path for path in runtime_files() if path.endswith(".sh")]
    done = subprocess.run(["shellcheck", *scripts], cwd=step.checkout / PLANS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
