"""Records each unit that passes, so that a retry can leave it out. Under xdist, this runs in the controller.

Invariant: the last unit of a session is recorded only when the command has ended. A failure after the last test
therefore leaves a retry something to run.
"""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

import pytest

from ..job import Job, Session, write
from .sessions import SessionClaims


class Passes:
    def __init__(self, config: Any, job: Job, session: Session) -> None:
        self._job = job
        self._session = session
        self._shared = SessionClaims(config, job, session)
        self._work_of: dict[str, str] = {}  # By pytest's id.
        self._pass_names: dict[str, str] = {}
        self._tests_to_go: Counter[str] = Counter()
        self._sound_tests: set[str] = set()  # Those that need only their teardown to have passed.
        self._under_way: set[str] = set()
        self._failed: set[str] = set()
        self._unrecorded: list[str] = []
        self._has_failed_teardown = False
        job.note("shared")
        self._shared.claims.connect()

    def pytest_collection_finish(self) -> None:
        self._read_collection()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._read_collection()

    def _read_collection(self) -> None:
        path = self._session.file(".collection")
        if self._work_of or not path.exists():
            return
        for name, claim in json.loads(path.read_text())["claims"].items():
            self._work_of.update(dict.fromkeys(claim["tests"], name))
            self._tests_to_go[name] = len(claim["tests"])
            self._pass_names[name] = claim["pass"]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if nodeid in self._work_of:
            self._under_way.add(self._work_of[nodeid])
            self._record()

    def pytest_runtest_logreport(self, report: Any) -> None:
        work = self._work_of.get(report.nodeid, "")
        if report.failed:
            self._failed.add(work)
        if report.when == "teardown":
            self._end_test(work, report)
        elif report.skipped or (report.passed and report.when == "call"):
            self._sound_tests.add(report.nodeid)
        else:
            self._sound_tests.discard(report.nodeid)

    def _end_test(self, work: str, report: Any) -> None:
        if report.failed and not self._has_failed_teardown:
            # The fixture may be one that only an earlier unit needs.
            self._has_failed_teardown = True
            self._shared.claims.distrust_passes()
        if report.nodeid not in self._sound_tests:
            return
        self._sound_tests.remove(report.nodeid)
        self._tests_to_go[work] -= 1
        if self._tests_to_go[work] == 0 and work not in self._failed:
            self._under_way.discard(work)
            if self._shared.records_passes:
                self._unrecorded.append(self._pass_names[work])
        if self._under_way:
            self._record()

    def _record(self) -> None:
        while self._unrecorded:
            self._shared.claims.record_pass(self._unrecorded.pop())

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        ending = {"passes": self._unrecorded, "failed": bool(self._failed), "distrust": self._has_failed_teardown}
        write(self._session.file(".ending"), json.dumps(ending))
