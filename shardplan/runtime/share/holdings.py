"""Works out, for a manifest, which of a session's tests this shard came to hold."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..ownership import digested
from .claims import UNCLAIMED, Decision


class Holdings:
    def __init__(self, stem: Path, found: dict[str, Any]) -> None:
        """`found` is what the session collected."""
        self._stem = stem
        self._tests_of = {}
        for work, claim in found["claims"].items():
            self._tests_of[work] = [found["names"][nodeid] for nodeid in claim["tests"]]
        self._units_of = {work: claim["units"] for work, claim in found["claims"].items()}
        self._forced = {found["names"][nodeid] for nodeid in found["forced"]}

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
        manifest["tests"] = {name: ["not run", 0] for name in sorted(held - began.keys())} | began
        manifest["held"] = {}
        for work, decision in decisions.items():
            if decision.runs:
                manifest["held"].update({digested(unit): owner for unit, owner in self._units_of.get(work, {}).items()})
        manifest["unclaimed"] = [digested(work) for work in decisions if decisions[work].outcome == UNCLAIMED]
        manifest["store_fault"] = next((decision.fault for decision in decisions.values() if decision.fault), "")
        return sorted((began.keys() & everything) - held)

    def _decisions(self) -> dict[str, Decision]:
        decisions = {}
        for line in self._stem.with_suffix(".decisions").read_text().splitlines():
            with suppress(ValueError, TypeError):  # The last line may be cut short.
                work, *decision = json.loads(line)
                decisions[work] = Decision(*decision)
        return decisions
