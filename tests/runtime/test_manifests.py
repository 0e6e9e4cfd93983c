import json
import time

import pytest

from shardplan.runtime.ownership import digested
from tests.runtime.step import SOURCE, needs, passed

OUTCOMES = """
    def test_passes(): pass
    def test_skips(): pytest.skip()
    @pytest.mark.xfail
    def test_xfails(): assert False
    @pytest.fixture
    def leaky():
        yield
        assert False
    def test_tears_down(leaky): pass
    def test_exits(): os._exit(0)
    def test_later(): ran("later")
    """
EXPECTED = {"test_passes": "passed", "test_skips": "skipped", "test_xfails": "xfailed", "test_tears_down": "failed"}


def test_a_test_that_ends_the_process_fails_the_job_and_is_not_passed(step):
    step.tests("a", OUTCOMES)
    job = step.shard(0)
    assert job.status == 78 and "never finished" in job.output
    assert job.outcomes == {**EXPECTED, "test_exits": "crashed", "test_later": "not run"}
    assert "exit_status" not in job.manifests[0] and job.logged == job.manifests


def test_a_crashed_worker_is_recorded_and_its_replacement_has_the_runtime(step):
    step.use("xdist.plugin")
    step.tests("a", OUTCOMES)
    job = step.shard(0, "pytest tests -n 1")
    assert (job.status, job.ran) == (1, ["later"]), job
    assert job.outcomes == {**EXPECTED, "test_exits": "crashed", "test_later": "passed"}


def test_tests_after_x_are_not_run(step):
    step.tests("a", "def test_1(): assert False\ndef test_2(): pass")
    job = step.shard(0, "pytest -x tests")
    assert job.status == 1 and job.outcomes == {"test_1": "failed", "test_2": "not run"}


def test_a_conftest_may_end_the_process_once_the_session_has_finished(step):
    step.write(
        "conftest.py",
        "import os, pytest\n@pytest.hookimpl(trylast=True)\ndef pytest_sessionfinish(exitstatus): os._exit(exitstatus)",
    )
    (job,) = passed([step.shard(0)])
    assert job.logged[0]["exit_status"] == 0


def test_it_names_the_job(step):
    step.write("site/torch-2.9.dist-info/METADATA", "Name: torch\nVersion: 2.9\n")
    job = step.shard(1, PYTHONPATH="site", BUILDKITE_JOB_ID="j1", BUILDKITE_RETRY_COUNT="2", BUILDKITE_STEP_KEY="key")
    (manifest,) = job.manifests
    expected = {"shardplan_manifest": 4, "step": "key", "build": "7", "job": "j1", "retry": 2, "shard": 1, "count": 2}
    expected |= {"session": 1, "versions": {"torch": "2.9"}, "folder": ".", "collection_size": 4}
    expected |= {"commands": [{"id": "c1", "command": "x", "shards": "all"}]}
    assert {key: manifest[key] for key in expected} == expected
    assert 0 < manifest["startup_s"] <= manifest["seconds"]


@pytest.mark.parametrize(("features", "fixtures"), [((), 1), (["parts"], 3)])
def test_no_secret_reaches_a_manifest_or_the_log(step, features, fixtures):
    step.features.update(features)
    step.tests("a", """
        import time
        HIDDEN, KNOWN = os.environ["ANY_NAME"], os.environ["HUB_TOKEN"]
        @pytest.fixture(scope="module", params=[HIDDEN])
        def client(request): time.sleep(0.06)
        @pytest.mark.parametrize("url", [f"https://ci:{HIDDEN}@hub", "plain"])
        class TestHub:
            def test_1(self, client, url): pass
        @pytest.fixture(scope="session", params=[HIDDEN])
        def server(request): time.sleep(0.06)
        def test_made(server): pass
        globals()[f"test_made_0_{HIDDEN.replace('-', '_')}"] = lambda: None
        globals()[f"TestHub_0_{HIDDEN.replace('-', '_')}"] = type("Made", (), {"test_2": lambda self, slow: None})
        @pytest.fixture(scope="class")
        def slow(): time.sleep(0.06)
        globals()[f"test{KNOWN}"] = lambda: None
        """)  # fmt: skip
    secrets = {"ANY_NAME": "hunter2-hunter2", "HUB_TOKEN": "opensesame"}
    (job,) = passed([step.shard(0, "pytest -q tests --deselect=$ANY_NAME", **secrets)])
    (manifest,) = job.manifests
    assert (len(manifest["tests"]), len(manifest["fixtures"]), job.logged) == (6, fixtures, [manifest])
    assert not any(secret in job.output + json.dumps(manifest) for secret in ("hunter2", "opensesame"))
    assert digested("tests/test_a.py::TestHub::test_1[hunter2-hunter2-plain]") in manifest["tests"]
    lines = job.output.splitlines()
    assert lines[next(at for at, line in enumerate(lines) if line.startswith("shardplan-manifest 1/")) - 1].startswith(
        "--- "
    )


def test_a_long_manifest_reaches_the_log_in_pieces(step):
    step.tests("a", "@pytest.mark.parametrize('n', range(100))\ndef test_1(n): pass")
    job = step.shard(0)
    assert job.output.count("shardplan-manifest ") > 1 and job.logged == job.manifests


@pytest.mark.parametrize("collect", ["all", "own"])
def test_a_manifest_and_its_log_do_not_grow_with_the_suite(step, collect):
    def sizes(count):
        step.plan["count"] = count
        step.entry |= {"shards": list(range(count)), "collect": collect, "units": {}}
        for index in range(count):
            step.tests(index, "def test_1(): pass\ndef test_2(): pass")
            step.entry["units"][f"tests/test_{index}.py"] = index
        shards = ",".join(map(str, range(count)))
        script = f"{SOURCE}\n( shardplan_split c1 {shards} || exit; pytest tests --ignore-glob '*_[ab].py' )"
        (job,) = passed([step.run(script, BUILDKITE_PARALLEL_JOB="1", BUILDKITE_PARALLEL_JOB_COUNT=str(count))])
        return len(json.dumps(job.manifests)), len(job.output)

    assert sizes(10) == pytest.approx(sizes(100), rel=0.05)


def test_impossible_times_become_null_and_patches_do_not_reach_the_runtime(step):
    step.tests("a", """
        import builtins, json, time, _pytest.timing
        def test_ahead(monkeypatch): monkeypatch.setattr(_pytest.timing, "perf_counter", lambda: 1.7e9)
        def test_behind(monkeypatch): monkeypatch.setattr(_pytest.timing, "perf_counter", lambda: -5.0)
        def test_patches(monkeypatch):
            for module, name in [(builtins, "open"), (json, "dumps"), (time, "monotonic")]:
                monkeypatch.setattr(module, name, None)
        """)  # fmt: skip
    (job,) = passed([step.shard(0)])
    ahead, behind, patches = (seconds for _, seconds in job.manifests[0]["tests"].values())
    assert ahead is None and behind is None and patches >= 0


def test_the_runtimes_clock_and_ids_survive_freezegun(step):
    needs("freezegun")
    step.write(
        "conftest.py",
        "import freezegun, uuid\nfreezegun.freeze_time('2001-01-01').start()\nuuid.uuid4 = lambda: uuid.UUID(int=0)",
    )
    before = time.time()
    first, second = (job.manifests[0] for job in passed(step.build()))
    assert first["run"] != second["run"] and first["began"] > before - 1
    assert 0 < first["startup_s"] < first["seconds"] < time.time() - before + 1


@pytest.mark.parametrize("options", ["", "-n 1"])
def test_the_core_times_the_fixtures_that_outlive_a_file(step, options):
    if options:
        step.use("xdist.plugin")
    step.write("tests/conftest.py", """
        import time, pytest
        @pytest.fixture(scope="session")
        def weights(): time.sleep(0.06)
        @pytest.fixture(scope="session")
        def model(request): request.getfixturevalue("weights")
        @pytest.fixture(scope="session", params=[10**5000], ids=["huge"])
        def server():
            yield
            time.sleep(0.06)
        @pytest.fixture(scope="module")
        def local(): time.sleep(0.06)
        """)  # fmt: skip
    step.tests("a", "def test_1(model, local): pass")
    step.tests("c", "def test_1(request): request.getfixturevalue('model')")
    step.tests("d", "def test_1(server): pass")
    step.entry["units"] |= {"tests/test_c.py": 0, "tests/test_d.py": 0}
    (job,) = passed([step.shard(0, f"pytest tests {options}")])
    (_, model), (_, server) = sorted(job.manifests[0]["fixtures"].items())
    assert (next(iter(model["paid"])), model["workers"]) == ("tests/test_a.py::test_1", 1)
    assert (model["needed_by"], server["needed_by"]) == (["tests/test_a.py", "tests/test_c.py"], ["tests/test_d.py"])
