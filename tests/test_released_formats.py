"""What users stored with a release must open whole in every later one."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from shardplan.config import Settings
from shardplan.history import HistoryFolder
from shardplan.pipeline import read_pipelines
from tests.harness import SAMPLES, SETTINGS


@pytest.fixture
def stored(project):
    shutil.copytree(SAMPLES / "format-1", project.root, dirs_exist_ok=True)
    return project


def holds(read, written):
    if isinstance(written, dict):
        return all(holds(read[key], value) for key, value in written.items())
    return (
        all(map(holds, read, written)) and len(read) == len(written) if isinstance(written, list) else read == written
    )


def test_every_field_of_the_history_is_read(stored):
    path = stored.root / "timing_data/tests.jsonl"
    written = [json.loads(line) for line in path.read_text().splitlines()[1:]]
    assert holds([dataclasses.asdict(job) for job in HistoryFolder(path.parent).jobs()], written) and len(written) == 4


def test_the_settings_the_step_and_its_plan_read_back(stored):
    plan = stored.plan("--fleet", "fleet.yml")
    assert sorted(shard["units"] for shard in plan["shards"]) == [["t/a_check.py"], ["t/b_check.py", "true last"]]
    assert (plan["peak_gpus"], plan["moved"], stored.json("history")["steps"][0]["builds"]) == (4, [], ["0", "1", "2"])
    assert plan["cost"] == pytest.approx(plan["gpu_minutes"] / 2 / 60 * 1.5, rel=1e-4)
    assert [finding["code"] for finding in stored.json("check", status=1)["findings"]] == ["stale-runtime"]


def test_the_manifests_are_audited_and_imported(stored):
    assert stored.json("audit", status=1)["steps"][0]["tests"] == 4
    stored.run("import", "shardplan-manifests")
    assert len(stored.samples()["t/b_check.py::test_two"]) == 1


def test_the_step_fails_until_it_is_written_again_and_then_runs_by_its_plan(stored, suite):
    stored.write("pytest.ini", (SAMPLES / "format-1/pytest.ini").read_bytes())
    assert all(job.status and not job.ran for job in suite.build())
    assert stored.plan("--write")["moved"] == []
    assert "--shardplan=" not in stored.read() and "readonly" in stored.read()
    stored.run("check")
    assert sorted(job.ran for job in suite.build()) == [
        [f"t/{f}_check.py::test_{n}" for n in ("one", "two")] for f in "ab"
    ]


@pytest.fixture
def second_format(project):
    shutil.copytree(SAMPLES / "format-2/steps", project.root, dirs_exist_ok=True)
    return project


def test_format_2_steps_read_back_and_run(second_format, suite):
    second_format.write("pytest.ini", (SAMPLES / "format-2/steps/pytest.ini").read_bytes())

    def units():
        return [
            each["units"] for each in json.loads(second_format.read(".buildkite/shardplans/tests.json"))["commands"]
        ]

    written = units()
    _validator, _loader, *commands = second_format.step()["commands"]
    # The sample has no copy of the runtime, so this brings the present one, as an upgrade does.
    second_format.run("balance", "--shards", 2, "--write")
    assert (units(), second_format.step()["commands"][2:]) == (written, commands)
    second_format.run("check")
    assert sorted(job.ran for job in suite.build()) == [
        [f"t/{file}_check.py::test_{name}" for name in ("one", "two")] for file in "ab"
    ]


def test_format_2_manifests_are_audited_and_imported(second_format):
    assert second_format.json("audit", "--step", "tests")["steps"][0]["tests"] == 4
    second_format.run("import", "shardplan-manifests")
    assert second_format.samples()["t/a_check.py::test_one"][0] < 0.1  # Its fixture is kept apart.


def test_format_3_steps_read_back_run_and_are_restored(project, suite, tmp_path):
    shutil.copytree(SAMPLES / "format-3", project.root, dirs_exist_ok=True)
    assert [finding["code"] for finding in project.json("check", status=1)["findings"]] == ["stale-runtime"]
    written = json.loads(project.read(".buildkite/shardplans/tests.json"))["commands"]
    (step,) = read_pipelines([Path(".buildkite/pipeline.yml")], Settings()).steps
    plan = step.tests[0].split.whole_plan
    del written[-1]["reruns"]  # A retry now runs every command again.
    assert [command.model_dump(exclude_defaults=True) for command in plan] == written

    project.run("balance", "--shards", 2, "--write")
    project.run("check")
    jobs = suite.build(SHARDPLAN_SHARE=tmp_path / "claims", BUILDKITE_BUILD_ID="build")
    assert [job.status for job in jobs] == [0, 0]
    assert [sorted(test[2] for test in job.ran) for job in jobs] == [["a", "b", "d"], ["c"]]

    project.run("balance", "--shards", 1, "--write")
    assert project.step()["commands"][:3] == ["true first", "true second", "pytest t"]


BEFORE_CONSENT = ["format-2/cases", "format-2/shared-cases"]


@pytest.fixture(params=[*BEFORE_CONSENT, "format-4/cases", "format-4/shared-cases"])
def cut_by_case(project, request):
    """What a build left of a step that parts one function's cases."""
    shutil.copytree(SAMPLES / request.param, project.root, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize(("evidence", "samples"), [("logs", 2), ("shardplan-manifests", 1)])
def test_a_builds_logs_and_manifests_are_audited_and_join_its_history(cut_by_case, evidence, samples):
    """The history already holds these manifests, and knows them by their ids."""
    (audit,) = cut_by_case.json("audit", evidence)["steps"]
    assert (audit["tests"], audit["collections_proved"]) == (5, True)
    stored = cut_by_case.samples()
    assert len(stored) == 6 and all(stored.values())
    cut_by_case.run("import", *(cut_by_case.root / evidence).iterdir(), "--build", 6)
    assert {name: len(times) for name, times in cut_by_case.samples().items()} == dict.fromkeys(stored, samples)


@pytest.mark.parametrize("cut_by_case", BEFORE_CONSENT, indirect=True)
def test_a_step_that_parts_a_file_keeps_its_plan_only_with_consent(cut_by_case, suite):
    cut_by_case.write("pytest.ini", (SAMPLES / "format-2/cases/pytest.ini").read_bytes())
    plan = ["--shards", 2, "--timings", "timings.csv"]
    cut_by_case.run("check", status=1)
    assert sorted(shard["units"] for shard in cut_by_case.plan(*plan)["shards"]) == [["t/a_check.py"], ["t/b_check.py"]]

    cut_by_case.write(SETTINGS, "split_within: [a_check.py]")
    assert cut_by_case.plan(*plan, "--write")["moved"] == []
    cut_by_case.run("check")
    ran = [job.ran for job in suite.build(**cut_by_case.step().get("env", {}))]
    assert sorted(map(len, ran)) == [2, 3] and len({*ran[0], *ran[1]}) == 5


@pytest.mark.parametrize("cut_by_case", ["format-4/cases", "format-4/shared-cases"], indirect=True)
def test_format_4_steps_read_back_with_their_ties(cut_by_case):
    plan = cut_by_case.plan("--shards", 2, "--timings", "timings.csv", "--write")
    assert plan["moved"] == []
    cut_by_case.run("check")
    jobs = HistoryFolder(cut_by_case.root / "timing_data").jobs()
    assert {"t/b_check.py": ["t/b_check.py"]} in [run.ties for job in jobs for run in job.runs]


def test_a_plans_hooks_and_features_and_a_killed_jobs_manifest_are_read(project):
    shutil.copytree(SAMPLES / "format-4-killed", project.root, dirs_exist_ok=True)
    (step,) = read_pipelines([Path(".buildkite/pipeline.yml")], Settings()).steps
    planned = step.tests[0].split.planned
    assert (list(planned.hooks.values()), planned.features) == (["t/conftest.py::pytest_sessionfinish"], ["ties"])
    assert "t/b_check.py::test_two began on shard 1 and never finished" in project.run("audit", status=None).output


def test_a_step_with_a_smaller_job_is_read_with_its_size_cases_and_skips(project):
    shutil.copytree(SAMPLES / "format-4-sizes", project.root, dirs_exist_ok=True)
    assert [shard["gpus"] for shard in project.json("audit")["steps"][0]["shards"]] == [None, 2]
    assert {job.gpus for job in HistoryFolder(project.root / "timing_data").jobs()} == {None, 2}
    written = json.loads(project.read(".buildkite/shardplans/tests.json"))
    assert [shard["gpus"] for shard in project.plan("--write")["shards"]] == [4, 2]
    assert holds(json.loads(project.read(".buildkite/shardplans/tests.json")), written)
    project.run("check")
