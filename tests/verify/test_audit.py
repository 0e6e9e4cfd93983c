import json
import shutil

import pytest

from tests.harness import script_of
from tests.logs import echo, log_of, run_stamped, session, vllm_header, vllm_script
from tests.rest_api import TricklingHost, api_job
from tests.verify.audits import found


def manifests(project):
    return sorted((project.root / "shardplan-manifests").iterdir())


def test_no_evidence_is_a_failure(project):
    assert "no-evidence" in project.run("audit", status=1).stdout


def test_a_missing_shard_and_its_tests_are_named(suite):
    _, tests = suite.even()
    lost = sorted(set(tests) - set(suite.shard(0).ran))
    assert len(lost) == 4
    assert found(suite.project) == [("missing-shard", None), *(("missing-test", test) for test in lost)]


def test_a_shard_that_ran_twice_is_told_from_a_retry(suite):
    suite.even()
    suite.build(BUILDKITE_JOB_ID="first")
    again = suite.shard(0, BUILDKITE_JOB_ID="second")
    assert found(suite.project) == [("doubled-shard", None), *(("doubled-test", test) for test in again.ran)]
    suite.shard(0, BUILDKITE_JOB_ID="third", BUILDKITE_RETRY_COUNT=1)
    assert found(suite.project) == []


def test_shards_that_ran_different_plans(suite):
    suite.even()
    suite.shard(0)
    suite.even(files=5)
    suite.shard(1)
    assert ("different-plans", None) in found(suite.project)


def test_a_test_that_its_owner_does_not_collect(suite):
    suite.project.split_within()
    suite.add("a", "one", "two")
    plan = suite.plan({"t/test_a.py::test_one": 60, "t/test_a.py::test_two": 60}, "--shards", 2)
    suite.shard(0)
    (test,) = plan["shards"][1]["units"]
    suite.shard(1, PYTEST_ADDOPTS=f"--deselect {test}")
    assert found(suite.project) == [("different-collections", "pytest t"), ("missing-test", test)]


def test_tests_after_a_stop_are_not_reached_and_a_retry_clears_them(suite):
    suite.even(files=2, command="pytest -x t")
    suite.project.write("t/test_a.py", "def test_one(): assert 0\ndef test_two(): pass\n")
    suite.build(BUILDKITE_JOB_ID="first")
    assert found(suite.project) == [("not-reached", "t/test_a.py::test_two")]
    suite.add("a", "one", "two")
    suite.shard(0, BUILDKITE_JOB_ID="second")
    assert found(suite.project) == []


def test_a_crash_leaves_a_manifest_that_does_not_pass(suite):
    suite.even(files=2)
    suite.project.write("t/test_a.py", "import os\ndef test_one(): os._exit(0)\ndef test_two(): pass\n")
    assert [job.status for job in suite.build()] == [78, 0]
    assert {test for _, test in found(suite.project)} == {"t/test_a.py::test_one", "t/test_a.py::test_two"}


def test_a_baseline_and_the_forecast(suite):
    suite.even()
    suite.build()
    suite.run("pytest t --collect-only -q > listed.txt; pytest t --junitxml=whole.xml")
    assert found(suite.project, "--baseline", "listed.txt") == found(suite.project, "--baseline", "whole.xml") == []
    assert found(suite.project, "--baseline", suite.project.write("more.txt", "t/test_z.py::test_it\n")) == [
        ("missing-test", "t/test_z.py::test_it")
    ]
    shards = suite.project.json("audit", "--timings", "durations.json")["steps"][0]["shards"]
    assert [(round(shard["forecast_s"]), shard["test_s"] > 0) for shard in shards] == [(240, True)] * 2


def test_a_damaged_or_newer_manifest_is_named(suite):
    suite.even(files=2)
    suite.shard(0)
    (path,) = manifests(suite.project)
    whole = path.read_text()
    path.write_text(whole[:100])
    assert "cut off" in suite.project.error("audit")
    path.write_text(json.dumps(json.loads(whole) | {"shardplan_manifest": 5}))
    assert "newer shardplan" in suite.project.error("audit")


def real_logs(suite, indexes=(0, 1)):
    script = script_of(suite.project.step())
    env = {"BUILDKITE_PARALLEL_JOB_COUNT": 2, "RAN": "ran.log"}
    return [
        run_stamped(script, suite.project.root, BUILDKITE_PARALLEL_JOB=index, BUILDKITE_JOB_ID=f"j{at}", **env)[1]
        for at, index in enumerate(indexes)
    ]


def test_logs_carry_the_manifests(suite):
    suite.even()
    logs = [suite.project.write(f"logs/{at}.log", log) for at, log in enumerate(real_logs(suite))]
    shutil.rmtree(suite.project.root / "shardplan-manifests")
    assert "8 tests ran exactly once" in suite.project.run("audit", "logs").stdout
    assert ("missing-shard", None) in found(suite.project, logs[0])


def test_manifest_artifacts_are_read_whole_in_however_many_pieces_they_come(suite, api):
    suite.even()
    suite.shard(0)
    suite.shard(1)
    script = script_of(suite.project.step())
    jobs = [api_job(f"j{at}", script, 9, parallel_group_index=at, parallel_group_total=2) for at in (0, 1)]
    api.add_build(1, *((job, None) for job in jobs))
    with TricklingHost() as host:
        for job, path in zip(jobs, manifests(suite.project), strict=True):
            name = f"shardplan-manifests/{path.name}"
            host.files[f"/{name}"] = path.read_bytes()
            api.artifacts += [{"id": job["id"], "job_id": job["id"], "path": name, "location": f"{host.origin}/{name}"}]
        assert "8 tests ran exactly once" in suite.project.run("audit", "--build", 1, *api.options).stdout


def test_a_whole_command_that_stops_short_is_found_in_its_log(suite):
    suite.even(files=2, command=["pytest t/test_a.py", "pytest t/test_b.py"])
    suite.project.write("t/test_a.py", "import os\nos._exit(0)\n")
    logs = [suite.project.write(f"{at}.log", log) for at, log in enumerate(real_logs(suite))]
    assert found(suite.project, *logs) == [("not-reached", "pytest t/test_a.py")]


def test_guards_alone_are_audited_from_logs_and_from_buildkite(suite, api):
    project, commands = suite.project, ["pytest t/test_a.py", "pytest t/test_b.py"]
    suite.even(files=2, command=commands)
    first, second = real_logs(suite)
    for name, log in (("0.log", first), ("1.log", second), ("again.log", first)):
        project.write(name, log)
    assert "2 commands ran exactly once" in project.run("audit", "0.log", "1.log").stdout
    wrong = [
        ("doubled-shard", None),
        ("doubled-test", commands[0]),
        ("missing-shard", None),
        ("missing-test", commands[1]),
    ]
    assert found(project, "0.log", "again.log") == wrong

    def job(name, index, **fields):
        return api_job(name, script_of(project.step()), 9, parallel_group_index=index, parallel_group_total=2, **fields)

    api.add_build(1, (job("a", 0), first), (job("old", 1, retried=True), second), (job("b", 1), second))
    api.add_build(2, (job("c", 0), first), (job("d", 1), first))
    assert found(project, "--build", 1, *api.options) == []
    assert found(project, "https://buildkite.com/acme/ci/builds/2", "--api-url", api.url) == wrong


@pytest.mark.parametrize(("ran", "problems"), [((1, 2), []), ((1, 1), ["doubled-test", "missing-test"])])
def test_vllms_headers_are_not_taken_for_runs(project, api, ran, problems):
    commands = [f'test "$BUILDKITE_PARALLEL_JOB" != "{index}" || pytest t/test_{index}.py' for index in (0, 1)]
    jobs = []
    for index, number in enumerate(ran):
        lines = [
            (0, echo(vllm_script(commands))),
            (1, vllm_header(1, commands)),
            (20 if number == 1 else 1.001, vllm_header(2, commands)),
        ]
        lines += session(2, (f"t/test_{number - 1}.py::t", 5))
        fields = {"parallel_group_index": index, "parallel_group_total": 2}
        jobs.append((api_job(f"j{index}", vllm_script(commands), 20, **fields), log_of(*sorted(lines))))
    api.add_build(1, *jobs)
    assert [code for code, _ in found(project, "--build", 1, *api.options)] == problems
