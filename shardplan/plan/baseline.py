"""What vLLM's `automatic_shard` would make of a step, and whether our plan is better.

The rule is restated from its public description, and never run. Our own forecast scores the shards that it gives.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from statistics import median

import numpy as np

from shardplan.model import Command, Step
from shardplan.plan.forecast import Flags, Floats
from shardplan.plan.packing import Assignment, evaluate, longest_first
from shardplan.plan.step_plan import StepPlan, Unit, whole_units
from shardplan.plan.suite import Suite
from shardplan.quantities import show_chance, show_time

# The rule.
_JOB_S = 1140.0
_MOST_SETUP_CHARGED_S = 180.0
_MOST_SHARDS = 10
_PERCENTILE = 80
_LEAST_UNTIMED_S = 5.0
_CALLS_PYTEST = re.compile(r"(\w+=\S* +)*pytest\b")
_IS_NOT_PLAIN = re.compile(r"[&|;<>`$\n]|(?<!\S)(-n ?(\d|auto|logical|=)|--numprocesses|PYTEST_ADDOPTS=)")

# Two plans that differ by less than these are as good as one another.
_SAME_CHANCE = 0.02
_SAME_WALL = 0.03
_SAME_COST = 0.02


def with_baseline(plan: StepPlan, suite: Suite) -> StepPlan:
    """A step with no times has none, and nor has one whose count is fixed, which the rule leaves alone."""
    step = plan.step
    if step.is_sharded or not step.tests or not suite.evidence.has_times:
        return plan
    units = whole_units(step)
    shards = [list(range(len(units)))]
    if _would_be_split(step):
        units, shards = _by_the_rule(suite)
    if plan.problem and plan.assignment and not plan.is_shared and units == plan.units:
        problem = plan.problem
    else:
        problem = suite.problem(units)
    return replace(plan, baseline=evaluate(problem, plan.goal, shards)) if problem.forecast else plan


def _would_be_split(step: Step) -> bool:
    """It takes only plain calls of pytest, with nothing else after the first."""
    if not step.other_sharder or step.is_one_job_for_its_sharder:
        return False
    texts = [command.text for command in step.commands]
    tests = list(dropwhile(lambda text: not _CALLS_PYTEST.match(text), texts))
    if len(tests) < len(step.tests):
        return False
    return all(_CALLS_PYTEST.match(text) and not _IS_NOT_PLAIN.search(text) for text in tests)


def _by_the_rule(suite: Suite) -> tuple[list[Unit], list[list[int]]]:
    room_s = _JOB_S - min(median(suite.evidence.setup or [0.0]), _MOST_SETUP_CHARGED_S)
    units = [unit for command in suite.step.tests for unit in _files_of(command, suite)]
    seconds = _planned_seconds(units, suite)
    while (finer := _with_long_units_cut(units, seconds > room_s, suite)) != units:
        units = finer
        seconds = _planned_seconds(units, suite)
    return _with_whole_commands(units, _fewest_that_fit(seconds, room_s))


def _files_of(command: Command, suite: Suite) -> list[Unit]:
    parts = suite.parts[command]
    return [Unit(command, file) for file in parts.files] if parts.can_split else [Unit(command)]


def _with_long_units_cut(units: list[Unit], is_long: Flags, suite: Suite) -> list[Unit]:
    finer = []
    for unit, must_be_cut in zip(units, is_long, strict=True):
        names = suite.parts[unit.command].below(unit.part) if must_be_cut and unit.part else []
        finer += [Unit(unit.command, name) for name in names] or [unit]
    return finer


def _planned_seconds(units: list[Unit], suite: Suite) -> Floats:
    """A unit with no time counts as the median one."""
    by_build = suite.observe(units).seconds
    seconds: Floats = by_build[0].copy()
    if len(by_build) > 1:
        is_timed = ~np.isnan(by_build).all(axis=0)
        seconds[is_timed] = np.nanpercentile(by_build[:, is_timed], _PERCENTILE, axis=0)
    untimed = np.isnan(seconds)
    seconds[untimed] = max(median(seconds[~untimed].tolist() or [0.0]), _LEAST_UNTIMED_S)
    return seconds


def _fewest_that_fit(seconds: Floats, room_s: float) -> list[int]:
    """Each unit's shard, longest first. Where no count fits, it takes the fewest that are as fast as the most."""
    order = np.argsort(-seconds, kind="stable")
    milliseconds = np.rint(seconds[order] * 1000).astype(np.int64).tolist()

    def heaviest_s(count: int) -> float:
        return float(np.bincount(longest_first(milliseconds, count), seconds[order]).max())

    most = min(len(seconds), _MOST_SHARDS)
    limit_s = max(room_s, heaviest_s(most))
    counts = range(min(max(int(seconds.sum() / limit_s), 1), most), most + 1)
    count = next(count for count in counts if heaviest_s(count) <= limit_s)
    shards: list[int] = np.array(longest_first(milliseconds, count))[np.argsort(order)].tolist()
    return shards


def _with_whole_commands(units: list[Unit], shard_of: list[int]) -> tuple[list[Unit], list[list[int]]]:
    """A command that stays on one shard is forecast whole, as in our plans, so that like is held against like."""
    shard_counts = Counter(command for command, _ in set(zip((unit.command for unit in units), shard_of, strict=True)))
    placed = {}
    for unit, shard in zip(units, shard_of, strict=True):
        placed[unit if shard_counts[unit.command] > 1 else Unit(unit.command)] = shard
    shards: dict[int, list[int]] = {}
    for index, shard in enumerate(placed.values()):
        shards.setdefault(shard, []).append(index)
    return list(placed), list(shards.values())


def gain_over_the_baseline(family: Sequence[StepPlan]) -> str | None:
    """How the plans are better. None if they are not, or if any of them is worse."""
    pairs = [(plan, plan.assignment, plan.baseline) for plan in family if plan.assignment and plan.baseline]
    if any(_is_slower(ours, than=theirs) for _, ours, theirs in pairs):
        return None
    our_minutes = sum(_minutes(plan, ours) for plan, ours, _ in pairs)
    their_minutes = sum(_minutes(plan, theirs) for plan, _, theirs in pairs)
    is_free = our_minutes <= their_minutes * (1 + _SAME_COST)
    is_free = is_free and not any(_is_faster(theirs, than=ours) for _, ours, theirs in pairs)
    for plan, ours, theirs in pairs:
        # Speed is worth a price, in minutes or in another's speed, only where the rule misses the budget.
        if (theirs.failed or is_free) and _is_faster(ours, than=theirs):
            whose = f"{plan.step.key} gets " if len(family) > 1 else ""
            chances = f"{show_chance(ours.chance)} chance against {show_chance(theirs.chance)}"
            walls = f"a slow wall of {show_time(ours.tail_wall_s)} against {show_time(theirs.tail_wall_s)}"
            return f"{whose}{chances}, and {walls}"
    if our_minutes < their_minutes * (1 - _SAME_COST):
        who = "with its mirrors, the step" if len(family) > 1 else "it"
        return f"{who} costs {1 - our_minutes / their_minutes:.0%} less"
    return None


def with_any_loss(plan: StepPlan) -> StepPlan:
    """For a plan that is written because it was asked for."""
    if plan.assignment and plan.baseline and plan.is_sharded and _is_slower(plan.assignment, than=plan.baseline):
        return plan.with_advice("this is slower than with automatic_shard; `--shards 1 --write` gives the step back")
    return plan


def _minutes(plan: StepPlan, assignment: Assignment) -> float:
    """A job with no GPU still holds an agent."""
    return plan.gpu_minutes(assignment) or (assignment.job_seconds or 0) / 60


def _is_slower(one: Assignment, *, than: Assignment) -> bool:
    """Of two that meet the budget, neither is."""
    return bool(one.failed) and _is_faster(than, than=one)


def _is_faster(one: Assignment, *, than: Assignment) -> bool:
    if bool(one.failed) != bool(than.failed):
        return not one.failed
    gain = (one.chance or 0) - (than.chance or 0)
    if abs(gain) >= _SAME_CHANCE:
        return gain > 0
    return (one.tail_wall_s or 0) < (than.tail_wall_s or 0) * (1 - _SAME_WALL)
