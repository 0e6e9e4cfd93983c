"""Shows tests and the checkout's hooks the whole collection, while pytest's loop sees the shard's part."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from . import judges
from .job import Job


def pick_last(config: Any, pick: Callable[[Any], None]) -> None:
    """Calls `pick(session)` after every `pytest_collection_finish`, but for those that count or hand out the tests.

    No hook of our own could be sure to come last, since a conftest may ask for the same.
    """
    hook = config.hook.pytest_collection_finish
    call_all = type(hook).__call__

    def finish(self: Any, *, session: Any) -> Any:
        late = {given: given.function for given in reversed(hook.get_hookimpls()) if _needs_the_part(given)}
        for given in late:
            given.function = lambda *_: None
        try:
            results = call_all(self, session=session)
        finally:
            for given, function in late.items():
                given.function = function
        pick(session)
        for given in late:
            given.function(*(session for _ in given.argnames))
        return results

    hook.__class__ = type("PickingHook", (type(hook),), {"__slots__": (), "__call__": finish})


def _needs_the_part(given: Any) -> bool:
    is_an_xdist_worker = type(given.plugin).__name__ == "WorkerInteractor"
    is_a_reporter = given.plugin_name.startswith(("terminalreporter", "shardplan-runtime-"))
    return (is_an_xdist_worker or is_a_reporter) and not _is_a_wrapper(given)


def _is_a_wrapper(given: Any) -> bool:
    return bool(given.hookwrapper or getattr(given, "wrapper", False))


def unknown_judge(job: Job, config: Any) -> str | None:
    """Why this session may not be cut after all, for something that the planner did not see."""
    if _max_warnings(config):
        return "--max-warnings would be held against one shard's tests. List the command under `never_split`."
    allowed = [f"*/{pattern}" for pattern in job.command.get(judges.SETTING, ())]
    for file in _plugin_files(config):
        root = _checkout_of(job, config, file)
        if root is None or not (source := judges.read_source(file)):
            continue
        for judge in judges.judges_in(source, root):
            if not any(fnmatchcase(name, glob) for name in (str(file), f"{file}::{judge.name}") for glob in allowed):
                return (
                    f"{file.relative_to(root)}::{judge.name} {judge.why}, and the plan did not know it. Run `shardplan "
                    f"balance --write`. If that still cuts the command, list it under `never_split`, or a hook that "
                    f"does no harm under `{judges.SETTING}`."
                )
    return None


def _plugin_files(config: Any) -> list[Path]:
    """A module may hold only fixtures, and a hook may come from another module than its plugin."""
    modules = [plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, ModuleType)]
    files = {Path(getattr(module, "__file__", None) or "") for module in modules}
    for hook in vars(config.pluginmanager.hook).values():
        files.update(map(_file_of, hook.get_hookimpls()))
    return sorted(files)


def _max_warnings(config: Any) -> int:
    if not hasattr(config.option, "max_warnings"):
        return 0  # This pytest is older than the option.
    given = config.option.max_warnings
    return int((config.getini("max_warnings") if given is None else given) or 0)


def _file_of(given: Any) -> Path:
    code = getattr(inspect.unwrap(given.function), "__code__", None)
    return Path(code.co_filename if code else "")


def _checkout_of(job: Job, config: Any, file: Path) -> Path | None:
    """The project's folder that holds a file. None for an installed package, even in an environment within it."""
    for root in (job.root, config.rootpath):
        if root in file.parents:
            between = [folder for folder in file.parents if root in folder.parents]
            return None if any(map(_holds_installed_packages, between)) else root
    return None


def _holds_installed_packages(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


class WholeCollection:
    """A plugin that is made before the part is picked."""

    def __init__(self, job: Job, session: Any) -> None:
        self._job = job
        self._session = session
        self._items = list(session.items)
        self._count = len(self._items)
        # xdist and the terminal look at the part between a test's phases, so it is shown there.
        for name in ("pytest_runtest_logreport", "pytest_sessionfinish", "pytest_terminal_summary"):
            for given in getattr(session.config.hook, name).get_hookimpls():
                if not _is_a_wrapper(given) and _checkout_of(job, session.config, _file_of(given)):
                    given.function = self._shown()(given.function)

    @contextmanager
    def _shown(self) -> Iterator[None]:
        session = self._session
        part = session.items
        part_count = session.testscollected
        known = len(self._items)
        session.items = self._items
        session.testscollected = self._count
        try:
            yield
        finally:
            self._items = session.items
            session.items = part
            session.testscollected = part_count
            if len(self._items) != known:
                fault = "a test or a fixture changed `session.items`, which other shards cannot know."
                self._job.note("fault", f"{fault} List the command under `never_split`.")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        with self._shown():
            yield

    pytest_runtest_call = pytest_runtest_setup
    pytest_runtest_teardown = pytest_runtest_setup
