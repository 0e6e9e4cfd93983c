"""What share.sh calls before and after each test command of a shared step."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from ..job import planned_command, read_plan, shares_work
from ..plans import MANIFEST_FOLDER, WRONG_SHARD_EXIT, PlanError, identity_of
from .claims import Claims, Decision
from .planned import SharedCommand
from .record import Record
from .shard import Shard

SKIP_EXIT = 10  # job.sh knows this number. A crash cannot end with it.
_VARIABLES = {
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
}


class Line:
    """One test command, as the step's shell meets it."""

    def __init__(self, job_folder: str, plan_path: str, root: str, index: str, count: str, command_id: str) -> None:
        plan = read_plan(Path(plan_path))
        if not shares_work(plan):
            raise PlanError("the step shares work, but its plan does not")
        if count != str(plan["count"]) or index not in map(str, range(plan["count"])):
            raise PlanError(f"the plan has {plan['count']} shards, but this job is {index}/{count}")
        self.command = SharedCommand(plan, planned_command(plan, command_id))
        facts = {fact: os.environ.get(variable, "") for fact, variable in _VARIABLES.items()}
        manifests = Path(root, os.environ.get("SHARDPLAN_MANIFEST_DIR") or MANIFEST_FOLDER)
        facts.update(root=root, shard=index, manifests=str(manifests))
        self.shard = Shard(Path(job_folder), facts, identity_of(plan), in_the_shell=True)
        self.claims = Claims(self.shard, self.command)
        self.record = Record(Path(job_folder), facts, plan, self.shard)
        self._failures = Path(job_folder, "mounted", "failures")  # Each pytest session lists its own there.

    def skips(self, owners: str) -> int:
        command = self.command
        if sorted(owners.split(",")) != sorted(map(str, command.owners)):
            raise PlanError(f"the plan gives this command to shards {command.owners}, but the step to {owners}")
        if self.record.has(command.id):
            raise PlanError(f"the step has two lines for the command {command.id}")
        decision = self._decide()
        if decision.fault and not self.record.has_fault(decision.fault):
            self._warn(decision.fault)
        self.record.decided(command.id, decision)
        if not decision.runs:
            return SKIP_EXIT
        print(f"+++ shardplan run {command.id} shard {self.shard.index}")
        return 0

    def ran(self, status: str) -> int:
        # The end comes first, so that a slow store adds nothing to the command's time.
        self.record.ended(self.command.id, int(status))
        sys.stdout.flush()
        # A command may forgive its tests, and leave the verdict to a later one.
        failed_tests = any(json.loads(path.read_text()) for path in self._failures.glob("*.json"))
        if status != "0" or failed_tests:
            self.claims.note_failure()
        elif self.command.is_cut:
            self.claims.record_drained()
        return 0

    def _decide(self) -> Decision:
        if self.command.is_cut:
            return self.claims.decide_to_start()
        self.claims.connect()  # An only taker asks nothing, but its retry must find this attempt on record.
        return self.claims.decide(self.command.as_a_whole())

    def _warn(self, fault: str) -> None:
        if self.shard.retry:
            consequence = "This retry cannot know what it holds, so it runs all that it may"
        else:
            consequence = "This shard runs its planned units"
        print(f"shardplan: warning: {fault}. {consequence}, and other shards may run them too.", file=sys.stderr)


def main(arguments: list[str]) -> int:
    action, *place, value = arguments
    try:
        line = Line(*place)
        return line.skips(value) if action == "skips" else line.ran(value)
    except (PlanError, KeyError, TypeError) as error:
        fault = error if isinstance(error, PlanError) else f"the plan cannot be read ({error!r})"
        print(
            f"shardplan: {fault}. Run `shardplan balance --write`, and commit the step with its plan.", file=sys.stderr
        )
    except OSError as error:
        print(
            f"shardplan: cannot note a claim ({error}). Set TMPDIR to a folder that lasts for the job.", file=sys.stderr
        )
    return WRONG_SHARD_EXIT
