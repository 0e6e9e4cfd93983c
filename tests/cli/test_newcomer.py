"""What a new user meets first: help, the editor's schema, progress, and the recipes for other CI systems."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
import sys

import jsonschema
import pytest
import yaml

from tests.harness import REPOSITORY, SETTINGS, commit_all, with_our_python


def yaml_in(page):
    return re.findall(r"(?s)```yaml\n(.*?)```", (REPOSITORY / "docs" / page).read_text())


@pytest.mark.parametrize("group", [[], ["fleet"], ["history"]])
def test_no_line_of_help_is_cut_off(project, group):
    listed = project.run(*group, "--help").stdout.partition("Commands:")[2]
    assert listed.strip() and "..." not in listed


def test_the_checked_in_schema_is_todays(project):
    assert project.run("schema").stdout == (REPOSITORY / "docs" / "settings.schema.json").read_text()


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        *[(text, True) for text in yaml_in("settings.md")],
        ("{budget: 1h30m, confidence: 95%, margin: 0.1, setup: make, exclude: build=3, preflight: true}", True),
        ("budget: 20", False),
        ("confidence: 90", False),
        ("steps: {tests: {insid: [make]}}", False),
        ("steps: {tests: {pipelines: [a.yml]}}", False),
        ("style: named", False),
    ],
)
def test_the_schema_takes_what_the_commands_take(project, text, is_valid):
    validator = jsonschema.Draft202012Validator(project.json("schema"))
    assert validator.is_valid(yaml.safe_load(text)) == is_valid
    project.pipeline("pytest t")
    project.write(SETTINGS, text)
    assert (project.run("check", status=None).exit_code != 2) == is_valid


def test_slow_work_shows_progress_on_a_terminal(project):
    project.pipeline("pytest t")
    os.mkfifo(project.root / "times.csv")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "shardplan", "import", "times.csv", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=with_our_python(TERM="xterm")) as process:
        os.close(theirs)
        shown = b""
        # It cannot end before the file has come.
        while b"Reading files" not in shown and select.select([ours], [], [], 60)[0]:
            shown += os.read(ours, 4096)
        (project.root / "times.csv").write_text("unit,seconds\nt/test_a.py,3\n")
        assert json.loads(process.stdout.read())["new_jobs"] == 1
    os.close(ours)
    assert b"Reading files" in shown


def test_a_log_gets_no_progress(project, monkeypatch):
    monkeypatch.setattr("shardplan.progress._QUIET_S", 0)
    project.pipeline("pytest a.py", "pytest b.py")
    assert not project.run("balance", "--shards", 2).stderr


def recipe_for(system):
    (text,) = [text for text in yaml_in("other-runners.md") if system in text.partition("\n")[0]]
    return text


def github_scripts():
    jobs = yaml.safe_load(recipe_for(".github"))["jobs"]
    tests, audit = ([step["run"] for step in jobs[name]["steps"] if "run" in step][-1] for name in ("tests", "audit"))
    numbers = jobs["tests"]["strategy"]["matrix"]["shard"]
    tests = tests.replace("${{ strategy.job-total }}", str(len(numbers)))
    return [tests.replace("${{ matrix.shard }}", str(number)) for number in numbers], audit


def gitlab_scripts():
    jobs = yaml.safe_load(recipe_for(".gitlab"))
    total = jobs["tests"]["parallel"]
    script = jobs["tests"]["script"][-1]
    return [f"CI_NODE_INDEX={at + 1} CI_NODE_TOTAL={total}; {script}" for at in range(total)], jobs["audit"]["script"][
        -1
    ]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(
    ("system", "schema", "scripts"),
    [(".github", "github-workflows", github_scripts), (".gitlab", "gitlab-ci", gitlab_scripts)],
)
def test_a_recipe_runs_each_file_once_and_its_audit_sees_a_lost_job(project, system, schema, scripts):
    recipe = project.write("recipe.yml", recipe_for(system))
    subprocess.run([sys.executable, "-m", "check_jsonschema", "--builtin-schema", schema, recipe], check=True)
    files = [f"tests/unit/test_{name}.py" for name in "abcd"]
    for file in files:
        project.write(file, "")
    project.write("bin/pytest", '#!/bin/sh\nprintf "%s\\n" "$@" >> ran.log\n').chmod(0o755)
    commit_all(project.root)
    env = with_our_python()
    env["PATH"] = f"{project.root / 'bin'}:{env['PATH']}"
    tests, audit = scripts()
    for script in tests:
        subprocess.run(["bash", "-e", "-c", script], env=env, check=True)
    assert sorted(project.read("ran.log").split()) == files

    _shardplan, *arguments = audit.split()
    assert "4 names ran exactly once" in project.run(*arguments).stdout
    min((project.root / "shardplan-manifests").iterdir()).unlink()
    assert "missing-shard" in project.run(*arguments, status=1).stdout


@pytest.mark.parametrize("flag", ["0/2", "3/2", "/", "", "1", "1/2/3", "-1/2", "1/0", "01/2", "1/10001", "a/b"])
def test_a_shard_outside_1_to_n_runs_nothing(project, flag):
    assert "--shard" in project.error("exec", "--shard", flag, "--list", "touch ran", "--", "echo", "{}", status=78)
    assert not (project.root / "ran").exists()


def test_the_flag_must_agree_with_a_parallel_job_of_buildkite(project, monkeypatch):
    monkeypatch.setenv("BUILDKITE_PARALLEL_JOB", "1")
    monkeypatch.setenv("BUILDKITE_PARALLEL_JOB_COUNT", "2")
    rest = ["--list", "echo a; echo b", "--", "true", "{}"]
    assert "Buildkite's job 2/2" in project.error("exec", "--shard", "1/2", *rest, status=78)
    assert "Job 2/2" in project.run("exec", "--shard", "2/2", *rest).stderr


@pytest.mark.parametrize("commands", [["pytest t"], ["pytest t/test_a.py", "pytest t/test_b.py"]])
def test_a_local_run_is_imported_as_one_build_with_no_set_up(project, monkeypatch, commands):
    monkeypatch.setenv("PATH", with_our_python()["PATH"])
    for name in "ab":
        project.write(f"t/test_{name}.py", "def test_x(): pass")
    project.pipeline(*commands)
    project.run("balance", "--shards", 2, "--write")
    folder = project.json("run", "--step", "tests", "--all")["logs"]
    assert [project.json("import", folder)["new_jobs"] for _ in range(2)] == [2, 0]
    (step,) = project.json("history")["steps"]
    assert (step["key"], len(step["builds"]), step["setup_s"]) == ("tests", 1, [])
    assert {"t/test_a.py", "t/test_b.py"} <= {unit["unit"].partition("::")[0] for unit in step["units"]}
    assert all(shard["test_s"] > 0 for shard in project.plan("--budget", "20m")["shards"])

    project.write("t/test_b.py", "def test_x(): assert 0")
    shown = project.run("run", "--step", "tests", "--all", status=1).stdout
    assert "of which 1 did not pass" in shown and "ok" not in shown.partition("Logs")[0]
