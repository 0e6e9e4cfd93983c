"""Manifests as docs/internals/formats.md describes them, for what a real run cannot be made to leave."""

import json
from collections import Counter

from shardplan.model import command_id
from shardplan.runtime.collection import manifest_fields
from shardplan.runtime.ownership import function_in

COMMAND = "make test"


def manifest(shard, tests, *, others=(), session=1, **fields):
    """`tests` gives each of this shard's tests an outcome and seconds, and `others` are left to other shards."""
    attempt = fields.get("attempt", f"attempt{shard}")
    functions = Counter(name if fields.get("names") else function_in(name) for name in [*tests, *others])
    found = {"functions": functions, "ties": [], "own_files": [], "left_files": []}
    collected = manifest_fields(found | {"neighbours_functions": list(map(function_in, others))}, tests)
    if fields.get("names"):
        collected["left_tests"] = dict.fromkeys(others, 1)
    if fields.get("shardplan_manifest", 4) < 4:
        collected = {"collected": True, "collection": functions, "left_tests": dict.fromkeys(others, 1)}
    return {
        "shardplan_manifest": 4,
        "run": f"{attempt}-{session}",
        "attempt": attempt,
        "step": "tests",
        "shard": shard,
        "count": 2,
        "plan": "3fa85f64c2d1",
        "command": command_id(COMMAND, 1),
        "commands": [{"id": command_id(COMMAND, 1), "command": COMMAND, "shards": [0, 1]}],
        "session": session,
        "session_key": f"9b1c04e7a2f3-{session}",
        "began": 1798203512.25,
        "startup_s": 1,
        "seconds": 100,
        "exit_status": 0,
        "tests": tests,
        **collected,
        **fields,
    }


def save(project, *manifests):
    for found in manifests:
        project.write(f"shardplan-manifests/{found['run']}.json", json.dumps(found).encode())
    return sorted((project.root / "shardplan-manifests").iterdir())
