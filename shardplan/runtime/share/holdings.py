"""Tells a manifest which of a session's tests this shard came to hold. finish.sh calls this for a session that died."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..collection import manifest_fields
from ..job import Job, read_json
from ..manifest import save_manifest
from ..ownership import digested
from .claims import UNCLAIMED, Decision


class Journal:
    """Lines of JSON that outlive their process. Tests may patch open() and json, so it has both before any runs."""

    def __init__(self, path: Path, config: Any) -> None:
        self._encode = json.JSONEncoder().encode
        self._file = path.open("ab", buffering=0)
        config.add_cleanup(self._file.close)

    def add(self, *values: Any) -> None:
        self._file.write(self._encode(values).encode() + b"\n")


def read_journal(path: Path) -> Iterator[list[Any]]:
    for line in path.read_text().splitlines():
        with suppress(ValueError):  # The last line may be cut short.
            yield json.loads(line)


def add_holdings(manifest: dict[str, Any], stem: Path, found: dict[str, Any]) -> list[str]:
    """`tests` must hold those that began. Returns any that began with no claim, which is a fault."""
    decisions = {work: Decision(*decision) for work, *decision in read_journal(stem.with_suffix(".decisions"))}
    held = set(found["forced"])
    manifest["held"] = {}
    for work, decision in decisions.items():
        if decision.runs and work in found["claims"]:
            held.update(found["claims"][work]["tests"])
            manifest["held"].update(found["claims"][work]["units"])
    began = {name: result for name, result in manifest["tests"].items() if result[0] != "not run"}
    manifest["tests"] = {name: ["not run", 0] for name in sorted(held - began.keys())} | began
    manifest["unclaimed"] = [digested(work) for work in decisions if decisions[work].outcome == UNCLAIMED]
    manifest["store_fault"] = next((decision.fault for decision in decisions.values() if decision.fault), "")
    return sorted((began.keys() - held).intersection(found["names"].values()))


def complete_holdings(job: Job, stem: Path) -> None:
    manifest = read_json(stem.with_suffix(".json"))
    if manifest["collected"]:
        found = read_json(stem.with_suffix(".collection"))
        add_holdings(manifest, stem, found)
        manifest.update(manifest_fields(found, manifest["tests"]))
        save_manifest(job, stem, manifest)
