"""What is to be packed, what the result must meet, and the result. Units are given by their indexes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from shardplan.plan.forecast import Draws, Forecast, Indexes

NO_SHARD = -1
NOT_RUN = -1

Binds = Literal["unit", "set-up", "max-shards", "rules", "variance"]


class Rules(NamedTuple):
    """The user's rules on where units may go."""

    together: Sequence[Sequence[int]] = ()  # The units of each entry go to one shard.
    apart: Sequence[Sequence[int]] = ()  # No two units of an entry do.
    alone: Sequence[int] = ()  # Each of these has a shard to itself.


class Cost(NamedTuple):
    """What a shard pays once if it runs any of the units: a fixture, warm-up, or the start-up of their command."""

    units: Indexes
    typical_s: float
    draws: Draws | float  # Its time in every sampled build.
    held_by: int | None = None  # A unit whose own time holds the cost, so that its shard does not pay again.


class Claim(NamedTuple):
    """What a shard takes at once, where shards share work: one unit, or several that a rule keeps together."""

    units: tuple[int, ...]  # Ascending.
    owner: int  # The shard that runs them unless another has claimed them.
    allowed: tuple[int, ...]  # The shards that may run them, ascending. The owner is one.


@dataclass(frozen=True)
class Sharing:
    """What limits the claims."""

    section_of: Sequence[int]  # For each command, its run of tests with no set-up command between them.
    owners_only: frozenset[int] = frozenset()  # The commands that a shard may run only if it owns some of them.
    static: frozenset[int] = frozenset()  # The commands whose units stay with their owners.
    file_of: Sequence[str] = ()  # For each unit, its file, or "" for a whole command.
    today: tuple[Claim, ...] = ()  # The claims as the step is written. New units are in none.
    as_written: tuple[int, ...] = ()  # The commands, new ones too, in the order of the step's lines.


class Variant(NamedTuple):
    """One combination of a matrix, whose jobs run the same shards."""

    places: Indexes  # For each of the step's units, its index in `own` or else in the step's, or NOT_RUN.
    own: "Problem | None" = None  # Its units with its own times. With none, it takes the step's.

    def of(self, units: Indexes) -> Indexes:
        places = self.places[units]
        own: Indexes = places[places != NOT_RUN]
        return own


@dataclass(frozen=True)
class Problem:
    """The units of one step, and all that is known about them. Commands are numbered in their author's order."""

    names: Sequence[str]
    forecast: Forecast | None  # Without one, units count as equal, and the goal must force the count.
    command_of: Sequence[int] = ()  # Leave it empty if each unit is a command of its own.
    startup_s: Mapping[int, float] = field(default_factory=dict)  # For each command whose units' times leave it out.
    fixtures: Sequence[Cost] = ()
    rules: Rules = field(default_factory=Rules)
    present: Sequence[int] = ()  # Each unit's shard today, or NO_SHARD. Leave it empty to plan from scratch.
    present_count: int = 0
    # Today's shards stay while they meet the goal, if this much time that came or went explains why others are better.
    leeway_s: float = 0.0
    sharing: Sharing | None = None  # None where each shard runs only its own units.
    variants: Sequence[Variant] = ()  # Set for a matrix of several combinations.

    # These are set where some units fit a smaller job.
    sizes: Mapping[int, Forecast | None] = field(default_factory=dict)  # By GPUs. None takes the step's own forecast.
    needs: Sequence[int] = ()  # The GPUs of each unit.
    present_gpus: tuple[int, ...] = ()  # Today's, in the form of `Assignment.gpus`.

    # These two are set where a command's tests run side by side.
    overhang_s: Sequence[float] = ()  # How far each unit outlasts its time when no work of its command comes after it.
    workers: Mapping[int, int] = field(default_factory=dict)  # How many of each command's tests run at once.

    def with_forecasts(self, change: Callable[[Forecast], Forecast]) -> "Problem":
        """With the same change to its own forecast, and to each combination's."""
        assert self.forecast
        variants = [each._replace(own=each.own and each.own.with_forecasts(change)) for each in self.variants]
        return replace(self, forecast=change(self.forecast), variants=variants)

    def of_size(self, gpus: int) -> "Problem":
        """As if every job had that size."""
        return replace(self, forecast=self.sizes.get(gpus) or self.forecast, sizes={}, needs=(), present_gpus=())

    def only(self, units: Indexes) -> "Problem":
        """Some of the units, to be packed afresh on shards of their own."""
        place = {unit: at for at, unit in enumerate(units.tolist())}

        def kept(group: Iterable[int]) -> list[int]:
            return [place[unit] for unit in group if unit in place]

        fixtures = []
        for cost in self.fixtures:
            if own := kept(cost.units.tolist()):
                held_by = None if cost.held_by is None else place.get(cost.held_by)
                fixtures.append(cost._replace(units=np.array(own), held_by=held_by))
        commands = self.commands[units].tolist()
        together, apart, alone = self.rules
        return Problem(
            [self.names[unit] for unit in place],
            self.forecast.only(units) if self.forecast else None,
            command_of=commands,
            startup_s={command: self.startup_s[command] for command in sorted(self.startup_s.keys() & set(commands))},
            fixtures=fixtures,
            rules=Rules([own for own in map(kept, together) if own], list(map(kept, apart)), kept(alone)),
            overhang_s=[self.overhang_s[unit] for unit in place] if self.overhang_s else (),
            workers=self.workers,
        )

    def smallest_sizes(self, shards: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """The fewest GPUs with which each shard can run its units, in the form of `Assignment.gpus`."""
        gpus = []
        for units in shards if self.sizes else ():
            need = max((self.needs[unit] for unit in units), default=max(self.sizes))
            gpus.append(min(size for size in self.sizes if size >= need))
        return self.unless_all_full_size(gpus)

    def unless_all_full_size(self, gpus: Sequence[int]) -> tuple[int, ...]:
        return tuple(gpus) if gpus and min(gpus) < max(self.sizes) else ()

    @cached_property
    def commands(self) -> Indexes:
        """Each unit's command."""
        return np.array(self.command_of or range(len(self.names)), dtype=np.intp)

    @cached_property
    def is_cut(self) -> list[bool]:
        """For each unit, whether its command has others."""
        is_cut: list[bool] = (np.bincount(self.commands)[self.commands] > 1).tolist()
        return is_cut

    @cached_property
    def costs(self) -> list[Cost]:
        """The fixtures, and then each command's start-up."""
        if self.forecast is None:
            return []
        costs = list(self.fixtures)
        for command, seconds in self.startup_s.items():
            costs.append(Cost(np.flatnonzero(self.commands == command), seconds, seconds))
        return costs

    @cached_property
    def fixtures_of(self) -> dict[int, list[int]]:
        """The numbers of the fixtures that a unit needs or holds. A unit with none is left out."""
        found = defaultdict(list)
        for number, fixture in enumerate(self.fixtures):
            holders = [] if fixture.held_by is None else [fixture.held_by]
            for unit in {*fixture.units.tolist(), *holders}:
                found[unit].append(number)
        return dict(found)


@dataclass(frozen=True)
class Goal:
    """The budget, and the two gates that an assignment must pass to meet it."""

    budget_s: float | None
    confidence: float = 0.9  # The chance gate: the least chance that every shard meets the budget.
    margin: float = 0.05  # The slow set-up gate: the fraction of the budget that tests and a slow set-up must spare.
    max_shards: int = 16
    shards: int | None = None  # Forces the count, whatever the gates and `max_shards` say.
    count_setup: bool = True  # False if the budget leaves out set-up.
    at_once: int | None = None  # The most shards that may run at the same time.
    is_upkeep: bool = False  # Its true goal is out of reach, so the step only gets its new units placed.


@dataclass(frozen=True)
class Assignment:
    """Which units each shard runs, and how long that is expected to take. Without history, every time is None."""

    shards: list[list[int]]  # Each one's units, ascending. Where shards share work, these are the planned owners.
    test_s: list[float] | None = None  # Each shard's typical time for those, with start-up and fixtures.
    job_seconds: float | None = None  # The typical set-up and test time, summed over the shards.
    chance: float | None = None  # That every shard meets the budget.
    tail_wall_s: float | None = None  # The heaviest shard's typical tests, and a slow set-up if the budget counts that.
    median_wall_s: float | None = None  # Over the sampled builds. It counts set-up, and only ranks plans.
    rare_wall_s: float | None = None  # The 99th percentile of that wall.
    wait_s: float | None = None  # The longest wait for an agent, where `chance` and `tail_wall_s` count waiting.
    failed: tuple[str, ...] = ()  # The gates that it fails: "chance", "slow set-up", both or neither.
    gpus: tuple[int, ...] = ()  # Each shard's, where some are smaller than the step. `job_s` is then set too.

    # For a matrix, the figures above are of all its jobs, and `test_s` is of each shard's slowest.
    combinations: tuple["Assignment", ...] = ()  # The figures of each, alone.
    job_s: tuple[float, ...] = ()  # Each job's typical set-up and test time, one combination after another.

    # These are set where shards share work.
    claims: tuple[Claim, ...] = ()  # Every unit, in the order of claiming.
    shared_test_s: list[float] | None = None  # Each shard's test time on a typical build.
    without_store: "Assignment | None" = None  # The figures if each shard runs only its planned units.

    @property
    def order(self) -> list[int]:
        """The units in the order of claiming. It is empty unless the shards share work."""
        return [unit for claim in self.claims for unit in claim.units]

    @property
    def expected_test_s(self) -> list[float] | None:
        """The test time that each shard's job is expected to have, whether or not they share work."""
        return self.shared_test_s or self.test_s


@dataclass(frozen=True)
class Choice:
    """The fewest shards that pass. If no count passes, the fewest that do about as well as any."""

    assignment: Assignment
    # Gives `sweep`, which most plans that are tried never need.
    compare: Callable[[], list[Assignment]] | None = field(default=None, compare=False)
    binds: Binds | None = None  # Why it does not fit. A forced count that is too small gives "max-shards".
    moved: Sequence[int] = ()  # The units that leave their present shard. A new unit has none to leave.
    kept: bool = False  # The present assignment stands exactly as it is.
    with_guards: Assignment | None = None  # Where shards share work, what guards would need for the same goal.

    @cached_property
    def sweep(self) -> list[Assignment]:
        """The counts compared, up to one past the chosen. Some are left out above 16."""
        return self.compare() if self.compare else [self.assignment]

    @property
    def fits(self) -> bool:
        """It is also True without a budget or a forecast."""
        return not self.assignment.failed
