"""All that a reviewer is told about one step, whether as Markdown or as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from shardplan.history import MeasuredBuild, measured_builds
from shardplan.plan import Planner, StepPlan, needed_minutes, timeout_minutes
from shardplan.quantities import plural, show_time
from shardplan.report.before_and_after import before_and_after
from shardplan.report.summary import Table, show_number

_WORST_STATUS_FIRST = ["over_budget", "refused", "ok", "no_history"]
_WASTEFUL_TIMEOUT_RATIO = 2  # Some slack in a timeout is wise, so only twice the need is reported as waste.


@dataclass
class StepReport:
    plan: StepPlan
    planner: Planner
    actual: Sequence[MeasuredBuild] = field(default_factory=list)  # Builds that were kept out of the forecast.

    @cached_property
    def builds(self) -> list[MeasuredBuild]:
        """The builds that the forecast rests on."""
        used = set(self.plan.evidence.builds)
        return measured_builds(job for job in self.plan.evidence.records.jobs if job.build in used)

    @cached_property
    def before(self) -> StepPlan:
        """The forecast for the step as it is checked in."""
        return self.planner.as_written(self.plan.step) if self.plan.planned else self.plan

    @property
    def after(self) -> StepPlan:
        """The same for the step once the plans are written."""
        return self.plan if self.is_changed else self.before

    @cached_property
    def is_changed(self) -> bool:
        """Whether writing the plan gives the step other shards, or another timeout."""
        plan = self.plan
        if not plan.writable or not plan.choice:
            return False
        if plan.count != plan.step.count or timeout_minutes(plan) != plan.step.timeout_minutes:
            return True
        if plan.is_shared or plan.step.shares_today:
            return plan.is_shared != plan.step.shares_today or not plan.choice.kept
        return plan.count > 1 and (bool(plan.choice.moved) or self.before.assignment is None)

    @property
    def before_and_after(self) -> Table:
        return before_and_after(self.before, self.plan)

    @property
    def coverage(self) -> str:
        """Says that every test runs exactly once, if counting the plan's units shows it."""
        plan = self.plan
        if plan.count_only:
            return "The step picks its own tests by the index. That each runs once is not proved here."
        shards = plan.assignment.shards if plan.assignment else []
        if not _places_each_test_once(plan, shards):
            return "NOT PROVED: some test has no shard, or has two."
        commands = plural(len(plan.step.tests), "test command")
        if plan.count == 1:
            return f"{commands} in one job, as written."

        if plan.needs_plugin:
            commands += f", cut into {plural(len(plan.units), 'unit')}"
        sizes = " + ".join(str(len(shard)) for shard in shards)
        sentences = [f"{commands}, each on exactly one shard: {sizes} = {len(plan.units):,}."]
        if plan.is_shared:
            sentences.append("Those are the planned units. A shard skips one only on seeing another shard's claim.")
        if setup_count := len(plan.step.commands) - len(plan.step.tests):
            sentences.append(f"Set-up ({plural(setup_count, 'command')}) runs on every shard.")
        if plan.needs_plugin:
            sentences.append("A test that the plan does not know goes to one shard, by its name.")
        if plan.planned:
            sentences.append("A wrong index or count exits 78 before any test.")
        return " ".join(sentences)

    @property
    def setup_line(self) -> str:
        forecast = self.plan.forecast
        measured = self.plan.evidence.setup
        if not forecast or not any(measured):
            return "never measured"
        span = f"{show_time(min(measured))} to {show_time(max(measured))} in {plural(len(measured), 'job')}"
        return f"usually {show_time(forecast.typical_setup_s)}, {show_time(forecast.slow_setup_s)} when slow ({span})"

    @property
    def waste(self) -> list[str]:
        """Sentences on the GPU time that goes to no test."""
        sentences = [_waste_in_setup(self.plan), _waste_in_timeout(self.plan)]
        return [sentence for sentence in sentences if sentence]


def worst_first(reports: Sequence[StepReport]) -> list[StepReport]:
    """Orders by status, then by the lowest chance, then by the longest wall."""

    def rank(report: StepReport) -> tuple[int, float, float]:
        status = _WORST_STATUS_FIRST.index(report.plan.status)
        assignment = report.plan.figures
        if not assignment:
            return status, 0, 0
        return status, assignment.chance or 0, -(assignment.tail_wall_s or 0)

    return sorted(reports, key=rank)


def _places_each_test_once(plan: StepPlan, shards: Sequence[Sequence[int]]) -> bool:
    placed: list[int] = []
    for shard in shards:
        placed.extend(shard)
    has_each_unit_once = sorted(placed) == list(range(len(plan.units)))
    return has_each_unit_once and set(plan.shards_of) == set(plan.step.tests)


def _waste_in_setup(plan: StepPlan) -> str | None:
    if not plan.assignment or not plan.forecast or not plan.forecast.typical_setup_s:
        return None
    total = plan.gpu_minutes(plan.assignment)
    if not total:
        return None
    spent = plan.count * plan.forecast.typical_setup_s * plan.step.gpus / 60
    return f"Set-up takes {show_number(spent)} of its {show_number(total)} GPU-minutes ({spent / total:.0%})."


def _waste_in_timeout(plan: StepPlan) -> str | None:
    timeout = plan.step.timeout_minutes
    needed = needed_minutes(plan)
    if not timeout or not needed or timeout < _WASTEFUL_TIMEOUT_RATIO * needed:
        return None
    sentence = f"Its present timeout is {timeout} minutes, where {needed} would do"
    if plan.step.gpus:
        sentence += f"; a hung shard would hold its GPUs for {timeout - needed} minutes more"
    return sentence + "."
