"""The entries that a shard runs before the step's own commands, in every style."""

from shardplan.model import Step, Target
from shardplan.pipeline.forms.preflight import preflight_command


def common_opening(step: Step, target: Target) -> list[str]:
    """The GPU check and the line that loads the runtime, where the step needs them."""
    entries = []
    if preflight := preflight_command(step):
        entries.append(preflight)
    if target.runtime:
        entries.append(target.runtime.loader)
    return entries
