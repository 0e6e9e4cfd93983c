"""Reads from a step, as it is checked in, where each unit runs today."""

from collections import defaultdict
from collections.abc import Container, Sequence

from shardplan.model import Command, PlannedCommand, Step, enclosing, ids
from shardplan.plan.packing import NO_SHARD, Claim
from shardplan.plan.step_plan import Unit


def present_shards(step: Step, units: Sequence[Unit]) -> list[int]:
    """Each unit's shard today, or NO_SHARD. The list is empty if the step is not sharded."""
    if not step.is_sharded:
        return []
    present = [shard if 0 <= shard < step.count else NO_SHARD for shard in map(_named_shard, units)]
    return present if any(shard != NO_SHARD for shard in present) else []


def written_shards(step: Step, units: Sequence[Unit]) -> list[list[int]] | None:
    """The units that each shard runs, or None if some unit has no one shard."""
    shards: list[list[int]] = [[] for _ in range(step.count)]
    for index, unit in enumerate(units):
        shard = _named_shard(unit) if step.count > 1 else 0
        if shard == NO_SHARD and unit.part and unit.command.split:
            # A test that the frozen plan does not name still has the owner that the job will work out.
            test = ids.parse(unit.part)
            shard = unit.command.split.owners.of_test(test.file, test.inside)
        if not 0 <= shard < step.count:
            return None
        shards[shard].append(index)
    return shards


def written_gpus(step: Step) -> tuple[int, ...]:
    """Each shard's, if some are smaller than the step."""
    return tuple(step.gpus_by_shard) if any(job.gpus for job in step.jobs) else ()


def written_claims(step: Step, units: Sequence[Unit], owners: Sequence[int]) -> tuple[Claim, ...]:
    """In today's order. `owners` gives each unit's shard today, and a unit with none is left out."""
    if not step.shares_today or step.count == 1:
        return ()
    owned: dict[Command, list[int]] = defaultdict(list)
    for index, owner in enumerate(owners):
        if owner != NO_SHARD:
            owned[units[index].command].append(index)

    shards = list(range(step.count))
    members: dict[tuple[str, str], list[int]] = defaultdict(list)
    allowed = {}
    for command in step.tests_as_written:
        # Where the frozen plan is lost, any shard counts as allowed.
        lost = PlannedCommand(id=command.id, command=command.text, shards=shards, takers=shards)
        planned = command.split.planned if command.split else lost
        place_of = {part: place for place, part in enumerate(planned.order)}
        first_of = {part: parts[0] for parts in planned.together for part in parts}
        as_planned = {index: _narrowest(units[index].part, place_of) for index in owned[command]}
        # A part that the plan does not name is claimed last.
        for _, index in sorted((place_of.get(name, len(place_of)), index) for index, name in as_planned.items()):
            part = units[index].part
            claim = (planned.claim, "") if planned.claim else (planned.id, first_of.get(part, part))
            members[claim].append(index)
            allowed[claim] = planned.only.get(as_planned[index], planned.takers)

    claims = []
    for claim, indexes in members.items():
        owner = owners[indexes[0]]
        own_allowed = {owner, *allowed[claim]}.intersection(shards)
        claims.append(Claim(tuple(sorted(indexes)), owner, tuple(sorted(own_allowed))))
    return tuple(claims)


def _named_shard(unit: Unit) -> int:
    """The shard that the command's guard, or its frozen plan, names for the unit."""
    guard = unit.command.guard
    if guard and len(guard.shards) == 1:
        return guard.shards[0]
    if unit.command.split and unit.part:
        planned = unit.command.split.planned.units
        return planned.get(_narrowest(unit.part, planned), NO_SHARD)
    return NO_SHARD


def _narrowest(part: str, planned: Container[str]) -> str:
    """The narrowest planned unit that holds the part, or else the part itself."""
    if part in planned:
        return part
    return next((scope for scope in reversed(enclosing(part)) if scope in planned), part)
