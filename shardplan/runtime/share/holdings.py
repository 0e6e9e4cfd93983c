"""Works out, for a manifest, which of a session's tests this shard came to hold."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..ownership import by_function
from .claims import UNCLAIMED, Decision


class Holdings:
    def __init__(self, stem: Path) -> None:
        """The session must have collected."""
        self._stem = stem
        found = json.loads(stem.with_suffix(".collection").read_text())
        self._tests_of = {}
        for work, claim in found["claims"].items():
            self._tests_of[work] = [found["names"][nodeid] for nodeid in claim["tests"]]
        self._units_of = {work: claim["units"] for work, claim in found["claims"].items()}
        self._forced = set(found["forced"])

    def fill_in(self, manifest: dict[str, Any]) -> list[str]:
        """`tests` must hold those that began. Returns any that began with no claim, which is a fault."""
        decisions = self._decisions()
        began = {name: result for name, result in manifest["tests"].items() if result[0] != "not run"}
        held = set(self._forced)
        everything: set[str] = set()
        for work, tests in self._tests_of.items():
            everything.update(tests)
            if work in decisions and decisions[work].runs:
                held.update(tests)
        own = held | began.keys()
        left = everything - own
        manifest["tests"] = {name: ["not run", 0] for name in sorted(held - began.keys())} | began
        manifest["own_files"] = sorted({name.partition("::")[0] for name in own})
        manifest["left_tests"] = by_function(left, own)
        manifest["held"] = {}
        for work, decision in decisions.items():
            if decision.runs:
                manifest["held"].update(self._units_of.get(work, {}))
        manifest["unclaimed"] = [work for work, decision in decisions.items() if decision.outcome == UNCLAIMED]
        manifest["store_fault"] = next((decision.fault for decision in decisions.values() if decision.fault), "")
        return sorted((began.keys() & everything) - held)

    def _decisions(self) -> dict[str, Decision]:
        decisions = {}
        for line in self._stem.with_suffix(".decisions").read_text().splitlines():
            with suppress(ValueError, TypeError):  # The last line may be cut short.
                work, *decision = json.loads(line)
                decisions[work] = Decision(*decision)
        return decisions
