"""Times the fixtures that outlive a test, by their parameters too, for plans that may part a file."""

from __future__ import annotations

import inspect
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from .collection import fewest_names, sizes_of_scopes, written_part
from .job import Clock
from .ownership import digest_of_case, digested_case, function_of
from .session import Feature, Session

_REPORT_FIELD = "shardplan_fixtures"  # xdist carries a report's fields from the worker to the controller.
_LEAST_SECONDS = 0.05  # A cheaper fixture stays in its test's time, which keeps manifests small.


class FixtureTimer(Feature):
    """Runs where the tests run, and adds to each report what the test needed and paid."""

    def start(self) -> None:
        self._names: dict[Any, str] = {}  # The instance that each definition holds now.
        self._teardown_began: dict[Any, float] = {}
        self._being_set_up: list[str] = []
        self._timed_s = 0.0
        self._within: dict[str, set[str]] = defaultdict(set)  # The fixtures that one asks for by name as it runs.
        self._paid: list[list[Any]] = []
        self._needed: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        if request.scope == "function":
            yield
            return
        name = self._names[fixturedef] = _fixture_name(fixturedef, request)
        for outer in self._being_set_up:
            self._within[outer].add(name)
        self._being_set_up.append(name)
        timed_before_s = self._timed_s
        began = Clock.now()
        outcome = yield
        inner_s = self._timed_s - timed_before_s
        self._being_set_up.pop()
        if outcome.excinfo:
            return  # No test is seen to need a fixture that fails or skips, so it stays in this test's time.
        self._pay(name, "setup", Clock.now() - began - inner_s)
        # Finalizers run last to first, so this one runs just before the fixture's own.
        request.addfinalizer(lambda: self._teardown_began.update({fixturedef: Clock.now()}))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        began = self._teardown_began.pop(fixturedef, None)
        if began is not None:
            self._pay(self._names[fixturedef], "teardown", Clock.now() - began)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        if call.when != "teardown":
            self._note_needs(item)
        # Each phase tells its own, since a plugin that reruns a test may drop the report of its teardown.
        if outcome.excinfo is None and (self._paid or self._needed):
            setattr(outcome.get_result(), _REPORT_FIELD, {"paid": self._paid, "needed": sorted(self._needed)})
        self._paid = []
        self._needed = set()

    def _note_needs(self, item: Any) -> None:
        """No public name lists the fixtures that a test asks for as it runs."""
        definitions = getattr(getattr(item, "_request", None), "_fixture_defs", {})
        for definition in definitions.values():
            name = self._names.get(definition)
            if name:
                self._needed |= {name, *self._within.get(name, ())}

    def _pay(self, name: str, phase: str, seconds: float) -> None:
        self._timed_s += seconds
        self._paid.append([name, phase, seconds])


class FixtureLedger(Feature):
    """Gathers what the reports say, for the manifest."""

    @staticmethod
    def is_needed(session: Session) -> bool:
        return not session.job.combines and not session.is_worker

    def start(self) -> None:
        self._booked: set[tuple[str, str, str]] = set()
        self._paid: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._payers: dict[str, set[str]] = defaultdict(set)
        self._needed_by: dict[str, set[str]] = defaultdict(set)

    def pytest_runtest_logreport(self, report: Any) -> None:
        said = vars(report).pop(_REPORT_FIELD, None)
        if not said:
            return
        test = self.session.name_of(report.nodeid)
        worker = getattr(report, "worker_id", "")
        for name in said["needed"]:
            self._needed_by[name].add(test)
        for name, phase, seconds in said["paid"]:
            # A fixture that one process sets up again stays in the time of the test that made it do so.
            if (worker, name, phase) not in self._booked:
                self._booked.add((worker, name, phase))
                self._paid[name][test] += seconds
                self._payers[name].add(worker)

    def add_to_manifest(self, manifest: dict[str, Any]) -> None:
        sizes = sizes_of_scopes(Counter(manifest["tests"].keys()))
        entries = {}
        for name, paid in self._paid.items():
            if sum(paid.values()) >= _LEAST_SECONDS:
                entries[name] = {
                    "paid": {test: round(seconds, 6) for test, seconds in paid.items()},
                    "workers": len(self._payers[name]),
                    "needed_by": fewest_names(self._needed_by[name], sizes),
                }
        manifest["fixtures"] = entries


def _fixture_name(fixturedef: Any, request: Any) -> str:
    """For example `model[~5f0c21d7e4] (module tests/test_a.py)`. It is the same on every shard and in every build."""
    place = _place_of(request.node) if request.scope != "session" else getattr(fixturedef, "baseid", "")
    parameter = digest_of_case(f"{fixturedef.argname}[{_parameter_text(request)}]") if hasattr(request, "param") else ""
    scope = f"{request.scope} {place}".rstrip(" .")
    return f"{fixturedef.argname}{parameter} ({scope})"


def _place_of(node: Any) -> str:
    file, separator, inside = node.nodeid.partition("::")
    return str(file + separator + digested_case(inside, written_part(node, function_of(digested_case(inside)))))


def _parameter_text(request: Any) -> str:
    value = request.param
    try:
        if isinstance(value, (str, int, float)):
            return str(value)
        return re.sub(r"0x[0-9a-fA-F]+", "", _ParameterRepr().repr(value))
    except (Exception, pytest.fail.Exception, pytest.skip.Exception):
        # Showing a value runs the project's code, whose errors must not reach the test.
        return f"#{request.param_index}"


class _ParameterRepr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 1000
        self.maxdict = self.maxlist = self.maxtuple = 50

    def repr_instance(self, x: Any, level: int) -> str:
        """Objects with no `repr` of their own are told apart by their attributes."""
        if inspect.getattr_static(type(x), "__repr__") is object.__repr__:
            return type(x).__name__ + self.repr1(getattr(x, "__dict__", {}), level - 1)
        return super().repr_instance(x, level)
