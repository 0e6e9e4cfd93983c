"""Frozen plans, and the references to them."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

FORMAT = 1  # Plans and manifests of steps that pass `--shardplan`.
RUNTIME_FORMAT = 4  # Those of steps that bring the runtime with them.
OLDEST_RUNTIME_FORMAT = 2  # A checkout has one runtime, which also serves the steps that were written before it.
CLAIMS_FORMAT = 1
MAX_PLAN_BYTES = 64 << 20
MANIFEST_FOLDER = "shardplan-manifests"
COVERAGE_FOLDER = "shardplan-coverage"
WRONG_SHARD_EXIT = 78


class PlanError(Exception):
    pass


def identity_of(plan: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(plan, sort_keys=True).encode()).hexdigest()[:12]


def packed(data: dict[str, Any]) -> str:
    return base64.urlsafe_b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 9)).decode()


def unpacked(text: str, limit: int = MAX_PLAN_BYTES) -> bytes:
    return zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), limit)


def split_reference(reference: str) -> tuple[str, str, str]:
    """Where the plan is, its identity, and the command's id."""
    parts = re.fullmatch(r"(.+)@(\w+):(\w+)", reference)
    if not parts:
        raise PlanError(f"{reference[:80]!r} does not name a plan")
    return parts[1], parts[2], parts[3]


def load_plan(reference: str, folders: Iterable[Path]) -> dict[str, Any]:
    source, identity, command = split_reference(reference)
    is_inline = source.startswith("inline.")
    name = "the inline plan" if is_inline else f"the plan {source}"
    try:
        if is_inline:
            plan = json.loads(unpacked(source[len("inline.") :]))
        else:
            path = next((folder / source for folder in folders if (folder / source).is_file()), None)
            if path is None:
                raise PlanError(f"{name} is missing")
            with path.open("rb") as file:
                plan = json.loads(file.read(MAX_PLAN_BYTES))
        if plan["format"] > FORMAT:
            raise PlanError(f"{name} has format {plan['format']}, from a newer shardplan")
        if not is_inline and identity_of(plan) != identity:
            raise PlanError(f"{name} is not the one that the step was written with")
        if command not in [entry["id"] for entry in plan["commands"]]:
            raise PlanError(f"{name} does not hold this command")
    except (OSError, ValueError, KeyError, TypeError, RecursionError, zlib.error) as error:
        raise PlanError(f"{name} cannot be read ({error})") from error
    return dict(plan)
