"""Coverage of a cut command: each shard saves its data, and a follow-up job loads it all as if it had measured it."""

from __future__ import annotations

import glob
import json
import shutil
import sys
from collections.abc import Generator
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import pytest

from .coverage import measuring_plugin
from .environment import running_coverage
from .job import Job, file_name, read_json, retry_count, write
from .plans import COVERAGE_FOLDER, WRONG_SHARD_EXIT, digest_of
from .session import Feature, Session


class CoverageSaver(Feature):
    """A shard holds no threshold and writes no report."""

    @staticmethod
    def is_needed(session: Session) -> bool:
        return bool(session.job.command.get("coverage")) and not session.job.combines and not session.is_worker

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        if plugin := measuring_plugin(self.config):
            plugin.options.cov_fail_under = 0
            plugin.options.cov_report = {}
            plugin.cov_controller.cov_report = {}
        if coverage := running_coverage():
            _allow_no_data(coverage)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> Generator[None, Any, None]:
        status = int(exitstatus)
        if plugin := measuring_plugin(self.config):
            self._save([plugin.cov_controller.cov.get_data().data_filename()], status)
        else:
            self.config.add_cleanup(lambda: self._save(self._files_of_coverage_run(), status))
        yield

    def _files_of_coverage_run(self) -> list[str]:
        coverage = running_coverage()
        if not coverage:
            return []
        data = coverage.get_data()
        files = {data.data_filename()}
        # In parallel mode, each process that the session started has a file of its own.
        started = self.session.file(".claim").stat().st_mtime
        base = Path(data.base_filename())
        for path in base.parent.glob(f"{glob.escape(base.name)}.*"):
            if path.stat().st_mtime >= started and not path.name.endswith("-journal"):
                files.add(str(path))
        return sorted(files)

    def _save(self, files: list[str], status: int) -> None:
        job = self.job
        # No other attempt has this name, so a leftover that an agent uploads again overwrites nothing.
        name = file_name(job.plan["step"], f"shard{job.shard}", job.attempt, self.session.number)
        data_file = job.folder / "coverage" / f"{name}.coverage"
        if files:
            merged = _coverage_data(data_file)
            for file in filter(Path.is_file, map(Path, files)):
                _add_coverage(file, merged)
        if data_file.exists():
            data_file.chmod(0o644)
        label = {
            "build": _build_of(job),
            "shard": job.shard,
            "attempt": [retry_count(job.facts["retry"]), (job.folder / "plan.json").stat().st_mtime, job.attempt],
            "session_key": self.session.key,
            "exit_status": status,
            "is_measured": bool(files),
            "has_data": data_file.exists(),
            "folders": _measured_folders(self.session),
        }
        write(data_file.with_suffix(".json"), json.dumps(label))


class CoverageCombiner(Feature):
    """The follow-up job's session collects and runs no test."""

    @staticmethod
    def is_needed(session: Session) -> bool:
        return session.job.combines

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._has_failed = False
        self.config.pluginmanager.set_blocked("dsession")  # xdist then starts no worker.

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool:
        labels = self._labels_of_session()
        coverage = running_coverage()
        if coverage:
            _allow_no_data(coverage)
            for path, label in labels.items():
                self._load(path, label, coverage)
        # The session ends as the shards' did, so that a script takes the same path.
        statuses = {label["exit_status"] for label in labels.values()}
        if statuses != {pytest.ExitCode.NO_TESTS_COLLECTED}:
            session.testscollected = 1
        self._has_failed = bool(statuses - {0, pytest.ExitCode.NO_TESTS_COLLECTED})
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        if self._has_failed:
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
        # start.sh copies the data here, since a container cannot see where the job started.
        for path in sorted(self.job.folder.glob("downloaded/*.json")):
            try:
                label = read_json(path)
                if label["build"] == _build_of(self.job):
                    labels[path] = label
            except (ValueError, KeyError, TypeError):
                self._refuse(f"{path.name} is damaged")
        return labels

    def _load(self, path: Path, label: dict[str, Any], coverage: Any) -> None:
        if not label["is_measured"]:
            self._refuse(f"shard {label['shard']} measured no coverage in pytest session {self.session.number}")
        if not label["has_data"]:
            return
        moves = dict(zip(label["folders"], _measured_folders(self.session)))  # noqa: B905
        scratch = self.session.file(".coverage")
        try:
            shutil.copyfile(path.with_suffix(".coverage"), scratch)
            _move_paths(scratch, moves)
            _add_coverage(scratch, coverage.get_data())
            scratch.unlink()
        except Exception as error:  # coverage.py, sqlite3 and the file system each have errors of their own.
            self._refuse(f"the coverage data of shard {label['shard']} cannot be loaded ({error})")

    def _refuse(self, fault: str) -> NoReturn:
        message = f"{fault}. Each shard must pass and upload {COVERAGE_FOLDER}/**/*, and this job must download it."
        self.job.fail(message)
        pytest.exit(f"shardplan: {message}", WRONG_SHARD_EXIT)


def _build_of(job: Job) -> list[str]:
    """What a shard's data must have in common with the job that combines it."""
    return [job.facts["build"], job.facts["build_id"], digest_of(job.plan)]


def _measured_folders(session: Session) -> list[str]:
    """The folders that measured files lie in, and that may have other names on another agent."""
    return [str(path.resolve()) for path in (Path(sys.prefix), session.config.rootpath, session.job.root)]


def _allow_no_data(coverage: Any) -> None:
    """A shard, or the job that combines, may import none of the measured code. pytest-cov does this for xdist."""
    coverage._warn_no_data = False
    coverage._warn_unimported_source = False


def _coverage_data(path: Path) -> Any:
    return import_module("coverage").CoverageData(str(path))


def _add_coverage(path: Path, total: Any) -> None:
    data = _coverage_data(path)
    data.read()
    total.update(data)


def _move_paths(data_file: Path, moves: dict[str, str]) -> None:
    """`moves` gives this job's folder for each of the shard's."""
    import sqlite3  # A Python that measures no coverage may lack it.

    with closing(sqlite3.connect(data_file)) as database, database:
        for number, path in database.execute("select id, path from file").fetchall():
            above = [folder for folder in moves if path.startswith(f"{folder}/")]
            if above:
                old = max(above, key=len)
                database.execute("update file set path = ? where id = ?", (moves[old] + path[len(old) :], number))
