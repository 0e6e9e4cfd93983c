"""The real agent runs every job here."""

import json
import re
import shutil
import subprocess

import pytest

from shardplan.history import HistoryFolder
from tests.cli.plugin.conftest import VENDORED
from tests.harness import REPOSITORY, SETTINGS, commit_all
from tests.rest_api import TOKEN, api_job

STEPS = """
    env: {VERSION: 3.10}
    agents: {queue: gpu, gpu: h100}
    steps:
      - label: Split
        commands:
          - export MARK=$$BUILDKITE_JOB_ID
          - pytest -v -x t
      - label: Whole
        key: whole
        commands: [pytest -v u/test_a.py, pytest -v u/test_b.py]
      - wait
      - command: echo deploy
        depends_on: whole
    """
ALL_TESTS = sorted(
    [f"t/test_{name}.py::test_{n}" for name in "ab" for n in ("one", "two")]
    + [f"u/test_{name}.py::test_it" for name in "ab"]
)


@pytest.fixture
def ci(suite, tmp_path, monkeypatch):
    project = suite.project
    project.write("tests.yml", STEPS)
    for name in "ab":
        suite.add(name, "one", "two")
        project.write(f"u/test_{name}.py", "def test_it(): pass\n")
    project.run(
        "import",
        project.write("made-up.json", json.dumps({test: 300 if test[0] == "t" else 600 for test in ALL_TESTS})),
    )
    monkeypatch.setenv("RAN", str(tmp_path / "ran.log"))
    project.ran = lambda: sorted(map(json.loads, (tmp_path / "ran.log").read_text().splitlines()))
    return project


def planner(plugin=VENDORED, **options):
    return {"plugins": [{plugin: {"pipeline": "tests.yml", "budget": "15m", "queue": "cpu", **options}}]}


def planned(build, **options):
    job = build.run(planner(**options))
    assert job.status == 0, job.text
    split, whole, audit = build.steps[:3]
    return split, whole, audit


def test_a_whole_build_and_the_next_plan(ci, new_build, api):
    build = new_build(api)
    split, whole, audit = planned(build, **{"api-url": api.url})
    assert [step.get("parallelism") for step in build.steps] == [2, 2, None, None]
    assert (audit["agents"], audit["depends_on"], audit["allow_dependency_failure"]) == (
        {"queue": "cpu"},
        ["split", "whole"],
        True,
    )
    assert "agents" not in build.uploads[0] and whole["agents"] == {"queue": "gpu", "gpu": "h100"}
    assert "export MARK=$BUILDKITE_JOB_ID\n" in split["command"] and build.steps[3]["depends_on"] == [
        "whole",
        audit["key"],
    ]
    shards = build.run_shards(split) + build.run_shards(whole)
    assert [job.status for job in shards] == [0] * 4 and ci.ran() == ALL_TESTS
    audited = build.run(audit)
    assert (
        audited.status == 0
        and "4 tests ran exactly once" in audited.text
        and "2 commands ran exactly once" in audited.text
    )
    assert [(note["style"], "10.0m" in note["body"]) for note in build.annotations] == [
        ("info", True),
        ("success", True),
    ]
    assert TOKEN not in str([[job.log for job in build.jobs], build.annotations, build.uploads])

    shutil.rmtree(ci.root / "timing_data")
    for job in shards:
        ci.run("import", ci.write("job.log", job.log), "--step", job.step["key"], "--build", 1)
    assert [len(step["setup_s"]) for step in ci.json("history")["steps"]] == [2, 2]
    following = new_build(number=2, BUILDKITE_API_TOKEN="")
    following.run(planner())
    assert [step.get("parallelism") for step in following.steps] == [
        None
    ] * 3 and "1 shard meets" in following.annotations[0]["body"]


def test_a_failing_test_then_a_retried_shard_and_planner(ci, new_build, monkeypatch):
    ci.write(
        "t/test_a.py",
        "import os\ndef test_one(): assert os.environ['BUILDKITE_RETRY_COUNT'] == '1'\ndef test_two(): pass\n",
    )
    build = new_build()
    split, _, audit = planned(build)
    assert build.run(planner(), retry_of=build.jobs[0]).status == 0 and len(build.uploads) == 1
    (failed,) = [job for job in build.run_shards(split) if job.status]
    first = build.run(audit)
    assert (
        first.status == 0
        and "not-reached: t/test_a.py::test_two" in first.text
        and build.annotations[-1]["style"] == "warning"
    )
    assert build.run(split, int(failed.env["BUILDKITE_PARALLEL_JOB"]), retry_of=failed).status == 0
    second = build.run(audit)
    assert second.status == 0 and "4 tests ran exactly once" in second.text
    assert "Not audited: `whole`" in build.annotations[-1]["body"]


@pytest.mark.parametrize(
    ("indexes", "count", "statuses", "said"),
    [([0], 2, [0], "missing-shard"), ([0, 0], 2, [0, 0], "doubled-test"), ([0], 3, [78], "different-plans")],
    ids=["a shard never ran", "every shard is index 0", "parallelism was edited"],
)
def test_the_audit_fails_a_build_that_lost_or_doubled_tests(ci, new_build, api, indexes, count, statuses, said):
    build = new_build(api)
    split, whole, audit = planned(build, **{"api-url": api.url})
    for step in (split, whole):
        assert [
            build.run(step, at, count=count, BUILDKITE_PARALLEL_JOB=index).status for at, index in enumerate(indexes)
        ] == statuses
    audited = build.run(audit)
    assert audited.status == 1 and build.annotations[-1]["style"] == "error"
    assert all(said in part for part in audited.text.split("whole, build")), audited.text


def test_a_checked_in_audit_with_no_way_to_see_manifests_asks_for_one(ci, new_build):
    ci.write("own.yml", "steps:\n  - {key: own, command: pytest t}\n")
    ci.run("balance", "own.yml", "--shards", 2, "--write")
    audited = new_build().run(planner(mode="audit", pipeline="own.yml"))
    assert audited.status == 1 and "`artifact_paths`" in audited.text, audited.text


def test_a_pytest_that_dies_with_status_0_fails_its_job(ci, new_build):
    ci.write("t/test_a.py", "import os\ndef test_one(): os._exit(0)\ndef test_two(): assert 0\n")
    build = new_build()
    split, _, _ = planned(build)
    assert [job.status for job in build.run_shards(split)] == [78, 0]


def test_with_the_api_down_and_no_history_the_steps_go_up_unchanged(ci, new_build, api):
    shutil.rmtree(ci.root / "timing_data")
    api.faults = [("builds", (503, b"", {}))] * 9
    build = new_build()
    assert build.run(planner(**{"api-url": api.url, "fetch-timeout": "1s"})).status == 0
    assert build.annotations[0]["style"] == "warning" and "uploaded unchanged" in build.annotations[0]["body"]
    assert [build.run(step).status for step in build.steps[:2]] == [0, 0] and ci.ran() == ALL_TESTS


def test_from_a_git_url_and_with_a_mistyped_option(ci, new_build, tmp_path):
    shutil.copytree(REPOSITORY / "hooks", tmp_path / "shardplan.git/hooks")
    shutil.copy(REPOSITORY / "plugin.yml", tmp_path / "shardplan.git")
    commit_all(tmp_path / "shardplan.git")
    url, build = f"file://{tmp_path}/shardplan.git#main", new_build()
    mistyped = build.run(planner(url, buget="20m"))
    assert (
        mistyped.status == 2 and "unknown option 'buget'. Did you mean 'budget'?" in mistyped.text and not build.uploads
    )
    assert list(planned(build, plugin=url)[2]["plugins"][0]) == [url]


def test_refresh_uploads_every_file_of_the_store(ci, new_build, api):
    build = new_build(api)
    api.add_build(90, (api_job("new", "pytest -v u/test_a.py", 600, step_key="whole"), None))
    assert build.run(planner(mode="refresh", **{"api-url": api.url})).status == 0
    uploaded = {artifact["path"] for artifact in build.artifacts}
    committed = {str(path.relative_to(ci.root)) for path in (ci.root / "timing_data").rglob("*.jsonl")}
    assert committed | {"timing_data/whole.jsonl"} < uploaded
    assert any(path.startswith("timing_data/whole.builds/00001-90-") for path in uploaded)


def test_check_and_refresh(ci, new_build, api):
    ci.run("balance", "tests.yml", "--budget", "25m", "--write")
    build = new_build(api)
    assert build.run(planner(mode="check", budget="25m")).status == 0
    assert build.run(planner(mode="check")).status == 1 and "over-budget" in build.annotations[-1]["body"]
    assert build.run(planner(mode="refresh", budget="25m", **{"api-url": api.url})).status == 0
    assert "Every plan still holds" in build.annotations[-1]["body"] and not build.artifacts
    digest, verdict = build.annotations[-2:]
    assert "as checked in" in digest["body"] and digest["context"] != verdict["context"]
    assert build.run(planner(mode="refresh", **{"api-url": api.url})).status == 0
    ci.write("offered.patch", build.artifacts[-1]["content"])
    assert not subprocess.run(["git", "apply", "offered.patch"]).returncode
    ci.run("check", "tests.yml", "--budget", "15m")


def test_this_repositorys_own_pipeline_is_sharded(project, new_build):
    for name in (".buildkite", "hooks"):
        shutil.copytree(REPOSITORY / name, project.root / name, dirs_exist_ok=True)
    shutil.copy(REPOSITORY / "plugin.yml", project.root)
    build = new_build()
    job = build.run(project.step())
    assert job.status == 0 and build.steps[0]["parallelism"] > 1 and build.steps[-1]["depends_on"] == ["tests"], (
        job.text
    )


def test_smaller_jobs_from_upload_to_audit_and_history(ci, new_build, api):
    ci.write(SETTINGS, "steps: {split: {gpus: 4, needs_gpus: {test_a.py: 2}, sizes: {2: {agents: {queue: small}}}}}")
    build = new_build(api)
    options = {"api-url": api.url, "step": "split", "budget": "15m"}
    job = build.run(planner(**options))
    assert job.status == 0, job.text
    jobs = [step for step in build.steps if step.get("key", "").startswith("split--")]
    assert [step["agents"] for step in jobs] == [{"queue": queue, "gpu": "h100"} for queue in ("gpu", "small")]
    (audit,) = [step for step in build.steps if step.get("key", "").startswith("shardplan-audit")]
    assert audit["depends_on"] == [step["key"] for step in jobs] and "1 on 4 GPUs" in build.annotations[0]["body"]
    assert [build.run(step).status for step in jobs] == [0, 0]
    audited = build.run(audit)
    assert audited.status == 0 and "4 tests ran exactly once" in audited.text, audited.text

    shutil.rmtree(ci.root / "timing_data")
    for job in build.jobs[1:3]:
        # On a busy agent, a job's first output has the same stamp as its script.
        log = re.sub(rb"(t=\d+)(\a.*\n\x1b_bk;)t=\d+(?=\ashardplan job )", rb"\1\2\1", job.log)
        ci.run("import", ci.write("job.log", log), "--step", "split", "--build", 1)
    stored = sorted(HistoryFolder(ci.root / "timing_data").jobs(), key=lambda job: job.shard)
    assert [(job.gpus, len(job.runs), job.setup_s > 0) for job in stored] == [(None, 1, True), (2, 1, True)]
