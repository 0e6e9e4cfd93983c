"""Works with coverage.py: finds what measures this process, and moves its data between checkouts."""

from __future__ import annotations

import shutil
import sqlite3
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from .environment import IMPORT_FOLDER


def running_coverage() -> Any:
    """The Coverage object that measures now, or None."""
    coverage_class = getattr(sys.modules.get("coverage"), "Coverage", None)
    return coverage_class.current() if hasattr(coverage_class, "current") else None  # type: ignore[union-attr]


def pytest_cov(config: Any) -> Any:
    """pytest-cov's plugin if it measures this session, or None."""
    plugin = config.pluginmanager.get_plugin("_cov")
    return plugin if getattr(plugin, "cov_controller", None) else None


def is_runtime_file(path: str) -> bool:
    """Covers the copy in the checkout too, which `include_namespace_packages` would count as never run."""
    return "/shardplan_runtime/" in path or path.startswith(f"{IMPORT_FOLDER}/")


class _OmitRuntime:
    def __init__(self, users_matcher: Any) -> None:
        self.users_matcher = users_matcher

    def match(self, path: str) -> bool:
        return is_runtime_file(path) or bool(self.users_matcher and self.users_matcher.match(path))


def omit_runtime() -> None:
    """coverage.py has no public way to omit a file once it runs, and `coverage run` starts before pytest."""
    coverage = running_coverage()
    with suppress(AttributeError):
        coverage._inorout.omit_match = _OmitRuntime(coverage._inorout.omit_match)
        for table in (coverage._collector.should_trace_cache, coverage._collector.data):
            for path in list(table):
                if is_runtime_file(path):
                    del table[path]


def allow_no_data(coverage: Any) -> None:
    """A shard, or the job that combines, may import none of the measured code. pytest-cov does this for xdist."""
    coverage._warn_no_data = False
    coverage._warn_unimported_source = False


def export(files: Iterable[str], target: Path) -> None:
    merged = _data(target)
    for file in files:
        merged.update(_read(Path(file)))


def load(source: Path, moves: dict[str, str], scratch: Path, coverage: Any) -> None:
    """Adds a shard's data to `coverage`. `moves` gives this job's folder for each of the shard's."""
    shutil.copyfile(source, scratch)
    with closing(sqlite3.connect(scratch)) as database, database:
        for number, path in database.execute("select id, path from file").fetchall():
            database.execute("update file set path = ? where id = ?", (_moved(path, moves), number))
    coverage.get_data().update(_read(scratch))
    scratch.unlink()


def _moved(path: str, moves: dict[str, str]) -> str:
    for old in sorted(moves, key=len, reverse=True):
        if path.startswith(f"{old}/"):
            return moves[old] + path[len(old) :]
    return path


def _data(path: Path) -> Any:
    return import_module("coverage").CoverageData(str(path))


def _read(path: Path) -> Any:
    data = _data(path)
    data.read()
    return data
