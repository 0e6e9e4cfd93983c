"""The GPU check that a setting adds to a sharded step, and the one automatic retry that comes with it."""

import re
from typing import Any

from shardplan.config import Preflight, as_list
from shardplan.model import Command, Step
from shardplan.pipeline.draft import Draft, Edited, own_value
from shardplan.pipeline.fields import mapping
from shardplan.runtime.plans import NOT_READY_EXIT
from shardplan.yamltree import Node

_MIB = 1 << 20
_GIB = 1 << 30
_OUR_RULE = {"exit_status": NOT_READY_EXIT, "limit": 1}
_DEFAULT_RULE = {"exit_status": "*", "limit": 2}  # This is what `automatic: true` stands for.


def preflight_command(step: Step, gpus: int = 0) -> str | None:
    """`gpus` are those of a smaller job."""
    wanted = Preflight() if step.settings.preflight is True else step.settings.preflight
    if not wanted or not step.gpus:
        return None
    command = f"shardplan preflight --gpus {gpus or step.gpus}"
    if wanted.free_memory:
        command += f" --free-memory {_size(wanted.free_memory)}"
    if wanted.wait:
        command += f" --wait {wanted.wait:.0f}s"
    if step.joined or not step.stops_at_failure:
        command += " || exit"  # A generator may have the job go on after a failure, and then end it with 1.
    return command


def is_managed(step: Step, command: Command) -> bool:
    """Whether the command is a preflight that the setting put there. With no setting, it is its author's."""
    return step.settings.preflight is not None and command.text.startswith("shardplan preflight ")


def at_any_size(text: str) -> str:
    """A command, less the number of GPUs that a preflight asks for."""
    return re.sub(r"^(shardplan preflight --gpus) \d+", r"\1", text)


def add_retry(draft: Draft, step: Node, before: str) -> None:
    """Our rule goes first, since Buildkite takes the first that matches."""
    retry = mapping(step.data().get("retry"))
    rules = _rules_in(retry.get("automatic"))
    statuses = [str(status) for rule in rules for status in as_list(mapping(rule).get("exit_status"))]
    if str(NOT_READY_EXIT) in statuses:
        return
    written = own_value(step, "retry")
    if written is None or written.kind != "map":
        draft.set(step, "retry", retry | {"automatic": [_OUR_RULE, *rules]}, before=before)
    elif (listed := own_value(written, "automatic")) and listed.items:
        draft.set(written, "automatic", Edited(listed, [_OUR_RULE, *listed.items]))
    else:
        draft.set(written, "automatic", [_OUR_RULE, *rules], before="manual")


def remove_retry(draft: Draft, step: Node) -> None:
    """Only a `retry` that holds nothing else is removed."""
    if step.data().get("retry") == {"automatic": [_OUR_RULE]}:
        draft.remove(step, "retry")


def _rules_in(automatic: Any) -> list[Any]:
    if automatic in (True, "true"):
        return [_DEFAULT_RULE]
    if isinstance(automatic, dict | list):
        return list(as_list(automatic))
    return []


def _size(memory: int) -> str:
    if memory % _GIB == 0:
        return f"{memory // _GIB}GiB"
    return f"{memory // _MIB}MiB"
