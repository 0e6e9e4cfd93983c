"""The pytest plugin that PYTEST_PLUGINS names. It sets up the parts that a session needs.

PYTEST_DONT_REWRITE keeps pytest from warning that a second `pytest.main()` finds this imported already.
"""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import coverage_data, environment, processes, ranks, reports, reruns
from .clock import Stopwatch
from .coverage_combine import Combiner
from .coverage_shard import CoverageSaver, ThresholdWarning
from .fixtures import FixtureTimer
from .job import Job, Session
from .plans import WRONG_SHARD_EXIT, PlanError
from .recorder import Recorder
from .selector import Selector
from .workers import WORKER_INPUT, Workers

# With any of these options pytest runs no test, so it is no session and is not cut.
_NO_SESSION = (
    "cacheshow collectonly help markers setuponly setupplan show_fixtures_per_test showfixtures version".split()
)
_STOPWATCH = pytest.StashKey[Stopwatch]()  # A pytest that another one started has none.
_JOB = pytest.StashKey[Job]()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, Any, None]:
    """Even a conftest may start a pytest as it is imported, which must run whole."""
    job = Job(environment.IMPORT_FOLDER.parent)
    early_config.stash[_JOB] = job
    show = environment.hide()
    if not processes.is_nested(job):
        early_config.stash[_STOPWATCH] = Stopwatch()
        early_config.add_cleanup(show)
        early_config.add_cleanup(processes.enter(job))
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    """Other plugins read their options in `pytest_configure`, so these change before that."""
    if _is_session(config):
        _prepare(config.stash[_JOB], config)
    yield


def _is_session(config: Any) -> bool:
    if any(getattr(config.option, name, None) for name in _NO_SESSION):
        return False
    if hasattr(config, "workerinput"):
        return WORKER_INPUT in config.workerinput
    return _STOPWATCH in config.stash


def _prepare(job: Job, config: Any) -> None:
    try:
        job.read_plan()
    except PlanError as error:
        job.fault = f"{error}. Run `shardplan balance --write`, and commit the step with its plan."
    if _has_another_sharder(config.option):
        job.fault = "another plugin shards this run too. Remove --splits, --num-shards or --test-group."
    if job.fault:
        return
    if len(job.shards) > 1 and not ranks.of_this_process(job).all_are_here:
        job.fault = "some ranks run on other machines, which would not be split. List the command under `never_split`."
        return
    if job.combines:
        config.pluginmanager.set_blocked("dsession")  # xdist then starts no worker.
        return
    reports.rename(job, config)
    if not hasattr(config, "workerinput"):
        reruns.prepare_last_failed(job, config)


def _has_another_sharder(options: Any) -> bool:
    if any(getattr(options, name, None) for name in ("splits", "test-group-count")):
        return True
    return (getattr(options, "num_shards", None) or 1) > 1


@pytest.hookimpl(trylast=True)
def pytest_configure(config: Any) -> None:
    if not _is_session(config):
        return
    job = config.stash[_JOB]
    if job.fault:
        job.note("fault", job.fault)
        pytest.exit(f"shardplan: {job.fault}", WRONG_SHARD_EXIT)
    if hasattr(config, "workerinput"):
        given = config.workerinput[WORKER_INPUT]
        config.option.last_failed_no_failures = given["last_failed_no_failures"]
        session = Session(given["number"], given["key"], Path(given["stem"]))
        parts = [*_choosers(job, config, session), FixtureTimer()]
    else:
        parts = _start_session(job, config)
    for part in parts:
        config.pluginmanager.register(part, f"shardplan-runtime-{type(part).__name__}")


def _start_session(job: Job, config: Any) -> list[object]:
    folder = _relative(job, config.invocation_params.dir, Path(job.facts["directory"]))
    rank = ranks.of_this_process(job)
    selection = _selection(job, config, folder)
    # The same tests may run again on another number of ranks.
    session = job.claim_session([*selection, rank.of] if rank.of > 1 else selection, rank.number)
    if rank.of > 1:
        job.note("ranks", session.stem.name)
    if job.combines:
        return [Combiner(config, job, session)]
    parts = [
        *_choosers(job, config, session),
        Recorder(config, job, session, config.stash[_STOPWATCH], folder),
        FixtureTimer(),
        Workers(session),
    ]
    if job.command.get("coverage"):
        parts.append(CoverageSaver(config, job, session))
    elif len(job.shards) > 1:
        parts.append(ThresholdWarning(config))
    return parts


def _choosers(job: Job, config: Any, session: Session) -> list[object]:
    """The parts that choose which tests this process runs."""
    if not job.claims_tests:
        return [Selector(config, job, session.file(".collection"), None)]
    from .share.taker import Taker

    taker = Taker(config, job, session)
    return [Selector(config, job, session.file(".collection"), taker), taker]


def _selection(job: Job, config: Any, folder: str) -> list[Any]:
    """What tells this session from the command's others, in words that are the same on every agent."""
    paths = []
    for argument in config.args:
        file, _, inside = str(argument).partition("::")
        if Path(file).is_absolute():
            file = _relative(job, Path(file), job.root) or Path(file).name
        paths.append([file, inside])
    wrappers = [os.environ.get(name) for name in ("TOX_ENV_NAME", "NOX_CURRENT_SESSION")]
    return [folder, sorted(paths), config.option.keyword, config.option.markexpr, reruns.is_rerun(config), wrappers]


def _relative(job: Job, path: Path, start: Path) -> str:
    """Empty for a path outside the job's folder, whose name may be random."""
    path = path.resolve()
    return os.path.relpath(path, start) if path.is_relative_to(job.root) else ""


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """`--doctest-modules` must not import the copy of the runtime in the checkout."""
    return True if "shardplan_runtime" in collection_path.parts else None


@pytest.hookimpl(hookwrapper=True)
def pytest_sessionstart() -> Generator[None, Any, None]:
    yield
    coverage_data.omit_runtime()  # By now pytest-cov measures, in an xdist worker too.


coverage_data.omit_runtime()
