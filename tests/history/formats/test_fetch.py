import json
import re
import threading
import time
from datetime import datetime

import pytest

from tests.logs import echo, log_of, session
from tests.rest_api import TOKEN, FileHost, TricklingHost, api_job
from tests.verify.manifests import manifest

A = "pytest -v t/test_a.py"


def job(job_id, seconds=100, **fields):
    log = log_of((0, "~~~ Preparing plugins"), (20, echo(A)), *session(24, ("t/test_a.py::t", seconds - 5)))
    return api_job(job_id, A, 20 + seconds, **fields), log


def made_up_log(real):
    """The job's real wall time, spread evenly over the headers of its real script."""
    began, ended = (datetime.fromisoformat(real[name].replace("Z", "+00:00")) for name in ("started_at", "finished_at"))
    wall = (ended - began).total_seconds()
    headers = re.findall(r'(?m)^echo "(\+\+\+ .*)"$', real["command"])
    tests = [header for header in headers if ": export" not in header]
    lines = [
        (wall * (0.05 + 0.95 * sum(h in tests for h in headers[:at]) / max(len(tests), 1)), header)
        for at, header in enumerate(headers)
    ]
    return log_of((0, echo(real["command"])), *lines, (wall, "done"))


def test_a_real_build_gives_a_plan_through_every_kind_of_fault(project, api, shared_data):
    build = json.loads((shared_data / "api" / "vllm_build_65099.json").read_text())
    api.builds, api.page_size = [build], 50
    api.logs = {real["id"]: made_up_log(real) for real in build["jobs"][1:]}
    api.faults = [
        (r"jobs\?.*page=2", (429, {"reset": 0.1}, {})),
        ("/log", (502, b"Bad Gateway", {})),
        ("/log", (200, b"cut", {"Content-Length": 9999})),
    ]
    first = project.run("fetch", *api.options)
    assert "235 new jobs" in first.stdout and first.stderr.count("the log is missing") == 1 and not api.faults
    pipeline = shared_data / "vllm-pipelines" / "lora.yaml"
    plan = project.plan(pipeline, "--step", "lora-tp-distributed", "--budget", "25m", status=None)
    assert plan["status"] == "ok" and len(plan["shards"]) > 1 and plan["queue_wait_s"] == pytest.approx(1307.5, abs=1)
    api.requests.clear()
    assert "0 new jobs" in project.run("fetch", *api.options).stdout and not api.asked("/log")
    assert not any(TOKEN in path.read_text() for path in (project.root / "timing_data").rglob("*.jsonl"))


def test_builds_are_paged_and_filtered(project, api):
    api.page_size = 2
    for number in range(1, 8):
        api.add_build(
            number,
            job(f"j{number}", 100 + number),
            job(f"o{number}", step_key="other"),
            branch="main" if number != 6 else "pr",
        )
    project.run("fetch", *api.options, "--branch", "main", "--builds", 4, "--step", "tests")
    (step,) = project.json("history")["steps"]
    assert (step["builds"], step["setup_s"], step["wait_s"]) == (["3", "4", "5", "7"], [20] * 4, [30] * 4)
    assert project.samples()[A] == [103, 104, 105, 107]
    assert "Did you mean 'tests'" in project.run("fetch", *api.options, "--step", "test", status=1).stderr


def test_a_build_url_names_one_build(project, api):
    for number in (1, 2):
        api.add_build(number, job(f"j{number}"))
    project.run("fetch", "https://buildkite.com/acme/ci/builds/1#j1", "--api-url", api.url)
    assert project.json("history")["steps"][0]["builds"] == ["1"]


def test_only_passing_last_attempts_are_samples_and_a_time_out_is_a_lower_bound(project, api):
    project.pipeline(A)
    api.add_build(
        1, job("a", 900, state="failed", retried=True), job("b", 100), job("s", state="running", finished_at=None)
    )
    api.add_build(2, job("c", 700, state="canceled"))
    api.add_build(3, job("d", 500, soft_failed=True, exit_status=1))
    api.add_build(4, job("e", 3000, state="timed_out"))
    project.run("fetch", *api.options)
    (step,) = project.json("history")["steps"]
    assert step["jobs"] == {"retried": 1, "passed": 1, "canceled": 1, "failed": 1, "timed_out": 1}
    assert (step["units"][0]["seconds"], step["units"][0]["at_least_s"]) == ([100], 3000)
    assert project.plan("--budget", "20m", status=1)["status"] == "over_budget"


def test_a_job_retried_since_the_last_fetch_counts_once(project, api):
    api.add_build(1, job("a", 900))
    project.run("fetch", *api.options)
    api.builds.clear()
    api.add_build(1, job("a", 900, retried=True), job("b", 100))
    project.run("fetch", *api.options)
    assert project.samples()[A] == [100]


def test_a_merge_conflict_stops_the_fetch_of_its_own_step_alone(project, api):
    api.add_build(1, job("a", 100), job("b", 100, step_key="other"))
    project.write("timing_data/other.jsonl", '{"format": 1, "step": "other"}\n<<<<<<< HEAD\n')
    fetched = project.run("fetch", *api.options)
    assert "1 new job" in fetched.stdout and "other.jsonl:2: has a merge conflict" in fetched.stderr
    assert "has a merge conflict" in project.error("fetch", *api.options, "--step", "other")


def test_builds_are_left_out_by_number_branch_or_env(project, api):
    api.add_build(1, job("a", 100))
    api.add_build(2, job("b", 200), env={"TORCH_NIGHTLY": "1", "HF_TOKEN": "hf_1"})
    api.add_build(3, job("c", 300), branch="release/1")
    project.run("fetch", *api.options)
    assert not any("hf_1" in path.read_text() for path in (project.root / "timing_data").rglob("*.jsonl"))
    for rule, left in [("env.TORCH_NIGHTLY=1", [100, 300]), ("branch=release/*", [100, 200]), ("build=1..2", [300])]:
        assert project.samples("--exclude", rule)[A] == left
    project.write(".buildkite/shardplan.yml", "exclude: [env.HF_TOKEN, build=3]")
    assert project.samples()[A] == [100]
    assert "is no rule" in project.error("history", "--exclude", "nightly")


def test_keyless_shards_and_mirrors_find_their_step(project, api):
    project.pipeline(A, label="LoRA TP %N", key="lora")
    shard = {"step_key": None, "parallel_group_index": 1, "parallel_group_total": 2}
    api.add_build(1, job("a", name="LoRA TP 2", **shard), job("b", name="AMD: LoRA TP 2 (mi300_1)", **shard))
    project.run("fetch", *api.options)
    assert [step["key"] for step in project.json("history")["steps"]] == ["amd-lora", "lora"]


@pytest.mark.parametrize(
    ("pattern", "status", "said"),
    [
        ("builds", 401, "valid API token"),
        ("builds", 403, "read_builds"),
        ("/log", 403, "read_build_logs"),
        ("builds", 404, "slugs"),
    ],
)
def test_a_refusal_says_what_to_do(project, api, pattern, status, said):
    api.add_build(1, job("a"))
    api.faults = [(pattern, (status, {"message": TOKEN}, {}))]
    message = project.error("fetch", *api.options, status=3)
    assert said in message and TOKEN not in message


def test_a_fetch_that_fails_keeps_its_work_and_resumes(project, api):
    api.add_build(1, job("a"), job("b", step_key="other"))
    api.faults = [("b/log", (503, b"", {}))] * 4
    assert "503" in project.run("fetch", *api.options, status=3).stderr
    api.requests.clear()
    project.run("fetch", *api.options)
    assert [path.split("/")[-2] for path in api.asked("/log")] == ["b"]


@pytest.mark.parametrize("file_host", [FileHost, TricklingHost])
def test_junit_artifacts_are_read_and_the_token_does_not_follow(project, api, file_host):
    api.add_build(1, job("a"))
    with file_host() as host:
        host.files["/r"] = b'<testsuite><testcase classname="t.test_z" name="t" time="7"/></testsuite>'
        api.artifacts = [{"id": "r", "job_id": "a", "path": "out/report.xml", "location": f"{host.origin}/r"}]
        project.run("fetch", *api.options)
    assert project.samples()["t/test_z.py::t"] == [7]
    assert len(host.requests) == 1 and TOKEN not in str(host.requests)


def test_a_manifest_that_an_earlier_job_left_in_the_checkout_is_not_this_jobs(project, api):
    api.add_build(1, job("a"))
    with FileHost() as host:
        for owner in ("a", "earlier"):
            written = manifest(0, {f"t/test_{owner}.py::x": ["passed", 7]}, job=owner, attempt=owner)
            host.files[f"/{owner}"] = json.dumps(written).encode()
            path = f"shardplan-manifests/{owner}.json"
            api.artifacts.append({"id": owner, "job_id": "a", "path": path, "location": f"{host.origin}/{owner}"})
        project.run("fetch", *api.options)
    assert [name for name in project.samples() if name.endswith("::x")] == ["t/test_a.py::x"]


def test_a_next_link_to_another_host_is_not_followed(project, api):
    with FileHost() as host:
        api.faults = [("builds", (200, [], {"Link": f'<{host.origin}/v2/more>; rel="next"'}))]
        assert "another host" in project.error("fetch", *api.options, status=3)
    assert not host.requests


@pytest.mark.parametrize("prefix", ["RateLimit-", "RateLimit-User-"])
def test_it_stays_under_either_rate_limit(project, api, prefix):
    api.add_build(1, *(job(f"j{number}") for number in range(11)))
    window = {"ends": 0, "used": 0, "refused": 0}

    def gate():
        if time.monotonic() >= window["ends"]:
            window.update(ends=time.monotonic() + 0.5, used=0)
        window["used"] += 1
        window["refused"] += window["used"] > 5
        return {f"{prefix}Remaining": max(5 - window["used"], 0), f"{prefix}Reset": 0.5}, window["used"] > 5

    api.gate = gate
    assert "11 new jobs" in project.run("fetch", *api.options).stdout
    assert window["refused"] == 0


def test_builds_of_one_job_download_side_by_side(project, api, monkeypatch):
    for number in (1, 2):
        api.add_build(number, job(f"j{number}"))
    both, route = threading.Barrier(2), api.route
    monkeypatch.setattr(
        api, "route", lambda request: (request.path.endswith("/log") and both.wait(30), route(request))[1]
    )
    assert "2 new jobs" in project.run("fetch", *api.options).stdout and not both.broken


def test_no_token_is_bad_usage(project, api, monkeypatch):
    monkeypatch.delenv("BUILDKITE_API_TOKEN")
    assert "BUILDKITE_API_TOKEN is not set" in project.error("fetch", *api.options)
    assert not api.requests
