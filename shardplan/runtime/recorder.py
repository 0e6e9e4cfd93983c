"""Records what a session did. Under xdist, this runs in the controller."""

from __future__ import annotations

import json
import sys
from collections.abc import Generator
from contextlib import suppress
from importlib import metadata
from typing import TYPE_CHECKING, Any

import pytest

from . import collection, manifest, ranks, reruns
from .clock import Stopwatch
from .fixtures import FixtureLedger
from .job import Job, Session, digest_of, shares_work, write
from .ownership import digested
from .plans import RUNTIME_FORMAT

if TYPE_CHECKING:
    from .share.holdings import Holdings

# A shared session saves its manifest as it grows, in case the job is killed. That takes this share of its time.
_SAVING_SHARE = 0.01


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
    def __init__(self, config: Any, job: Job, session: Session, stopwatch: Stopwatch, folder: str) -> None:
        self.config = config
        self.job = job
        self.session = session
        self.stopwatch = stopwatch
        self.names: dict[str, str] = {}  # The manifest's id of each of this shard's tests, by pytest's.
        self.results: dict[str, Result] = {}
        self.failures: set[str] = set()
        self.fixtures = FixtureLedger()
        self.found: dict[str, Any] = {}  # What was collected.
        self.holdings: Holdings | None = None
        self.next_save_s = 0.0
        self.earlier_failures = reruns.failed_sessions(job)
        self.manifest = self._heading(folder)
        if rank := ranks.of_this_process(job).number:
            self.manifest["rank"] = rank
        # Tests may patch open() and json, so what the journal needs is at hand before any runs.
        self.encode = json.JSONEncoder().encode
        write(session.file(".journal"), "")
        write(session.file(".python"), sys.executable)
        self.journal = session.file(".journal").open("ab", buffering=0)
        config.add_cleanup(self.journal.close)
        self._save()

    def _heading(self, folder: str) -> dict[str, Any]:
        job = self.job
        commands = [manifest.command_entry(entry, job.plan["count"]) for entry in job.plan["commands"]]
        options = self.config.option
        return {
            "shardplan_manifest": RUNTIME_FORMAT,
            "run": digest_of([job.attempt, self.session.number]) + digest_of(self.stopwatch.began),
            "attempt": job.attempt,
            "step": job.facts["step"] or job.step,
            "build": job.facts["build"],
            "commit": job.facts["commit"],
            "job": job.facts["job"],
            "retry": job.retry,
            "queue": job.facts["queue"],
            "shard": job.shard,
            "count": job.plan["count"],
            "plan": job.plan_digest,
            "shared": shares_work(job.plan),
            "command": job.command["id"],
            "commands": commands,
            "session": self.session.number,
            "session_key": self.session.key,
            "quiet": getattr(options, "verbose", 0) < 0,
            "shows_output": _shows_output(options),
            "folder": folder,
            "rerun": reruns.is_rerun(self.config),
            "after_failure": bool(self.earlier_failures),
            "began": self.stopwatch.began,
            "versions": _versions(),
            "collect": job.command.get("collect", "all"),
            "collected": False,
        }

    def pytest_collection_finish(self) -> None:
        self._read_collection()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if not self.session.file(".collection").exists():
            self.job.note("fault", "an xdist worker ran without the runtime, so its tests were not split.")
        self._read_collection()

    def _read_collection(self) -> None:
        path = self.session.file(".collection")
        if self.manifest["collected"] or not path.exists():
            return
        self.found = collection.load(path)
        self.names = self.found["names"]
        if self.job.claims_tests:
            from .share import holdings

            self.holdings = holdings.Holdings(self.session.stem, self.found)
        reruns.note_doubt(self.job, self.session, self.earlier_failures)
        self._save()

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.failures.add(report.nodeid)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.manifest.setdefault("startup_s", self.stopwatch.seconds())
        self.results.setdefault(nodeid, Result()).is_running = True
        self._add_to_journal(nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        result = self.results.setdefault(report.nodeid, Result())
        result.add(report, self.stopwatch.seconds())
        self.fixtures.add(report, self._name_of(report.nodeid))
        if report.failed:
            self.failures.add(report.nodeid)
        if not result.is_running:
            self._add_to_journal(report.nodeid)

    def pytest_runtest_logfinish(self) -> None:
        began_s = self.stopwatch.seconds()
        if not self.holdings or began_s < self.next_save_s:
            return
        with suppress(Exception):  # A fixture that outlives the test may have patched what saving needs.
            self._save()
        self.next_save_s = began_s + (self.stopwatch.seconds() - began_s) / _SAVING_SHARE

    def _name_of(self, nodeid: str) -> str:
        """A plugin may add a test after collection."""
        return self.names.get(nodeid) or digested(nodeid)

    def _add_to_journal(self, nodeid: str) -> None:
        line = self.encode([self._name_of(nodeid), self.results[nodeid].entry()])
        with suppress(OSError):  # A test may have closed every file.
            self.journal.write(line.encode() + b"\n")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        yield
        # pytest exits 5 if this is 0. An emptied shard passes, unless the command selects nothing at all.
        if self.found.get("others_have_tests") and not session.testscollected:
            session.testscollected = 1

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Generator[None, Any, None]:
        # Some conftests end the process in this hook, and others change the status in it.
        with suppress(OSError):  # A fake file system may still be in place.
            self._finish(session)
        yield
        self._finish(session)

    def _finish(self, session: Any) -> None:
        self.manifest.update(exit_status=int(session.exitstatus), seconds=self.stopwatch.seconds())
        self._save()
        reruns.remember(self.job, self.session, self.config, self.failures)
        if session.exitstatus:
            self.job.note("failed")
        elif (self.holdings or len(self.job.shards) > 1) and self._was_ended_early():
            cause = "Other shards cannot know where one job would have stopped. List the command under `never_split`."
            self.job.note("fault", f"the session was ended early, with status 0. {cause}")
        write(self.session.file(".finished"), "")

    def _was_ended_early(self) -> bool:
        outcomes = {outcome for outcome, _ in self.manifest["tests"].values()}
        return bool(self.results) and not outcomes.isdisjoint(("crashed", "not run"))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        found = self.manifest
        left = _counted(max(found.get("collection_size", 0) - len(found["tests"]), 0), "test")
        if found.get("left_file_count"):
            left = f"{_counted(found['left_file_count'], 'file')} and {left}"
        say = terminalreporter.write_line
        say(f"shardplan: shard {self.job.shard} of {self.job.plan['count']} left {left} to others")
        if found.get("store_fault"):
            units = _counted(len(found["unclaimed"]), "unit")
            say(f"shardplan: warning: {found['store_fault']}. {units} ran with no claim, perhaps on two shards.")

    def _save(self) -> None:
        tests = {name: ["not run", 0] for name in self.names.values()}
        for nodeid, result in self.results.items():
            tests[self._name_of(nodeid)] = result.entry()
        self.manifest["tests"] = tests
        if self.holdings and (unclaimed := self.holdings.fill_in(self.manifest)):
            cause = "A plugin that runs tests in a loop of its own cannot share work. Set `share: false`."
            self.job.note("fault", f"{unclaimed[0]} ran with no claim, so other shards may have run it too. {cause}")
        if self.found:
            self.manifest.update(collection.manifest_fields(self.found, self.manifest["tests"]))
        self.manifest["fixtures"] = self.fixtures.entries(self.manifest["tests"])
        self.manifest["workers"] = len(self.fixtures.workers)
        manifest.save(self.job, self.session.stem, self.manifest)


def _counted(number: int, noun: str) -> str:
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
