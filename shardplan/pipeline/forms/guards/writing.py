"""The shell that goes into a sharded step. docs/internals/generated-steps.md gives the reason for each form."""

from collections.abc import Sequence

from shardplan.commands import shell
from shardplan.model import COUNT, INDEX
from shardplan.runtime.plans import WRONG_SHARD_EXIT

VALIDATOR_MESSAGE = "shardplan planned"


def validator(count: int, dollar: str) -> str:
    """Stops a job whose index or count is not the planned one. It then keeps both from all that the step runs."""
    pairs = "|".join(f"{index}/{count}" for index in range(count))
    given = f"{dollar}{INDEX}/{dollar}{COUNT}"
    hide = f'eval "unset {INDEX} {COUNT}; readonly {INDEX}={dollar}{INDEX} {COUNT}={count}"'
    message = f"{VALIDATOR_MESSAGE} {count} shards but this job is {given} - rerun shardplan balance"
    return f'case "{given}" in {pairs}) {hide};; *) echo "{message}" >&2; exit {WRONG_SHARD_EXIT};; esac'


def timing_marker(command_id: str, dollar: str) -> str:
    return f'echo "+++ shardplan run {command_id} shard {dollar}{INDEX}"'


def repeat_marker(command_id: str) -> str:
    """It prints nothing. It tells a command that the step really has twice from a guard that was copied."""
    return f": shardplan repeat {command_id}"


def guarded(command: str, shard: int, dollar: str, *, marker: str | None, isolate: bool) -> str:
    """With `isolate`, the command changes the shell's state, which must not reach the commands after it."""
    opening = f'if [ "{dollar}{INDEX}" = "{shard}" ]; then'
    if marker:
        opening += f" {marker};"
    if needs_a_subshell(command, isolate=isolate):
        return f"{opening} {in_subshell(command)}; fi"
    if needs_a_line_of_its_own(command):
        return f"{opening}\n{command}\nfi"
    return f"{opening} {command}; fi"


def on_several_shards(command: str, shards: Sequence[int], count: int, dollar: str, *, marker: str | None) -> str:
    """For a command that is cut. On every shard, it needs no guard."""
    if len(shards) == count:
        return f"{marker} && {in_subshell(command)}" if marker else in_subshell(command)
    body = f"{marker}; {in_subshell(command)}" if marker else in_subshell(command)
    return f'case "{dollar}{INDEX}" in {"|".join(map(str, shards))}) {body};; esac'


def in_subshell(command: str) -> str:
    if needs_a_line_of_its_own(command):
        return f"(\n{command}\n)"
    return f"( {command} )"


def needs_a_subshell(command: str, *, isolate: bool) -> bool:
    if shell.ends_in_background(command):
        return False  # A later `wait` cannot see a job that a subshell started.
    # Reading back takes one pair of parentheses for ours, so a command that has its own gets a second.
    has_parentheses = shell.unwrap(command, "(") is not None
    return shell.is_compound(command) or isolate or has_parentheses


def needs_a_line_of_its_own(command: str) -> bool:
    return "#" in command or "\n" in command or command.endswith(("&", ";"))
