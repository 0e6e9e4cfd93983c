"""A shard's side of coverage: it holds no threshold, writes no report, and saves its data for the follow-up job."""

from __future__ import annotations

import glob
import json
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import coverage_data
from .job import Job, Session, file_name, write


def build_of(job: Job) -> list[str]:
    """What a shard's data must share with the job that combines it."""
    return [job.facts["build"], job.facts["build_id"], job.plan_digest]


def folders_of(job: Job, config: Any) -> list[str]:
    """The folders that measured files lie in, and that may have other names on another agent."""
    return [str(path.resolve()) for path in (Path(sys.prefix), config.rootpath, job.root)]


class CoverageSaver:
    def __init__(self, config: Any, job: Job, session: Session) -> None:
        self.config = config
        self.job = job
        self.session = session
        self.exit_status: int | None = None
        # No other attempt has this name, so a leftover that an agent uploads again overwrites nothing.
        self.stem = job.folder / "coverage" / file_name(job.step, f"shard{job.shard}", job.attempt, session.number)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        plugin = coverage_data.pytest_cov(self.config)
        if plugin:
            plugin.options.cov_fail_under = 0
            plugin.options.cov_report = {}
            plugin.cov_controller.cov_report = {}
        if coverage := coverage_data.running_coverage():
            coverage_data.allow_no_data(coverage)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> Generator[None, Any, None]:
        self.exit_status = int(exitstatus)
        plugin = coverage_data.pytest_cov(self.config)
        if plugin:
            self._save([plugin.cov_controller.cov.get_data().data_filename()])
        else:
            self.config.add_cleanup(self._save_running_coverage)
        yield

    def _save_running_coverage(self) -> None:
        coverage = coverage_data.running_coverage()
        if not coverage:
            self._save([])
            return
        data = coverage.get_data()
        files = {data.data_filename()}
        # In parallel mode, each process that the session started has a file of its own.
        started = self.session.file(".claim").stat().st_mtime
        base = Path(data.base_filename())
        for path in base.parent.glob(f"{glob.escape(base.name)}.*"):
            if path.stat().st_mtime >= started and not path.name.endswith("-journal"):
                files.add(str(path))
        self._save(sorted(files))

    def _save(self, files: list[str]) -> None:
        data_file = self.stem.with_suffix(".coverage")
        coverage_data.export([file for file in files if Path(file).is_file()], data_file)
        if data_file.exists():
            data_file.chmod(0o644)
        label = {
            "build": build_of(self.job),
            "shard": self.job.shard,
            "attempt": [self.job.retry, (self.job.folder / "plan.json").stat().st_mtime, self.job.attempt],
            "session_key": self.session.key,
            "exit_status": self.exit_status,
            "is_measured": bool(files),
            "has_data": data_file.exists(),
            "folders": folders_of(self.job, self.config),
        }
        write(self.stem.with_suffix(".json"), json.dumps(label))


class ThresholdWarning:
    """For a cut command whose coverage no job combines."""

    def __init__(self, config: Any) -> None:
        self.config = config

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        threshold = 0
        if plugin := coverage_data.pytest_cov(self.config):
            threshold = plugin.options.cov_fail_under
        elif coverage := coverage_data.running_coverage():
            threshold = coverage.get_option("report:fail_under")
        if threshold:
            terminalreporter.write_line(
                f"shardplan: the coverage threshold of {threshold:g}% is held against this shard's tests alone, so it "
                "may fail. Run `shardplan balance --write` to plan a job that combines the shards' coverage."
            )
