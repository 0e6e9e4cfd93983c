"""The follow-up job's side of coverage: a session runs no test, and gets the shards' data as if it had measured it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NoReturn

import pytest

from . import coverage_data
from .coverage_shard import build_of, folders_of
from .job import Job, Session, write
from .plans import COVERAGE_FOLDER, WRONG_SHARD_EXIT


class Combiner:
    def __init__(self, config: Any, job: Job, session: Session) -> None:
        self.config = config
        self.job = job
        self.session = session
        self.has_failed = False
        # start.sh copies the data here, since a container cannot see where the job started.
        self.folder = job.folder / "downloaded"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool:
        labels = self._labels_of_session()
        coverage = coverage_data.running_coverage()
        if coverage:
            coverage_data.allow_no_data(coverage)
            for path, label in labels.items():
                self._load(path, label, coverage)
        # The session ends as the shards' did, so that a script takes the same path.
        statuses = {label["exit_status"] for label in labels.values()}
        if statuses != {pytest.ExitCode.NO_TESTS_COLLECTED}:
            session.testscollected = 1
        self.has_failed = bool(statuses - {0, pytest.ExitCode.NO_TESTS_COLLECTED})
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        if self.has_failed:
            session.testsfailed += 1
            self.job.note("shards_failed")
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus:
            self.job.note("failed")
        write(self.session.file(".finished"), "")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line("shardplan: the shards ran these tests, and this job only combines their coverage")

    def _labels_of_session(self) -> dict[Path, Any]:
        """What each shard's last attempt in this build says of this session."""
        labels = self._labels_of_build()
        found = {}
        missing = []
        for shard in self.job.shards:
            own = {path: label for path, label in labels.items() if label["shard"] == shard}
            last = max((label["attempt"] for label in own.values()), default=None)
            paths = [path for path in own if own[path]["attempt"] == last]
            paths = [path for path in paths if own[path]["session_key"] == self.session.key]
            if paths:
                found.update({path: own[path] for path in paths})  # Each rank has its own.
            else:
                missing.append(shard)
        # A retry of failed tests exists only on the shards where some failed.
        is_retry = bool(found) and (self.job.sessions / "shards_failed").exists()
        if missing and not is_retry:
            self._refuse(
                f"this build has no coverage data of pytest session {self.session.number} from shards {missing}"
            )
        return found

    def _labels_of_build(self) -> dict[Path, Any]:
        labels = {}
        for path in sorted(self.folder.glob("*.json")):
            try:
                label = json.loads(path.read_text())
                if label["build"] == build_of(self.job):
                    labels[path] = label
            except (ValueError, KeyError, TypeError):
                self._refuse(f"{path.name} is damaged")
        return labels

    def _load(self, path: Path, label: dict[str, Any], coverage: Any) -> None:
        if not label["is_measured"]:
            self._refuse(f"shard {label['shard']} measured no coverage in pytest session {self.session.number}")
        if not label["has_data"]:
            return
        moves = dict(zip(label["folders"], folders_of(self.job, self.config)))  # noqa: B905
        try:
            coverage_data.load(path.with_suffix(".coverage"), moves, self.session.file(".coverage"), coverage)
        except Exception as error:  # coverage.py, sqlite3 and the file system each have errors of their own.
            self._refuse(f"the coverage data of shard {label['shard']} cannot be loaded ({error})")

    def _refuse(self, fault: str) -> NoReturn:
        message = f"{fault}. Each shard must pass and upload {COVERAGE_FOLDER}/**/*, and this job must download it."
        self.job.note("fault", message)
        pytest.exit(f"shardplan: {message}", WRONG_SHARD_EXIT)
