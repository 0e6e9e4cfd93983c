"""Says in words why a plan is what it is."""

import glob
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from shardplan.commands import (
    INSIDE,
    add_to_settings,
    checkout,
    has_pytest_inside,
    line_to_add,
    may_hide_the_checkout,
    why_whole,
)
from shardplan.config import matches, may_part
from shardplan.history import Records
from shardplan.model import MEDIANS, SEPARATOR, Command, is_within_a_file
from shardplan.plan.cutting import EVEN_ENOUGH
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.past_builds import past_builds
from shardplan.plan.problems import Problems
from shardplan.plan.rules import StepRules
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.quantities import plural, show_budget, show_time
from shardplan.runtime.plans import MANIFEST_FOLDER

NO_BUDGET = "it has no budget; give --budget, or set one for it"
NO_TIMES = "no times yet"

# With fewer samples of a command, or of set-up, the history is called thin: it says little about how times vary.
THIN_BELOW_SAMPLES = 5
# A larger count is called faster only if it takes this share off the wall. Less is within a build's noise.
_WORTH_A_SHARD = 0.02
# The longest unit explains the wall if it is within this share of the heaviest shard's tests.
_NEAR_THE_FLOOR = 2 * _WORTH_A_SHARD
# Notes on guessed and borrowed times take at most this many lines, so that they do not bury the plan.
_MATRIX_NOTE = (
    "its jobs, GPUs and chance are those of one combination of its matrix. History does not tell combinations apart: "
    "a command has its slowest time in a build, but a report's times may be of any combination"
)
_MOST_NOTES = 4
_SOURCE_OF_TIMES = "from a log of `pytest -v` or from JUnit"


class Floor(NamedTuple):
    unit: str
    seconds: float


def missing_history(plan: StepPlan) -> str:
    lane = plan.evidence.records
    if not plan.step.tests:
        return "it has no test command"
    if lane.problem:
        return lane.problem
    if _has_own_times(lane):
        return "its history has no passing run of its present commands"
    return NO_TIMES


def how_to_get_times(plans: Sequence[StepPlan]) -> list[str]:
    """A few lines, to be said once for all the steps that have no times. There are none if no step lacks them."""
    if not any(plan.reason == NO_TIMES for plan in plans):
        return []
    return [
        "A budget needs times. Get them in one of three ways:",
        "1. From past builds: `shardplan fetch`, with BUILDKITE_API_TOKEN set.",
        "2. From a JUnit report: `pytest --junitxml=report.xml`, then `shardplan import report.xml`.",
        "3. From one sharded build: `shardplan balance --shards 4 --write` needs no times. Run that build, and give "
        f"`shardplan import` its jobs' logs or their `{MANIFEST_FOLDER}` folder.",
    ]


def floor(plan: StepPlan) -> Floor | None:
    """The longest unit, which no count of shards can beat."""
    seconds = plan.unit_seconds
    if not seconds or plan.count_only:
        return None
    if plan.problem and plan.problem.overhang_s:
        seconds = [share_s + more_s for share_s, more_s in zip(seconds, plan.problem.overhang_s, strict=True)]
    longest = seconds.index(max(seconds))
    return Floor(plan.units[longest].name, seconds[longest])


def what_binds(plan: StepPlan) -> str:
    """Why the plan misses its budget."""
    assert plan.choice and plan.forecast
    binds = plan.choice.binds
    setup = show_time(plan.forecast.slow_setup_s)
    if binds == "set-up":
        return f"set-up binds: it alone can take {setup}, and every shard pays it"
    if binds == "unit" and (longest := floor(plan)):
        reason = f"one unit binds: `{longest.unit}` takes {show_time(longest.seconds)}"
        if plan.goal.count_setup and plan.evidence.setup:
            reason += f", plus up to {setup} of set-up"
        return reason

    misses = _misses(plan, plan.choice.assignment)
    at_once = plan.goal.at_once
    if at_once and at_once <= plan.count:
        return f"`concurrency: {at_once}` binds, since further shards wait for their turn: {misses}"
    if plan.goal.shards or binds is None:
        return f"at {plural(plan.count, 'shard')}, {misses}"
    if binds == "max-shards":
        return f"--max-shards {plan.goal.max_shards} binds: {misses}"
    if binds == "rules":
        return f"the rules in the settings bind: {misses}"
    return f"times vary too much for any count: at best, {misses}"


def verdict(plan: StepPlan, assignment: Assignment) -> str:
    """Why this count was taken, or why it lost."""
    chosen = plan.assignment
    assert chosen
    count = len(assignment.shards)
    if count == plan.count:
        if not chosen.failed:
            return "chosen"
        return "chosen, but over budget" if plan.goal.shards else "best, but over budget"
    if count in plan.verdicts:
        return plan.verdicts[count]
    if count > plan.count and chosen.tail_wall_s and assignment.tail_wall_s:
        if assignment.tail_wall_s > chosen.tail_wall_s * (1 - _WORTH_A_SHARD):
            return "no faster: at the floor" if _is_at_floor(plan) else "no faster"
        if not assignment.failed and not plan.goal.shards:
            return "passes, but needs more GPUs"
    if assignment.failed:
        return f"fails: {_misses(plan, assignment, brief=True)}"
    if plan.goal.shards:
        return "not the count asked for"
    return "too narrow to change the plan"


def evidence_line(plan: StepPlan) -> str:
    """How much history the plan rests on."""
    if plan.count_only:
        return _walls_line(plan)
    builds: set[int] = set()
    for times in plan.evidence.times.values():
        builds.update(times.whole)
    if not builds:
        return "none of its own" if plan.follows else "none; units go by their numbers of tests, or else count as equal"

    counts = [len(plan.evidence.times[command].whole) for command in plan.step.tests]
    setup = plan.evidence.setup
    line = plural(len(builds), "build")
    if min(counts) < len(builds):
        line += f" ({min(counts)} to {max(counts)} a command)"
    line += f", {plural(len(setup), 'set-up')}"
    if setup:
        line += f" ({show_time(min(setup))} to {show_time(max(setup))})"
    if min(*counts, len(setup)) < THIN_BELOW_SAMPLES:
        return f"thin: {line}"
    return line


def _walls_line(plan: StepPlan) -> str:
    builds = past_builds(plan.evidence, plan.step.count)
    if not builds:
        return "none"
    counts = ", ".join(map(str, sorted({build.shards for build in builds})))
    line = f"the job walls of {plural(len(builds), 'build')}, at `parallelism` {counts}"
    return f"thin: {line}" if len(builds) < THIN_BELOW_SAMPLES else line


def gaps(plan: StepPlan) -> list[str]:
    """What the forecast had to assume."""
    if not plan.evidence.has_times:
        return []
    guessed = []
    borrowed = []
    for command, times in plan.evidence.times.items():
        if not times.whole:
            guessed.append(f"`{command.text}` has no passing run yet; its time is a guess")
        if times.borrowed and not times.renamed:
            borrowed.append(f"`{command.text}` uses times borrowed from before it was edited")
    notes = guessed + borrowed
    if len(notes) > _MOST_NOTES:
        shown = notes[: _MOST_NOTES - 1]
        notes = [*shown, f"{len(notes) - len(shown)} more commands have guessed or borrowed times"]
    if any(job.source == MEDIANS for job in plan.evidence.records.jobs):
        notes.append("imported medians count as one build, since they do not show how times vary")
    if plan.step.is_matrix:
        notes.append(_MATRIX_NOTE)
    if not plan.evidence.setup and plan.goal.count_setup:
        notes.append("set-up was never measured for this step; `shardplan fetch` reads it from job logs")
    if any(times.tests and not times.startups and not times.measured for times in plan.evidence.times.values()):
        notes.append("the time to start pytest and collect is not known, and counts as none; a job log or JUnit has it")
    return notes


def cuts(plan: StepPlan) -> list[str]:
    """What a cut rests on, or why the command that binds was not cut."""
    notes = []
    for command in plan.cut:
        if not any(plan.evidence.times[command].files.values()):
            notes.append(f"`{command.text}` has no times per file yet, so its files go by their numbers of tests")
    is_inline = any(entry.loader and not entry.loader.plan for entry in plan.step.entries)
    if plan.cut and may_hide_the_checkout(plan.step) and not is_inline:
        notes.append("its docker-compose service must see the checkout's `.buildkite` folder; if not, pass --inline")
    seconds = plan.unit_seconds
    if plan.choice and plan.choice.binds == "unit" and seconds:
        longest = plan.units[seconds.index(max(seconds))]
        if why := _why_not_cut(plan, longest.command):
            notes.append(why)
    return notes[:_MOST_NOTES]


def why_fewer_shards(plan: StepPlan) -> str:
    """Why the plan has fewer shards than were asked for."""
    reason = f"it has only {plural(len(plan.units), 'unit')}"
    if plan.count < len(plan.units):
        return f"the rules in the settings keep its {len(plan.units)} units on {plural(plan.count, 'shard')}"
    for command in plan.step.tests:
        if why := _why_not_cut(plan, command):
            return f"{reason}: {why}"
    if any(is_kept_whole(plan, unit) for unit in plan.units):
        return f"{reason}, since a file's tests stay together"
    return f"{reason}, which cannot be cut further"


def _why_not_cut(plan: StepPlan, command: Command) -> str | None:
    times = plan.evidence.times[command]
    if matches(command.text, plan.step.settings.never_split):
        return f"`never_split` keeps `{command.text}` whole"
    if command.can_be_cut:
        if why := why_whole(plan.step, command):
            return why
        if not times.tests and not any(checkout.is_visible(command.folder, call) for call in command.calls):
            return f"the checkout lacks the files that `{command.text}` runs, and there are no times per file"
        if times.files or not times.whole:
            return None
        return f"times per file, {_SOURCE_OF_TIMES}, would let `{command.text}` be split"
    if has_pytest_inside(command) or times.own_builds:
        return f"`{command.text}` runs pytest within it. {add_to_settings(plan.step, command.text, INSIDE)}"
    return f"`{command.text}` is not seen to run pytest; `shardplan exec` splits other runners"


def is_kept_whole(plan: StepPlan, unit: Unit) -> bool:
    """Whether the unit is one file, which stays whole for want of `split_within`."""
    problems = Problems(plan.step, plan.evidence)
    file = _only_file(problems, unit)
    return file is not None and not StepRules(problems).may_part(unit.command, file)


def file_without_test_times(plan: StepPlan) -> str | None:
    """What is needed to part a file that holds the plan back, where no gain can be worked out."""
    seconds = plan.unit_seconds
    if not (seconds and plan.choice):
        return None
    is_over_a_share = plan.goal.shards and max(seconds) > EVEN_ENOUGH * sum(seconds) / plan.goal.shards
    if plan.choice.binds != "unit" and not is_over_a_share:
        return None
    unit = plan.units[seconds.index(max(seconds))]
    file = _only_file(Problems(plan.step, plan.evidence), unit)
    timed = chain.from_iterable(plan.evidence.times[unit.command].tests.values())
    if file is None or any(name.startswith(file + SEPARATOR) for name in timed):
        return None
    needs = f"`{file}` runs whole. To be parted it needs times per test, {_SOURCE_OF_TIMES}"
    if not is_kept_whole(plan, unit):
        return needs
    return f"{needs}, and `split_within`. {line_to_add(plan.step.head, 'split_within', [glob.escape(file)])}"


def _only_file(problems: Problems, unit: Unit) -> str | None:
    """The unit's file, if it is one file that `split_within` could let a plan part."""
    command = unit.command
    if is_within_a_file(unit.part) or not command.can_be_cut or StepRules(problems).keeps_whole(unit):
        return None
    files = [unit.part] if unit.part else problems.parts[command].files
    if len(files) != 1 or checkout.must_stay_whole(command.folder, command.calls[0], files[0]):
        return None
    return files[0] if may_part(problems.step.settings, command.folder, files[0], is_agreed=True) else None


def _has_own_times(lane: Records) -> bool:
    """Whether any time was recorded under the step's name, for whatever command."""
    runs = chain.from_iterable(job.runs for job in lane.jobs if job.step)
    return any(run.seconds is not None or run.tests for run in runs)


def _is_at_floor(plan: StepPlan) -> bool:
    longest = floor(plan)
    if not longest or not plan.assignment:
        return False
    heaviest_s = max(plan.assignment.expected_test_s or [0])
    return longest.seconds >= heaviest_s * (1 - _NEAR_THE_FLOOR)


def _misses(plan: StepPlan, assignment: Assignment, *, brief: bool = False) -> str:
    """The gates that the assignment fails. `brief` is for a table's cell."""
    goal = plan.goal
    misses = []
    if "chance" in assignment.failed:
        confidence = f"{goal.confidence * 100:g}%"
        misses.append(f"chance < {confidence}" if brief else f"the chance is under {confidence}")
    if "slow set-up" in assignment.failed and goal.budget_s:
        limit = _show_limit(goal.budget_s * (1 - goal.margin))
        misses.append(f"wall > {limit}" if brief else f"the slow-set-up wall is over {limit}")
    separator = ", " if brief else " and "
    return separator.join(misses)


def _show_limit(seconds: float) -> str:
    """A whole number of half minutes is shown as a budget is typed."""
    return show_budget(seconds) if seconds % 30 == 0 else show_time(seconds)
