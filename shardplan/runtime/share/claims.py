"""Decides what this shard runs of one command.

Invariants:
- The owner of a piece of work skips it only on seeing another shard's claim.
- A shard that may hold a claim runs the work, unless the store says that it has passed on this shard.
- A retry with no store cannot know what it holds, so it runs all that it may take.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from .planned import SharedCommand, Work
from .shard import CONTESTED, Shard
from .store import StoreError

CLAIMED = "claimed"
UNCLAIMED = "unclaimed"  # It runs in doubt.
TAKEN = "taken"
LEFT = "left"
PASSED = "passed"  # In an earlier attempt.


class Decision(NamedTuple):
    outcome: str
    holder: int | None = None
    fault: str = ""

    @property
    def runs(self) -> bool:
        return self.outcome in (CLAIMED, UNCLAIMED)


class Claims:
    def __init__(self, shard: Shard, command: SharedCommand) -> None:
        self._shard = shard
        self._memory = shard.memory
        self._command = command
        self._mine = f"{command.id}/{shard.index}"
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
        index = self._shard.index
        if index not in command.takers:
            return Decision(LEFT)
        with self._memory.locked():
            try:
                # The store is asked in any case, since only the step's shell may create its folder.
                if self._may_hold_some() or command.has_coverage:
                    return Decision(CLAIMED, index)
                if holders := self._shard.read([f"drained/{command.id}"])[0]:
                    return Decision(CLAIMED, index) if str(index) in holders.split(",") else Decision(TAKEN)
                # A script's sessions are known only once it runs.
                open_to_me = [work for work in command.in_order() if index in work.takers and not command.is_script]
                free = self._not_held_by_others(open_to_me)
            except StoreError as error:
                must_start = index in command.owners or self._shard.is_repeat
                return Decision(UNCLAIMED if must_start else LEFT, fault=str(error))
        if not open_to_me:
            return Decision(CLAIMED, index)
        return self._claim_the_first(free)

    def passed_before(self, names: Sequence[str]) -> bool:
        """Whether earlier attempts of this shard recorded all these passes. Within a job the answer never changes."""
        if not self._shard.retry or self._command.reruns:
            return False
        question = f"passed before/{'|'.join(names)}"
        with self._memory.locked():
            if self._memory.get(question) is None:
                self._memory.set(question, self._read_passes(names))
            return bool(self._memory.get(question))

    def record_pass(self, name: str) -> None:
        self._try_to_write(self._pass_name(name), str(self._shard.retry))

    def distrust_passes(self) -> None:
        """After a failure that no single unit owns, a retry must run all this shard's units to meet it again."""
        self._try_to_write(f"distrusted/{self._mine}", "yes")

    def record_drained(self) -> None:
        """Call it when the command has passed. If every unit had a holder, only those shards need start it.

        The record names them, since a store that went back to a snapshot has forgotten their claims.
        """
        with self._memory.locked():
            saw_every_holder = not self._memory.get(f"saw no holder/{self._mine}")
            holders = {*self._holders(), self._shard.index}
        if saw_every_holder:
            self._try_to_write(f"drained/{self._command.id}", ",".join(map(str, sorted(holders))))

    def connect(self) -> None:
        """Opens the line before any test has had a chance to bar the network."""
        with self._memory.locked(), suppress(StoreError):
            self._shard.read([CONTESTED])

    def _claim(self, work: Work, name: str) -> Decision:
        index = self._shard.index
        if index not in work.takers:
            return Decision(LEFT)
        if len(work.takers) == 1:
            return Decision(CLAIMED, index)
        seen = self._seen_holders.get(name)
        if seen and self._is_another_taker(seen, work):
            return Decision(TAKEN, int(seen))
        try:
            self._join()
            holder = self._shard.put_if_absent(name, str(index))
        except StoreError as error:
            if error.may_have_written:
                self._memory.set(f"holds/{self._mine}", True)
            must_run = error.may_have_written or self._must_run_with_no_store(work)
            return Decision(UNCLAIMED if must_run else LEFT, fault=str(error))
        if self._is_another_taker(holder, work):
            self._read_ahead(name, 2 * len(work.takers))
            return Decision(TAKEN, int(holder))
        self._memory.set(f"holds/{self._mine}", True)
        if holder != str(index):
            return Decision(UNCLAIMED, fault="the store holds a claim that no shard made")
        return Decision(CLAIMED, index)

    def _read_ahead(self, after: str, count: int) -> None:
        start = self._place.get(after, len(self._upcoming)) + 1
        if names := self._upcoming[start : start + count]:
            with suppress(StoreError):
                self._seen_holders = dict(zip(names, self._shard.read(names)))  # noqa: B905

    def _must_run_with_no_store(self, work: Work) -> bool:
        if work.owner == self._shard.index or self._shard.is_repeat:
            return True
        # On seeing this shard's claim, the owner of a new file may have chosen not to start pytest.
        return not work.is_planned and bool(self._memory.get(f"holds/{self._mine}"))

    def _join(self) -> None:
        """Tells a retry that this shard may hold claims in the cut command, on new files too."""
        name = f"joined/{self._mine}"
        if not self._command.is_cut or self._memory.get(name):
            return
        try:
            self._shard.put_if_absent(name, "yes")
        except StoreError as error:
            raise StoreError(str(error)) from None  # The claim itself was not written.
        self._memory.set(name, True)

    def _holders(self) -> list[int]:
        """The shards that this job has seen to hold some of the command."""
        return list(self._memory.get(f"holders/{self._mine}") or [])

    def _may_hold_some(self) -> bool:
        has_joined = self._shard.read([f"joined/{self._mine}"])[0]
        return bool(has_joined) or not self._shard.earlier_attempts_are_on_record()

    def _not_held_by_others(self, works: list[Work]) -> list[Work]:
        holders = self._shard.read([self._claim_name(work) for work in works])
        return [work for at, work in enumerate(works) if not self._is_another_taker(holders[at], work)]

    def _claim_the_first(self, works: list[Work]) -> Decision:
        fault = ""
        for work in works:
            decision = self.decide(work)
            if decision.runs:
                return decision
            fault = fault or decision.fault
        if not fault:
            return Decision(TAKEN)
        # The store failed midway. An owner must look for new files, unless it has seen who will.
        return Decision(UNCLAIMED if self._shard.index in self._command.owners else LEFT, fault=fault)

    def _is_another_taker(self, holder: str | None, work: Work) -> bool:
        if holder is None or not holder.isdecimal():
            return False
        return int(holder) in work.takers and int(holder) != self._shard.index

    def _claim_name(self, work: Work, selection: str = "") -> str:
        if not self._command.is_cut:
            return f"claim/{work.name}"
        return f"claim/{self._command.id}/{selection}/{work.name}"

    def _read_passes(self, names: Sequence[str]) -> bool:
        try:
            *attempts, contested, distrusted = self._shard.read(
                [*map(self._pass_name, names), CONTESTED, f"distrusted/{self._mine}"]
            )
        except StoreError:
            return False
        earlier = {str(retry) for retry in range(self._shard.retry)}
        return earlier.issuperset(attempts) and not contested and not distrusted

    def _pass_name(self, name: str) -> str:
        return f"passed/{self._shard.index}/{name}"

    def _try_to_write(self, name: str, value: str) -> None:
        with self._memory.locked(), suppress(StoreError):
            self._shard.put_if_absent(name, value)
