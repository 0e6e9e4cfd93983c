"""Says in words why a plan is what it is."""

from shardplan.model.assignment import Assignment
from shardplan.model.plan import StepPlan
from shardplan.planning.units import takes_plugin
from shardplan.quantities import plural, show_budget, show_time
from shardplan.runners import calls_in

_THIN_BELOW_SAMPLES = 5
_WORTH_A_SHARD = 0.02  # of the wall


def missing_history(plan: StepPlan) -> str:
    if not plan.step.tests:
        return "it has no test command"
    if plan.evidence.lane.problem:
        return plan.evidence.lane.problem
    if any(run.seconds is not None or run.tests for job in plan.evidence.lane.jobs if job.step for run in job.runs):
        return "its history has no passing run of its present commands"
    return "no times yet; run `shardplan fetch` or `shardplan import`, or pass --shards N"


def floor(plan: StepPlan) -> tuple[str, float] | None:
    """The longest unit, which no count of shards can beat."""
    seconds = plan.unit_seconds
    if not seconds:
        return None
    longest = max(range(len(seconds)), key=seconds.__getitem__)
    return plan.units[longest].name, seconds[longest]


def what_binds(plan: StepPlan) -> str:
    assert plan.choice and plan.problem and plan.problem.forecast
    longest, binds = floor(plan), plan.choice.binds
    setup = show_time(plan.problem.forecast.slow_setup_s)
    misses = _misses(plan, plan.choice.assignment)
    if binds == "set-up":
        return f"set-up binds: it alone can take {setup}, and every shard pays it"
    if binds == "unit" and longest:
        with_setup = f", plus up to {setup} of set-up" if plan.goal.count_setup and plan.evidence.setup else ""
        return f"one unit binds: `{longest[0]}` takes {show_time(longest[1])}{with_setup}"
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
    if len(assignment.shards) == plan.count:
        return "chosen" if not chosen.failed else f"{'chosen' if plan.goal.shards else 'best'}, but over budget"
    if len(assignment.shards) in plan.verdicts:
        return plan.verdicts[len(assignment.shards)]
    if len(assignment.shards) > plan.count and chosen.tail_wall_s and assignment.tail_wall_s:
        if assignment.tail_wall_s > chosen.tail_wall_s * (1 - _WORTH_A_SHARD):
            return "no faster: at the floor" if _at_floor(plan) else "no faster"
        if not assignment.failed and not plan.goal.shards:
            return "passes, but needs more GPUs"
    if assignment.failed:
        return f"fails: {_misses(plan, assignment, brief=True)}"
    return "not the count asked for" if plan.goal.shards else "too narrow to change the plan"


def evidence_line(plan: StepPlan) -> str:
    counts = [len(plan.evidence.times[command].whole) for command in plan.step.tests]
    builds = {build for times in plan.evidence.times.values() for build in times.whole}
    if not builds:
        return "none; units count as equal" if not plan.follows else "none of its own"
    span = f" ({min(counts)} to {max(counts)} a command)" if min(counts) < len(builds) else ""
    setup = plan.evidence.setup
    setup_span = f" ({show_time(min(setup))} to {show_time(max(setup))})" if setup else ""
    thin = "thin: " if min(*counts, len(setup)) < _THIN_BELOW_SAMPLES else ""
    return f"{thin}{plural(len(builds), 'build')}{span}, {plural(len(setup), 'set-up')}{setup_span}"


def gaps(plan: StepPlan) -> list[str]:
    """What the forecast had to assume."""
    if not plan.evidence.has_times:
        return []
    times = plan.evidence.times
    notes = [f"`{c.text}` has no passing run yet; its time is a guess" for c in times if not times[c].whole]
    notes += [f"`{c.text}` uses times borrowed from before it was edited" for c in times if times[c].borrowed]
    if len(notes) > 4:
        notes[3:] = [f"{len(notes) - 3} more commands have guessed or borrowed times"]
    if not plan.evidence.setup and plan.goal.count_setup:
        notes.append("set-up was never measured for this step; `shardplan fetch` reads it from job logs")
    return notes


def cuts(plan: StepPlan) -> list[str]:
    """What splitting a command takes, or why the command that binds was not split."""
    if plan.needs_plugin:
        return ["it splits a command, so its test image needs shardplan's pytest plugin; see docs/splitting.md"]
    seconds = plan.unit_seconds
    if not seconds or not plan.choice or plan.choice.binds != "unit":
        return []
    command = plan.units[seconds.index(max(seconds))].command
    if calls_in(command.text) and not takes_plugin(command):
        return ["only a plain pytest call can be split: no pipe, redirection or second command"]
    if takes_plugin(command) and not any(
        "::" in name for names in plan.evidence.times[command].tests.values() for name in names
    ):
        return ["times per file or per test, from a log of `pytest -v` or from JUnit, would let it be split"]
    return []


def _at_floor(plan: StepPlan) -> bool:
    longest = floor(plan)
    return bool(
        longest and plan.assignment and longest[1] >= max(plan.assignment.test_s or [0]) * (1 - 2 * _WORTH_A_SHARD)
    )


def _misses(plan: StepPlan, assignment: Assignment, *, brief: bool = False) -> str:
    goal, said = plan.goal, []
    if "chance" in assignment.failed:
        said.append(f"{'chance <' if brief else 'the chance is under'} {goal.confidence * 100:g}%")
    if "slow set-up" in assignment.failed and goal.budget_s:
        limit = goal.budget_s * (1 - goal.margin)
        shown = show_budget(limit) if limit % 30 == 0 else show_time(limit)
        said.append(f"{'wall >' if brief else 'the slow-set-up wall is over'} {shown}")
    return (", " if brief else " and ").join(said)
