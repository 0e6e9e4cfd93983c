"""Notes on what a forecast counts beyond the units' own times, and on what it could not measure."""

from shardplan.history import asks_for_workers
from shardplan.model import Command
from shardplan.plan.shared_costs import SharedCosts
from shardplan.plan.step_plan import StepPlan
from shardplan.quantities import show_time

_NAMED_AT_MOST = 3


def caveats(plan: StepPlan) -> list[str]:
    notes = []
    if plan.forecast:
        notes += [*_unmeasured_fixtures(plan), *_sums_for_walls(plan), *_agents(plan), *_turns(plan)]
    if plan.is_shared and plan.step.settings.collect == "own":
        notes.append("`collect: own` has no effect with `share`: a shard may claim any file, so it collects them all")
    return notes


def _unmeasured_fixtures(plan: StepPlan) -> list[str]:
    times = plan.evidence.times
    unmeasured = [command for command in plan.cut if not times[command].fixtures_are_measured]
    if not unmeasured or plan.count == 1:
        return []
    note = f"each shard of {_named(unmeasured)} may pay shared fixtures and warm-up again"
    suspected = SharedCosts(plan.units, times, len(plan.evidence.builds)).suspected
    if suspected:
        largest = max(suspected, key=lambda cost: cost.seconds)
        allowance = "counts" if largest.is_likely else "allows a small chance for"
        note += f", so the forecast {allowance} {show_time(largest.seconds)} of `{largest.test}` on the others too"
    return [f"{note}; import or fetch one sharded build to measure them"]


def _sums_for_walls(plan: StepPlan) -> list[str]:
    summed = []
    for command, times in plan.evidence.times.items():
        if times.tests and not times.walls and not times.own_builds and asks_for_workers(times.call_text):
            summed.append(command)
    if not summed:
        return []
    return [f"{_named(summed)} runs tests side by side, but only their sum is known; import a log or a JUnit report"]


def _agents(plan: StepPlan) -> list[str]:
    spread = plan.evidence.agents
    if not spread.chances:
        return []
    fastest, *_, slowest = sorted(spread.shares, key=lambda agent: spread.slowness.get(agent, 1.0))
    longer = spread.slowness[slowest] / spread.slowness[fastest] - 1
    return [f"tests take {longer:.0%} longer on agent `{slowest}` than on `{fastest}`, and a shard may get either"]


def _turns(plan: StepPlan) -> list[str]:
    at_once = plan.goal.at_once
    if at_once and at_once < plan.count and plan.status == "ok":
        return [f"`concurrency: {at_once}` makes some shards wait for others, and the wall counts that"]
    return []


def _named(commands: list[Command]) -> str:
    names = ", ".join(f"`{command.text}`" for command in commands[:_NAMED_AT_MOST])
    if len(commands) > _NAMED_AT_MOST:
        return f"{names} and {len(commands) - _NAMED_AT_MOST} more commands"
    return names
