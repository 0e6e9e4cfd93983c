"""`shardplan init`, as a new user meets it."""

import json

import pytest
import yaml

from tests.harness import PIPELINE, SETTINGS, script_of

SCRIPT = "ci/test.sh"
PLAN = ".buildkite/shardplans/tests.json"
FILES = [f"tests/test_{name}.py" for name in "abcd"]
RETRY = 'retry() {\n  local cmd=("${@:2}")\n  until "${cmd[@]}"; do sleep 1; done\n}\n'


@pytest.fixture
def project(project):
    for name in FILES:
        project.write(name, "def test_x(): pass\n")
    return project


def with_script(project, script, command=f"bash {SCRIPT}", **fields):
    project.write(SCRIPT, script.encode())
    project.pipeline(command, **fields)


def tree(project):
    return {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}


def own_settings(project):
    return yaml.safe_load(project.read(SETTINGS))["steps"]["tests"]


def init(project, *arguments, **options):
    return project.json("init", "--yes", *arguments, **options)["steps"][0]


def test_a_plain_step_is_split_with_no_question_and_no_settings(project):
    project.pipeline("pytest tests")
    said = project.run("init").output
    assert project.step()["parallelism"] == 2 and not (project.root / SETTINGS).exists()
    assert f"Commit: {PIPELINE} .buildkite/shardplans/" in said and "Do not commit shardplan-manifests/" in said
    project.run("check")


@pytest.mark.parametrize(
    "script",
    [
        "curl -LsSf https://example.com/install.sh | sh\nacme-setup\npytest tests",
        RETRY + "retry 5 sudo apt-get install -y make\nretry 2 pytest tests",
        "TOKEN=$(buildkite-agent oidc request-token)\nuv run ${FLAGS:-} pytest tests",
        "trap 'docker compose down' EXIT\ndocker compose up -d\npytest tests\ndocker compose logs",
        'OUT=$HOME\nlogs() { tar czf "$OUT/logs.tgz" "$OUT/logs"; buildkite-agent artifact upload "$OUT/logs.tgz"; }\ntrap logs ERR\npytest tests\nlogs',
        "docker build -t app .\ndocker run --rm -e A=1 app pytest tests",
        "docker run -d --name app image\ndocker exec app bash -c 'numactl -N 0 pytest tests'\ndocker rm -f app",
        "pytest tests\ncoverage report",
        'case "${1:-test}" in\n  test) pytest tests ;;\n  release) twine upload dist/* ;;\nesac',
    ],
)
def test_what_serves_the_job_alone_is_one_question(project, script):
    with_script(project, script)
    result = project.run("init", stdin="y\n")
    assert result.output.count("May the rest of this script run on every shard? [Y/n") == result.output.count("/n") == 1
    assert own_settings(project) == {"inside": [f"bash {SCRIPT}"]}
    assert sorted(json.loads(project.read(PLAN))["commands"][0]["units"]) == FILES
    project.run("check")


@pytest.mark.parametrize(
    ("script", "line", "said"),
    [
        ("pytest tests\ntwine upload dist/*", 2, "after its tests"),
        ("pytest tests\nacme", 2, "after its tests"),
        ("pytest tests\nbuildkite-agent artifact upload dist/app.whl", 2, "after its tests"),
        ("pytest tests\ncoverage report --fail-under=80", 2, "after its tests"),
        ("pytest tests\ntar czf /mnt/shared/out.tgz out", 2, "after its tests"),
        ("finish() {\n  acme\n}\ntrap finish EXIT\npytest tests", 2, "after its tests"),
        ("docker run app pytest tests\ndocker run app", 2, "after its tests"),
        (RETRY + "retry 5 docker push app\npytest tests", 5, "may publish"),
        ("aws s3 cp app.whl s3://bucket/\npytest tests", 1, "may publish"),
        ("go test ./...\npytest tests", 1, "every shard would repeat"),
        ("run-e2e\npytest tests", 1, "every shard would repeat"),
        ("pytest tests --max-warnings 3", 1, "held against all its tests"),
        ("docker compose up -d\ndocker compose exec app pytest tests", 2, "cannot enter"),
        ('if [ "$MODE" = test ]; then pytest tests; else\n  twine upload dist/*\nfi', 2, "after its tests"),
    ],
)
def test_yes_takes_nothing_that_the_evidence_contradicts(project, script, line, said):
    with_script(project, script)
    before = tree(project)
    doubts = init(project)["doubts"]
    assert tree(project) == before and not any(doubt["proposal"] for doubt in doubts)
    (against,) = [doubt for doubt in doubts[1:] if said in doubt["why"]]
    assert (against["evidence"][0]["file"], against["evidence"][0]["line"]) == (SCRIPT, line)


def test_a_script_that_prepares_for_a_later_test_gets_no_proposal(project):
    project.write(SCRIPT, "acme-setup\npytest tests/test_a.py")
    project.pipeline(f"bash {SCRIPT}", "pytest tests/test_b.py")
    plan = init(project)
    assert plan["status"] == "refused" and "may need on another shard" in plan["doubts"][1]["why"]


def test_a_combination_that_runs_no_pytest_speaks_against_inside(project):
    script = 'if [ "$TASK" = lint ]; then acme; else pytest tests; fi'
    with_script(project, script, env={"TASK": "{{matrix}}"}, matrix=["lint", "test"])
    assert "is not seen to run pytest with lint" in init(project)["doubts"][-1]["why"]
    assert not (project.root / SETTINGS).exists()


def test_only_the_step_that_takes_the_pytest_branch_is_listed(project):
    project.write(SCRIPT, 'TASK=$1\nif [ "$TASK" = lint ]; then\n  acme\n  exit\nfi\npytest tests')
    project.write(
        PIPELINE,
        yaml.safe_dump({"steps": [{"key": key, "command": f"bash {SCRIPT} {key}"} for key in ("lint", "unit")]}),
    )
    assert [step["key"] for step in project.json("init", "--yes")["steps"]] == ["unit"]


@pytest.mark.parametrize(
    ("script", "argument", "files"),
    [
        ("case $1 in\n a|b) pytest tests/test_a.py tests/test_b.py;;\n *) pytest tests;;\nesac", "b", FILES[:2]),
        ('pytest -c other.ini "$@"', "", FILES[2:]),
        ("shift\ncase $1 in\n a) pytest tests/test_a.py;;\n *) pytest tests;;\nesac", "a", None),
        ("for f in $(cat list); do pytest $f; done", "", None),
    ],
)
def test_a_plan_lists_no_file_that_its_script_may_never_run(project, script, argument, files):
    project.write("other.ini", f"[pytest]\ntestpaths = {' '.join(FILES[2:])}")
    with_script(project, script, f"bash {SCRIPT} {argument}")
    plan = init(project)
    by_hash = [f"files by hash, part {number} of 2" for number in (1, 2)]
    assert sorted(unit for shard in plan["shards"] for unit in shard["units"]) == (files or by_hash)
    assert any("may leave a shard none" in note for note in plan["notes"]) == (not files)


@pytest.mark.parametrize(
    ("script", "count"),
    [("for f in tests/test_*.py; do pytest $f; done", 2), ("pytest tests", 1)],
)
def test_a_session_fixture_is_proposed_only_where_each_session_is_one_file(project, script, count):
    project.write(
        "tests/conftest.py",
        "import pytest\n@pytest.fixture(scope='session')\ndef limit():\n    yield\n    assert used() < 5\n",
    )
    with_script(project, script)
    init(project)
    assert project.step().get("parallelism", 1) == count


@pytest.mark.parametrize(("body", "count"), [("send(config)", 2), ("assert send(config)", 1)])
def test_a_plugin_that_the_project_ships_may_report_but_not_judge(project, body, count):
    project.write("pyproject.toml", '[project.entry-points.pytest11]\nmine = "mine"\n')
    project.write("mine.py", f"from acme import send\ndef pytest_unconfigure(config):\n    {body}\n")
    project.pipeline("pytest tests")
    init(project)
    assert project.step().get("parallelism", 1) == count


def test_balance_gives_all_doubts_at_once_and_init_settles_the_same_list(project):
    project.write(SCRIPT, "acme-setup\nmake test")
    project.write("Makefile", "lint:\n\tacme\ntest:\n\tpytest tests\n")
    project.pipeline("acme login", f"bash {SCRIPT}", "twine upload app.whl")
    said = project.run("balance", "--shards", 2).output
    assert all(
        words in " ".join(said.split()) for words in ("acme login", "Makefile:4", "inside", "twine", "shardplan init")
    )
    proposals = [doubt["proposal"] for doubt in project.plan("--shards", 2)["doubts"]]
    assert [proposal["setting"] for proposal in proposals] == ["setup", "inside", "after"]
    init(project)
    assert own_settings(project) == {proposal["setting"]: [proposal["entry"]] for proposal in proposals}
    project.run("check")


def test_answers_are_read_from_a_pipe_and_its_end_writes_nothing(project):
    with_script(project, "pytest tests\nacme")
    before = tree(project)
    result = project.run("init", stdin="y\n", status=2)
    assert f"{SCRIPT}:2: acme" in result.stdout and "--yes" in result.stderr and tree(project) == before
    project.run("init", stdin="\n\n")
    assert tree(project) == before
    project.run("init", stdin="what\ninside\nyes\n")
    assert own_settings(project) == {"inside": [f"bash {SCRIPT}"], "setup": ["acme"]}


@pytest.mark.parametrize(
    "text",
    [
        "# Ours.",
        "margin: 10%  # Ours.\n\nsteps:\n    tests:\n        max_shards: 3\n",
        "steps: {tests: {inside: [other]}}  # Ours.\n",
        "# Ours.\r\nsteps:\r\n  tests:\r\n    inside:\r\n    - other\r\n",
        "# Ours.\nsteps:\n  first: &same {inside: other, max_shards: 3}\n  tests: *same\n",
    ],
)
def test_it_adds_to_a_settings_file_once_and_the_file_then_stays(project, text):
    with_script(project, "pytest tests")
    project.write(SETTINGS, text.encode())
    written = project.json("init", "--yes")["settings"]
    assert written == project.read(SETTINGS) and "# Ours." in written and "# init: May the rest" in written
    assert own_settings(project)["inside"] == ["other"] * ("other" in text) + [f"bash {SCRIPT}"]
    assert ("max_shards" in own_settings(project)) == ("max_shards" in text)
    after = tree(project)
    assert project.json("init", "--yes")["settings"] == "" and tree(project) == after
    project.run("balance", "--shards", 1, "--write")
    assert project.read(SETTINGS) == written


def test_a_pipeline_in_a_subfolder_is_listed_and_one_shard_removes_the_settings(project):
    project.write(SCRIPT, "pytest tests")
    steps = [{"key": key, "commands": [f"bash {SCRIPT}"]} for key in ("one", "two")]
    path = project.write(".buildkite/it/nightly.yml", yaml.safe_dump({"steps": steps}))
    plain = path.read_text()
    init(project, "--budget", "20m")
    settings = yaml.safe_load(project.read(SETTINGS))
    assert (settings["pipelines"], settings["budget"]) == ([".buildkite/it/nightly.yml"], "20m")
    project.run("balance", "--shards", 1, "--write", "--step", "one")
    assert (project.root / SETTINGS).exists()
    project.run("balance", "--shards", 1, "--write")
    assert not (project.root / SETTINGS).exists() and path.read_text() == plain


def test_a_budget_with_no_times_gets_a_first_split_and_with_times_a_plan(project):
    project.pipeline(*(f"pytest {name}" for name in FILES))
    assert "shardplan fetch" in project.run("init", "--budget", "8m").output
    assert project.step()["parallelism"] == 2
    project.run("import", project.timings({f"pytest {name}": 5 for name in FILES}))
    project.run("balance", "--write")
    assert project.step()["parallelism"] == 4
    assert len(init(project)["shards"]) == 4


def test_a_script_whose_files_only_the_job_knows_runs_each_test_once(project, suite):
    with_script(project, "set -e\nfor f in tests/test_*.py; do pytest $f; done")
    init(project)
    jobs = [suite.shard(index, script_of(project.step())) for index in range(2)]
    assert [job.status for job in jobs] == [0, 0] and sorted(jobs[0].ran + jobs[1].ran) == [
        f"{name}::test_x" for name in FILES
    ]


def test_bad_input_gets_one_message(project):
    assert "found no Buildkite pipeline" in project.error("init")
    project.pipeline("make lint")
    assert "is seen to run pytest" in project.error("init")
    assert "two goals" in project.error("init", "--shards", 2, "--budget", "20m")
    assert "no step 'test'" in project.error("init", "--step", "test")


def test_pytest_is_followed_through_a_container_into_nox(project):
    noxfile = """
        import nox
        def argv():
            return ["pytest", f"--junitxml={ROOT}/out.xml"]
        @nox.session
        def unit(session):
            arguments = argv() + ["tests/test_a.py", "tests/test_b.py"] + session.posargs
            session.run(*arguments)
        @nox.session
        def docs(session):
            session.run("acme", env={"PYTHONPATH": "."})
    """
    project.write("noxfile.py", noxfile)
    project.write("ci/inner.sh", "docker run --rm app nox -s $SESSION-3.13")
    with_script(project, '[ -n "$SKIP" ] && exit 0\nbash $(dirname $(realpath $0))/inner.sh', env={"SESSION": "unit"})
    (doubt,) = project.plan("--shards", 2)["doubts"]
    assert doubt["evidence"][0] == {"file": "noxfile.py", "line": 8, "text": "session.run(*arguments)"}
    plan = init(project)
    assert sorted(shard["units"][0] for shard in plan["shards"]) == FILES[:2]
    assert any(f"if it exits at {SCRIPT}:1" in note for note in plan["notes"])


def test_a_sharded_step_keeps_the_goal_that_it_records(project):
    project.pipeline(*(f"pytest {name}" for name in FILES))
    times = project.timings({f"pytest {name}": 5 for name in FILES})
    project.run("balance", "--budget", "8m", "--timings", times, "--write")
    before = tree(project)
    assert len(init(project)["shards"]) == 4 and tree(project) == before


@pytest.mark.parametrize(("taken", "count"), [("len(os.listdir())", 2), ("time.time()", 1)])
def test_a_check_for_leftover_files_is_proposed_but_no_other_limit(project, taken, count):
    fixture = f"def check():\n    before = {taken}\n    yield\n    assert {taken} - before < 3\n"
    project.write("tests/conftest.py", f"import os, time, pytest\n@pytest.fixture(scope='session')\n{fixture}")
    project.pipeline("pytest tests")
    init(project)
    assert project.step().get("parallelism", 1) == count


def test_undoing_it_says_nothing_of_a_step_that_was_never_sharded(project):
    steps = "- {key: tests, commands: [pytest a, pytest b]}\n- {key: lint, command: ./lint.sh}\n"
    project.write(".buildkite/pipeline.yml", f"steps:\n{steps}")
    init(project)
    assert project.step()["parallelism"] == 2
    assert "refused" not in project.run("balance", "--shards", 1, "--write").output
