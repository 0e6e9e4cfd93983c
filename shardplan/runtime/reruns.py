"""Sessions that follow a failure. Only the shard that saw the failure knows of it, and may be alone in running them."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

import pytest

from .job import read_json, write
from .selection import Part
from .session import Feature, Session

_LAST_FAILED = "cache/lastfailed"
_IF_NONE_FAILED = "last_failed_no_failures"  # One of pytest's options.


class Reruns(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._folder = self.job.folder.parent / "failures"  # Each session of the job lists its own there.
        self._failures: set[str] = set()
        if getattr(self.config.option, "lf", False) and not session.is_worker:
            self._prepare_last_failed()

    def _prepare_last_failed(self) -> None:
        """Unless this job saw a failure, `--last-failed` runs all of this shard's part. Agents' caches differ."""
        options = self.config.option
        cache = pytest.Cache.for_config(self.config, _ispytest=True)
        cached = self._keys_of(cache.get(_LAST_FAILED, {}))
        was_cached = bool(cached) or (self.job.sessions / "cleared").exists()  # Another rank may have come first.
        earlier = [set(read_json(path)) for path in self._folder.glob("*.json")]
        if any(cached & failures for failures in earlier):
            return
        if options.last_failed_no_failures == "none" and (earlier or not was_cached):
            return
        if cached:
            self.job.note("cleared")
            cache.set(_LAST_FAILED, {})
        options.last_failed_no_failures = "all"
        message = "no test has failed in this job, so --last-failed runs all of this shard's part."
        print(f"shardplan: {message}", file=sys.stderr)

    def start(self) -> None:
        # If a retry left a failed test to another shard, the failure would vanish.
        self._failed_here: set[str] = set()
        for path in self._folder.glob(f"{self.job.attempt}-*.json"):
            self._failed_here.update(read_json(path))
        if getattr(self.config.option, "lf", False):
            self._failed_here |= self._keys_of(self.config.cache.get(_LAST_FAILED, {}))
        if self.session.is_worker:
            self.config.option.last_failed_no_failures = self.config.workerinput[f"shardplan_{_IF_NONE_FAILED}"]
        else:
            self._failed_sessions = self._earlier_sessions_that_failed()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[f"shardplan_{_IF_NONE_FAILED}"] = getattr(self.config.option, _IF_NONE_FAILED, None)

    def before_pick(self, part: Part) -> None:
        if self._failed_here:
            part.forced.update(test for test in part.selected if self._key_of(test.item.nodeid) in self._failed_here)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._failures.add(report.nodeid)

    pytest_collectreport = pytest_runtest_logreport

    def add_to_manifest(self, manifest: dict[str, Any]) -> None:
        manifest["after_failure"] = bool(self._failed_sessions)

    def finish(self) -> None:
        path = self._folder / f"{self.job.attempt}-{self.session.number}.json"
        write(path, json.dumps(sorted(self._keys_of(self._failures))))
        if self._failed_sessions and len(self.job.shards) > 1 and not self.job.facts["sessions_always_run"]:
            self._note_doubt()

    def _keys_of(self, nodeids: Iterable[str]) -> set[str]:
        return set(map(self._key_of, nodeids))

    def _key_of(self, nodeid: str) -> str:
        """Names a test across sessions, without the group that xdist may append."""
        return f"{self.config.rootpath}/" + re.sub(r"@[^\]:/]*$", "", nodeid)

    def _earlier_sessions_that_failed(self) -> list[int]:
        """Selecting nothing is the same on every shard."""
        if not (self.job.sessions / "failed").exists():
            return []
        no_failure = (None, 0, pytest.ExitCode.NO_TESTS_COLLECTED)
        manifests = map(read_json, sorted(self.job.sessions.glob("[0-9]*.json")))
        return [manifest["session"] for manifest in manifests if manifest.get("exit_status") not in no_failure]

    def _note_doubt(self) -> None:
        """In `pytest a || pytest b`, what this shard leaves of b may run nowhere. A retry of a loses nothing."""
        tried = set().union(*map(self._selected_by, self._failed_sessions))
        if self._selected_by(self.session.number) <= tried:
            return
        self.job.note(
            "doubt",
            f"the command passed although its pytest session {self._failed_sessions[0]} failed. If session "
            f"{self.session.number} runs only after such a failure, the other shards never ran their part of it. "
            "If it always runs, set SHARDPLAN_SESSIONS_ALWAYS_RUN=1 in the step's env.",
        )

    def _selected_by(self, number: int) -> set[tuple[str, str]]:
        path = self.job.sessions / f"{number:04}.collection"
        if not path.exists():
            return set()
        found = read_json(path)
        folder = read_json(path.with_suffix(".json"))["folder"]
        return {(folder, name) for name in [*found["functions"], *found["left_files"]]}
