"""The claims record: what this job decided for each command. An audit reads it, or the same facts in the log."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..job import file_name, write
from ..plans import CLAIMS_FORMAT, identity_of
from .claims import CLAIMED, LEFT, TAKEN, Decision
from .shard import Shard


class Record:
    def __init__(self, job_folder: Path, facts: Mapping[str, str], plan: dict[str, Any], shard: Shard) -> None:
        self._own_copy = job_folder / "record.json"
        self._folder = Path(facts["manifests"])
        self._is_new = not self._own_copy.exists()
        if self._is_new:
            self._data = _heading(facts, plan, shard)
        else:
            self._data = json.loads(self._own_copy.read_text())
        self._data["store"] = shard.store_kind or self._data["store"]

    def has(self, command_id: str) -> bool:
        return command_id in self._data["claims"]

    def has_fault(self, fault: str) -> bool:
        return any(claim.get("fault") == fault for claim in self._data["claims"].values())

    def decided(self, command_id: str, decision: Decision) -> None:
        claim: dict[str, Any] = {"outcome": decision.outcome, "began": round(time.time(), 3)}
        if decision.holder is not None:
            claim["holder"] = decision.holder
        if decision.fault:
            claim["fault"] = decision.fault
        self._data["claims"][command_id] = claim
        self._save()
        self._say(command_id, f"{decision.outcome} ({_in_words(decision)})")

    def ended(self, command_id: str, status: int) -> None:
        claim = self._data["claims"][command_id]
        claim.update(status=status, seconds=round(max(time.time() - claim["began"], 0), 3))
        self._save()
        print()  # The command's last line may have no end.
        self._say(command_id, f"ended with {status}")

    def _say(self, command_id: str, text: str) -> None:
        data = self._data
        print(f"shardplan claim {command_id} shard {data['shard']}/{data['count']} retry {data['retry']}: {text}")

    def _save(self) -> None:
        data = self._data
        text = json.dumps(data) + "\n"
        write(self._own_copy, text)
        name = file_name(data["step"], data["shard"], "claims", data["job"], data["retry"]) + ".json"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write(self._folder / name, text)
        except OSError:
            if self._is_new:
                remedy = "set SHARDPLAN_MANIFEST_DIR to a folder that can be written"
                print(f"shardplan: no claims record in {self._folder}; {remedy}.", file=sys.stderr)


def _heading(facts: Mapping[str, str], plan: dict[str, Any], shard: Shard) -> dict[str, Any]:
    commands = []
    for entry in plan["commands"]:
        command = {key: entry[key] for key in ("id", "command", "nth", "shards", "takers") if key in entry}
        commands.append({**command, "cut": bool(entry.get("units")), "plugin": entry.get("plugin", True)})
    return {
        "shardplan_claims": CLAIMS_FORMAT,
        "step": facts["step"] or plan["step"],
        "build": facts["build"],
        "commit": facts["commit"],
        "job": facts["job"],
        "retry": shard.retry,
        "queue": facts["queue"],
        "shard": shard.index,
        "count": plan["count"],
        "plan": identity_of(plan),
        "began": round(time.time(), 3),
        "store": "",
        "commands": commands,
        "claims": {},
    }


def _in_words(decision: Decision) -> str:
    if decision.outcome == TAKEN:
        return "nothing of it is left" if decision.holder is None else f"shard {decision.holder} holds it"
    plain = {CLAIMED: "it runs here", LEFT: "it is for other shards"}
    return decision.fault or plain[decision.outcome]
