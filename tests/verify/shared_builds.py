"""Real builds of a step that shares work. Jobs run one after another, so the first takes all that it may."""

import json
import shutil
from dataclasses import dataclass, field

import pytest

from shardplan.runtime.ownership import digested
from tests.harness import PIPELINE, Project, interpolated, script_of
from tests.logs import run_stamped, vllm_script
from tests.rest_api import FileHost, api_job

CUT = "pytest -v -x t"
ONE, TWO = (f"python -S -m unittest u.test_{name}" for name in ("one", "two"))
# The made-up times that the step is planned from. They set the order of claiming.
SECONDS = {
    "t/test_a.py::test_x[1]": 400,
    "t/test_a.py::test_x[2]": 300,
    "t/test_b.py::test_x[1]": 300,
    "t/test_b.py::test_x[2]": 250,
    "t/test_c.py::test_x[1]": 250,
    "t/test_c.py::test_x[2]": 200,
    "t/test_d.py::test_x[1]": 200,
    "t/test_d.py::test_x[2]": 150,
}
IDS = list(SECONDS)
TESTS = list(map(digested, IDS))  # As manifests name them.
REPORTED_S = {name: seconds / 20_000 for name, seconds in SECONDS.items()}  # What pytest is made to report.

_TEST_FILE = """\
import pytest, trouble
@pytest.mark.parametrize("case", [1, 2])
def test_x(case, request): trouble.meet(request.node.nodeid)
"""
_UNITTEST_FILE = """\
import unittest, trouble
class Test(unittest.TestCase):
    def test_it(self): trouble.meet(__name__)
"""
_CONFTEST = f"""\
import pytest, sys, time
# These tests are so quick that the runtime would save the manifest after only some of them.
sys.modules["shardplan_runtime"]._SAVING_FRACTION = 1e9
REPORTED_S = {REPORTED_S}
def pytest_runtest_call(item):
    time.sleep(REPORTED_S[item.nodeid])
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    report.duration = REPORTED_S[item.nodeid] if call.when == "call" else 0
"""
_TROUBLE = """\
import os, signal
def meet(name):
    if name == os.environ.get("KILL"):
        os.killpg(0, signal.SIGKILL)
    assert name != os.environ.get("FAIL")
"""


def write_project(project, *options, commands=(CUT, ONE, TWO), **fields):
    project.write("pytest.ini", "[pytest]\npythonpath = .\naddopts = -p no:cacheprovider --assert=plain\n")
    project.write("conftest.py", _CONFTEST)
    project.write("trouble.py", _TROUBLE)
    for name in "abcd":
        project.write(f"t/test_{name}.py", _TEST_FILE)
    for name in ("one", "two"):
        project.write(f"u/test_{name}.py", _UNITTEST_FILE)
    project.pipeline('test -z "$$BROKEN"', *commands, **fields)
    minutes = {name: seconds / 60 for name, seconds in (SECONDS | {ONE: 100, TWO: 50}).items()}
    project.timings(minutes, builds=2, name="made-up.csv")
    project.plan("--shards", 3, "--timings", "made-up.csv", "--write", *options)


@dataclass
class Ran:
    name: str
    shard: int
    status: int


@dataclass
class Build:
    """Each job's log is `logs/NAME.log`, and its manifests are in `artifacts/NAME`."""

    project: Project
    number: int = 1
    as_vllm: bool = False
    jobs: list = field(default_factory=list)

    @property
    def script(self):
        step = self.project.step()
        if not self.as_vllm:
            return script_of(step)
        lines = vllm_script(step["commands"], "{ {}\n} || CI_OVERALL_STATUS=1").split("\n")[1:]
        return interpolated("\n".join(["CI_OVERALL_STATUS=0", *lines, "exit $$CI_OVERALL_STATUS"]))

    def run(self, shard, **env):
        """A shard that has run before is retried. A job that is killed leaves a log that just stops."""
        retry = sum(job.shard == shard for job in self.jobs)
        name = f"s{shard}r{retry}"
        root = self.project.root
        usual = {
            "BUILDKITE_PARALLEL_JOB": shard,
            "BUILDKITE_PARALLEL_JOB_COUNT": 3,
            "BUILDKITE_BUILD_NUMBER": self.number,
            "BUILDKITE_STEP_KEY": "tests",
            "BUILDKITE_JOB_ID": name,
            "BUILDKITE_RETRY_COUNT": retry,
            "SHARDPLAN_SHARE": root.parent / "store",
            "SHARDPLAN_MANIFEST_DIR": root / "artifacts" / name / "shardplan-manifests",
            "TMPDIR": root.parent,
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
        }
        status, log = run_stamped(self.script, root, own_group=True, **usual | env)
        self.project.write(f"logs/{name}.log", log[: log.rindex(b"\x1b_bk")] if status < 0 else log)
        self.jobs.append(Ran(name, shard, status))
        return status

    def copy_to(self, project):
        shutil.copytree(self.project.root, project.root, dirs_exist_ok=True)
        return Build(project, self.number, self.as_vllm, list(self.jobs))

    def lose(self, *names):
        """As when a job's agent is lost."""
        for name in names:
            shutil.rmtree(self.project.root / "artifacts" / name, ignore_errors=True)
            (self.project.root / "logs" / f"{name}.log").unlink()

    def lose_the_pipeline(self):
        (self.project.root / PIPELINE).unlink()

    def folder(self, *names):
        """Gathers the jobs' manifests and claims records, as a download does."""
        folder = self.project.root / "gathered"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for path in (self.project.root / "artifacts").glob("*/*/*.json"):
            if not names or path.parts[-3] in names:
                shutil.copy(path, folder)
        return folder

    def edit(self, name, kind, change):
        """Changes a job's "claims" record or its "manifest"."""
        paths = (self.project.root / "artifacts" / name).glob("*/*.json")
        (path,) = [path for path in paths if ("-claims-" in path.name) == (kind == "claims")]
        data = json.loads(path.read_text())
        change(data)
        path.write_text(json.dumps(data))
        return path

    def publish(self, api, host):
        """Returns the options that name the build."""
        jobs = []
        for at, job in enumerate(self.jobs):
            fields = {"parallel_group_index": job.shard, "parallel_group_total": 3}
            fields["retried"] = any(later.shard == job.shard for later in self.jobs[at + 1 :])
            reply = api_job(job.name, self.script, 9 + at, state="failed" if job.status else "passed", **fields)
            log = self.project.root / "logs" / f"{job.name}.log"
            jobs.append((reply, log.read_bytes() if log.exists() else None))
            for path in (self.project.root / "artifacts" / job.name).glob("*/*.json"):
                host.files[f"/{path.name}"] = path.read_bytes()
                where = {"path": f"shardplan-manifests/{path.name}", "location": f"{host.origin}/{path.name}"}
                api.artifacts.append({"id": path.stem, "job_id": job.name, **where})
        api.add_build(self.number, *jobs)
        return ["--build", self.number, *api.options]


def planned_build(folder, *options, as_vllm=False, **how):
    project = Project(folder / "project")
    project.root.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.root)
        write_project(project, *options, **how)
    return Build(project, as_vllm=as_vllm)


@pytest.fixture(scope="session")
def _retried_build(tmp_path_factory):
    build = planned_build(tmp_path_factory.mktemp("retried"), "--share")
    statuses = [
        build.run(1, FAIL="t/test_b.py::test_x[2]"),  # It passes a, and fails in b.
        build.run(0, KILL="t/test_d.py::test_x[1]"),  # It passes c, and is killed in d.
        build.run(1, FAIL="u.test_two"),  # It passes a, b and ONE, and fails TWO.
        build.run(1),  # It passes all four.
        build.run(0),  # It passes c and d.
        build.run(2, BROKEN=1),  # It fails in its set-up.
        build.run(2),  # It finds nothing left.
    ]
    assert statuses == [1, -9, 1, 0, 0, 1, 0]
    return build


@pytest.fixture
def retried(_retried_build, project):
    """A build that went green after every kind of retry."""
    return _retried_build.copy_to(project)


@pytest.fixture(scope="session")
def _doubled_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doubled")
    build = planned_build(folder, "--share", as_vllm=True)
    statuses = [
        build.run(0, FAIL="u.test_two"),  # It takes everything, and fails in its last command.
        build.run(1, SHARDPLAN_SHARE=""),  # It runs its planned units: b, ONE and TWO.
        build.run(2, SHARDPLAN_SHARE=folder / "another store"),  # It takes everything too.
    ]
    assert statuses == [1, 0, 0]
    return build


@pytest.fixture
def doubled(_doubled_build, project):
    """A build in vLLM's dialect, in which no two shards had the same store."""
    return _doubled_build.copy_to(project)


@pytest.fixture
def host():
    with FileHost() as server:
        yield server
