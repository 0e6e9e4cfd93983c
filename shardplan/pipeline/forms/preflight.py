"""The GPU check that a setting adds to a sharded step."""

from shardplan.config import Preflight
from shardplan.model import Command, Step

_MIB = 1 << 20
_GIB = 1 << 30


def preflight_command(step: Step) -> str | None:
    wanted = Preflight() if step.settings.preflight is True else step.settings.preflight
    if not wanted or not step.gpus:
        return None
    command = f"shardplan preflight --gpus {step.gpus}"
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


def _size(memory: int) -> str:
    if memory % _GIB == 0:
        return f"{memory // _GIB}GiB"
    return f"{memory // _MIB}MiB"
