"""Chooses the units by one rule: pack, cut the units that are in the way, and pack again.

So commands stay whole if they meet the goal, and files are parted only as far as the goal needs. With no times, a test
counts as a second.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from shardplan.config import matches
from shardplan.model import Command, TestCall, enclosing, file_of
from shardplan.plan.forecast import Observed, forecast
from shardplan.plan.goals import as_recorded
from shardplan.plan.packing import NO_SHARD, Assignment, Choice, Goal, Packer, Problem, Rules, Scorer, choose
from shardplan.plan.parts import leaves
from shardplan.plan.step_plan import StepPlan, Unit, whole_units
from shardplan.plan.suite import Suite
from shardplan.plan.written import present_shards
from shardplan.runtime.ownership import HASHED_PART

# Where the budget is missed either way, a finer cut must bring the wall under this fraction of what it was.
# A split command needs the runtime and pays its start-up on each shard, which a smaller gain is not worth.
_WORTH_CUTTING = 0.97
# Each round cuts one level finer and packs again. Command to case takes up to 8, and evening out as many again.
_MOST_ROUNDS = 16
# A round tries this many of the longest units against the budget, which bounds its cost on a large step.
_LONGEST_LOOKED_AT = 500
# A forced count is even enough once no shard takes more than this many times the mean.
EVEN_ENOUGH = 1.1
# A command whose files have no times is cut by their numbers of tests. That is rough, so it needs more to gain.
_WORTH_A_GUESS = 1.5
# With no times, a unit is cut once it holds this many times the mean shard's tests. Counts are too rough for less.
_TOO_MANY_TESTS = 1.25

_PLAIN_PATH = re.compile(r"[\w./-]+")  # It has no variable and no glob.
_TEST_FOLDER = re.compile(r"(^|/)tests?(/[^.]*)?$")


class Cutter:
    def __init__(self, suite: Suite, goal: Goal, *, fresh: bool = True) -> None:
        self._suite = suite
        self._goal = goal
        self._fresh = fresh
        self._has_times = suite.evidence.has_times
        self._pieces: dict[Unit, list[Unit]] = {}

    def best(self) -> StepPlan:
        """The coarsest cut that meets the goal, or else the one that comes closest."""
        if self._goal.shards == 1:
            return self._pack(whole_units(self._suite.step), Rules())
        best = latest = self._first()
        for _ in range(_MOST_ROUNDS):
            cuts = (self.cut(latest.units, self._worth_a_change(latest, chosen)) for chosen in self._in_the_way(latest))
            finer = next((units for units in cuts if units != latest.units), None)
            if finer is None:
                break
            latest = self._pack(finer)
            if not self._has_times or self._is_better(latest, best):
                best = latest
        return best

    def coarsest_units(self) -> list[Unit]:
        whole = whole_units(self._suite.step)
        rules, needs = self._suite.rules, self._suite.needs
        by_file = [unit for unit in whole if rules.needs_files(unit.command) or needs.differ_within(unit.command)]
        return self.cut(whole, by_file)

    def cut(self, units: Sequence[Unit], chosen: Iterable[Unit]) -> list[Unit]:
        """The units, with each chosen one replaced by its pieces."""
        pieces_of = {unit: self.pieces(unit) for unit in chosen}
        return [piece for unit in units for piece in pieces_of.get(unit) or [unit]]

    def pieces(self, unit: Unit) -> list[Unit]:
        """The next finer units, or none if the unit stays whole."""
        if unit not in self._pieces:
            found = self._finer(unit)
            self._pieces[unit] = [] if found and self._suite.rules.keeps_whole(unit) else found
        return self._pieces[unit]

    def _finer(self, unit: Unit) -> list[Unit]:
        command, part = unit
        parts = self._suite.parts[command]
        rules = self._suite.rules
        shards = self._goal.shards
        if not command.can_be_cut:
            return []
        if not parts.has_times and not shards:
            return []  # No chance can be stated for parts that go by their numbers of tests.
        names = []
        if part:
            names = rules.below(command, part)
        elif parts.can_split:
            names = parts.files
        elif self._has_times and all(call.is_certain for call in command.calls):
            return []  # Its one time could not be weighed out over parts that the checkout does not show.
        elif parts.files:
            names = rules.below(command, parts.files[0])
        elif shards and any(_may_run_several_files(command, call) for call in command.calls):
            names = [f"{HASHED_PART} {number} of {shards}" for number in range(1, shards + 1)]
        return [Unit(command, name) for name in names]

    @cached_property
    def _todays_units(self) -> dict[Unit, int]:
        """Each with its shard, or NO_SHARD if it is new. There are none unless a generated step keeps its goal."""
        step = self._suite.step
        standing = step.standing_goal
        if self._fresh or not standing or step.shares != step.shares_today:
            return {}
        is_the_same_goal = as_recorded(self._goal) == replace(standing, no_interpolation=False)
        if not is_the_same_goal and not self._goal.is_upkeep and not (step.parent and self._goal.shards == step.count):
            return {}
        units = []
        for unit in present_units(self._suite, self.coarsest_units()):
            planned = unit.command.split.planned.units if unit.command.split and not unit.part else {}
            is_hashed = not self._has_times and planned and all(name.startswith(HASHED_PART) for name in planned)
            units += [Unit(unit.command, name) for name in planned] if is_hashed and self.pieces(unit) else [unit]
        return dict(zip(units, present_shards(step, units), strict=False))

    @cached_property
    def _places_only(self) -> bool:
        """Whether this plan is for a unit that has just come, whatever else may be uneven."""
        return bool(self._todays_units) and (self._goal.is_upkeep or NO_SHARD in self._todays_units.values())

    @cached_property
    def _leeway_s(self) -> float:
        """How much unevenness the units that came or went may explain. With no times, nothing speaks for a move."""
        if not self._todays_units:
            return 0.0
        if self._places_only or not self._has_times:
            return math.inf
        suite = self._suite
        gone_s = sum(suite.evidence.gone_s)
        if not self._goal.shards:
            return gone_s
        units = list(self._todays_units)
        expected = suite.problem(units).forecast
        is_a_guess = np.isnan(suite.observe(units).seconds).all(axis=0)
        return gone_s + (float(expected.typical[is_a_guess].max(initial=0)) if expected else 0)

    def _is_cut_as_today(self, units: Sequence[Unit]) -> bool:
        """But for a new command, which may be cut in any way."""
        return all(unit in self._todays_units or not unit.command.guard for unit in units)

    def _worth_a_change(self, plan: StepPlan, chosen: list[Unit]) -> list[Unit]:
        """Where today's shards stay, only a new command is cut to even them out, or one that a setting offers."""
        is_met = plan.status == "ok" and plan.count >= (self._goal.shards or 0)
        if not self._leeway_s or not is_met or not plan.choice or plan.choice.moved:
            return chosen
        settings = self._suite.step.settings
        worth = []
        for unit in chosen:
            is_offered = bool(settings.split_within) or matches(unit.command.text, settings.inside)
            if not unit.command.guard or (is_offered and not self._places_only):
                worth.append(unit)
        return worth

    def _first(self) -> StepPlan:
        """Today's cut, so that a plan stays put, unless it needs no cut or a coarser one takes fewer shards."""
        suite = self._suite
        coarsest_units = self.coarsest_units()
        if self._leeway_s:
            in_place = self._pack(self._with_new_commands_shared(list(self._todays_units)))
            if in_place.status == "ok" and in_place.choice and not in_place.choice.moved:
                return in_place
        if not self._has_times and suite.step.shares:
            # Shards that share work even out only as finely as the units allow, so each command is cut into its files.
            commands = [unit for unit in coarsest_units if not unit.part and suite.parts[unit.command].can_split]
            return self._pack(self.cut(coarsest_units, commands))
        if self._fresh or not self._has_times:
            return self._pack(coarsest_units)

        present = self._pack(present_units(suite, coarsest_units))
        if present.units == coarsest_units or (self._goal.shards and present.count > 1):
            return present
        coarsest = self._pack(coarsest_units)
        is_cheaper = coarsest.status == "ok" and coarsest.count < present.count
        return coarsest if present.count == 1 or is_cheaper else present

    def _with_new_commands_shared(self, units: list[Unit]) -> list[Unit]:
        if self._has_times or not self._suite.step.shares:
            return units
        new = [unit for unit in units if not unit.part and not unit.command.guard]
        return self.cut(units, [unit for unit in new if self._suite.parts[unit.command].can_split])

    def _pack(self, units: list[Unit], rules: Rules | None = None) -> StepPlan:
        suite = self._suite
        problem = replace(suite.problem(units), rules=rules or suite.rules.over(units))
        if not self._fresh:
            problem = suite.from_today(problem, units)
        if self._leeway_s and self._is_cut_as_today(units):
            problem = replace(problem, leeway_s=self._leeway_s)
        counts = [] if self._has_times or self._goal.shards == 1 else suite.test_counts(units)
        with suite.naming_its_rules():
            if len(set(counts)) > 1 or (counts and (problem.startup_s or problem.sizes)):
                counted = replace(problem, forecast=forecast(Observed(np.array([counts]))))
                choice = by_stand_in_times(counted, self._goal)
            else:
                choice = choose(problem, self._goal)
        return suite.plan(self._goal, units, problem, choice)

    def _is_better(self, new: StepPlan, old: StepPlan) -> bool:
        assert new.assignment and old.assignment
        if self._goal.shards and new.count != old.count:
            return new.count > old.count
        now_fits = new.status == "ok" and old.status != "ok"
        is_faster = (new.assignment.tail_wall_s or 0) < (old.assignment.tail_wall_s or 0) * _WORTH_CUTTING
        return new.count > 1 and (now_fits or is_faster)

    def _in_the_way(self, plan: StepPlan) -> Iterator[list[Unit]]:
        """Sets of units to cut, the least cut first. There is none if the plan meets its goal."""
        assert plan.choice
        if not self._has_times:
            yield self._with_too_many_tests(plan.units)
            return
        # No cut helps where set-up alone misses the budget.
        misses_its_budget = not plan.choice.fits and plan.choice.binds != "set-up"
        is_short_of_shards = plan.count < (self._goal.shards or 0)
        if misses_its_budget and not is_short_of_shards and self._waits_for_a_unit_that_stays_whole(plan):
            return
        if misses_its_budget or is_short_of_shards:
            too_long = self._too_long(plan)
            yield [unit for unit in too_long if not unit.part]
            yield [unit for unit in plan.units if not unit.part]
            yield too_long
        if self._goal.shards:
            yield list(self._on_heavy_shards(plan))

    def _waits_for_a_unit_that_stays_whole(self, plan: StepPlan) -> bool:
        """Then no cut of another unit could make it fit, or faster by enough to be worth it."""
        assert plan.problem and plan.forecast and plan.assignment and plan.assignment.test_s
        longest = int(plan.forecast.typical.argmax())
        least_s = max(Scorer(plan.problem, self._goal).room_s, max(plan.assignment.test_s) * _WORTH_CUTTING)
        return plan.forecast.typical[longest] > least_s and not self.pieces(plan.units[longest])

    def _too_long(self, plan: StepPlan) -> list[Unit]:
        """The units that miss the budget alone, or that leave a shard empty."""
        assert plan.problem and plan.forecast
        typical = plan.forecast.typical
        scorer = Scorer(plan.problem, self._goal)
        is_short_of_units = len(plan.units) < (self._goal.shards or 0)
        mean_shard_s = typical.sum() / (self._goal.shards or 1)
        found = []
        for index in np.argsort(-typical, kind="stable")[:_LONGEST_LOOKED_AT]:
            leaves_a_shard_empty = is_short_of_units and typical[index] > mean_shard_s
            if not leaves_a_shard_empty and scorer.passes_alone(index):
                break
            found.append(plan.units[index])
        return found

    def _on_heavy_shards(self, plan: StepPlan) -> Iterator[Unit]:
        """The longest unit that can be cut, of each shard that stays heavy however the units are placed."""
        assert plan.problem and plan.forecast and plan.assignment and plan.assignment.test_s
        typical = plan.forecast.typical
        assignment = plan.assignment
        if plan.problem.present and max(plan.assignment.test_s) > EVEN_ENOUGH * np.mean(plan.assignment.test_s):
            assignment = Packer(plan.problem, self._goal).owners(plan.count)
        assert assignment.test_s
        mean_s = sum(assignment.test_s) / plan.count
        for shard, test_s in zip(assignment.shards, assignment.test_s, strict=True):
            if test_s <= EVEN_ENOUGH * mean_s:
                continue
            for index in sorted(shard, key=lambda index: -typical[index])[:_LONGEST_LOOKED_AT]:
                unit = plan.units[index]
                is_a_guess = not self._suite.parts[unit.command].has_times
                if (not is_a_guess or test_s > _WORTH_A_GUESS * mean_s) and self.pieces(unit):
                    yield unit
                    break

    def _with_too_many_tests(self, units: Sequence[Unit]) -> list[Unit]:
        """The units that dwarf a shard. While some shard has no unit, as many of the largest as it takes."""
        assert self._goal.shards
        tests = dict(zip(units, self._suite.test_counts(units), strict=True))
        missing = self._goal.shards - len(units)
        if missing <= 0:
            limit = _TOO_MANY_TESTS * sum(tests.values()) / self._goal.shards
            return [unit for unit in units if tests[unit] > limit]
        can_be_cut = [unit for unit in units if self.pieces(unit)]
        # Whole commands come first, since a cut between files parts no tests of one module.
        commands = [unit for unit in can_be_cut if not unit.part and len(self._suite.parts[unit.command].files) != 1]
        found = []
        for unit in sorted(commands or can_be_cut, key=lambda unit: -tests[unit]):
            if missing > 0:
                found.append(unit)
                missing -= len(self.pieces(unit)) - 1
        return found


def by_stand_in_times(problem: Problem, goal: Goal) -> Choice:
    """Packs by times that are not the step's own. Their figures mean nothing, so only the assignment is kept."""
    choice = choose(problem, replace(goal, budget_s=None))
    assignment = Assignment(choice.assignment.shards, claims=choice.assignment.claims, gpus=choice.assignment.gpus)
    return Choice(assignment, moved=choice.moved, kept=choice.kept)


def present_units(suite: Suite, units: list[Unit], *, as_written: bool = False) -> list[Unit]:
    """The units, with each command that is split today cut as it is today.

    A file that may no longer be parted is whole again, unless the step is wanted `as_written`, for its forecast.
    """
    found: list[Unit] = []
    for command, own in groupby(units, key=lambda unit: unit.command):
        parts = suite.parts[command]
        planned = command.split.planned.units if command.split else {}
        if (planned or command.foreign_flags) and parts.can_split and not suite.rules.keeps_whole(Unit(command)):
            parted = {scope for name in planned for scope in enclosing(name)[:-1]}
            below = parts.below if as_written else partial(suite.rules.below, command)
            found += [Unit(command, name) for name in leaves(parts.files, below, parted)]
        else:
            found += own
    return found


def _may_run_several_files(command: Command, call: TestCall) -> bool:
    """For a call of which the checkout shows no test file. A missing path counts only if it is named as a folder."""
    paths = [path for path in map(file_of, call.targets) if _PLAIN_PATH.fullmatch(path)]
    if call.by_package or not paths:
        return True
    return any(command.folder.locate(path).is_dir() or _TEST_FOLDER.search(path) for path in paths)
