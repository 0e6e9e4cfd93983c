"""The claims of a step that shares work today, over the units that it is cut into now."""

from collections import defaultdict
from collections.abc import Sequence

from shardplan.model import Command, PlannedCommand, Step, enclosing
from shardplan.plan.packing.assignment import Claim
from shardplan.plan.step_plan import Unit


def written_claims(step: Step, units: Sequence[Unit], owners: Sequence[int]) -> tuple[Claim, ...]:
    """In today's order. `owners` gives each unit's shard today, and a unit with a negative one is left out."""
    if not step.shares_today or step.count == 1:
        return ()
    owned: dict[Command, list[int]] = defaultdict(list)
    for index, owner in enumerate(owners):
        if owner >= 0:
            owned[units[index].command].append(index)

    members: dict[tuple[str, str], list[int]] = defaultdict(list)
    takers: dict[tuple[str, str], list[int]] = {}
    for command in step.tests_as_written:
        written = _WrittenCommand(command, step.count)
        for index in sorted(owned[command], key=lambda index: written.place_of(units[index].part)):
            name = written.claim_of(units[index].part)
            members[name].append(index)
            takers[name] = written.takers_of(units[index].part)

    claims = []
    for name, indexes in members.items():
        owner = owners[indexes[0]]
        present_takers = {shard for shard in takers[name] if 0 <= shard < step.count}
        claims.append(Claim(tuple(sorted(indexes)), owner, tuple(sorted(present_takers | {owner}))))
    return tuple(claims)


class _WrittenCommand:
    """What the frozen plan says of one command. Where that plan is lost, any shard counts as a taker."""

    def __init__(self, command: Command, count: int) -> None:
        shards = list(range(count))
        self._planned = PlannedCommand(id=command.id, command=command.text, shards=shards, takers=shards)
        if command.split:
            self._planned = command.split.planned
        self._place_of = {part: place for place, part in enumerate(self._planned.order)}
        self._first_of = {part: parts[0] for parts in self._planned.together for part in parts}

    def place_of(self, part: str) -> int:
        """A part that the plan does not name is claimed last."""
        return self._place_of.get(self._as_planned(part), len(self._place_of))

    def claim_of(self, part: str) -> tuple[str, str]:
        """A name that all the units of one claim have."""
        if self._planned.claim:
            return self._planned.claim, ""
        return self._planned.id, self._first_of.get(part, part)

    def takers_of(self, part: str) -> list[int]:
        return self._planned.only.get(self._as_planned(part), self._planned.takers)

    def _as_planned(self, part: str) -> str:
        """The narrowest planned unit that holds the part."""
        if part and part not in self._place_of:
            for scope in reversed(enclosing(part)):
                if scope in self._place_of:
                    return scope
        return part
