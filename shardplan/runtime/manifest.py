"""Saves a manifest, as a file and as lines for the log."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from .job import Job, file_name, read_json, write
from .plans import digest_of

LOG_PREFIX = "shardplan-manifest "
# Buildkite shows a group that opens with dashes collapsed.
LOG_GROUP = "--- shardplan: what this shard ran, for `shardplan fetch` and `audit`"
_LOG_LINE_LENGTH = 1000


def save_manifest(job: Job, stem: Path, manifest: dict[str, Any]) -> list[Path]:
    """`stem` is the path of the session's files, less their suffix. Returns the copies, which end in `tests`."""
    text = json.dumps(dict(sorted(manifest.items(), key=lambda field: field[0] == "tests"))) + "\n"
    copies = [stem.with_suffix(".json")]
    write(copies[0], text)
    # if ranks
    if manifest.get("rank"):
        return copies  # It will be joined with the other ranks'.
    # end
    words = [manifest[key] for key in ("step", "shard", "command", "session", "job", "retry")]
    if manifest.get("combination"):
        words.append(digest_of(manifest["combination"]))  # A container may not know its job.
    name = file_name(*words) + ".json"
    write(stem.with_suffix(".name"), name)
    write(stem.with_suffix(".log"), log_lines(manifest))
    # finish.sh makes this copy too, since a container cannot. But a job that is killed never gets there.
    with suppress(OSError):
        write(Path(job.facts["manifests"], name), text)
        copies.append(Path(job.facts["manifests"], name))
    return copies


def report_unfinished(job: Job, stem: Path) -> None:
    """finish.sh calls this for a session that died or was stopped, or in which a test did."""
    manifest = read_json(stem.with_suffix(".json"))
    save_manifest(job, stem, manifest)
    for name, (outcome, _) in manifest["tests"].items():
        if outcome == "crashed":
            print(f"shardplan: pytest was stopped, or died, in {name}")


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
