"""What share.sh calls before and after each test command of a shared step.

It keeps the claims record: what this job decided for each command. An audit reads that, or the same facts in the log.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..job import fields_of_job, file_name, read_json, write
from ..plans import (
    CLAIMS_FORMAT,
    MANIFEST_FOLDER,
    MIRROR_VARIABLE,
    PLAN_AGAIN,
    WRONG_SHARD_EXIT,
    PlanError,
    digest_of,
    planned_command,
    read_plan,
    reading_a_plan,
    shards_in_text,
    shares_work,
)
from .claims import CLAIMED, LEFT, TAKEN, Claims, Decision, SharedCommand
from .stores import StoreClient

SKIP_EXIT = 10  # job.sh knows this number. A crash cannot end with it.
_FACT_VARIABLES = {
    "share": "SHARDPLAN_SHARE",
    "pipeline": "BUILDKITE_PIPELINE_SLUG",
    "build": "BUILDKITE_BUILD_NUMBER",
    "build_id": "BUILDKITE_BUILD_ID",
    "commit": "BUILDKITE_COMMIT",
    "step": "BUILDKITE_STEP_KEY",
    "step_id": "BUILDKITE_STEP_ID",
    "job": "BUILDKITE_JOB_ID",
    "retry": "BUILDKITE_RETRY_COUNT",
    "queue": "BUILDKITE_AGENT_META_DATA_QUEUE",
    "mirror": MIRROR_VARIABLE,
}


def serve_the_shell(arguments: list[str]) -> int:
    action, *place, value = arguments
    try:
        line = Line(*place)
        return line.skips(value) if action == "skips" else line.ran(value)
    except PlanError as error:
        _tell(f"{error}. {PLAN_AGAIN}")
    except OSError as error:
        _tell(f"cannot note a claim ({error}). Set TMPDIR to a folder that lasts for the job.")
    return WRONG_SHARD_EXIT


class Line:
    """One test command, as the step's shell meets it."""

    def __init__(self, job_folder: str, plan_path: str, root: str, index: str, count: str, command_id: str) -> None:
        facts = {fact: os.environ.get(variable, "") for fact, variable in _FACT_VARIABLES.items()}
        facts.update(root=root, shard=index)
        plan = read_plan(Path(plan_path))
        with reading_a_plan():
            if not shares_work(plan):
                raise PlanError("the step shares work, but its plan does not")
            if count != str(plan["count"]) or index not in map(str, range(plan["count"])):
                raise PlanError(f"the plan has {plan['count']} shards, but this job is {index}/{count}")
            self._command = SharedCommand(plan, planned_command(plan, command_id))
            self._record = _empty_record(facts, plan)
        self._folder = Path(job_folder)
        self._manifests = Path(root, os.environ.get("SHARDPLAN_MANIFEST_DIR") or MANIFEST_FOLDER)
        self._store = StoreClient(self._folder, facts, digest_of(plan), in_the_shell=True)
        self._claims = Claims(self._store, self._command)
        self._is_first = not (self._folder / "record.json").exists()
        if not self._is_first:
            self._record = read_json(self._folder / "record.json")
        self._record["store"] = self._store.store_kind or self._record["store"]

    def skips(self, owners: str) -> int:
        command = self._command
        earlier = self._record["claims"]
        if sorted(shards_in_text(owners)) != sorted(command.owners):
            raise PlanError(f"the plan gives this command to shards {command.owners}, but the step to {owners}")
        if command.id in earlier:
            raise PlanError(f"the step has two lines for the command {command.id}")
        decision = self._decide()
        if decision.fault and all(claim.get("fault") != decision.fault for claim in earlier.values()):
            self._warn(decision.fault)

        claim: dict[str, Any] = {"outcome": decision.outcome, "began": round(time.time(), 3)}
        if decision.holder is not None:
            claim["holder"] = decision.holder
        if decision.fault:
            claim["fault"] = decision.fault
        self._save(claim, f"{decision.outcome} ({_in_words(decision)})")
        if not decision.runs:
            return SKIP_EXIT
        print(f"+++ shardplan run {command.id} shard {self._store.index}")
        return 0

    def ran(self, status: str) -> int:
        # The end comes first, so that a slow store adds nothing to the command's time.
        claim = self._record["claims"].get(self._command.id)
        if claim is None:
            raise PlanError(f"the step did not claim the command {self._command.id}")
        claim.update(status=int(status), seconds=round(max(time.time() - claim["began"], 0), 3))
        print()  # The command's last line may have no end.
        self._save(claim, f"ended with {status}")
        sys.stdout.flush()
        # A command may forgive its tests, and leave the verdict to a later one. Each session lists its failures.
        failed_tests = any(map(read_json, self._folder.glob("mounted/failures/*.json")))
        if status != "0" or failed_tests:
            self._claims.note_failure()
        elif self._command.is_cut:
            self._claims.record_drained()
        return 0

    def _decide(self) -> Decision:
        if self._command.is_cut:
            return self._claims.decide_to_start()
        # A shard that alone may run it asks nothing, but its retry must find this attempt on record.
        self._claims.connect()
        return self._claims.decide(self._command.as_a_whole())

    def _warn(self, fault: str) -> None:
        if self._store.retry:
            consequence = "This retry cannot know what it holds, so it runs all that it may"
        else:
            consequence = "This shard runs its planned units"
        _tell(f"warning: {fault}. {consequence}, and other shards may run them too.")

    def _save(self, claim: dict[str, Any], in_words: str) -> None:
        record = self._record
        record["claims"][self._command.id] = claim
        text = json.dumps(record) + "\n"
        write(self._folder / "record.json", text)
        name = file_name(record["step"], record["shard"], "claims", record["job"], record["retry"])
        try:
            self._manifests.mkdir(parents=True, exist_ok=True)
            write(self._manifests / f"{name}.json", text)
        except OSError:
            if self._is_first:
                remedy = "set SHARDPLAN_MANIFEST_DIR to a folder that can be written"
                _tell(f"no claims record in {self._manifests}; {remedy}.")
        job = f"shard {record['shard']}/{record['count']} retry {record['retry']}"
        print(f"shardplan claim {self._command.id} {job}: {in_words}")


def _empty_record(facts: Mapping[str, str], plan: dict[str, Any]) -> dict[str, Any]:
    commands = []
    for entry in plan["commands"]:
        command = {key: entry[key] for key in ("id", "command", "nth", "shards", "takers") if key in entry}
        commands.append({**command, "cut": bool(entry.get("units")), "plugin": entry.get("plugin", True)})
    return {
        "shardplan_claims": CLAIMS_FORMAT,
        **fields_of_job(facts, plan),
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


def _tell(message: str) -> None:
    print(f"shardplan: {message}", file=sys.stderr)
