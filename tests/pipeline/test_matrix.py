"""Matrix steps: the shard as one more dimension, or named jobs where Buildkite's limits leave no room for it."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.cli.plugin.conftest import agent_folder  # noqa: F401
from tests.cli.plugin.test_uploads import dry_run, uploaded  # noqa: F401
from tests.harness import PIPELINE, SETTINGS, SHELLS, interpolated, ran, script_of
from tests.matrices import all_jobs

LISTED = '    commands:\n      - pytest a-{{matrix}}\n      - "pytest b-{{ matrix }}"  # Slow.\n'
NAMED = (
    "    commands:\n      - pytest a-{{matrix.os}}-{{matrix.py}}\n      - pytest b-{{ matrix.os }}-{{ matrix.py }}\n"
)
TOP = 'steps:\n  - label: "Tests"\n    key: tests\n'
POD = """\
    plugins:
      - kubernetes:
          podSpec:
            containers:
              - name: tests
                command:
                  - export STATE=ready
                  - pytest a-{{matrix.py}}
                  - pytest b-{{matrix.py}}  # Slow.

                env:
                  - {name: PYTHON, value: "{{matrix.py}}"}
    matrix:
      setup:
        py: ["3.10", "3.13"]
"""
LAYOUTS = {
    "a block list": TOP
    + LISTED
    + '    matrix:  # Versions.\n      - "3.10"  # Old.\n\n      # New.\n      - 3.13  # Last.\n',
    "a list at its key's margin": TOP + "    matrix:\n    - x\n    - 'y'\n" + LISTED,
    "a flow list, and no key": 'steps:\n  - label: ":pytest: On {{matrix}}"\n    matrix: [x, "y"]\n'
    '    env: {V: "{{matrix}}"}\n' + LISTED,
    "a list through an alias": "all: &all [x, y]\n" + TOP + "    matrix: *all\n" + LISTED,
    "a list with an anchor": TOP + "    matrix: &all [x, y]\n" + LISTED + "  - {command: echo, matrix: *all}\n",
    "a list under setup": TOP + LISTED + "    matrix:\n      setup: [x, y]\n",
    "an adjusted list": TOP + LISTED + "    matrix:\n      setup:\n        - x\n        - y\n"
    "      adjustments:\n        # Flaky.\n        - with: y\n          soft_fail: true\n        - {with: z}\n",
    "dimensions": TOP + NAMED + "    matrix:\n      setup:\n        os: [mac, bsd]  # Both.\n        py:\n"
    "          - '3.10'\n          - '4'\n      adjustments:\n        - with:\n            os: mac\n            py: '4'\n"
    "          skip: Too new\n        - with: {os: plan9, py: '4'}\n",
    "a skip that names one dimension": TOP + NAMED + "    matrix:\n      setup: {os: [mac, bsd], py: [3, 4]}\n"
    "      adjustments:\n        - with: {os: mac}\n          skip: true\n",
    "adjustments alone": TOP + NAMED + "    matrix:\n      setup: {os: [], py: []}\n"
    "      adjustments: [{with: {os: mac, py: '3'}}, {with: {os: bsd, py: '4'}}]\n",
    "its own shard": TOP
    + LISTED.replace("matrix", "matrix.shard")
    + "    matrix:\n      setup:\n        shard: [1, 2]\n",
    "its own value": TOP + LISTED.replace("matrix", "matrix.value") + "    matrix:\n      setup:\n        value: [x]\n",
    "a script": TOP
    + "    command: |\n      export STATE={{matrix}}\n      pytest a\n      pytest b\n    matrix: [x, y]\n",
    "quotes in values": TOP + LISTED + "    matrix: [\"'x y'\", z]\n",
    "both quotes in values": TOP + LISTED + "    matrix: [\"'x y'\", '\"z\"']\n",
    "a pod": TOP + POD,
    "CR LF": (TOP + LISTED + "    matrix:\n      - x\n\n      - y\n").replace("\n", "\r\n"),
    "JSON": json.dumps(
        {"steps": [{"key": "tests", "matrix": ["x", "y"], "commands": ["pytest a{{matrix}}", "pytest b"]}]}
    ),
}


def script_in(job):
    if "plugins" in job:
        return interpolated("\n".join(job["plugins"][0]["kubernetes"]["podSpec"]["containers"][0]["command"]))
    return script_of(job)


def run_all(project, **options):
    """No job is given an index."""
    return [project.job(script_in(job), None, None, **options) for job in all_jobs(project)]


def shard(project, count=2, *options):
    return project.plan("--shards", count, "--write", *options)


def codes(project):
    return [finding["code"] for finding in project.json("check", status=None)["findings"]]


def edit(project, old, new):
    assert old in project.read()
    project.write(PIPELINE, project.read().replace(old, new).encode())


@pytest.mark.parametrize("style", ["guards", "jobs"])
@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_each_combination_runs_each_test_once_and_the_text_comes_back(project, text, style):
    project.write(PIPELINE, text.encode())
    before = run_all(project)
    key = shard(project, 2, "--style", style)["key"]
    after = run_all(project)
    assert ran(after) == ran(before) and all(job.status == 0 and len(job.ran) <= 1 for job in after)
    assert ("--shard-1-of-2" in project.read()) == (style == "jobs") and codes(project) == []

    written = project.read()
    assert shard(project)["key"] == key and project.read() == written
    shard(project, 1)
    assert project.read() == text


@pytest.mark.parametrize("layout", ["an adjusted list", "dimensions", "a pod"])
def test_a_step_can_change_its_style(project, layout):
    project.write(PIPELINE, LAYOUTS[layout].encode())
    shard(project)
    as_one_step = project.read()
    shard(project, 2, "--style", "jobs")
    assert "matrix.shard" not in project.read() and codes(project) == []
    shard(project, 2, "--style", "guards")
    assert project.read() == as_one_step


def test_the_schema_and_the_agent_take_each_layout(project, agent_folder):  # noqa: F811
    steps = []
    for number, text in enumerate(LAYOUTS.values()):
        project.write(PIPELINE, text.encode())
        shard(project)
        steps.append(yaml.load(project.read(), yaml.BaseLoader)["steps"][0] | {"key": f"step-{number}"})
        project.write(f"written/{number}.yml", project.read().encode())
    accepted = dry_run(agent_folder, json.dumps({"steps": steps}).replace('"true"', "true"))["steps"]
    assert all(["0", "1"] in step["matrix"]["setup"].values() for step in accepted)
    assert accepted[0]["label"] == "Tests (shard {{matrix.shard}})" and "$$" not in accepted[0]["command"]

    # The schema has no numbers with a point among a matrix's values, which the first layout has.
    files = sorted(map(str, project.root.glob("written/*.yml")))[1:]
    schema = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.buildkite", *files]
    done = subprocess.run(schema, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("matrix", "most"),
    [
        (list(range(13)), 3),
        ({"setup": {name: ["x"] for name in "abcdef"}}, 1),
        ({"setup": list(range(5)), "adjustments": [{"with": at, "skip": True} for at in range(4)]}, 3),
        (["x"], 25),
    ],
    ids=["jobs", "dimensions", "adjustments", "values"],
)
def test_past_a_limit_it_is_written_as_named_jobs(project, matrix, most):
    project.pipeline(*(f"pytest t{number}" for number in range(most + 1)), matrix=matrix)
    shard(project, most)
    assert project.step()["key"] == "tests" and codes(project) == []
    assert "named jobs" in " ".join(shard(project, most + 1)["notes"])
    steps = yaml.safe_load(project.read())["steps"]
    assert [step["matrix"] for step in steps] == [matrix] * (most + 1) and codes(project) == []


def test_a_text_that_another_step_shares_is_not_renamed(project):
    text = TOP + '    matrix: [x, y]\n    env: &env {V: "{{matrix}}"}\n' + LISTED
    text += "  - {command: echo, matrix: [z], env: *env}\n"
    project.write(PIPELINE, text)
    shard(project)
    assert project.step()["key"] == "tests--shard-1-of-2"
    shard(project, 1)
    assert project.read() == text


@pytest.mark.parametrize("shell", SHELLS, ids=" ".join)
@pytest.mark.parametrize("value", ["2", "-1", "x", "", "{{matrix.shard}}"])
def test_a_job_with_an_unplanned_shard_fails(project, shell, value):
    project.pipeline("pytest a", "pytest b", matrix=["x"])
    shard(project)
    job = project.job(script_of(project.step()).replace("{{matrix.shard}}", value), 0, 2, shell=shell)
    assert job.status != 0 and job.ran == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"0", "1"]', '"0"]'),
        ('"0", "1"]', '"0", "1", "1"]'),
        ('"0", "1"]', '"0", "1", "2"]'),
        ('        shard: ["0", "1"]\n', ""),
        ('      - BUILDKITE_PARALLEL_JOB="{{matrix.shard}}" BUILDKITE_PARALLEL_JOB_COUNT=2\n', ""),
        ("      adjustments:\n", "      adjustments:\n        - with: {os: aix, py: 4}\n"),
        ("os={{matrix.os}},", ""),
    ],
)
def test_check_finds_an_edit_that_balance_mends(project, old, new):
    project.write(PIPELINE, LAYOUTS["dimensions"].encode())
    shard(project)
    edit(project, old, new)
    assert "matrix-mismatch" in codes(project)
    shard(project)
    tests = ran(run_all(project))
    assert codes(project) == [] and len(tests) == len(set(tests)) == (10 if "aix" in new else 8)


def test_an_adjustment_for_one_shard_is_left_to_its_author(project):
    project.write(PIPELINE, LAYOUTS["dimensions"].encode())
    shard(project)
    edit(
        project,
        "      adjustments:\n",
        "      adjustments:\n        - {with: {os: bsd, py: 4, shard: 1}, skip: true}\n",
    )
    assert codes(project)[0] == "unreadable" and "only some of its shards" in shard(project)["reason"]


def test_a_new_value_that_passes_a_limit_is_found(project):
    project.pipeline("pytest a", "pytest b", "pytest c", matrix=list(range(16)))
    shard(project, 3)
    edit(project, "- 15\n", "- 15\n      - 16\n")
    assert codes(project) == ["matrix-mismatch"]


@pytest.mark.parametrize("style", ["guards", "jobs"])
def test_a_cut_command_has_the_files_of_every_combination(suite, style):
    project = suite.project
    for name in ("u/test_a", "u/test_b", "u/test_c", "e/test_d"):
        project.write(f"{name}.py", "def test_one(): pass\n")
    project.pipeline("pytest {{matrix}}", matrix=["u", "e", "e -k absent"])
    shard(project, 2, "--style", style)
    jobs = {value: [] for value in ("u", "e", "e -k absent")}
    for job in all_jobs(project):
        jobs[job["values"].get("value") or job["values"][""]].append(suite.run(script_of(job)))
    assert [len(ran(each)) for each in jobs.values()] == [3, 1, 0] and codes(project) == []
    assert [[job.status for job in each] for each in jobs.values()] == [[0, 0], [0, 0], [5, 5]]


@pytest.mark.parametrize(
    ("commands", "fields", "said"),
    [
        (["{{matrix}}", "pytest b"], {"matrix": ["pytest a", "pip install x"]}, "another role with pip install x"),
        (["bash {{matrix}}.sh", "pytest b"], {"matrix": ["good", "absent"]}, '"bash {{matrix}}.sh" to steps'),
        (
            ["pytest a", "pytest b"],
            {"matrix": ["0", "$$BUILDKITE_PARALLEL_JOB"], "env": {"S": "{{matrix}}"}},
            "already shards",
        ),
        (["pytest a {{matrix}}", "pytest b"], {"matrix": ["-x", "# no"]}, "swallow the end of its guard"),
        (["pytest a", "pytest b"], {"matrix": ["linux", "windows"], "agents": {"os": "{{matrix}}"}}, "Windows"),
        (["pytest a", "pytest b"], {"matrix": ["x"], "parallelism": 2}, "no `parallelism`"),
        (["pytest a", "pytest b"], {"matrix": {"setup": {"os": "x"}}}, "not lists of values"),
    ],
)
def test_what_is_unsafe_in_any_combination_is_refused(project, commands, fields, said):
    project.write("good.sh", "pytest a\n")
    project.pipeline(*commands, **fields)
    plan = shard(project)
    assert plan["status"] == "refused" and said in plan["reason"]


def test_a_setting_names_a_command_as_it_is_written(project):
    project.write(SETTINGS, 'steps: {tests: {tests: ["bash {{matrix}}.sh"]}}')
    project.pipeline("bash {{matrix}}.sh", "pytest b", matrix=["one", "t[w]o"])
    assert len(shard(project)["shards"]) == 2


def test_a_threshold_in_one_combination_keeps_the_command_whole(suite):
    suite.add("a", "one")
    suite.add("b", "one")
    suite.project.pipeline("pytest t", matrix=["-q", "--max-warnings=3"], env={"PYTEST_ADDOPTS": "{{matrix}}"})
    assert len(shard(suite.project)["shards"]) == 1


def test_a_value_with_two_commands_still_fails_the_job(project):
    project.pipeline("{{matrix}}", "pytest c", "echo done", matrix=["pytest a", "pytest x && pytest y"])
    shard(project)
    assert sorted(job.status for job in run_all(project, fail="x")) == [0, 0, 0, 6]


def test_a_container_needs_no_variable(project):
    project.pipeline("pytest a", "pytest b", matrix=["x"], plugins=[{"docker#v5": {"image": "python:{{matrix}}"}}])
    shard(project)
    assert project.step()["plugins"] == [{"docker#v5": {"image": "python:{{matrix.value}}"}}] and codes(project) == []


def test_sharing_is_refused_with_a_remedy_that_works(project):
    project.pipeline("pytest a", "pytest b", matrix=["x", "y"])
    assert "--no-share" in shard(project, 2, "--share")["reason"]
    assert len(shard(project, 2, "--no-share")["shards"]) == 2


def test_each_combination_gets_its_own_follow_up(project):
    project.write(SETTINGS, 'steps: {tests: {after: ["publish *"]}}')
    project.pipeline("pytest a", "pytest b", "publish {{matrix}}", matrix=["x", "y"], env={"V": "{{matrix}}"})
    before = project.step()
    shard(project)
    after = project.step(1)
    assert (after["matrix"], after["env"], after["commands"][-1]) == (["x", "y"], before["env"], "publish {{matrix}}")
    assert codes(project) == []
    edit(project, "- y\n", "- y\n      - z\n")
    assert codes(project) == ["stale-follow-up"]
    shard(project, 1)
    assert project.step() == before | {"matrix": ["x", "y", "z"]}


def test_the_plugins_quota_counts_the_jobs_of_every_combination(project, uploaded):  # noqa: F811
    project.pipeline(*(f"pytest {name}" for name in "abcd"), matrix=["x", "y", "z"])
    tests, audit = yaml.safe_load(uploaded(shards=4, **{"max-jobs": 9})[0])["steps"]
    assert tests["matrix"]["setup"]["shard"] == ["0", "1"] and audit["depends_on"] in ("tests", ["tests"])


def test_many_dimensions_make_no_long_line(project):
    names = ["python", "pandas", "backend", "system", "stack"]
    project.pipeline("pytest a", "pytest b", matrix={"setup": {name: ["x"] for name in names}})
    shard(project)
    assert max(map(len, project.read().splitlines())) <= 200 and codes(project) == []
    assert all("combination backend=x,pandas=x," in job.output for job in run_all(project))
