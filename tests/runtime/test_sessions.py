import json

import pytest

from tests.programs import require
from tests.runtime.step import ALL, RECORD, passed, ran

FLAKY = """
    def test_1():
        ran("a1")
        if not os.path.exists("tried"):
            open("tried", "w").close()
            assert False
    def test_2(): ran("a2")
    """


def test_sessions_side_by_side_have_the_same_keys_on_every_shard(step):
    require("make")
    step.write(
        "Makefile",
        "all: one two\none:\n\tpytest tests -k test_1\ntwo:\n\tcd tests && python -m pytest . -k test_2 | cat\n",
    )
    jobs = passed(step.build("make -j2"))
    assert ran(jobs) == ALL
    keys = [{manifest["folder"]: manifest["session_key"] for manifest in job.logged} for job in jobs]
    assert keys[0] == keys[1] and len(set(keys[0].values())) == 2
    assert [manifest["session"] for manifest in jobs[0].manifests] == [1, 2]


def test_main_twice_in_one_process_and_calls_that_are_no_session(step):
    step.write("run.py", """
        import pytest
        for arguments in (["--collect-only", "-q"], ["--help"], ["--setup-only"], [], []):
            assert pytest.main(["-W", "error", "--assert=rewrite", "tests", *arguments]) == 0
        """)  # fmt: skip
    (job,) = passed([step.shard(0, "pytest --version && python run.py")])
    assert job.ran == ["a1", "a2"] * 2 and "tests/test_b.py::test_2" in job.output
    assert [manifest["session_key"][-2:] for manifest in job.manifests] == ["-1", "-2"]


def test_a_pytest_that_a_test_or_conftest_starts_runs_whole(step):
    for name in "ab":
        step.write(f"inner/check_{name}.py", RECORD + f"def test_it(): ran('inner {name}')")
    step.entry["units"] |= {"inner/check_a.py": 0, "inner/check_b.py": 1}
    step.write("tests/conftest.py", "import subprocess\nsubprocess.run(['pytest', 'inner/check_b.py'], check=True)")
    step.write("early.py", "import os\nSAVED = dict(os.environ)")
    step.tests("a", """
        import early, subprocess
        INNER = os.path.abspath("inner/check_b.py")
        def test_main(): assert pytest.main([INNER]) == 0
        def test_pytester(pytester): pytester.runpytest(INNER).assert_outcomes(passed=1)
        def test_saved(): subprocess.run(["pytest", INNER], env=early.SAVED, check=True)
        """)  # fmt: skip
    (job,) = passed([step.shard(0, "python -m pytest -p pytester -p early tests")])
    assert job.ran == ["inner b"] * 4 and len(job.manifests) == 1


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("pytest tests -k test_a", {}),
        ("pytest tests -k test_a -n 1", {"PYTHONPATH": "lib", "PYTEST_PLUGINS": "mine"}),
        ("PYTHONPATH=$PYTHONPATH:lib pytest tests -k test_a", {}),
    ],
)
def test_a_test_sees_what_it_saw_unsharded(step, command, env):
    if "-n" in command:
        step.use("xdist.plugin")
    step.write("lib/mine.py", "")
    step.tests("a", """
        import json, sys
        def test_1():
            seen = {**os.environ, "sys.path": sys.path}
            for name in ("_", "SHLVL", "PYTEST_XDIST_TESTRUNUID", "PYTHONHASHSEED"):
                seen.pop(name, None)
            ran(json.dumps(seen).replace(os.path.dirname(os.getcwd()), ""))
        """)  # fmt: skip
    step.env.update(env, **{"dotted.name": "kept"})
    step.shell = "bash"
    step.set_up = "set -a"
    sharded, whole = passed([step.shard(0, command), step.run(command)])
    assert json.loads(sharded.ran[0]) == json.loads(whole.ran[0])


def test_another_sharding_plugin_is_an_error(step):
    step.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--num-shards', type=int, default=1)")
    job = step.shard(0, "pytest tests --num-shards 2")
    assert (job.status, job.ran) == (78, []) and "another plugin shards" in job.output


@pytest.mark.parametrize("retry", ["|| pytest --lf tests", "|| true; pytest --lf --lfnf none tests || [ $? = 5 ]"])
def test_last_failed_runs_the_failed_test_again_and_no_other(step, retry):
    step.features.add("reruns")
    step.tests("a", FLAKY)
    jobs = passed(step.build(f"pytest tests {retry}"))
    assert ran(jobs) == ["a1", *ALL]
    assert jobs[0].manifests[1]["rerun"] and jobs[0].manifests[1]["after_failure"]


def test_a_failed_test_is_retried_where_it_failed_even_if_its_tie_is_not_selected(step):
    step.features |= {"reruns", "ties"}
    step.tests("a", "@pytest.mark.xdist_group\ndef test_1(): pass")
    step.tests("b", "@pytest.mark.xdist_group\ndef test_1(): ran('b1'); assert False")
    job = step.shard(0, "pytest tests || pytest tests/test_b.py::test_1")
    assert (job.status, job.ran) == (1, ["b1", "b1"])


def test_a_cache_that_an_agent_kept_loses_no_test(step):
    step.features.add("reruns")
    step.set_up = """[ $BUILDKITE_PARALLEL_JOB = 1 ] || { mkdir -p .pytest_cache/v/cache
        echo '{"tests/test_b.py::test_1": true}' >.pytest_cache/v/cache/lastfailed; }"""
    assert ran(passed(step.build("pytest --lf tests"))) == ALL


def test_a_session_that_only_a_failure_starts_cannot_end_green(step):
    step.features.add("reruns")
    step.tests("a", FLAKY)
    command = "pytest tests/test_a.py || pytest tests/test_b.py"
    job = step.shard(0, command)
    assert job.status == 78 and "SHARDPLAN_SESSIONS_ALWAYS_RUN=1" in job.output
    assert step.shard(0, command, SHARDPLAN_SESSIONS_ALWAYS_RUN="1").status == 0
