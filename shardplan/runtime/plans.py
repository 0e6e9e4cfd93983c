"""The formats, folders and limits that the planner and the jobs agree on."""

from __future__ import annotations

import hashlib
import json
from typing import Any

RUNTIME_FORMAT = 4  # Of frozen plans and manifests.
OLDEST_RUNTIME_FORMAT = 2  # A checkout has one runtime, which also serves the steps that were written before it.
CLAIMS_FORMAT = 1
MAX_PLAN_BYTES = 64 << 20
MANIFEST_FOLDER = "shardplan-manifests"
COVERAGE_FOLDER = "shardplan-coverage"
WRONG_SHARD_EXIT = 78
# EX_TEMPFAIL in sysexits.h. The step's retry rule matches it, so that the job gets another chance at an agent.
NOT_READY_EXIT = 75


class PlanError(Exception):
    pass


def identity_of(plan: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(plan, sort_keys=True).encode()).hexdigest()[:12]
