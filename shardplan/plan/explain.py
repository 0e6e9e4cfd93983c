"""Says in words why a plan is what it is. Every reason and note is worked out here, from the finished plan."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from shardplan.commands import (
    about,
    checkout,
    has_pytest_inside,
    line_to_add,
    may_hide_the_checkout,
    shows_its_sharding,
    why_whole,
    worded,
    works_as_one_job,
)
from shardplan.config import matches, may_part
from shardplan.history import CommandTimes, MeasuredBuild
from shardplan.model import SEPARATOR, Command, is_within_a_file
from shardplan.plan.cutting import EVEN_ENOUGH
from shardplan.plan.forecast import ASSUMED_FIXED_FRACTION, WallModel
from shardplan.plan.packing import Assignment, choose
from shardplan.plan.size_notes import notes_on_sizes
from shardplan.plan.step_plan import THIN_BELOW_SAMPLES, Status, StepPlan, Unit
from shardplan.plan.suite import Suite
from shardplan.plan.walls import UNSET, forecast_of_walls, past_builds, present_walls
from shardplan.quantities import plural, show_budget, show_time
from shardplan.runtime.ownership import HASHED_PART
from shardplan.runtime.plans import MANIFEST_FOLDER

# A larger count is called faster only if it takes this fraction off the wall. Less is within a build's noise.
_WORTH_A_SHARD = 0.02
# The longest unit explains the wall if it is within this fraction of the heaviest shard's tests.
_NEAR_THE_FLOOR = 2 * _WORTH_A_SHARD
# Notes of one kind take at most this many lines, so that they do not bury the plan.
_MOST_NOTES = 4
_MOST_NAMED = 3

_NO_TIMES = "no times yet"
_SOURCE_OF_TIMES = "from a log of `pytest -v` or from JUnit"
_GET_TIMES = "to shard it, get times per test: `shardplan fetch` its logs, or `shardplan import` a log or a report"


class Floor(NamedTuple):
    unit: str
    seconds: float


def explained(plan: StepPlan, suite: Suite) -> StepPlan:
    """The plan with its reason and its notes. One that leaves a step with no times as it is goes by its walls."""
    status = plan.status
    reason = plan.reason or _reason(plan, suite)
    walls = None
    is_left_as_it_is = plan.choice is None or not (plan.is_sharded or plan.step.is_sharded)
    if is_left_as_it_is and not plan.count_only and (builds := present_walls(plan.step, plan.evidence)):
        walls = forecast_of_walls(builds, plan.goal)
        status, reason = _by_walls(plan, walls, builds) or (status, reason)

    advice = tuple(_to_part_a_file(plan, suite))
    notes = _count_notes(plan) if plan.count_only else _notes(plan, suite)
    return replace(plan, status=status, reason=reason, walls=walls, advice=advice, notes=(*advice, *notes, *plan.notes))


def _reason(plan: StepPlan, suite: Suite) -> str | None:
    goal = plan.goal
    if plan.status == "over_budget":
        return what_binds(plan)
    if plan.status == "no_history":
        if plan.planned and not plan.follows and goal.shards is None and goal.budget_s is None:
            return "it has no budget; give --budget, or set one for it"
        return missing_history(plan)
    if not plan.count_only and not plan.step.tests:
        return missing_history(plan)
    if plan.count < (goal.shards or 0) and not plan.follows:
        return _why_fewer_shards(plan, suite)
    return None


def missing_history(plan: StepPlan) -> str:
    records = plan.evidence.records
    if plan.count_only:
        why = "its count is chosen from past jobs' walls, and no build has one for every shard; run `shardplan fetch`"
        return records.problem or why
    if not plan.step.tests:
        return "it has no test command"
    if records.problem:
        return records.problem
    own_runs = chain.from_iterable(job.runs for job in records.jobs if job.step)
    if any(run.seconds is not None or run.tests for run in own_runs):
        return "its history has no passing run of its present commands"
    return _NO_TIMES


def _by_walls(plan: StepPlan, walls: Assignment, builds: list[MeasuredBuild]) -> tuple[Status, str] | None:
    if plan.status != "no_history" or not plan.step.tests or not plan.goal.budget_s:
        return None
    if not walls.failed and len(builds) < THIN_BELOW_SAMPLES:
        why = f"but under {THIN_BELOW_SAMPLES} builds show them, so the chance may be lower"
        return "ok", f"its walls meet the budget, {why}"
    if not walls.failed:
        return "ok", "its walls meet the budget, so it needs no times per test"
    if not plan.goal.count_setup:
        return None  # The walls hold set-up, which this budget leaves out.
    slowest = sorted(build.worst_s or 0 for build in builds)
    took = f"wall was {show_time(slowest[0])}"
    if len(builds) > 1:
        took = f"walls were {show_time(slowest[0])} to {show_time(slowest[-1])}"
    return "over_budget", f"its {took} in {plural(len(builds), 'build')}; {_GET_TIMES}"


def how_to_get_times(plans: Sequence[StepPlan]) -> list[str]:
    """A few lines, to be said once for all the steps that have no times. There are none if no step lacks them."""
    if not any(plan.reason == _NO_TIMES for plan in plans):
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
        seconds = [own_s + more_s for own_s, more_s in zip(seconds, plan.problem.overhang_s, strict=True)]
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
    if at_once and at_once <= plan.job_count:
        return f"`concurrency: {at_once}` binds, since further shards wait for their turn: {misses}"
    if plan.goal.shards or binds is None:
        return f"at {plural(plan.count, 'shard')}, {misses}"
    if binds == "max-shards":
        return f"--max-shards {plan.goal.max_shards} binds: {misses}"
    if binds == "rules":
        return f"the rules in the settings bind: {misses}"
    if plan.goal.count_setup and not plan.forecast.slow_setup_s and _fits_without_setup(plan):
        return (
            "the tests fit, but set-up is not known, so the chance allows for cold starts of minutes. "
            "Measure it with `shardplan fetch`, or set `budget_includes_setup: false`"
        )
    return f"times vary too much for any count: at best, {misses}"


def _fits_without_setup(plan: StepPlan) -> bool:
    if plan.problem is None or plan.count_only:
        return False
    return choose(plan.problem, replace(plan.goal, count_setup=False)).fits


def _misses(plan: StepPlan, assignment: Assignment, *, brief: bool = False) -> str:
    """The gates that the assignment fails. `brief` is for a table's cell."""
    goal = plan.goal
    misses = []
    if "chance" in assignment.failed:
        confidence = f"{goal.confidence * 100:g}%"
        misses.append(f"chance < {confidence}" if brief else f"the chance is under {confidence}")
    if "slow set-up" in assignment.failed and goal.budget_s:
        limit_s = goal.budget_s * (1 - goal.margin)
        # A whole number of half minutes is shown as a budget is typed.
        limit = show_budget(limit_s) if limit_s % 30 == 0 else show_time(limit_s)
        misses.append(f"wall > {limit}" if brief else f"the slow-set-up wall is over {limit}")
    separator = ", " if brief else " and "
    return separator.join(misses)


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
    if plan.step.sizes and not assignment.failed and not plan.goal.shards:
        is_dearer = (plan.gpu_minutes(assignment) or 0) > (plan.gpu_minutes(chosen) or 0)
        return "passes, but costs more" if is_dearer else "too narrow to change the plan"
    if count > plan.count and chosen.tail_wall_s and assignment.tail_wall_s:
        if assignment.tail_wall_s > chosen.tail_wall_s * (1 - _WORTH_A_SHARD):
            longest = floor(plan)
            is_at_floor = longest and longest.seconds >= max(chosen.expected_test_s or [0]) * (1 - _NEAR_THE_FLOOR)
            return "no faster: at the floor" if is_at_floor else "no faster"
        if not assignment.failed and not plan.goal.shards:
            return f"passes, but needs more {'GPUs' if plan.step.has_gpus else 'jobs'}"
    if assignment.failed:
        return f"fails: {_misses(plan, assignment, brief=True)}"
    if plan.goal.shards:
        return "not its step's count" if plan.follows else "not the count asked for"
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
    return f"thin: {line}" if plan.is_thin else line


def _walls_line(plan: StepPlan) -> str:
    builds = past_builds(plan.evidence, plan.step.count)
    if not builds:
        return "none"
    counts = ", ".join(map(str, sorted({build.shards for build in builds})))
    line = f"the job walls of {plural(len(builds), 'build')}, at `parallelism` {counts}"
    return f"thin: {line}" if len(builds) < THIN_BELOW_SAMPLES else line


def _why_fewer_shards(plan: StepPlan, suite: Suite) -> str:
    reason = f"it has only {plural(len(plan.units), 'unit')}"
    if plan.count < len(plan.units):
        return f"the rules in the settings keep its {len(plan.units)} units on {plural(plan.count, 'shard')}"
    for command in plan.step.tests:
        if why := _why_not_cut(plan, command):
            return f"{reason}: {why}"
    if any(is_kept_whole(suite, unit) for unit in plan.units):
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
        return worded(plan.step, about(command, "runs pytest within it", "inside"))
    return f"`{command.text}` is not seen to run pytest; `shardplan exec` splits other runners"


def is_kept_whole(suite: Suite, unit: Unit) -> bool:
    """Whether the unit is one file, which stays whole for want of `split_within`."""
    file = _only_file(suite, unit)
    return file is not None and not suite.rules.may_part(unit.command, file)


def _only_file(suite: Suite, unit: Unit) -> str | None:
    """The unit's file, if it is one file that `split_within` could let a plan part."""
    command = unit.command
    if is_within_a_file(unit.part) or not command.can_be_cut or suite.rules.keeps_whole(unit):
        return None
    files = [unit.part] if unit.part else suite.parts[command].files
    if len(files) != 1 or checkout.must_stay_whole(command.folder, command.calls[0], files[0]):
        return None
    return files[0] if may_part(suite.step.settings, command.folder, files[0], is_agreed=True) else None


def _longest_unit(plan: StepPlan) -> Unit:
    assert plan.forecast
    return plan.units[int(plan.forecast.typical.argmax())]


def _to_part_a_file(plan: StepPlan, suite: Suite) -> Iterator[str]:
    """What is needed to part a file that holds the plan back, where no gain can be worked out."""
    seconds = plan.unit_seconds
    if not (seconds and plan.choice) or plan.count_only:
        return
    is_over_a_shard = plan.goal.shards and max(seconds) > EVEN_ENOUGH * sum(seconds) / plan.goal.shards
    if plan.choice.binds != "unit" and not is_over_a_shard:
        return
    unit = _longest_unit(plan)
    file = _only_file(suite, unit)
    timed = chain.from_iterable(plan.evidence.times[unit.command].tests.values())
    if file is None or any(name.startswith(file + SEPARATOR) for name in timed):
        return
    needs = f"`{file}` runs whole. To be parted it needs times per test, {_SOURCE_OF_TIMES}"
    if is_kept_whole(suite, unit):
        needs += f", and `split_within`. {line_to_add(plan.step.head, 'split_within', [glob.escape(file)])}"
    yield needs


def _notes(plan: StepPlan, suite: Suite) -> Iterator[str]:
    if not plan.problem:
        return
    if plan.planned and not plan.step.inherits_commands:
        for pattern in suite.rules.unmatched(plan.units):
            yield f"the rule for {pattern!r} matches no unit"
    if plan.planned and plan.step.matrix and plan.step.as_written_for(plan.count) is not plan.step:
        yield f"it is written as named jobs, each with the whole matrix, since {plan.step.matrix.why_no_more}"
    if plan.step.jobs_per_shard > 1:
        yield _about_its_matrix(plan)
    if plan.planned and plan.step.shares_today and plan.count > 1 and not plan.step.may_share and not plan.is_shared:
        yield "named jobs cannot share work, so its shards stop sharing it; `--style guards --share` brings that back"
    yield from _idle_shards(plan)
    if plan.planned and plan.step.settings.needs_gpus and not plan.step.parent and plan.goal.shards != 1:
        yield from notes_on_sizes(plan, suite)
    if plan.evidence.has_times:
        yield from _assumptions(plan)
    yield from list(_cut_notes(plan))[:_MOST_NOTES]
    if plan.forecast:
        yield from _costs_beyond_the_units(plan, suite)
    if plan.is_shared and plan.step.settings.collect == "own":
        yield "`collect: own` has no effect with `share`: a shard may claim any file, so it collects them all"
    yield from plan.evidence.notes
    if plan.evidence.is_from_walls and plan.choice:
        yield "its command's time is taken from its jobs' walls, which may include set-up"


def _idle_shards(plan: StepPlan) -> Iterator[str]:
    """A mirror that inherits too many shards has a note of its own."""
    if not plan.assignment or plan.count == 1 or plan.is_shared:
        return
    empty = []
    doubtful = []
    for number, shard in enumerate(plan.assignment.shards):
        if not shard:
            empty.append(str(number))
        elif all(_may_hold_no_test(plan, plan.units[at]) for at in shard):
            doubtful.append(str(number))
    if empty and not plan.follows:
        yield f"shard {', '.join(empty)} runs set-up alone"
    if doubtful:
        which = "any shard" if len(doubtful) == plan.count else f"shard {', '.join(doubtful)}"
        yield f"{which} may run no test: only a build shows which files its command selects tests from"


def _may_hold_no_test(plan: StepPlan, unit: Unit) -> bool:
    command = unit.command
    if not unit.part or plan.evidence.times[command].files:
        return False
    is_a_script = matches(command.text, plan.step.settings.inside)
    return is_a_script or unit.part.startswith(HASHED_PART) or any(call.filtered for call in command.calls)


def _assumptions(plan: StepPlan) -> Iterator[str]:
    guessed = []
    borrowed = []
    for command, times in plan.evidence.times.items():
        if not times.whole:
            guessed.append(f"`{command.text}` has no passing run yet; its time is a guess")
        if times.borrowed and not times.renamed:
            borrowed.append(f"`{command.text}` uses times borrowed from before it was edited")
    notes = guessed + borrowed
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES - 1 :] = [f"{len(notes) - _MOST_NOTES + 1} more commands have guessed or borrowed times"]
    yield from notes
    if plan.evidence.has_medians:
        yield "imported medians count as one build, since they do not show how times vary"
    if not plan.evidence.setup and plan.goal.count_setup:
        yield "set-up was never measured for this step; `shardplan fetch` reads it from job logs"
    if any(map(_lacks_its_startup, plan.evidence.times.values())):
        yield "the time to start pytest and collect is not known, and counts as none; a job log or JUnit has it"


def _about_its_matrix(plan: StepPlan) -> str:
    combinations = plan.step.jobs_per_shard
    note = f"its {combinations} combinations make {plan.job_count} jobs"
    if not plan.forecast:
        return note
    note += "; a shard's time is that of its slowest, and the other figures are for all of them"
    if plan.borrowing:
        note += f". The step's times stand in for {len(plan.borrowing)} of them"
    return note


def _lacks_its_startup(times: CommandTimes) -> bool:
    return bool(times.tests) and not (times.startups or times.reported_startups or times.measured)


def _cut_notes(plan: StepPlan) -> Iterator[str]:
    """What a cut rests on, or why the command that binds was not cut."""
    for command in plan.cut:
        if any(unit.command is command and unit.part.startswith(HASHED_PART) for unit in plan.units):
            how = "until it has times, they go by a hash of their names, which may leave a shard none"
            yield f"only the job can tell which files `{command.text}` runs; {how}"
        elif not any(plan.evidence.times[command].files.values()):
            yield f"`{command.text}` has no times per file yet, so its files go by their numbers of tests"
        if exits := [code.place for code in command.effects.early_exits if code.file]:
            yield f"if it exits at {exits[0]}, before its pytest, a shard fails; skip the step with `if` instead"
        first_of = {call.purpose: call.code for call in reversed(command.effects.unknown_calls) if call.code.file}
        if code := first_of.get("own logs"):
            yield f"from {code.place} on, each shard reports or uploads only its own part, under the same names"
        if code := first_of.get("service"):
            yield f"each shard starts a container at {code.place}; two on one machine may clash over a name or a port"
    is_inline = any(entry.loader and not entry.loader.plan for entry in plan.step.entries)
    if plan.cut and may_hide_the_checkout(plan.step) and not is_inline:
        yield "its docker-compose service must see the checkout's `.buildkite` folder; if not, pass --inline"
    if plan.choice and plan.choice.binds == "unit" and (why := _why_not_cut(plan, _longest_unit(plan).command)):
        yield why


def _costs_beyond_the_units(plan: StepPlan, suite: Suite) -> Iterator[str]:
    all_times = plan.evidence.times
    if unmeasured := [command for command in plan.cut if not all_times[command].fixtures_are_measured]:
        note = f"each shard of {_named(unmeasured)} may pay shared fixtures and warm-up again"
        if suspected := suite.fixtures(plan.units).suspected:
            largest = max(suspected, key=lambda cost: cost.seconds)
            allowance = "counts" if largest.is_likely else "allows a small chance for"
            note += f", so the forecast {allowance} {show_time(largest.seconds)} of `{largest.test}` on the others too"
        yield f"{note}; import or fetch one sharded build to measure them"

    summed = []
    for command, times in all_times.items():
        if times.tests and not times.walls and not times.own_builds and times.asks_for_workers:
            summed.append(command)
    if summed:
        yield f"{_named(summed)} runs tests side by side, but only their sum is known; import a log or a JUnit report"

    agents = plan.evidence.agents
    if agents.chances:
        fastest, *_, slowest = sorted(agents.fractions, key=lambda agent: agents.slowness.get(agent, 1.0))
        longer = agents.slowness[slowest] / agents.slowness[fastest] - 1
        yield f"tests take {longer:.0%} longer on agent `{slowest}` than on `{fastest}`, and a shard may get either"

    at_once = plan.goal.at_once
    if at_once and at_once < plan.job_count and plan.status == "ok":
        yield f"`concurrency: {at_once}` makes some shards wait for others, and the wall counts that"


def _count_notes(plan: StepPlan) -> Iterator[str]:
    """For a step that shards itself."""
    step = plan.step
    if not plan.choice:
        return
    if plan.forecast:
        model = WallModel(past_builds(plan.evidence, step.count))
        if plan.count == 2 and not plan.goal.shards and not works_as_one_job(step):
            yield f"one job was not tried: {UNSET}"
        if plan.count not in model.counts_seen:
            note = f"it never ran as {plural(plan.count, 'job')}, so this is extrapolated from {model.latest_count}"
            if plan.count > model.latest_count and model.measured_fixed_fraction is None:
                note += f", taking {ASSUMED_FIXED_FRACTION:.0%} of a shard's time as repeated in each"
            yield f"{note}; plan again after a few builds"
        if not plan.forecast.knows_the_chance:
            yield "the chance is not known: one file or test may outlast a shard, which job walls cannot show"
        if not any(model.setup_s):
            yield "set-up is not known apart from the walls; `shardplan fetch` reads it from job logs"
    if plan.planned and not shows_its_sharding(step):
        yield "nothing here is seen to read the index; unless something does, each job runs all tests"
    if plan.planned and plan.count == 1 and not works_as_one_job(step):
        yield f"{UNSET}; make sure that it runs all its tests then"


def _named(commands: list[Command]) -> str:
    names = ", ".join(f"`{command.text}`" for command in commands[:_MOST_NAMED])
    if len(commands) > _MOST_NAMED:
        return f"{names} and {len(commands) - _MOST_NAMED} more commands"
    return names
