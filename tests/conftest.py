import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import Project
from tests.programs import OPTIONAL, require
from tests.redis_server import Redis
from tests.rest_api import TOKEN, RestApi
from tests.suites import Suite

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Python would spend much of the run looking through the same live objects.
gc.set_threshold(100_000, 20, 20)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test that starts an optional program which is absent. One that a script starts needs `require`."""
    try:
        return (yield)
    except FileNotFoundError as error:
        if error.filename in OPTIONAL:
            require(error.filename)
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(autouse=True)
def no_real_buildkite(monkeypatch):
    """These tests also run inside Buildkite jobs, whose variables must not reach them."""
    for name in list(os.environ):
        if name.startswith(("BUILDKITE", "SHARDPLAN", "PYTEST_XDIST")) or name in ("FORCE_COLOR", "COLUMNS"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BUILDKITE_AGENT_ENDPOINT", "http://127.0.0.1:9/v3")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    return Project(root)


@pytest.fixture
def example(project):
    project.run("example", ".")
    return project


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data set is not in ../shared/data")
    return folder


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("BUILDKITE_API_TOKEN", TOKEN)
    monkeypatch.setattr("shardplan.history.api.client.BACK_OFF_S", (0.01, 0.01, 0.01))
    with RestApi() as server:
        server.options = ["--org", "acme", "--pipeline", "ci", "--api-url", server.url]
        yield server


@pytest.fixture
def suite(project):
    return Suite(project)


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server
