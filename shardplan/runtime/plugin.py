"""pytest's hooks, which make a session of each pytest that the command starts."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .environment import IMPORT_FOLDER, PLUGIN, hide_from_tests, is_nested, mark_as_running
from .job import Job, JobError
from .plans import PLAN_AGAIN, WRONG_SHARD_EXIT, PlanError
from .recorder import Recorder, Stopwatch
from .selection import PLUGIN_PREFIX, Selector
from .session import Feature, Session

# With any of these options pytest runs no test, so it is no session and is not cut.
_NO_SESSION = (
    "cacheshow collectonly help markers setuponly setupplan show_fixtures_per_test showfixtures version".split()
)
_STOPWATCH = pytest.StashKey[Stopwatch]()  # A pytest that another one started has none.
_JOB = pytest.StashKey[Job]()
_SESSION = pytest.StashKey[Session]()
_WORKER_INPUT = "shardplan_runtime"

# This runs in a worker before its pytest starts. Once it is imported, the runtime needs no sys.path.
_SWITCH_ON = """
import os, sys
sys.path.append({folder!r})
import shardplan_runtime
sys.path.pop()
os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), {plugin!r}]))
"""


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, Any, None]:
    """Even a conftest may start a pytest as it is imported, which must run whole."""
    job = early_config.stash[_JOB] = Job(IMPORT_FOLDER.parent)
    show = hide_from_tests()
    if not is_nested(job):
        early_config.stash[_STOPWATCH] = Stopwatch()
        early_config.add_cleanup(show)
        early_config.add_cleanup(mark_as_running(job))
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    """Other plugins read their options in `pytest_configure`, so features are made before that."""
    if _is_session(config):
        session = config.stash[_SESSION] = Session(config, config.stash[_JOB])
        try:
            _refuse_another_sharder(config.option)
            session.job.read_plan()
            session.features = [kind(session) for kind in Feature.__subclasses__() if kind.is_needed(session)]
        except PlanError as error:
            session.fault = f"{error}. {PLAN_AGAIN}"
        except JobError as error:
            session.fault = str(error)
    yield


def _is_session(config: Any) -> bool:
    if any(getattr(config.option, name, None) for name in _NO_SESSION):
        return False
    if hasattr(config, "workerinput"):
        return _WORKER_INPUT in config.workerinput
    return _STOPWATCH in config.stash


def _refuse_another_sharder(options: Any) -> None:
    has_groups = any(getattr(options, name, None) for name in ("splits", "test-group-count"))
    if has_groups or (getattr(options, "num_shards", None) or 1) > 1:
        raise JobError("another plugin shards this run too. Remove --splits, --num-shards or --test-group.")


@pytest.hookimpl(trylast=True)
def pytest_configure(config: Any) -> None:
    if not _is_session(config):
        return
    session = config.stash[_SESSION]
    if session.fault:
        session.job.fail(session.fault)
        pytest.exit(f"shardplan: {session.fault}", WRONG_SHARD_EXIT)
    if session.is_worker:
        session.number, session.key = config.workerinput[_WORKER_INPUT]
    else:
        session.take_a_number()
    for feature in session.features:
        feature.start()
    plugins: list[object] = [] if session.job.combines else [Selector(session)]
    if not session.job.combines and not session.is_worker:
        plugins.append(Recorder(session, config.stash[_STOPWATCH]))
    for plugin in [*plugins, *session.features]:
        config.pluginmanager.register(plugin, PLUGIN_PREFIX + type(plugin).__name__)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Gives the runtime to each of xdist's workers, whose environment no longer has it."""
    if session := node.config.stash.get(_SESSION, None):
        node.gateway.remote_exec(_SWITCH_ON.format(folder=str(IMPORT_FOLDER), plugin=PLUGIN)).waitclose()
        node.workerinput[_WORKER_INPUT] = [session.number, session.key]


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """`--doctest-modules` must not import the copy of the runtime in the checkout."""
    return True if collection_path.match("shardplans/runtime.py") else None
