"""Records what a session did, as its manifest. Under xdist, this runs in the controller."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Generator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import pytest

from .collection import manifest_fields
from .job import Clock, fields_of_job, read_json, write
from .manifest import save_manifest
from .plans import RUNTIME_FORMAT, digest_of, shares_work
from .session import Session

# A process that is older than this when it loads pytest did other work first, which is no part of start-up.
_MAX_START_S = 60


class Stopwatch:
    """Runs from the start of the process for its first session, and from now for a later one."""

    _is_first = True

    def __init__(self) -> None:
        self._start = Clock.now()
        self.began = round(Clock.epoch + self._start, 3)
        if Stopwatch._is_first:
            Stopwatch._is_first = False
            self._start -= _process_age()

    def seconds(self) -> float:
        return round(Clock.now() - self._start, 3)


def _process_age() -> float:
    """The time that the interpreter's start and pytest's imports took, where Linux tells."""
    try:
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
        age = float(Path("/proc/uptime").read_text().split()[0]) - ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, ValueError, IndexError):
        return 0.0
    return age if 0 <= age <= _MAX_START_S else 0.0


class Result:
    def __init__(self) -> None:
        self.outcome = "passed"
        self.seconds: float | None = 0.0
        self.is_running = False

    def add(self, report: Any, session_seconds: float) -> None:
        is_subtest = hasattr(report, "context")
        if report.failed:
            # xdist reports in this phase for a worker that died.
            self.outcome = "crashed" if report.when == "???" else "failed"
        elif report.skipped and self.outcome == "passed" and not is_subtest:
            self.outcome = "xfailed" if hasattr(report, "wasxfail") else "skipped"
        if report.when in ("teardown", "???"):
            self.is_running = False
        if is_subtest or self.seconds is None:
            return  # A subtest's time is part of its test's.
        if 0 <= report.duration <= session_seconds - self.seconds:
            self.seconds = self.seconds + report.duration
        else:
            self.seconds = None

    def entry(self) -> list[Any]:
        seconds = None if self.seconds is None else round(self.seconds, 4)
        return ["crashed" if self.is_running else self.outcome, seconds]


class Recorder:
    def __init__(self, session: Session, stopwatch: Stopwatch) -> None:
        self._session = session
        self._job = session.job
        self._stopwatch = stopwatch
        self._results: dict[str, Result] = {}  # By pytest's id.
        self._workers: set[str] = set()
        self._copies: list[Any] = []  # The manifest's open files.
        self._encode = json.JSONEncoder().encode  # A test may patch json.
        self._manifest = _manifest_heading(session, stopwatch.began)
        write(session.file(".python"), sys.executable)
        session.config.add_cleanup(self._close_copies)
        self.save()

    def pytest_collection_finish(self) -> None:
        path = self._session.file(".collection")
        if not self._session.found and path.exists():
            self._session.found = read_json(path)
            self.save()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if not self._session.file(".collection").exists():
            self._job.fail("an xdist worker ran without the runtime, so its tests were not split.")
        self.pytest_collection_finish()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._manifest.setdefault("startup_s", self._stopwatch.seconds())
        self._results.setdefault(nodeid, Result()).is_running = True
        self._append(nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._workers.add(getattr(report, "worker_id", ""))
        result = self._results.setdefault(report.nodeid, Result())
        result.add(report, self._stopwatch.seconds())
        if not result.is_running:
            self._append(report.nodeid)

    def _append(self, nodeid: str) -> None:
        """A job may be killed at any time. So one write adds the test to `tests`, where a name's last entry counts."""
        entry = {self._session.name_of(nodeid): self._results[nodeid].entry()}
        ending = (", " if self._manifest["tests"] else "") + self._encode(entry)[1:] + "}\n"
        self._manifest["tests"].update(entry)
        for file in self._copies:
            with suppress(OSError):  # A test may have closed every file.
                file.seek(-len("}}\n"), os.SEEK_END)
                file.write(ending.encode())

    def _close_copies(self) -> None:
        while self._copies:
            with suppress(OSError):
                self._copies.pop().close()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        yield
        # pytest exits 5 if this is 0. An emptied shard passes, unless the command selects nothing at all.
        if self._session.found.get("selects_some") and not session.testscollected:
            session.testscollected = 1

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Generator[None, Any, None]:
        # Some conftests end the process in this hook, and others change the status in it.
        with suppress(OSError):  # A fake file system may still be in place.
            self._finish(int(session.exitstatus))
        yield
        self._finish(int(session.exitstatus))

    def _finish(self, status: int) -> None:
        self._manifest.update(exit_status=status, seconds=self._stopwatch.seconds())
        self.save()
        for feature in self._session.features:
            feature.finish()
        if status:
            self._job.note("failed")
        elif self._job.runs_a_part and self._was_ended_early():
            cause = "Other shards cannot know where one job would have stopped. List the command under `never_split`."
            self._job.fail(f"the session was ended early, with status 0. {cause}")
        write(self._session.file(".finished"), "")

    def _was_ended_early(self) -> bool:
        outcomes = {outcome for outcome, _ in self._manifest["tests"].values()}
        return bool(self._results) and not outcomes.isdisjoint(("crashed", "not run"))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        manifest = self._manifest
        left = counted(max(manifest.get("collection_size", 0) - len(manifest["tests"]), 0), "test")
        # if own_files
        if manifest.get("left_file_count"):
            left = f"{counted(manifest['left_file_count'], 'file')} and {left}"
        # end
        shard = f"shard {manifest['shard']} of {manifest['count']}"
        terminalreporter.write_line(f"shardplan: {shard} left {left} to others")

    def save(self) -> None:
        session = self._session
        manifest = self._manifest
        tests = {name: ["not run", 0] for name in session.found.get("names", {}).values()}
        for nodeid, result in self._results.items():
            tests[session.name_of(nodeid)] = result.entry()
        manifest.update(tests=tests, workers=len(self._workers))
        for feature in session.features:
            feature.add_to_manifest(manifest)
        if session.found:
            manifest.update(manifest_fields(session.found, manifest["tests"]))
        copies = save_manifest(self._job, session.file(""), manifest)
        self._close_copies()
        self._copies = [path.open("r+b", buffering=0) for path in copies]


def _manifest_heading(session: Session, began: float) -> dict[str, Any]:
    job = session.job
    options = session.config.option
    return {
        "shardplan_manifest": RUNTIME_FORMAT,
        "run": digest_of([job.attempt, session.number]) + digest_of(began),
        "attempt": job.attempt,
        **fields_of_job(job.facts, job.plan),
        "shared": shares_work(job.plan),
        "command": job.command["id"],
        "commands": [_command_entry(entry, job.plan["count"]) for entry in job.plan["commands"]],
        "session": session.number,
        "session_key": session.key,
        "quiet": getattr(options, "verbose", 0) < 0,
        "shows_output": _shows_output(options),
        "folder": session.folder(),
        "rerun": session.is_rerun(),
        "after_failure": False,
        "began": began,
        "versions": _versions(),
        "collect": job.command.get("collect", "all"),
        "collected": False,
    }


def _command_entry(planned: dict[str, Any], count: int) -> dict[str, Any]:
    """What an audit needs of one of the plan's commands. A list of all the shards would grow with their count."""
    entry = {key: planned[key] for key in ("id", "command", "nth", "shards", "takers", "plugin") if key in planned}
    return {key: "all" if value == list(range(count)) else value for key, value in entry.items()}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _shows_output(options: Any) -> bool:
    """Whether the log gets what passing tests print."""
    summaries = getattr(options, "reportchars", "")
    return getattr(options, "capture", "no") in ("no", "tee-sys") or "A" in summaries or "P" in summaries


def _versions() -> dict[str, str]:
    versions = {}
    for name in ("torch", "vllm"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
