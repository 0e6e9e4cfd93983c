"""What a shared plan says about one command."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from ..ownership import HASHED_PART
from ..plans import PlanError


class Work(NamedTuple):
    """What one claim stands for."""

    name: str
    owner: int
    takers: frozenset[int]
    is_planned: bool = True  # False for a file or function that the plan does not name.


class SharedCommand:
    def __init__(self, plan: dict[str, Any], entry: dict[str, Any]) -> None:
        self.id: str = entry["id"]
        self.owners: list[int] = sorted(entry["shards"])
        self.takers = frozenset(entry["takers"]).union(self.owners)
        self.is_cut = bool(entry.get("units"))
        self.is_script = bool(entry.get("script"))
        # The follow-up job needs one attempt's data from every owner, with all that the shard ran.
        self.has_coverage = bool(entry.get("coverage"))
        self._entry = entry
        self._plan = plan
        self._leaders = {unit: units[0] for units in entry.get("together", ()) for unit in units}
        self._place = {unit: at for at, unit in enumerate(entry.get("order", ()))}
        self._check()

    @cached_property
    def claims_before_a_start(self) -> list[Work]:
        """Those that the step's shell can make. A script's sessions are known only once it runs."""
        return [] if self.is_script else self.in_order()

    def as_a_whole(self) -> Work:
        return Work(self._entry.get("claim") or self.id, self.owners[0], self.takers)

    def of_unit(self, unit: str) -> Work:
        unit = self._leaders.get(unit, unit)
        owner = self._entry["units"][unit]
        only = self._entry.get("only", {}).get(unit)
        if only is None:
            return Work(unit, owner, self.takers)
        return Work(unit, owner, self.takers.intersection(only) | {owner})

    def units_in(self, work: Work) -> dict[str, int]:
        """Each unit that the claim stands for, with its owner."""
        together = [unit for unit, leader in self._leaders.items() if leader == work.name]
        return dict.fromkeys(together or [work.name], work.owner)

    def in_order(self) -> list[Work]:
        """The claims of a cut command, less those that stand for files which the planner could not see."""
        units = sorted(self._entry["units"], key=self.place_of)
        return list(dict.fromkeys(self.of_unit(unit) for unit in units if not unit.startswith(HASHED_PART)))

    def place_of(self, unit: str) -> int:
        """What the plan does not name comes last."""
        return self._place.get(unit, len(self._place))

    def takers_of_new_tests(self) -> frozenset[int]:
        """Any shard that may claim a planned unit. One that has a unit to itself, as with `alone`, is left in peace."""
        takers: set[int] = set()
        for unit in self._entry["units"]:
            work = self.of_unit(unit)
            if len(work.takers) > 1:
                takers |= work.takers
        return frozenset(takers)

    def _check(self) -> None:
        if not self.takers <= set(range(self._plan["count"])):
            raise PlanError("the plan names a shard that the step does not have")
        if not self.is_cut and len(self.owners) != 1:
            raise PlanError("the plan gives a whole command several owners")
        if not self._leaders.keys() <= self._entry.get("units", {}).keys():
            raise PlanError("the plan keeps units together that it does not have")
        for entry in self._plan["commands"]:
            is_a_sibling = entry.get("claim") and entry["claim"] == self._entry.get("claim")
            if is_a_sibling and (entry["shards"], entry["takers"]) != (self._entry["shards"], self._entry["takers"]):
                raise PlanError("the plan gives commands that belong together to different shards")
