"""How fast the build can be made: each family's faster options, the steps that can go no faster, and the price."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from shardplan.build.cheapest import shortest_spans
from shardplan.build.model import Build, DryRun, Option, Outcome
from shardplan.build.parts import Spans
from shardplan.build.search import Options, cheapest, cheapest_by, deadlines, earliest_finish_s, fastest, quick_search
from shardplan.plan import CannotGoFaster, ever_faster, why_count_is_fixed, why_no_faster
from shardplan.progress import track

FLOORS_FOUND = 5
"""Steps are split only as far as it takes to know this many of the highest floors."""

# The deadlines that are tried, from the cheapest build's finish to the fastest's. Each costs a search and a dry run.
_DEADLINES = 16
# A point must end the build within this fraction of the one before, since a smaller gain is lost in a build's noise.
_WORTH_A_POINT = 0.99


@dataclass(frozen=True)
class Floor:
    """A step at its fastest."""

    step: str  # Its key.
    wall_s: float
    finish_s: float  # The build cannot end before this while it has the step.
    why: str
    unit: str | None = None  # The unit that binds, if one does.


class FamilyOptions:
    """The first option is today's, which needs no settings. Faster ones are packed only when they are asked for."""

    def __init__(self, build: Build, today: Option) -> None:
        self.build = build
        self.today = replace(today, budgets={})
        self.options = [self.today]  # It is changed in place, so a search that holds it sees new options.
        # Why it cannot go faster than its options, where that is not its times.
        if build.left_out.issuperset(plan.step for plan in today.plans):
            self.refusal = "it is optional"
        else:
            self.refusal = why_count_is_fixed(build.planner, today.plans)
        self.is_complete = bool(self.refusal)
        self._faster = ever_faster(build.planner, today.plans)
        self._enough_s: Spans = {}
        self._is_held_to_budgets = False

    def extend(self, enough_s: Spans) -> None:
        """Adds options until each part takes no longer than is enough for it, or the family can go no faster."""
        self._enough_s = enough_s
        # A step that is sharded today may have cheaper options that are fast enough too, so today's does not count.
        is_sharded = self.today.count > 1
        first = 1 if is_sharded else 0
        while not self.is_complete and not any(map(self._is_fast_enough, self.options[first:])):
            try:
                family = next(self._faster)
            except (StopIteration, CannotGoFaster) as end:
                self.is_complete = True
                self.refusal = str(end)
                return
            if is_sharded or family[0].count > 1:
                option = self.build.option(family)
                self.options.append(self.build.held_to_budgets(option) if self._is_held_to_budgets else option)

    def hold_to_budgets(self) -> None:
        """From here on, each step takes as long as the least budget that its plan would pass."""
        self._is_held_to_budgets = True
        self.options[:] = map(self.build.held_to_budgets, self.options)
        self.today = self.options[0]
        head = self.today.plans[0]
        if head.planned and head.status == "over_budget" and not self.refusal:
            # `balance --write` would not write today's plan, so it needs a budget like any other.
            self.options[0] = replace(self.today, budgets=None)

    def swap(self, old: Option, new: Sequence[Option]) -> None:
        """The new ones may be slower, or none, and then it needs more."""
        self.options.remove(old)
        self.options += new
        self.extend(self._enough_s)
        if not self.options:
            self.options.append(self.today)

    def _is_fast_enough(self, option: Option) -> bool:
        return all(span <= self._enough_s[part] for part, span in option.spans.items() if span)


def options_of(families: Sequence[FamilyOptions]) -> list[list[Option]]:
    return [family.options for family in families]


def extend_all(build: Build, families: Sequence[FamilyOptions], target_s: float | None) -> None:
    """Adds as many options as can matter: a step need not be faster than the other steps let the build be."""
    slowest = dict(build.unplanned.spans)
    for family in families:
        family.extend(dict.fromkeys(family.today.spans, float("inf")))
        for part in family.today.spans:
            slowest[part] = max(option.spans[part] for option in family.options)
    through = build.paths.longest_through(slowest)

    def slowest_path_s(family: FamilyOptions) -> float:
        return max(through[part] for part in family.today.spans)

    aim_s = _aim_s(build, families, target_s)
    incomplete = [family for family in families if not family.is_complete]
    for family in track(sorted(incomplete, key=slowest_path_s, reverse=True), "Trying shard counts"):
        family.extend({part: aim_s - (through[part] - slowest[part]) for part in family.today.spans})
        if family.is_complete:
            aim_s = _aim_s(build, families, target_s)


def _aim_s(build: Build, families: Sequence[FamilyOptions], target_s: float | None) -> float:
    """The finish below which nothing needs to be known, going by the floors that have been found so far."""
    complete = [family.options for family in families if family.is_complete]
    spans = dict.fromkeys(range(len(build.parts)), 0.0)
    spans |= shortest_spans([*complete, [build.unplanned]])
    through = build.paths.longest_through(spans)
    floors = sorted((through[part] for part, span in spans.items() if span), reverse=True)
    aim_s = floors[FLOORS_FOUND - 1] if len(floors) >= FLOORS_FOUND else 0.0
    return aim_s if target_s is None else min(aim_s, target_s)


def floors_of(build: Build, families: Sequence[FamilyOptions]) -> list[Floor]:
    """The parts that can go no faster. The one that holds the build up longest comes first."""
    through = build.paths.longest_through(shortest_spans([*options_of(families), [build.unplanned]]))
    complete = [([build.unplanned], "it has no test command here")]
    complete += [(family.options, family.refusal) for family in families if family.is_complete]
    floors = []
    for options, refusal in complete:
        for position in options[0].spans:
            part = build.parts[position]
            option = min(options, key=lambda option: option.spans[position])
            wall_s = max(option.seconds[position], default=0.0)
            if not wall_s:
                continue
            if part.kind == "follow-up":
                why, unit = "it runs once, after all of its step's shards", None
            elif refusal:
                why, unit = refusal, None
            else:
                why, unit = why_no_faster(next(plan for plan in option.plans if plan.step is part.step))
            floors.append(Floor(part.key, wall_s, through[position], why, unit))
    return sorted(floors, key=lambda floor: (-round(floor.finish_s, 3), -floor.wall_s))


def price_curve(today: DryRun, options: Options) -> list[Outcome]:
    """Each point ends sooner than the one before, and costs more. The last is the soonest that was found."""
    price_of: dict[Outcome, float] = {}
    for run in _runs_to_compare(today, options):
        if run.finish_s and not run.over_cap:
            price_of.setdefault(run.outcome, round(run.price, 4))
    outcomes = sorted(price_of, key=lambda outcome: (price_of[outcome], outcome.finish_s))
    soonest = min(outcomes, key=lambda outcome: round(outcome.finish_s), default=None)
    curve: list[Outcome] = []
    for outcome in outcomes:
        if not curve or outcome is soonest or outcome.finish_s < curve[-1].finish_s * _WORTH_A_POINT:
            curve.append(outcome)
    return curve


def _runs_to_compare(today: DryRun, options: Options) -> Iterator[DryRun]:
    build = today.build
    yield today
    yield fastest(build, options)
    slowest = [[option] for option in cheapest(build, options).options]
    for deadline_s in deadlines(build, options, earliest_finish_s(build, slowest), _DEADLINES):
        if run := cheapest_by(build, options, deadline_s):
            yield run
    if build.is_limited:
        # The best counts are then often those that just fill the agents, and a deadline misses those.
        yield from quick_search(build, options).improvements()
