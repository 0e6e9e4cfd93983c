"""The shell that goes into a sharded step. docs/generated-steps.md gives the reason for each form."""

from collections.abc import Sequence

from shardplan import shell
from shardplan.model.variables import COUNT, INDEX
from shardplan.runtime.plans import WRONG_SHARD_EXIT


def validator(count: int, dollar: str) -> str:
    pairs = "|".join(f"{index}/{count}" for index in range(count))
    given = f"{dollar}{INDEX}/{dollar}{COUNT}"
    message = f"shardplan planned {count} shards but this job is {given} - rerun shardplan balance"
    return f'case "{given}" in {pairs}) ;; *) echo "{message}" >&2; exit {WRONG_SHARD_EXIT};; esac'


def guarded(command: str, shards: Sequence[int], dollar: str, *, marker: str | None, isolate: bool) -> str:
    """`isolate`: the command changes the shell's state, which must not reach the tests after it."""
    condition = " || ".join(f'[ "{dollar}{INDEX}" = "{shard}" ]' for shard in shards)
    opening = f"if {condition}; then"
    if marker:
        opening += f' echo "+++ shardplan run {marker} shard {dollar}{INDEX}";'
    # A later `wait` cannot see a job that a subshell started.
    in_background = shell.ends_in_background(command)
    enclosed = shell.unwrap(command, "(") is not None
    subshell = (shell.is_compound(command) or isolate or enclosed) and not in_background
    if "#" in command or "\n" in command or command.endswith(("&", ";")):
        return f"{opening} (\n{command}\n); fi" if subshell else f"{opening}\n{command}\nfi"
    return f"{opening} ( {command} ); fi" if subshell else f"{opening} {command}; fi"
