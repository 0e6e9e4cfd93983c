"""Saves a manifest, as a file and as lines for the log. finish.sh calls this for a session that died."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .job import Job, digest_of, file_name, read_json, write

LOG_PREFIX = "shardplan-manifest "
# Buildkite shows a group that opens with dashes collapsed.
LOG_GROUP = "--- shardplan: what this shard ran, for `shardplan fetch` and `audit`"
_LOG_LINE_LENGTH = 1000


def save_manifest(job: Job, stem: Path, manifest: dict[str, Any]) -> None:
    """`stem` is the path of the session's files, less their suffix."""
    text = json.dumps(manifest) + "\n"
    words = [manifest[key] for key in ("step", "shard", "command", "session", "job", "retry")]
    if manifest.get("combination"):
        words.append(digest_of(manifest["combination"]))  # A container may not know its job.
    name = file_name(*words) + ".json"
    write(stem.with_suffix(".json"), text)
    if manifest.get("rank"):
        return  # It will be joined with the other ranks'.
    write(stem.with_suffix(".log"), log_lines(manifest))
    write(job.folder / "manifests" / name, text)
    # finish.sh makes this copy too, since a container cannot. But a job that is killed never gets there.
    with suppress(OSError):
        write(Path(job.facts["manifests"], name), text)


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


def complete_manifest(job: Job, stem: Path) -> None:
    manifest = read_json(stem.with_suffix(".json"))
    for name, result in read_journal(stem.with_suffix(".journal")):
        manifest["tests"][name] = result
    save_manifest(job, stem, manifest)
