"""Sessions that follow a failure. Only the shard that saw the failure knows of it, and may be alone in running them."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

import pytest

from . import collection
from .job import Job, Session, write

_LAST_FAILED = "cache/lastfailed"


def is_rerun(config: Any) -> bool:
    return any(getattr(config.option, name, False) for name in ("lf", "stepwise", "stepwise_skip"))


def key_of(config: Any, nodeid: str) -> str:
    """Names a test across sessions, without the group that xdist may append."""
    return f"{config.rootpath}/" + re.sub(r"@[^\]:/]*$", "", nodeid)


def remember(job: Job, session: Session, config: Any, failures: Iterable[str]) -> None:
    path = job.folder.parent / "failures" / f"{job.attempt}-{session.number}.json"
    write(path, json.dumps([key_of(config, nodeid) for nodeid in failures]))


def must_run_here(job: Job, config: Any) -> set[str]:
    """The tests to run whoever owns them. If a retry left a failed test to another shard, the failure would vanish."""
    keys = set().union(*_failures(job, f"{job.attempt}-*.json"))
    if getattr(config.option, "lf", False):
        keys.update(key_of(config, nodeid) for nodeid in config.cache.get(_LAST_FAILED, {}))
    return keys


def prepare_last_failed(job: Job, config: Any) -> None:
    """Unless this job saw a failure, `--last-failed` runs all of this shard's part. Caches differ between agents."""
    if not getattr(config.option, "lf", False):
        return
    cache = pytest.Cache.for_config(config, _ispytest=True)
    cached = {key_of(config, nodeid) for nodeid in cache.get(_LAST_FAILED, {})}
    was_cached = bool(cached) or (job.sessions / "cleared").exists()  # Another rank may have come first.
    earlier = _failures(job, "*.json")
    if any(cached & failures for failures in earlier):
        return
    if config.option.last_failed_no_failures == "none" and (earlier or not was_cached):
        return
    if cached:
        job.note("cleared")
        cache.set(_LAST_FAILED, {})
    config.option.last_failed_no_failures = "all"
    print("shardplan: no test has failed in this job, so --last-failed runs all of this shard's part.", file=sys.stderr)


def _failures(job: Job, pattern: str) -> list[set[str]]:
    """The failures of each finished session of the job."""
    return [set(json.loads(path.read_text())) for path in (job.folder.parent / "failures").glob(pattern)]


def failed_sessions(job: Job) -> list[dict[str, Any]]:
    """The manifests of this command's sessions that failed. Selecting nothing is the same on every shard."""
    if not (job.sessions / "failed").exists():
        return []
    manifests = [json.loads(path.read_text()) for path in sorted(job.sessions.glob("[0-9]*.json"))]
    return [
        found for found in manifests if found.get("exit_status") not in (None, 0, pytest.ExitCode.NO_TESTS_COLLECTED)
    ]


def note_doubt(job: Job, session: Session, failed: list[dict[str, Any]]) -> None:
    """In `pytest a || pytest b`, what this shard leaves of b may run nowhere. A retry of a loses nothing."""
    if not failed or len(job.shards) == 1 or job.facts["sessions_always_run"]:
        return
    tried = set().union(*(_selected(job, manifest["session"]) for manifest in failed))
    if _selected(job, session.number) <= tried:
        return
    job.note(
        "doubt",
        f"the command passed although its pytest session {failed[0]['session']} failed. If session "
        f"{session.number} runs only after such a failure, the other shards never ran their part of it. "
        "If it always runs, set SHARDPLAN_SESSIONS_ALWAYS_RUN=1 in the step's env.",
    )


def _selected(job: Job, number: int) -> set[tuple[str, str]]:
    stem = job.sessions / f"{number:04}"
    if not stem.with_suffix(".collection").exists():
        return set()
    found = collection.load(stem.with_suffix(".collection"))
    folder = json.loads(stem.with_suffix(".json").read_text())["folder"]
    return {(folder, name) for name in [*found["functions"], *found["left_files"]]}
