"""Splits a step that has no times yet, evenly by the number of its tests."""

from dataclasses import replace

import numpy as np

from shardplan.forecast.model import forecast
from shardplan.forecast.observed import Observed
from shardplan.model.assignment import Assignment
from shardplan.model.unit import Unit
from shardplan.packing.count import Choice, choose
from shardplan.packing.problem import Goal, Problem
from shardplan.runners import checkout


def choose_by_count(units: list[Unit], problem: Problem, goal: Goal) -> Choice:
    """A test stands in for a second. The figures that this gives mean nothing, so only the assignment is kept."""
    counts = np.array([_test_counts(units)], dtype=float)
    counted = replace(problem, forecast=forecast(Observed(counts, [])))
    choice = choose(counted, replace(goal, budget_s=None))
    assignment = Assignment(choice.assignment.shards)
    return replace(choice, assignment=assignment, sweep=[assignment], fits=True, binds=None)


def _test_counts(units: list[Unit]) -> list[int]:
    """A command whose files cannot be seen counts as a usual command of the step, and an empty file as one test."""
    counts = [_tests_in(unit) for unit in units]
    of_command: dict[object, int] = {}
    for unit, count in zip(units, counts, strict=True):
        if count:
            of_command[unit.command] = of_command.get(unit.command, 0) + count
    usual = round(float(np.median(list(of_command.values()) or [1])))
    return [count or (1 if unit.part else usual) for unit, count in zip(units, counts, strict=True)]


def _tests_in(unit: Unit) -> int:
    command = unit.command
    if not command.calls:
        return 0
    if unit.part:
        return checkout.count_tests(command.folder, command.calls[0], unit.part)
    files = {file for call in command.calls for file in checkout.possible_files(command.folder, call)}
    return sum(checkout.count_tests(command.folder, command.calls[0], file) for file in files)
