"""Chooses the units: whole commands if they do, else files, else parts of the files that are too long alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardplan.model.plan import Unit
from shardplan.packing.count import Choice, choose, evaluate
from shardplan.packing.problem import Goal, Problem, Rules
from shardplan.planning.problems import Problems, whole_units
from shardplan.planning.rules import StepRules
from shardplan.planning.units import as_planned

_WORTH_CUTTING = 0.97  # of the wall, where the budget is missed either way
_MOST_ROUNDS = 8
_LONGEST_LOOKED_AT = 500


@dataclass(frozen=True)
class Attempt:
    units: list[Unit]
    problem: Problem
    choice: Choice

    @property
    def count(self) -> int:
        return len(self.choice.assignment.shards)


class Cutter:
    def __init__(self, problems: Problems, goal: Goal, *, fresh: bool) -> None:
        self.problems, self.goal, self.fresh = problems, goal, fresh
        self.rules = StepRules(problems)

    def best(self) -> Attempt:
        whole = whole_units(self.problems.step)
        if self.goal.shards == 1:
            return self._attempt(whole, Rules())
        needed = self._cut(whole, [unit for unit in whole if self.rules.needs_files(unit.command)])
        present = needed if self.fresh else present_units(self.problems, needed)
        best = latest = self._attempt(present)
        if (present != needed and best.count == 1) or (present != needed and self._whole_needs_fewer(needed, best)):
            best = latest = self._attempt(needed)
        for _ in range(_MOST_ROUNDS):
            finer = None if self._is_enough(latest) else next(self._finer(latest), None)
            if finer is None:
                break
            latest = self._attempt(finer)
            best = latest if self._is_better(latest, best) else best
        return best

    def _attempt(self, units: list[Unit], rules: Rules | None = None) -> Attempt:
        problem = self.problems.build(units, fresh=self.fresh, rules=rules or self.rules.over(units))
        return Attempt(units, problem, choose(problem, self.goal))

    def _whole_needs_fewer(self, units: list[Unit], cut: Attempt) -> bool:
        whole = self._attempt(units) if self.goal.shards is None else None
        return bool(whole and whole.choice.fits and whole.count < cut.count)

    def _is_enough(self, attempt: Attempt) -> bool:
        has_count = attempt.count >= (self.goal.shards or 0)
        return has_count and (attempt.choice.fits or attempt.choice.binds == "set-up")

    def _is_better(self, new: Attempt, old: Attempt) -> bool:
        if self.goal.shards and new.count != old.count:
            return new.count > old.count
        new_wall, old_wall = (attempt.choice.assignment.tail_wall_s or 0 for attempt in (new, old))
        return new.count > 1 and (new.choice.fits or new_wall < old_wall * _WORTH_CUTTING)

    def _finer(self, attempt: Attempt) -> Iterator[list[Unit]]:
        """The ways to cut further, the least first."""
        units, too_long = attempt.units, self._too_long(attempt)
        commands = [unit for unit in units if not unit.part]
        for chosen in ([unit for unit in too_long if not unit.part], commands, too_long):
            if (finer := self._cut(units, chosen)) != units:
                yield finer

    def _too_long(self, attempt: Attempt) -> list[Unit]:
        forecast = attempt.problem.forecast
        if forecast is None:
            return []
        longest = [int(at) for at in np.argsort(-forecast.typical, kind="stable")[:_LONGEST_LOOKED_AT]]
        found = []
        for at in longest if self.goal.budget_s else ():
            if not evaluate(attempt.problem, self.goal, [[at]]).failed:
                break
            found.append(at)
        if len(attempt.units) < (self.goal.shards or 0):
            # The count cannot be met as it is. A command gives way if it outlasts an even shard; a file only if it
            # is most of the work, since files are best kept whole.
            total, even = float(forecast.typical.sum()), 1 / (self.goal.shards or 1)
            found += [
                at for at in longest if forecast.typical[at] > total * (2 / 3 if attempt.units[at].part else even)
            ]
        return [attempt.units[at] for at in found]

    def _cut(self, units: list[Unit], chosen: list[Unit]) -> list[Unit]:
        wanted = set(chosen)
        return [piece for unit in units for piece in (self._pieces(unit) if unit in wanted else [unit])]

    def _pieces(self, unit: Unit) -> list[Unit]:
        parts = self.problems.parts[unit.command]
        if not parts.can_split or self.rules.keeps_whole(unit):
            return [unit]
        names = parts.below(unit.part) if unit.part else parts.files
        return [Unit(unit.command, name) for name in names] or [unit]


def present_units(problems: Problems, units: list[Unit]) -> list[Unit]:
    """The units, with each command that is split today cut as it is today."""
    rules, found = StepRules(problems), []
    commands = list(dict.fromkeys(unit.command for unit in units))
    for command in commands:
        parts = problems.parts[command]
        planned = command.split.planned.units if command.split else {}
        if (planned or command.foreign_flags) and parts.can_split and not rules.keeps_whole(Unit(command)):
            cut = [name for name in planned if not rules.keeps_whole(Unit(command, name.partition("::")[0]))]
            found += [Unit(command, name) for name in as_planned(parts, cut)]
        else:
            found += (
                [unit for unit in units if unit.command is command] if len(units) > len(commands) else [Unit(command)]
            )
    return found
