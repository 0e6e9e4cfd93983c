"""The GPU check that a setting adds to a sharded step, and its one automatic retry."""

from typing import Any

from shardplan.agent.preflight import NOT_READY_EXIT
from shardplan.config import Preflight, as_list
from shardplan.model.step import Command, Step

RETRY_RULE = {"exit_status": NOT_READY_EXIT, "limit": 1}
_DEFAULT_RULE = {"exit_status": "*", "limit": 2}  # what `automatic: true` stands for


def preflight_command(step: Step) -> str | None:
    wanted = Preflight() if step.settings.preflight is True else step.settings.preflight
    if not wanted or not step.gpus:
        return None
    memory = wanted.free_memory
    size = "" if not memory else f"{memory >> 30}GiB" if memory % (1 << 30) == 0 else f"{memory >> 20}MiB"
    options = [
        f"--gpus {step.gpus}",
        f"--free-memory {size}" * bool(size),
        f"--wait {wanted.wait or 0:.0f}s" * bool(wanted.wait),
    ]
    return " ".join(filter(None, ["shardplan preflight", *options]))


def is_managed(step: Step, command: Command) -> bool:
    """With no setting, a preflight in the step is its author's, and stays."""
    return step.settings.preflight is not None and command.text.startswith("shardplan preflight ")


def with_retry(automatic: Any) -> list[Any]:
    """Buildkite takes the first rule that matches."""
    rules = (
        [_DEFAULT_RULE] if automatic in (True, "true") else [automatic] if isinstance(automatic, dict) else automatic
    )
    rules = rules if isinstance(rules, list) else []
    statuses = [rule.get("exit_status") for rule in rules if isinstance(rule, dict)]
    is_covered = any(str(NOT_READY_EXIT) in map(str, as_list(s)) for s in statuses)
    return rules if is_covered else [RETRY_RULE, *rules]
