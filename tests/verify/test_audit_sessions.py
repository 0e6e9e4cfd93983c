"""Real pytest sessions under the runtime. tests/test_a.py is shard 0's, and tests/test_b.py is shard 1's."""

import pytest

from tests.rest_api import api_job
from tests.runtime.step import passed, ran
from tests.verify.audits import codes, found, gathered, log_of_job, logs

A, B = "tests/test_a.py", "tests/test_b.py"
SHARD = "int(os.environ['PYTHONHASHSEED'])"  # The harness sets it to the index, which tests cannot otherwise see.
FLAKY = """
    def test_1():
        if not os.path.exists("tried"):
            open("tried", "w").close()
            assert False
    def test_2(): pass
    """
UNSPLIT = "env -i RAN=$RAN PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PATH=${PATH##*/shims:} command -v pytest)"


@pytest.fixture
def step(step):
    step.features.add("reruns")
    return step


def test_a_correct_build_says_what_it_proved(project, step):
    gathered(project, passed(step.build()))
    (audit,) = project.json("audit")["steps"]
    assert (audit["tests"], audit["proved"], audit["collections_proved"], audit["notes"]) == (4, ["tests"], True, [])
    assert "every audited test ran exactly once" in project.run("audit", "--format", "markdown").stdout


def test_collect_own_leaves_the_collections_unproved(project, step):
    step.entry["collect"] = "own"
    jobs = passed(step.build())
    assert found(project, jobs[0].folder) == [("missing-shard", None), ("missing-test", B)]
    assert not gathered(project, jobs).json("audit")["steps"][0]["collections_proved"]
    for output_format in ([], ["--format", "markdown"]):
        assert "collect: own" in " ".join(project.run("audit", *output_format).stdout.split())


def test_an_agent_that_collects_fewer_cases(project, step):
    for file in "ab":
        step.tests(file, f"@pytest.mark.parametrize('gpus', [1, 2, 4][: 3 - 2 * {SHARD}])\ndef test_1(gpus): pass")
    assert found(project, *logs(project, passed(step.build()))) == [
        ("different-collections", f"{A}::test_1"),
        ("different-collections", f"{B}::test_1"),
        ("missing-test", f"{B}::test_1"),
    ]
    assert "has 3 cases on shard 0 but 1 case on shard 1" in project.run("audit", "logs", status=1).stdout


@pytest.mark.parametrize("collect", ["all", "own"])
def test_random_ids_in_a_cut_function_and_a_frozen_clock(project, step, collect):
    step.tests("a", """
        import uuid, _pytest.timing
        @pytest.mark.parametrize("name", ["x", "y", str(uuid.uuid4()), str(uuid.uuid4())])
        def test_1(name): pass
        def test_2(monkeypatch): monkeypatch.setattr(_pytest.timing, "perf_counter", lambda: 1.7e9)
        """)  # fmt: skip
    step.entry.update(collect=collect, units={f"{A}::test_1[x]": 0, f"{A}::test_1[y]": 1, B: 1})
    assert gathered(project, passed(step.build())).json("audit")["steps"][0]["tests"] == 7


def test_one_test_in_two_sessions_is_as_it_was_unsharded(project, step):
    jobs = passed(step.build("pytest --collect-only tests; pytest tests; pytest -q tests -k test_1; pytest -v tests"))
    assert project.json("audit", *logs(project, jobs))["steps"][0]["tests"] == 10


@pytest.mark.parametrize(
    "command",
    [
        "pytest tests || pytest tests --lf",
        "pytest -x tests || pytest tests",
        "pytest tests --sw || pytest tests --sw",
        f"pytest tests || pytest {A}::test_1",
        "pytest tests || true; pytest tests --lf",
    ],
)
def test_a_rerun_on_one_shard_is_no_finding(project, step, command):
    step.tests("a", FLAKY)
    jobs = passed(step.build(command))
    assert found(project, *logs(project, jobs)) == found(gathered(project, jobs)) == []
    assert [shard["state"] for shard in project.json("audit")["steps"][0]["shards"]] == ["passed"] * 2


def test_a_rerun_that_skips_what_a_stop_left_loses_it(project, step):
    step.tests("a", FLAKY)
    jobs = passed(step.build("pytest -x tests || pytest tests --lf"))
    assert found(gathered(project, jobs)) == [("missing-test", f"{A}::test_2")]


def test_a_session_that_one_agent_lacks(project, step):
    jobs = passed(step.build('pytest tests -k test_1; [ "$PYTHONHASHSEED" = 1 ] || pytest tests -k test_2'))
    assert ran(jobs) == ["a1", "a2", "b1"]
    assert found(gathered(project, jobs)) == [("missing-session", "x")]


def test_a_failure_explains_a_session_that_never_came(project, step):
    step.tests("a", FLAKY)
    assert found(gathered(project, step.build("pytest tests -k test_1 && pytest tests -k test_2"))) == [
        ("not-reached", "x")
    ]


@pytest.mark.parametrize("second", ["pytest tests -k test_2", "pytest other --lf"])
def test_other_tests_that_ran_only_after_one_shards_failure(project, step, second):
    step.write("other/test_a.py", "def test_it(): pass\n")
    step.env["PYTEST_ADDOPTS"] = "--import-mode=importlib"
    step.tests("a", FLAKY)
    jobs = passed(step.build(f"pytest tests -k test_1 || {second}", SHARDPLAN_SESSIONS_ALWAYS_RUN="1"))
    assert found(project, *logs(project, jobs)) == [("missing-session", "x")]


@pytest.mark.parametrize("first", ["pytest tests -k test_1", "pytest -q tests -k test_1"])
def test_a_session_that_lost_the_environment(project, step, first):
    step.write("other/test_c.py", "def test_it(): pass\n")
    jobs = passed(step.build(f"{first}; {UNSPLIT} -p no:cacheprovider other"))
    assert found(project, *logs(project, jobs)) == [("unsplit-session", "x")]


def test_a_session_that_failed_to_import_the_runtime_and_whose_status_was_dropped(project, step):
    lost = "PYTHONPATH=src $(PATH=${PATH##*/shims:} command -v pytest) tests -k test_2 || true"
    jobs = passed(step.build(f"pytest -q tests -k test_1; {lost}"))
    assert found(project, *logs(project, jobs)) == [("unsplit-session", "x")]


@pytest.mark.parametrize("options", ["-s", "-q -s"])
def test_a_pytest_that_a_test_starts_is_no_unsplit_session(project, step, options):
    step.write("other/test_c.py", "def test_it(): pass\n")
    step.tests("a", "def test_1():\n    print(flush=True)\n    assert not os.system('pytest other; pytest other')")
    assert found(project, *logs(project, passed(step.build(f"pytest {options} tests")))) == []


@pytest.mark.parametrize(
    ("body", "code"), [("os._exit(0)", "not-reached"), ("pytest.exit('enough', 0)", "missing-test")]
)
def test_a_test_that_ends_the_process_has_not_passed(project, step, body, code):
    step.tests("a", f"def test_1(): pass\ndef test_2(): {body}")
    assert found(gathered(project, step.build())) == [(code, f"{A}::test_2")]
    assert project.json("audit", status=1)["steps"][0]["tests"] == 3


def test_a_shard_that_passed_without_running_a_test(project, step, api):
    step.tests("a", FLAKY)
    jobs = passed(step.build("pytest -x tests || true"))
    assert found(gathered(project, jobs)) == [("not-reached", f"{A}::test_2")]
    listed = [api_job(f"j{at}", "x", 9, parallel_group_index=at, parallel_group_total=2) for at in (0, 1)]
    api.add_build(7, *((listed[at], log_of_job(job, at)) for at, job in enumerate(jobs)))
    assert found(project, "--build", 7, *api.options) == [("missing-test", f"{A}::test_2")]
    assert "passed without running it" in project.run("audit", "--build", 7, *api.options, status=1).stdout


def test_a_session_that_passed_without_running_its_tests(project, step):
    step.write("conftest.py", "def pytest_runtestloop(): return True\n")
    assert codes(gathered(project, step.build())) == ["missing-test"]


def test_jobs_that_know_only_their_index_and_count(project, step):
    del step.env["BUILDKITE_BUILD_NUMBER"]
    step.tests("a", "def test_1(): assert 'FAIL' not in os.environ")
    failed, (first, second) = step.shard(0, FAIL="1"), passed(step.build())
    assert found(project, *logs(project, [failed, first, second], (0, 0, 1))) == []
    assert found(project, failed.folder, first.folder, second.folder) == []
    again = step.shard(1)
    assert codes(project, first.folder, second.folder, again.folder) == ["doubled-shard", "doubled-test"]


def test_a_retry_replaces_an_attempt_whose_log_shows_no_failure(project, step):
    jobs = [*step.build(BUILDKITE_JOB_ID="first"), step.shard(0, BUILDKITE_JOB_ID="second", BUILDKITE_RETRY_COUNT="1")]
    assert found(project, *logs(project, jobs, (0, 1, 0))) == []


def test_a_baseline_with_random_ids_and_a_test_that_is_now_skipped(project, step):
    step.tests("a", """
        import uuid
        @pytest.mark.parametrize("name", [str(uuid.uuid4()) for _ in range(int(os.environ.get("CASES", 2)))])
        def test_1(name): os.environ["A_RAN"] = "1"
        @pytest.mark.skip
        def test_always_skipped(): pass
        """)  # fmt: skip
    step.tests("b", "def test_1():\n    if 'A_RAN' not in os.environ: pytest.skip('needs a')")
    step.write("tests/test_c.py", "import pytest\npytest.importorskip('no_such_module')\n")
    whole = step.run("pytest -v tests --junitxml=whole.xml > whole.log; pytest tests --collect-only -q > listed.txt")
    more = step.run("pytest tests/test_a.py --junitxml=whole.xml", CASES="3")
    gathered(project, passed(step.build()))
    assert found(project) == found(project, "--baseline", whole.folder / "listed.txt") == []
    for name in ("whole.xml", "whole.log"):
        assert found(project, "--baseline", whole.folder / name) == [("newly-skipped", f"{B}::test_1")]
    assert found(project, "--baseline", more.folder / "whole.xml") == [("missing-test", f"{A}::test_1")]


def test_the_test_that_a_killed_job_was_in_is_named(project, step):
    step.tests("b", "def test_1(): pass\ndef test_2(): os.kill(os.getppid(), 9); os.kill(os.getpid(), 9)")
    jobs = step.build()
    assert "shardplan-manifest" not in jobs[1].output
    gathered(project, jobs)
    assert f"{B}::test_2 began on shard 1 and never finished" in project.run("audit", status=None).output
