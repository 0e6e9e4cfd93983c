import json
import os
import shlex
import signal
import subprocess

import pytest

from shardplan.runtime.job import Job
from shardplan.runtime.ownership import digested
from shardplan.runtime.plans import PlanError
from tests.runtime.step import PLANS, SHELLS, SOURCE, VALIDATE, passed


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shard_runs_its_part_under_any_shell_options_and_redirection(step, shell):
    step.shell = shell
    step.set_up = "cd tests; set -u -a -f -C; IFS=,"
    (job,) = passed([step.shard(1, "pytest . >../out.log 2>&1")])
    assert job.ran == ["b1", "b2"] and len(job.manifests) == 1 and job.logged == job.manifests
    assert sorted(path.name for path in (job.folder / PLANS).iterdir()) == ["runtime.py", "runtime.sh", "t.json"]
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


REPEAT = "To repeat this shard: shardplan run --step t --shard 1"


@pytest.mark.parametrize("shell", SHELLS)
def test_a_failed_shards_log_ends_with_the_command_that_repeats_it(step, shell):
    step.shell = shell
    step.tests("b", "def test_1(): assert False")
    job = step.shard(1)
    assert (job.status, job.output.splitlines()[-1]) == (1, REPEAT)
    for line, status, output in [("sh -c 'exit 3'", 3, f"{REPEAT}\n"), ("true", 0, "")]:
        job = step.run(f"{SOURCE}\n{line}", **step.index(1))
        assert (job.status, job.output) == (status, output)
    job = step.run(f"{SOURCE}\nfalse", SHARDPLAN_COMBINATION="os=a b,name=it's", **step.index(1))
    assert shlex.split(job.output)[-2:] == ["--combination", "os=a b,name=it's"]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("script", ["{trap}; {source}; exit 3", "{source}; {trap}; exit 3"])
def test_a_steps_own_trap_still_runs(step, shell, script):
    step.shell = shell
    job = step.run(script.format(trap="trap 'echo cleaned $?' EXIT", source=SOURCE), **step.index(1))
    assert (job.status, job.output) == (3, "cleaned 3\n")


STUCK = digested("tests/test_b.py::test_1[hunter2]")


def stopped_in_a_test(step, options, how):
    """The signal goes to the job's whole process group, as an agent sends it."""
    step.tests("b", """
        import signal
        @pytest.mark.parametrize("word", ["first", "hunter2"])
        def test_1(word):
            if word != "first":
                open(os.environ["RAN"], "w").close()
                signal.pause()
        """)  # fmt: skip
    folder = step.new_folder()
    os.mkfifo(folder / "began")
    script = f"{VALIDATE}\n{SOURCE}\n( shardplan_split c1 0,1 || exit; pytest -q {options} tests )\necho went on"
    env = {**step.env, **step.index(1), "RAN": str(folder / "began")}
    with (step.folder / "log").open("w") as log:
        job = subprocess.Popen([*SHELLS[step.shell], "-ec", script], cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True)  # fmt: skip
    (folder / "began").read_text()
    (path,) = (folder / "shardplan-manifests").glob("*.json")
    while STUCK + '": ["crashed' not in path.read_text():  # xdist's controller hears of it a moment later.
        assert job.poll() is None
    os.killpg(job.pid, how)
    job.wait()
    return job.returncode, (step.folder / "log").read_text(), json.loads(path.read_text())


@pytest.mark.parametrize(("shell", "options"), [("bash", ""), ("dash", "-n 1")])
def test_a_job_that_is_stopped_names_its_test_before_its_shell_ends(step, shell, options):
    step.shell = shell
    if options:
        step.use("xdist.plugin")
    status, log, _ = stopped_in_a_test(step, options, signal.SIGTERM)
    assert (status, log.splitlines()[-2:]) == (143, [f"shardplan: pytest was stopped, or died, in {STUCK}", REPEAT])
    assert "hunter2" not in log


def test_the_manifest_of_a_job_that_is_killed_names_its_test(step):
    _, _, manifest = stopped_in_a_test(step, "", signal.SIGKILL)
    outcomes = {name: outcome for name, (outcome, _) in manifest["tests"].items()}
    assert outcomes == {digested("tests/test_b.py::test_1[first]"): "passed", STUCK: "crashed"}
