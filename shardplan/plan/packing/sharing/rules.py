"""Makes the claims of an assignment, with every taker that the rules allow."""

from collections import Counter
from dataclasses import replace

from shardplan.plan.packing.assignment import Claim
from shardplan.plan.packing.blocks import Blocks
from shardplan.plan.packing.problem import Sharing


def allowed_claims(sharing: Sharing, blocks: Blocks, shards: list[list[int]]) -> list[Claim]:
    """The claims in the order of their first units. They depend on no time, so a new build never changes them."""
    owner_of = {unit: shard for shard, units in enumerate(shards) for unit in units}
    closed = {owner_of[int(blocks.first_unit[block])] for block in blocks.alone}
    open_shards = tuple(shard for shard in range(len(shards)) if shard not in closed)
    takers_of = _takers_by_command(sharing, owner_of, open_shards)
    unit_counts = Counter(sharing.command_of)

    claim_of: dict[int, Claim] = {}
    pinned: list[Claim] = []
    for block, first_unit in enumerate(blocks.first_unit.tolist()):
        units = tuple(blocks.joined[block].tolist()) if block in blocks.joined else (first_unit,)
        owner = owner_of[first_unit]
        commands = {sharing.command_of[unit] for unit in units}
        if owner in closed or commands & sharing.static or not _can_be_one_claim(sharing, commands, unit_counts):
            pinned += [Claim((unit,), owner, (owner,)) for unit in units]
            continue
        takers = takers_of[commands.pop()]
        for command in commands:
            takers = tuple(shard for shard in takers if shard in takers_of[command])
        claim_of[block] = Claim(units, owner, takers)

    _keep_apart(claim_of, blocks, owner_of, open_shards)
    return sorted([*claim_of.values(), *pinned], key=lambda claim: claim.units)


def _takers_by_command(
    sharing: Sharing, owner_of: dict[int, int], open_shards: tuple[int, ...]
) -> dict[int, tuple[int, ...]]:
    owners: dict[int, set[int]] = {command: set() for command in sharing.owners_only}
    for unit, command in enumerate(sharing.command_of):
        if command in owners:
            owners[command].add(owner_of[unit])
    takers_of = dict.fromkeys(sharing.command_of, open_shards)
    for command, shards in owners.items():
        takers_of[command] = tuple(shard for shard in open_shards if shard in shards)
    return takers_of


def _can_be_one_claim(sharing: Sharing, commands: set[int], unit_counts: Counter[int]) -> bool:
    """One claim is parts of one command, or whole commands with no set-up command between them."""
    if len(commands) == 1:
        return True
    are_whole = all(unit_counts[command] == 1 for command in commands)
    return are_whole and len({sharing.stretch_of[command] for command in commands}) == 1


def _keep_apart(
    claim_of: dict[int, Claim], blocks: Blocks, owner_of: dict[int, int], open_shards: tuple[int, ...]
) -> None:
    """Leaves no shard a taker of two blocks that must be apart. Shards that own neither are dealt out in turn."""
    takers = {block: {owner_of[int(blocks.first_unit[block])]} for block in blocks.apart_from}
    movable = [block for block in takers if block in claim_of]
    for shard in open_shards:
        for block in sorted(movable, key=lambda block: len(takers[block])):
            is_barred = any(shard in takers[other] for other in blocks.apart_from[block])
            if shard in claim_of[block].takers and not is_barred:
                takers[block].add(shard)
    for block in movable:
        claim_of[block] = replace(claim_of[block], takers=tuple(sorted(takers[block])))
