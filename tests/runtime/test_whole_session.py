"""What reads or judges a whole session, on a shard that runs a part of it."""

import pytest

from tests.runtime.share.shared_step import SharedStep
from tests.runtime.step import RECORD, Step, passed, ran

AMBER = "# serializer version: 1\n"
ENTRY = "# name: {}\n  1\n# ---\n"


@pytest.fixture(params=["static", "shared", "xdist"])
def build(request, tmp_path):
    """Runs both shards of `build.step`, with more options for pytest."""
    step = (SharedStep if request.param == "shared" else Step)(tmp_path.resolve())
    command = "pytest tests"
    if request.param == "xdist":
        step.use("xdist.plugin")
        command += " -p xdist.plugin -n 1"

    def run(options=""):
        if request.param != "shared":
            return step.build(f"{command} {options}")
        step.entry["only"] = {"tests/test_a.py": [0], "tests/test_b.py": [1]}
        return [step.pytest(index, f"{command} {options}", BUILDKITE_BUILD_ID=f"b-{step.jobs}") for index in (0, 1)]

    run.step = step
    return run


def test_the_part_is_picked_last_and_tests_and_hooks_see_the_whole_collection(build):
    build.step.write("tests/conftest.py", RECORD + """
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_finish(session):
    yield
    session.items = session.items[:3]
@pytest.fixture(scope="session", autouse=True)
def names(request): ran(f"fixture {len(request.session.items)}")
def pytest_sessionfinish(session):
    if getattr(session, "items", None): print("ended with", len(session.items), session.testscollected)
""")  # fmt: skip
    build.step.tests("a", "def test_1(request): ran(request.session.items[-1].nodeid)\ndef test_2(): ran('a2')")
    jobs = passed(build("-s"))
    assert ran(jobs) == ["a2", "b1", "fixture 3", "fixture 3", "tests/test_b.py::test_1"]
    assert all("ended with 3 3" in job.output or "worker" in job.output for job in jobs)


def test_each_unused_snapshot_is_found_and_no_other_is_deleted(build):
    step = build.step
    step.use("syrupy")
    step.features.add("snapshots")
    for name in "ab":
        step.tests(name, "def test_1(snapshot): assert snapshot == 1 == snapshot(name='named')")
        step.write(
            f"tests/__snapshots__/test_{name}.ambr", AMBER + ENTRY.format("test_1") + ENTRY.format("test_1[named]")
        )
    used = (step.checkout / "tests/__snapshots__/test_b.ambr").read_text()
    passed(build())

    step.write("tests/__snapshots__/test_b.ambr", used + ENTRY.format("test_removed"))
    assert [job.status for job in build()] == [0, 1]

    step.write("tests/__snapshots__/test_gone.ambr", AMBER + ENTRY.format("test_1"))
    first, second = passed(build("--snapshot-update"))
    left = [{path.name: path.read_text() for path in job.folder.glob("tests/*/*.ambr")} for job in (first, second)]
    assert left[0] == {"test_a.ambr": used, "test_b.ambr": used + ENTRY.format("test_removed")}
    assert left[1] == {"test_a.ambr": used, "test_b.ambr": used}


def test_snapshots_of_a_parted_file_and_of_one_that_is_gone(step):
    step.use("syrupy")
    step.features.add("snapshots")
    step.entry["units"] = {"tests/test_a.py::test_1[0]": 0, "tests/test_a.py::test_1[1]": 1, "tests/test_b.py": 1}
    step.tests("a", "@pytest.mark.parametrize('n', [0, 1])\ndef test_1(snapshot, n): assert snapshot == 1")
    step.write("tests/__snapshots__/test_a.ambr", AMBER + ENTRY.format("test_1[0]") + ENTRY.format("test_1[1]"))
    passed([step.shard(0)])
    step.write("tests/__snapshots__/test_gone.ambr", AMBER + ENTRY.format("test_1"))
    job = step.shard(0)
    assert job.status == 1 and "1 snapshot unused" in job.output


def test_a_judge_that_the_plan_did_not_know_fails_the_job_before_its_first_test(step):
    judge = "def pytest_sessionfinish(session):\n    if session.testscollected > 9: session.exitstatus = 1"
    step.write("tests/conftest.py", judge)
    step.knows_hooks = False
    job = step.shard(0)
    assert (job.status, job.ran) == (78, [])
    assert "tests/conftest.py::pytest_sessionfinish" in job.output and "harmless_hooks" in job.output

    step.entry["harmless_hooks"] = ["tests/conftest.py::pytest_sessionfinish"]
    step.write(".venv/lib/site-packages/installed.py", judge)
    passed([step.shard(0, "pytest -p installed tests", PYTHONPATH=".venv/lib/site-packages")])


def test_a_test_that_trims_the_collection_fails_the_job(step):
    step.tests("a", "def test_1(request): del request.session.items[1:]")
    job = step.shard(0)
    assert job.status == 78 and "changed `session.items`" in job.output


def test_a_limit_on_warnings_that_the_plan_did_not_know_fails_the_job(step):
    job = step.shard(0, PYTEST_ADDOPTS="--max-warnings 3")
    if "unrecognized arguments" in job.output:
        pytest.skip("this pytest has no --max-warnings")
    assert job.status and not job.ran and "held against one shard's tests" in job.output
