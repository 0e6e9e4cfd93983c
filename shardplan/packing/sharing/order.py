"""Puts claims in the order in which the shards walk them."""

from collections import defaultdict

from shardplan.forecast.observed import Floats
from shardplan.model.claim import Claim
from shardplan.packing.problem import Sharing


def longest_first(sharing: Sharing, claims: list[Claim], seconds: Floats) -> tuple[Claim, ...]:
    """Stretches stay in order, and a cut command's claims stay next to each other."""

    def length_s(claim: Claim) -> float:
        return float(seconds[list(claim.units)].sum())

    by_command = defaultdict(list)
    for claim in sorted(claims, key=length_s, reverse=True):
        by_command[sharing.command_of[claim.units[0]]].append(claim)
    commands = sorted(by_command, key=lambda command: sharing.stretch_of[command])
    return tuple(claim for command in commands for claim in by_command[command])
