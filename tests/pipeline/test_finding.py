"""Which pipelines a command reads when it is given none."""

import pytest

from shardplan.config import Settings
from shardplan.pipeline import all_pipelines
from tests.harness import PIPELINE, SETTINGS

TWO_TESTS = "steps: [{key: KEY, commands: [pytest a.py, pytest b.py]}]"


def pipeline(project, name, key):
    project.write(name, TWO_TESTS.replace("KEY", key))


def files_read(project):
    return list(dict.fromkeys(step["file"] for step in project.json("balance", "--shards", 2)["steps"]))


@pytest.mark.parametrize(
    "command",
    [
        "buildkite-agent pipeline upload ci/more.yml",
        "buildkite-agent pipeline upload --replace './ci/more.yml'",
        "buildkite-agent pipeline upload < ci/more.yml",
        "cat ci/more.yml | buildkite-agent pipeline upload",
        "bash ci/upload.sh",
    ],
)
def test_a_file_that_is_uploaded_by_a_fixed_name_is_read_too(project, command):
    project.write(PIPELINE, f"steps:\n- command: {command}\n")
    project.write("ci/upload.sh", "buildkite-agent pipeline upload \\\n  ci/more.yml\n")
    project.write("ci/more.yml", f"steps:\n- command: buildkite-agent pipeline upload {PIPELINE}\n- command: pytest t")
    assert files_read(project) == [PIPELINE, "ci/more.yml"]


@pytest.mark.parametrize(
    "line",
    [
        "# - command: buildkite-agent pipeline upload ci/more.yml",
        "- command: buildkite-agent pipeline upload --no-interpolation ci/more.yml",
        "- command: envsubst < ci/more.yml | buildkite-agent pipeline upload",
        "- command: buildkite-agent pipeline upload ci/generated.yml",
    ],
)
def test_other_uploads_are_not_followed(project, line):
    project.write(PIPELINE, f"steps:\n{line}\n- command: pytest t\n")
    pipeline(project, "ci/more.yml", "more")
    assert files_read(project) == [PIPELINE]


def test_the_settings_list_pipelines_in_place_of_the_usual_ones(project):
    for name in (PIPELINE, "ci/a.yml", "ci/more/b.yaml"):
        pipeline(project, name, "tests")
    project.write(SETTINGS, "pipelines: [ci/a.yml, ci/more]")
    assert files_read(project) == ["ci/a.yml", "ci/more/b.yaml"]
    project.write(SETTINGS, "pipelines: ci/gone.yml")
    assert "`pipelines` lists ci/gone.yml" in project.error("check")


@pytest.mark.parametrize("style", ["guards", "jobs"])
def test_check_reads_a_pipeline_that_was_sharded_by_name(project, style):
    other = ".buildkite/it/pipeline.yml"
    project.pipeline("echo hello")
    pipeline(project, other, "tests")
    project.run("balance", other, "--shards", 2, "--style", style, "--write")
    project.run("check")
    project.write(other, project.read(other).replace("parallelism: 2", "parallelism: 3").replace("2-of-2", "2-of-3"))
    assert {finding["file"] for finding in project.json("check", status=1)["findings"]} == {other}


def test_two_pipelines_may_use_one_key_and_each_gets_a_plan_of_its_own(project):
    for name, folder in ((PIPELINE, "t"), (".buildkite/nightly.yml", "u")):
        project.write(name, f"steps:\n- {{key: tests, command: pytest {folder}}}\n- {{depends_on: tests, command: ls}}")
        for file in "ab":
            project.write(f"{folder}/test_{file}.py", "def test_x(): pass")
    project.write(SETTINGS, "pipelines: .buildkite")
    project.run("balance", "--shards", 2, "--step", "tests", "--style", "jobs", "--write")
    assert "t/test_a.py" in project.read(".buildkite/shardplans/tests.2.json")
    assert "u/test_a.py" in project.read(".buildkite/shardplans/tests.json")
    project.run("check")
    assert "Name one of the two files" in project.error("run", "--step", "tests", "--shard", 0)
    assert "Name one pipeline at a time" in project.error("insights")


def test_a_search_leaves_out_templates_and_other_projects(project):
    wanted = [PIPELINE, "buildkite.yml", ".buildkite/gpu/h100.yml", "service/.buildkite/pipeline.yaml"]
    for name in (
        *wanted,
        "node_modules/x/.buildkite/pipeline.yml",
        "tests/data/.buildkite/pipeline.yml",
        ".buildkite/plugins/x/.buildkite/p.yml",
        "ci.yml",
    ):
        pipeline(project, name, "tests")
    project.write(".buildkite/plugins/x/plugin.yml", "name: x")
    project.write(".buildkite/template.yml", "steps:\n{% for step in steps %}")
    project.write(".buildkite/compose.yml", "services: {}")
    assert list(map(str, all_pipelines(Settings()))) == wanted
