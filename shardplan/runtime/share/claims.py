"""Decides what this shard runs of one command.

Invariants:
- The owner of a piece of work skips it only on seeing another shard's claim.
- A shard that may hold a claim runs the work, in every attempt.
- A retry with no store cannot know what it holds, so it runs all that it may take.
- After a failure, a shard leaves free work to its owner, but only where that owner is sure to look at it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from ..ownership import HASHED_PART
from ..plans import PlanError
from .stores import StoreClient, StoreError

CLAIMED = "claimed"
UNCLAIMED = "unclaimed"  # It runs in doubt.
TAKEN = "taken"
LEFT = "left"


class Work(NamedTuple):
    """What one claim stands for."""

    name: str
    owner: int
    may_run: frozenset[int]  # The shards that may claim it, with its owner.
    is_planned: bool = True  # False for a file or function that the plan does not name.


class SharedCommand:
    """What a shared plan says about one command."""

    def __init__(self, plan: dict[str, Any], entry: dict[str, Any]) -> None:
        self.id: str = entry["id"]
        self.owners: list[int] = sorted(entry["shards"])
        self.may_run = frozenset(entry["takers"]).union(self.owners)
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
        return Work(self._entry.get("claim") or self.id, self.owners[0], self.may_run)

    def of_unit(self, unit: str) -> Work:
        unit = self._leaders.get(unit, unit)
        owner = self._entry["units"][unit]
        only = self._entry.get("only", {}).get(unit)
        if only is None:
            return Work(unit, owner, self.may_run)
        return Work(unit, owner, self.may_run.intersection(only) | {owner})

    def units_in(self, work: Work) -> list[str]:
        """The units that the claim stands for."""
        together = [unit for unit, leader in self._leaders.items() if leader == work.name]
        return together or [work.name]

    def in_order(self) -> list[Work]:
        """The claims of a cut command, less those that stand for files which the planner could not see."""
        units = sorted(self._entry["units"], key=self.place_of)
        return list(dict.fromkeys(self.of_unit(unit) for unit in units if not unit.startswith(HASHED_PART)))

    def place_of(self, unit: str) -> int:
        """What the plan does not name comes last."""
        return self._place.get(unit, len(self._place))

    def may_run_new_tests(self) -> frozenset[int]:
        """Any shard that may claim a planned unit. One that has a unit to itself, as with `alone`, is left in peace."""
        shards: set[int] = set()
        for unit in self._entry["units"]:
            work = self.of_unit(unit)
            if len(work.may_run) > 1:
                shards |= work.may_run
        return frozenset(shards.intersection(self._entry.get("new_files_on", shards)))

    def _check(self) -> None:
        if not self.may_run <= set(range(self._plan["count"])):
            raise PlanError("the plan names a shard that the step does not have")
        if not self._leaders.keys() <= self._entry.get("units", {}).keys():
            raise PlanError("the plan keeps units together that it does not have")
        for entry in self._plan["commands"]:
            is_a_sibling = entry.get("claim") and entry["claim"] == self._entry.get("claim")
            if is_a_sibling and (entry["shards"], entry["takers"]) != (self._entry["shards"], self._entry["takers"]):
                raise PlanError("the plan gives commands that belong together to different shards")


class Decision(NamedTuple):
    outcome: str
    holder: int | None = None
    fault: str = ""

    @property
    def runs(self) -> bool:
        return self.outcome in (CLAIMED, UNCLAIMED)


class Claims:
    def __init__(self, store: StoreClient, command: SharedCommand, *, takes_others: bool = True) -> None:
        self._takes_others = takes_others
        self._store = store
        self._index = store.index
        self._memory = store.memory
        self._command = command
        self._mine = f"{command.id}/{store.index}"
        self._drained = f"drained/{command.id}"
        self._upcoming: list[str] = []
        self._place: dict[str, int] = {}
        self._seen_holders: dict[str, str | None] = {}

    def expect(self, works: Sequence[Work], selection: str = "") -> None:
        """Gives the order of the claims to come, so that one read can pass over all that the others have taken."""
        self._upcoming = [self._claim_name(work, selection) for work in works]
        self._place = {name: at for at, name in enumerate(self._upcoming)}

    def decide(self, work: Work, selection: str = "") -> Decision:
        """Claims the work if it is free. Within a job the answer never changes.

        `selection` tells a script's sessions apart, so that each is shared by itself.
        """
        name = self._claim_name(work, selection)
        with self._memory.locked():
            if self._memory.get(name) is None:
                decision = self._claim(work, name)
                self._memory.set(name, list(decision))
                if decision.outcome in (UNCLAIMED, LEFT):
                    self._memory.set(f"saw no holder/{self._mine}", True)
                if decision.holder is not None:
                    self._memory.set(f"holders/{self._mine}", sorted({*self._holders(), decision.holder}))
            return Decision(*self._memory.get(name))

    def decide_to_start(self) -> Decision:
        """Whether to start a cut command. Where it can, it claims the first unit now, so that no start-up is wasted."""
        command = self._command
        index = self._index
        if index not in command.may_run:
            return Decision(LEFT)
        with self._memory.locked():
            try:
                # The store is asked in any case, since only the step's shell may create its folder.
                if self._may_hold_some() or command.has_coverage:
                    return Decision(CLAIMED, index)
                if holders := self._store.read([self._drained])[0]:
                    return Decision(CLAIMED, index) if str(index) in holders.split(",") else Decision(TAKEN)
                open_to_me = [work for work in command.claims_before_a_start if index in work.may_run]
                free = self._not_held_by_others(open_to_me)
            except StoreError as error:
                must_start = index in command.owners or self._store.is_repeat
                return Decision(UNCLAIMED if must_start else LEFT, fault=str(error))
        if not open_to_me:
            return Decision(CLAIMED, index)
        return self._claim_the_first(free)

    def note_failure(self) -> None:
        """An agent on which all fails at once would be the first to reach every unit, so it stops taking others'."""
        with self._memory.locked():
            self._memory.set("failed", True)

    def record_drained(self) -> None:
        """Call it when a cut command has passed. If every unit had a holder, only those shards need start it.

        The record names them, since a store that went back to a snapshot has forgotten their claims.
        """
        with self._memory.locked(), suppress(StoreError):
            # A session that failed may have stopped before its last unit.
            if not self._memory.get("failed") and not self._memory.get(f"saw no holder/{self._mine}"):
                holders = sorted({*self._holders(), self._index})
                self._store.put_if_absent(self._drained, ",".join(map(str, holders)))

    def connect(self) -> None:
        """Opens the line before any test has had a chance to bar the network."""
        with self._memory.locked(), suppress(StoreError):
            self._store.read([self._drained])

    def _claim(self, work: Work, name: str) -> Decision:
        index = self._index
        if index not in work.may_run:
            return Decision(LEFT)
        if len(work.may_run) == 1:
            return Decision(CLAIMED, index)
        seen = self._seen_holders.get(name)
        if seen and self._is_another_shard(seen, work):
            return Decision(TAKEN, int(seen))
        try:
            if self._leaves_to_its_owner(work, name):
                return Decision(LEFT)
            self._join()
            holder = self._store.put_if_absent(name, str(index))
        except StoreError as error:
            if error.may_have_written:
                self._memory.set(f"holds/{self._mine}", True)
            must_run = error.may_have_written or self._must_run_with_no_store(work)
            return Decision(UNCLAIMED if must_run else LEFT, fault=str(error))
        if self._is_another_shard(holder, work):
            self._read_ahead(name, 2 * len(work.may_run))
            return Decision(TAKEN, int(holder))
        self._memory.set(f"holds/{self._mine}", True)
        if holder != str(index):
            return Decision(UNCLAIMED, fault="the store holds a claim that no shard made")
        return Decision(CLAIMED, index)

    def _leaves_to_its_owner(self, work: Work, name: str) -> bool:
        """A retry leaves what the first attempt left, so that nothing new comes between the units that it holds."""
        store = self._store
        keeps_to_its_own = bool(self._memory.get("failed")) or not self._takes_others
        if work.owner == self._index or not (keeps_to_its_own or store.is_repeat):
            return False
        if not work.is_planned and self._command.claims_before_a_start:
            return False  # The owner of a new file may have seen those all taken, and started no pytest.
        mark = f"left/{self._index}/{name}"
        holder, was_left = store.read([name, mark])
        if holder:
            return False
        if store.is_repeat:
            # A store that lost data may have lost this shard's claim, after the owner had seen it.
            return bool(was_left) or not self._takes_others
        with suppress(StoreError):
            store.put_if_absent(mark, "yes")
        return True

    def _read_ahead(self, after: str, count: int) -> None:
        start = self._place.get(after, len(self._upcoming)) + 1
        if names := self._upcoming[start : start + count]:
            with suppress(StoreError):
                self._seen_holders = dict(zip(names, self._store.read(names)))  # noqa: B905

    def _must_run_with_no_store(self, work: Work) -> bool:
        if work.owner == self._index or self._store.is_repeat:
            return True
        # On seeing this shard's claim, the owner of a new file may have chosen not to start pytest.
        return not work.is_planned and bool(self._memory.get(f"holds/{self._mine}"))

    def _join(self) -> None:
        """Tells a retry that this shard may hold claims in the cut command, on new files too."""
        name = f"joined/{self._mine}"
        if not self._command.is_cut or self._memory.get(name):
            return
        try:
            self._store.put_if_absent(name, "yes")
        except StoreError as error:
            raise StoreError(str(error)) from None  # The claim itself was not written.
        self._memory.set(name, True)

    def _holders(self) -> list[int]:
        """The shards that this job has seen to hold some of the command."""
        return list(self._memory.get(f"holders/{self._mine}") or [])

    def _may_hold_some(self) -> bool:
        has_joined = self._store.read([f"joined/{self._mine}"])[0]
        return bool(has_joined) or not self._store.earlier_attempts_are_on_record()

    def _not_held_by_others(self, works: list[Work]) -> list[Work]:
        holders = self._store.read([self._claim_name(work) for work in works])
        return [work for at, work in enumerate(works) if not self._is_another_shard(holders[at], work)]

    def _claim_the_first(self, works: list[Work]) -> Decision:
        outcome = TAKEN
        fault = ""
        for work in works:
            decision = self.decide(work)
            if decision.runs:
                return decision
            if decision.outcome == LEFT:
                outcome = LEFT
            fault = fault or decision.fault
        if not fault:
            return Decision(outcome)
        # The store failed midway. An owner must look for new files, unless it has seen who will.
        return Decision(UNCLAIMED if self._index in self._command.owners else LEFT, fault=fault)

    def _is_another_shard(self, holder: str | None, work: Work) -> bool:
        if holder is None or not holder.isdecimal():
            return False
        return int(holder) in work.may_run and int(holder) != self._index

    def _claim_name(self, work: Work, selection: str = "") -> str:
        if not self._command.is_cut:
            return f"claim/{work.name}"
        return f"claim/{self._command.id}/{selection}/{work.name}"
