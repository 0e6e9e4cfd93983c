"""Saves a manifest. finish.sh runs this module to complete that of a session that died."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import collection
from .job import Job, file_name, write

LOG_PREFIX = "shardplan-manifest "
# Buildkite shows a group that opens with dashes collapsed.
LOG_GROUP = "--- shardplan: what this shard ran, for `shardplan fetch` and `audit`"
_LOG_LINE_LENGTH = 1000


def save(job: Job, stem: Path, manifest: dict[str, Any]) -> None:
    text = json.dumps(manifest) + "\n"
    name = file_name(*(manifest[key] for key in ("step", "shard", "command", "session", "job", "retry"))) + ".json"
    write(stem.with_suffix(".json"), text)
    if manifest.get("rank"):
        return  # It will be joined with the other ranks'.
    write(stem.with_suffix(".log"), log_lines(manifest))
    write(job.folder / "manifests" / name, text)
    # finish.sh makes this copy too, since a container cannot. But a job that is killed never gets there.
    with suppress(OSError):
        write(Path(job.facts["manifests"], name), text)


def command_entry(planned: dict[str, Any], count: int) -> dict[str, Any]:
    """What an audit needs of one of the plan's commands. A list of all the shards would grow with their count."""
    entry = {key: planned[key] for key in ("id", "command", "nth", "shards", "takers", "plugin") if key in planned}
    return {key: "all" if value == list(range(count)) else value for key, value in entry.items()}


def log_lines(manifest: dict[str, Any]) -> str:
    """Plain JSON, on numbered lines that never part a string, so that the agent can redact any secret in it."""
    results = {name: result[1] if result[0] == "passed" else result for name, result in manifest["tests"].items()}
    short = manifest | {"tests": _by_file(results), "left_tests": _by_file(manifest.get("left_tests", {}))}
    lines = [""]
    for piece in json.JSONEncoder(separators=(",", ":")).iterencode(short):
        if len(lines[-1]) >= _LOG_LINE_LENGTH:
            lines.append("")
        lines[-1] += piece
    numbered = [f"{LOG_PREFIX}{number}/{len(lines)} {line}\n" for number, line in enumerate(lines, start=1)]
    return f"{LOG_GROUP}\n{''.join(numbered)}"


def from_log(text: str) -> dict[str, Any]:
    """The manifest whose lines join into this text."""
    manifest: dict[str, Any] = json.loads(text)
    for field in ("tests", "left_tests"):
        by_file = manifest[field]
        manifest[field] = {file + inside: value for file in by_file for inside, value in by_file[file].items()}
    for name, result in manifest["tests"].items():
        if not isinstance(result, list):
            manifest["tests"][name] = ["passed", result]
    return manifest


def _by_file(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    by_file: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        file, separator, inside = name.partition("::")
        by_file.setdefault(file + separator, {})[inside] = value
    return by_file


def complete(stem: Path) -> None:
    manifest = json.loads(stem.with_suffix(".json").read_text())
    for line in stem.with_suffix(".journal").read_text().splitlines():
        with suppress(ValueError):  # The last line may be cut short.
            name, result = json.loads(line)
            manifest["tests"][name] = result
    if "held" in manifest:
        from .share.holdings import Holdings

        found = collection.load(stem.with_suffix(".collection"))
        Holdings(stem, found).fill_in(manifest)
        manifest.update(collection.manifest_fields(found, manifest["tests"]))
    save(Job(stem.absolute().parent.parent), stem, manifest)


if __name__ == "__main__":
    complete(Path(sys.argv[1]))
