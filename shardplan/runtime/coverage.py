"""Keeps the runtime out of what coverage.py measures, and warns of a threshold that one shard may miss."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from .environment import IMPORT_FOLDER, running_coverage
from .session import Feature, Session


class ThresholdWarning(Feature):
    """For a cut command whose coverage no job combines."""

    @staticmethod
    def is_needed(session: Session) -> bool:
        job = session.job
        return len(job.shards) > 1 and not job.command.get("coverage") and not session.is_worker

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        threshold = 0
        if plugin := measuring_plugin(self.config):
            threshold = plugin.options.cov_fail_under
        elif coverage := running_coverage():
            threshold = coverage.get_option("report:fail_under")
        if threshold:
            terminalreporter.write_line(
                f"shardplan: the coverage threshold of {threshold:g}% is held against this shard's tests alone, so it "
                "may fail. Run `shardplan balance --write` to plan a job that combines the shards' coverage."
            )


def measuring_plugin(config: Any) -> Any:
    """pytest-cov's plugin if it measures this session, or None."""
    plugin = config.pluginmanager.get_plugin("_cov")
    return plugin if getattr(plugin, "cov_controller", None) else None


def _is_runtime_file(path: str) -> bool:
    """Covers the copy in the checkout too, which `include_namespace_packages` would count as never run."""
    return path.endswith("/shardplans/runtime.py") or path.startswith(f"{IMPORT_FOLDER}/")


class _OmitRuntime:
    def __init__(self, users_matcher: Any) -> None:
        self.users_matcher = users_matcher

    def match(self, path: str) -> bool:
        return _is_runtime_file(path) or bool(self.users_matcher and self.users_matcher.match(path))


def _hide_from_coverage() -> None:
    """coverage.py has no public way to omit a file once it runs, and `coverage run` starts before pytest."""
    coverage = running_coverage()
    with suppress(AttributeError):
        coverage._inorout.omit_match = _OmitRuntime(coverage._inorout.omit_match)
        for table in (coverage._collector.should_trace_cache, coverage._collector.data):
            for path in list(table):
                if _is_runtime_file(path):
                    del table[path]


@pytest.hookimpl(hookwrapper=True)
def pytest_sessionstart() -> Generator[None, Any, None]:
    yield
    _hide_from_coverage()  # By now pytest-cov measures, in an xdist worker too.


_hide_from_coverage()
