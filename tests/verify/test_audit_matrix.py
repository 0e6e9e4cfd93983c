"""What the jobs of a matrix step leave: each combination is audited, and timed, by itself."""

import re
import shutil

import pytest

from tests.harness import PIPELINE, script_of
from tests.logs import run_stamped
from tests.matrices import all_jobs
from tests.rest_api import api_job


def finished(project):
    """Each job's step and log, from a real run."""
    jobs = []
    for at, job in enumerate(all_jobs(project)):
        status, log = run_stamped(script_of(job), project.root, PYTHONDONTWRITEBYTECODE=1, BUILDKITE_JOB_ID=f"j{at}")
        assert status == 0, log
        jobs.append((job, log))
    return jobs


def save(project, logs):
    shutil.rmtree(project.root / "logs", ignore_errors=True)
    for at, log in enumerate(logs):
        project.write(f"logs/{at}.log", log)


def audit(project, *arguments):
    result = project.json("audit", *arguments, status=None)
    findings = sorted({(finding.get("combination"), finding["code"]) for finding in result["findings"]})
    return {step.get("combination"): step["tests"] + step["commands"] for step in result["steps"]}, findings


def lay_out(project, *options, matrix=("u", "e"), commands=("pytest {{matrix}}",)):
    project.write("pytest.ini", "[pytest]\naddopts = -p no:cacheprovider -p no:hypothesispytest\n")
    for name in ("u/test_a", "u/test_b", "u/test_c", "e/test_d", "e/test_e"):
        project.write(f"{name}.py", "def test_one(): pass\n")
    project.pipeline(*commands, matrix=list(matrix))
    project.run("balance", "--shards", 2, "--write", *options)


@pytest.mark.parametrize("style", ["guards", "jobs"])
def test_logs_and_manifests_name_their_combination(project, style):
    lay_out(project, "--style", style)
    jobs = finished(project)
    logs = [log for _, log in jobs]
    of_u = [log for job, log in jobs if "u" in job["values"].values()]
    whole = ({"e": 2, "u": 3}, [])
    assert audit(project) == whole
    save(project, logs)
    assert audit(project, "logs") == whole

    project.run("import", *project.root.glob("logs/*"), "--build", 1)
    plan = project.plan("--shards", 2)
    assert [each["has_own_times"] for each in plan["combinations"]] == [True, True]
    assert not any("borrowed" in note or "guess" in note for note in plan["notes"])

    save(project, [log for log in logs if log is not of_u[0]])
    assert ("u", "missing-shard") in audit(project, "logs")[1] and audit(project, "logs")[0]["e"] == 2
    save(project, of_u)
    assert audit(project, "logs")[1] == [("e", "missing-shard")]


def test_the_api_names_them_with_no_pipeline_at_hand(project, api):
    lay_out(project, commands=["pytest {{matrix}} -k test_", "python -m pytest e/test_d.py"])
    listed = []
    for at, (job, log) in enumerate(finished(project)):
        listed.append((api_job(f"j{at}", script_of(job), 60, name=job["label"], matrix=job["values"]), log))
    api.add_build(1, *listed)
    api.add_build(2, *listed[1:])
    pipeline = project.read()
    (project.root / PIPELINE).unlink()
    assert audit(project, "--build", 1, *api.options) == ({"e": 3, "u": 4}, [])
    assert ("u", "missing-shard") in audit(project, "--build", 2, *api.options)[1]

    project.write(PIPELINE, pipeline.encode())
    project.run("fetch", *api.options)
    assert all(each["has_own_times"] for each in project.plan("--shards", 2)["combinations"])


def test_the_walls_of_an_unsharded_step_with_no_key_are_its_combinations(project, api):
    project.write(PIPELINE, 'steps:\n  - {label: "Tests {{matrix}}", matrix: ["3.10", "3.13"], command: pytest t}\n')
    for build in range(1, 6):
        walls = {"3.10": 600, "3.13": 1800}
        fields = [{"step_key": None, "name": f"Tests {value}", "matrix": {"": value}} for value in walls]
        jobs = [
            api_job(f"{build}-{wall}", "pytest t", wall, **own)
            for wall, own in zip(walls.values(), fields, strict=True)
        ]
        api.add_build(build, *((job, None) for job in jobs))
    project.run("fetch", *api.options)
    plan = project.plan("--budget", "60m")
    assert plan["status"] == "ok" and plan["gpu_minutes"] == pytest.approx(40) and plan["peak_gpus"] == 2


def test_jobs_that_name_no_combination_must_be_as_many_for_each_shard(project):
    lay_out(project, "--style", "jobs", commands=["pytest u/test_a.py", "pytest e/test_d.py"])
    project.write(PIPELINE, re.sub(r".*SHARDPLAN_COMBINATION.*\n", "", project.read()).encode())
    logs = [log for _, log in finished(project)]
    save(project, logs)
    assert audit(project, "logs")[1] == []
    save(project, logs[1:])
    assert audit(project, "logs")[1] == [("unnamed combination 2", "missing-shard")]


def test_run_takes_every_combination_or_the_one_that_is_named(project):
    lay_out(project, matrix=["u", "e", "absent"])
    run = ("run", "--step", "tests")
    result = project.json(*run, "--all", status=1)
    assert [(each["combination"], each["exit_status"]) for each in result["combinations"]] == [
        ("u", 0),
        ("e", 0),
        ("absent", 1),
    ]
    assert [each["audit"]["steps"][0]["tests"] for each in result["combinations"]] == [3, 2, 0]
    assert "--combination with one of: u; e; absent" in project.error(*run, "--shard", 1)
    assert project.json(*run, "--shard", 1, "--combination", "e")["exit_status"] == 0
    assert "{{" not in project.run(*run, "--shard", 1, "--combination", "e", "--dry-run").stdout
