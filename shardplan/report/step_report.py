"""All that a reviewer is told about one step, whatever it is rendered as. It changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from shardplan.fleet.workload import job_seconds
from shardplan.model.plan import StepPlan
from shardplan.planning.planner import Planner
from shardplan.planning.timeouts import needed_minutes, timeout_minutes
from shardplan.quantities import plural, show_budget, show_chance, show_time
from shardplan.report.measured import MeasuredBuild, measured_builds
from shardplan.report.summary import show_number

Table = tuple[list[str], list[list[str]]]

_FAR_ABOVE_NEED = 2


@dataclass
class StepReport:
    plan: StepPlan
    planner: Planner
    actual: Sequence[MeasuredBuild] = field(default_factory=list)

    @cached_property
    def before(self) -> StepPlan:
        return self.planner.as_written(self.plan.step) if self.plan.planned else self.plan

    @cached_property
    def builds(self) -> list[MeasuredBuild]:
        used = set(self.plan.evidence.builds)
        return measured_builds(job for job in self.plan.evidence.lane.jobs if job.build in used)

    @property
    def urgency(self) -> tuple[int, float, float]:
        """Sorts the worst first."""
        assignment, rank = self.plan.assignment, ["over_budget", "refused", "ok", "no_history"].index(self.plan.status)
        return rank, assignment.chance or 0 if assignment else 0, -(assignment.tail_wall_s or 0) if assignment else 0

    @property
    def before_and_after(self) -> Table:
        before, after = (
            _figures(self.before, self.before.step.timeout_minutes),
            _figures(self.plan, timeout_minutes(self.plan)),
        )
        walls = [plan.assignment.typical_wall_s if plan.assignment else None for plan in (self.before, self.plan)]
        rows = [[name, before[name], after[name]] for name in after]
        rows.insert(2, ["Speed-up", "", f"{walls[0] / walls[1]:.1f}x" if walls[0] and walls[1] else "n/a"])
        return ["", "Before", "After"], rows

    @property
    def coverage(self) -> str:
        """Counted from the plan, not assumed."""
        plan = self.plan
        placed = sorted(unit for shard in (plan.assignment.shards if plan.assignment else []) for unit in shard)
        if placed != list(range(len(plan.units))) or set(plan.shards_of) != set(plan.step.tests):
            return "NOT PROVED: some test has no shard, or has two."
        commands = plural(len(plan.step.tests), "test command")
        if plan.count == 1:
            return f"{commands} in one job, as written."
        cut = f", cut into {plural(len(plan.units), 'unit')}" if plan.needs_plugin else ""
        setup = len(plan.step.commands) - len(plan.step.tests)
        sums = " + ".join(str(len(shard)) for shard in (plan.assignment.shards if plan.assignment else []))
        said = [f"{commands}{cut}, each on exactly one shard: {sums} = {len(placed):,}."]
        said += [f"Set-up ({plural(setup, 'command')}) runs on every shard."] if setup else []
        said += ["A test that the plan does not know goes to one shard, by its name."] if plan.needs_plugin else []
        return " ".join([*said, *["A wrong index or count exits 78 before any test."] * plan.planned])

    @property
    def setup_line(self) -> str:
        forecast, seen = self.plan.forecast, self.plan.evidence.setup
        if not forecast or not seen:
            return "never measured"
        span = f"{show_time(min(seen))} to {show_time(max(seen))} in {plural(len(seen), 'job')}"
        return f"usually {show_time(forecast.typical_setup_s)}, {show_time(forecast.slow_setup_s)} when slow ({span})"

    @property
    def waste(self) -> list[str]:
        plan, said = self.plan, []
        forecast, total = plan.forecast, plan.assignment and plan.gpu_minutes(plan.assignment)
        if forecast and total and forecast.typical_setup_s:
            spent = plan.count * forecast.typical_setup_s * plan.step.gpus / 60
            said.append(
                f"Set-up takes {show_number(spent)} of its {show_number(total)} GPU-minutes ({spent / total:.0%})."
            )
        timeout, needed = plan.step.timeout_minutes, needed_minutes(plan)
        if timeout and needed and timeout >= _FAR_ABOVE_NEED * needed:
            held = f"; a hung shard would hold its GPUs for {timeout - needed} minutes more" if plan.step.gpus else ""
            said.append(f"Its present timeout is {timeout} minutes, where {needed} would do{held}.")
        return said

    def held_against(self, build: MeasuredBuild) -> tuple[str, list[tuple[str, float | None, float | None]]]:
        """A sentence, and each shard's forecast and measured wall."""
        assignment, budget = self.plan.assignment, self.plan.goal.budget_s
        forecast = (
            f"{show_time(assignment.typical_wall_s)} typically and {show_time(assignment.tail_wall_s)} when slow"
            if assignment
            else "n/a"
        )
        verdict = {"n/a": ""}.get(word := build.verdict(budget), f", {word} the {show_budget(budget or 0)} budget")
        line = f"its slowest shard took {show_time(build.worst_s)}{verdict}; the forecast was {forecast}."
        expected: list[float | None] = [*(job_seconds(self.plan) or [])] if assignment and assignment.test_s else []
        walls = [shard.wall_s for shard in build.shards]
        if len(expected) != len(walls):
            line += f" It had {plural(len(walls), 'job')}, and the plan has {self.plan.count}."
            expected = [None] * len(walls)
        if build.numbered or None in expected:
            return line, [(f"shard {index}", *pair) for index, pair in enumerate(zip(expected, walls, strict=True))]
        ranked = zip(*(sorted(times, key=lambda s: -(s or 0)) for times in (expected, walls)), strict=True)
        line += " Its jobs name no shard, so they are paired by rank."
        return line, [(f"rank {rank}", ours, theirs) for rank, (ours, theirs) in enumerate(ranked, 1)]


def _figures(plan: StepPlan, timeout: int | None) -> dict[str, str]:
    assignment, budget = plan.assignment, plan.goal.budget_s
    return {
        "Shards": str(plan.count),
        "Typical wall": show_time(assignment.typical_wall_s if assignment else None),
        "Wall with a slow set-up": show_time(assignment.tail_wall_s if assignment else None),
        **(
            {f"Chance of meeting {show_budget(budget)}": show_chance(assignment.chance if assignment else None)}
            if budget
            else {}
        ),
        "GPU-minutes": show_number(plan.gpu_minutes(assignment) if assignment else None),
        "Peak GPUs": str(plan.count * plan.step.gpus),
        "Timeout": f"{timeout}m" if timeout else "none",
    }
