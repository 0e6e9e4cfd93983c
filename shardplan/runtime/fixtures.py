"""Times the fixtures that outlive a file. pytest books them to one test, but every shard that needs one pays it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from .job import Clock
from .ownership import digest_of_case
from .plans import FEATURES
from .session import Feature, Session


class SessionFixtures(Feature):
    # if parts
    @staticmethod
    def is_needed(session: Session) -> bool:
        return "parts" not in FEATURES and not session.job.combines  # That feature times every scope.

    # end
    def start(self) -> None:
        self._names: dict[Any, str] = {}  # The instance that each definition holds now.
        self._teardown_began: dict[Any, float] = {}
        self._unreported: dict[str, float] = defaultdict(float)
        self._entries: dict[str, Any] = defaultdict(lambda: {"paid": Counter(), "workers": set(), "files": set()})

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        began = Clock.now()
        earlier = self._unreported.copy()
        outcome = yield
        if request.scope in ("session", "package") and not outcome.excinfo:
            name = fixturedef.argname
            if hasattr(request, "param"):
                # Showing another value could fail, so each shard's count as one fixture of its own.
                value = request.param if type(request.param) is str else f"#{self.job.shard}"
                name += digest_of_case(f"{name}[{value}]")
            name = self._names[fixturedef] = f"{name} ({request.scope} {fixturedef.baseid}".rstrip(" .") + ")"
            self._unreported = earlier  # Those that it asks for as it runs are a part of it.
            self._unreported[name] += Clock.now() - began
            # Finalizers run last to first, so this one runs just before the fixture's own.
            request.addfinalizer(lambda: self._teardown_began.update({fixturedef: Clock.now()}))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef in self._teardown_began:
            self._unreported[self._names[fixturedef]] += Clock.now() - self._teardown_began.pop(fixturedef)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any) -> Generator[None, Any, None]:
        """xdist carries a report's fields from the worker to the controller."""
        outcome = yield
        used = getattr(getattr(item, "_request", None), "_fixture_defs", {}).values()
        needed = [self._names[definition] for definition in used if definition in self._names]
        if not outcome.excinfo and (needed or self._unreported):
            outcome.get_result().shardplan_fixtures = [needed, dict(self._unreported)]
        self._unreported.clear()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self.session.is_worker or not hasattr(report, "shardplan_fixtures"):
            return
        needed, paid = vars(report).pop("shardplan_fixtures")
        test = self.session.name_of(report.nodeid)
        for name, seconds in paid.items():
            self._entries[name]["paid"][test] += round(seconds, 4)
            self._entries[name]["workers"].add(getattr(report, "worker_id", ""))
        for name in needed:
            self._entries[name]["files"].add(test.partition("::")[0])

    def add_to_manifest(self, manifest: dict[str, Any]) -> None:
        manifest["fixtures"] = {
            name: {"paid": entry["paid"], "workers": len(entry["workers"]), "needed_by": sorted(entry["files"])}
            for name, entry in self._entries.items()
            if sum(entry["paid"].values()) >= 0.05  # A cheaper one stays in its test's time.
        }
