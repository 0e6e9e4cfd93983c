"""One step's plan: the verdict, the shards, the counts that lost, and the evidence."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from shardplan.history import MeasuredBuild
from shardplan.plan import (
    Assignment,
    Choice,
    Planner,
    Status,
    StepPlan,
    explain,
    needed_minutes,
    slow_wall_s,
    timeout_minutes,
    typical_wall_s,
)
from shardplan.quantities import chance_words, plural, show_budget, show_chance, show_time
from shardplan.report import baseline, shards
from shardplan.report.document import (
    Block,
    Bullets,
    Facts,
    Form,
    Gap,
    Histogram,
    Line,
    Row,
    Section,
    SideBySide,
    Span,
    Style,
    Table,
    Text,
    and_more,
    code,
)
from shardplan.report.figures import Minutes, show_cost, show_number
from shardplan.text import capitalized

STATUS_STYLES: dict[Status, Style] = {"ok": "good", "over_budget": "bad", "no_history": "warn", "refused": "warn"}

_MOVES_SHOWN: dict[Form, int] = {"text": 20, "markdown": 30, "html": 500}
_ACTUAL_BUILDS_SHOWN = 10
_UNITS_ON_A_PAGE = 500  # A step may have 100,000, which would make the page too large to open.
_MOST_UNITS_UNFOLDED = 20
_WASTEFUL_TIMEOUT_RATIO = 2  # Some slack in a timeout is wise, so only twice the need is reported as waste.
_NO_FIGURES = Assignment(shards=[])  # Each is None, which shows as "n/a".


class Move(NamedTuple):
    unit: str
    old_shard: int
    new_shard: int


def status_words(status: Status) -> str:
    return status.replace("_", " ")


@dataclass
class StepReport:
    plan: StepPlan
    planner: Planner
    on_gpus: bool
    actual: Sequence[MeasuredBuild] = ()  # Builds that were kept out of the forecast.

    @cached_property
    def before(self) -> StepPlan:
        """The forecast for the step as it is checked in, with the shards that another sharder gives it."""
        plan = self.plan
        written = self.planner.as_written(plan.step) if plan.planned else plan
        return replace(written, choice=Choice(plan.baseline)) if plan.baseline else written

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
        if plan.gpus_by_shard != plan.step.gpus_by_shard or timeout_minutes(plan) != plan.step.timeout_minutes:
            return True
        if plan.is_shared or plan.step.shares_today:
            return plan.is_shared != plan.step.shares_today or not plan.choice.kept
        if not plan.is_sharded:
            return False
        return bool(plan.choice.moved) or self.before.assignment is None

    def minutes(self, figures: Assignment | None) -> Minutes:
        if figures is None or figures.job_seconds is None:
            return Minutes(None, self.on_gpus)
        if self.on_gpus:
            return Minutes(self.plan.gpu_minutes(figures), on_gpus=True)
        return Minutes(figures.job_seconds / 60, on_gpus=False)

    def section(self, form: Form, *, is_open: bool = True, anchor: str = "") -> Section:
        verdict = Span(_headline(self.plan), STATUS_STYLES[self.plan.status])
        title: Text = [code(self.plan.step.key), ": ", verdict]
        return Section(title, self._details(form), "open" if is_open else "closed", anchor)

    def _details(self, form: Form) -> list[Block]:
        plan = self.plan
        blocks: list[Block] = []
        if form == "html":
            place = Span(f"{plan.step.label} in {plan.step.path}")
            blocks.append(Line(place, "soft"))
        if plan.reason:
            blocks.append(Line(plan.reason))
        if not plan.assignment or not plan.units:
            notes = plan.advice if form == "text" else _notes(plan)
            return [*blocks, *map(Line, notes)]

        blocks += [Gap(), *shards.planned(plan, form)]
        has_times = bool(plan.assignment.test_s)
        if form == "text" and has_times:
            blocks += [Gap(), self._sweep()]
        blocks += [Gap(), Facts(_facts(plan, form))]
        if form == "text":
            return blocks

        blocks.append(self._evidence(has_times=has_times))
        blocks += _moves_section(plan, form)
        blocks += shards.measured(plan.evidence.measured, self.actual, plan.goal.budget_s, form)
        for build in self.actual[-_ACTUAL_BUILDS_SHOWN:]:
            blocks.append(shards.against(plan, build, form))
        if form == "html":
            blocks.append(self._units())
        return blocks

    def _evidence(self, *, has_times: bool) -> SideBySide:
        plan = self.plan
        parts: dict[str, list[Block]] = {"Before and after": [self._before_and_after()]}
        if has_times:
            parts[f"Why {plural(plan.count, 'shard')}"] = [self._sweep()]
        parts["Set-up times"] = [Histogram(plan.evidence.setup, "job"), Line(_setup_times(plan))]
        parts["Coverage and waste"] = [Bullets([_coverage(plan), *self._waste()])]
        return SideBySide([Section(title, blocks) for title, blocks in parts.items()])

    def _sweep(self) -> Table:
        """A row for each count that was tried."""
        plan = self.plan
        assert plan.choice
        sweep = plan.choice.sweep
        most_minutes = max(self.minutes(tried).value or 0 for tried in sweep) or 1
        has_waits = any(plan.queue_wait_s(tried) for tried in sweep)
        rows = []
        for tried in sweep:
            minutes = self.minutes(tried)
            cells: dict[str, Text | None] = {
                "shards": str(len(tried.shards)),
                "chance": Span(show_chance(tried.chance), fraction=tried.chance),
                "slow wall": show_time(tried.tail_wall_s),
                minutes.heading: Span(show_number(minutes.value), fraction=(minutes.value or 0) / most_minutes),
                "GPUs": str(plan.peak_gpus(tried)) if self.on_gpus else None,
                "wait": show_time(plan.queue_wait_s(tried)) if has_waits else None,
                "cost": show_cost(plan.cost(tried)),
                "verdict": explain.verdict(plan, tried),
            }
            is_chosen = len(tried.shards) == plan.count
            rows.append(Row(cells, "strong" if is_chosen else ""))
        return Table(rows, text=["verdict"])

    def _before_and_after(self) -> Table:
        before = self._figures(self.before, self.plan.step.timeout_minutes)
        after = self._figures(self.plan, timeout_minutes(self.plan))
        old_s = typical_wall_s(self.before)
        new_s = typical_wall_s(self.plan)
        after["Speed-up"] = f"{old_s / new_s:.1f}x" if old_s and new_s else "n/a"
        rows = []
        for name in after:
            rows.append(Row({"": name, "Before": before[name], "After": after[name]}))
        return Table(rows, text=[""])

    def _figures(self, plan: StepPlan, timeout: int | None) -> dict[str, str]:
        figures = plan.figures or _NO_FIGURES
        shown = {
            "Shards": str(plan.count),
            "Typical wall": show_time(typical_wall_s(plan)),
            "Speed-up": "",
            "Wall with a slow set-up": show_time(slow_wall_s(plan)),
        }
        if budget_s := self.plan.goal.budget_s:
            shown[f"Chance of meeting {show_budget(budget_s)}"] = show_chance(figures.chance)
        minutes = self.minutes(figures)
        shown[capitalized(minutes.noun)] = show_number(minutes.value)
        if self.on_gpus:
            shown["Peak GPUs"] = str(sum(plan.gpus_by_shard) * plan.step.jobs_per_shard)
        shown["Timeout"] = f"{timeout}m" if timeout else "none"
        return shown

    def _waste(self) -> list[str]:
        """Sentences on the time that goes to no test."""
        plan = self.plan
        sentences = []
        total = self.minutes(plan.assignment)
        job_seconds = plan.assignment.job_seconds if plan.assignment else None
        if total.value and job_seconds and plan.forecast and plan.forecast.typical_setup_s:
            fraction = plan.job_count * plan.forecast.typical_setup_s / job_seconds
            spent = show_number(fraction * total.value)
            sentences.append(f"Set-up takes {spent} of its {total} ({fraction:.0%}).")
        timeout = plan.step.timeout_minutes
        needed = needed_minutes(plan)
        if timeout and needed and timeout >= _WASTEFUL_TIMEOUT_RATIO * needed:
            held = f"a hung shard would hold its {'GPUs' if self.on_gpus else 'agent'}"
            present = f"Its present timeout is {timeout} minutes, where {needed} would do"
            sentences.append(f"{present}; {held} for {timeout - needed} minutes more.")
        return sentences

    def _units(self) -> Section:
        """The longest units, or the first ones if there are no times."""
        plan = self.plan
        typical = plan.unit_seconds
        shard_of = _shard_of_each_unit(plan)
        past_seconds = self.planner.past_seconds(plan) if typical else None
        rows = []
        for unit in shards.longest_first(sorted(shard_of), typical)[:_UNITS_ON_A_PAGE]:
            samples = []
            if past_seconds is not None:
                by_build = past_seconds[:, unit].tolist()
                samples = [seconds for seconds in by_build if not math.isnan(seconds)]
            cells: dict[str, Text] = {
                "unit": code(plan.units[unit].name),
                "shard": str(shard_of[unit]),
                "typical": show_time(typical[unit] if typical else None),
                "worst": show_time(max(samples, default=None)),
                "builds": Span(str(len(samples)), samples=samples),
            }
            rows.append(Row(cells))
        title = f"{len(rows):,} of {plural(len(plan.units), 'unit')}, longest first"
        table = Table(rows, text=["unit"], wide_only=["worst"])
        return Section(title, [table], "open" if len(rows) <= _MOST_UNITS_UNFOLDED else "closed")


def _headline(plan: StepPlan) -> str:
    """Such as "4 shards meet 20m: 99% chance, 17.2m with a slow set-up"."""
    figures = plan.figures
    if figures is None:
        return status_words(plan.status)
    wall = _slow_wall(plan, figures)
    if plan.walls and plan.status not in ("ok", "over_budget"):
        return f"{status_words(plan.status)}; {wall}"
    count = plural(plan.count, "shard")
    if plan.smaller:
        count += f" ({_sizes(plan)})"
    if plan.is_shared:
        count += " sharing work"
    if figures.tail_wall_s is None:
        return f"{count}, with no times to forecast from"
    if plan.goal.budget_s is None:
        return f"{count}, {wall}"

    budget = show_budget(plan.goal.budget_s)
    forecast = f"{chance_words(figures.chance)}, {wall}"
    if figures.failed:
        return f"over the {budget} budget at {count}: {forecast}"
    verb = "meets" if plan.count == 1 else "meet"
    if figures.chance is None:
        verb = "may meet"
    return f"{count} {verb} {budget}: {forecast}"


def _sizes(plan: StepPlan) -> str:
    """Such as "2 on 4 GPUs, 2 on 2"."""
    (gpus, jobs), *smaller = sorted(Counter(plan.gpus_by_shard).items(), reverse=True)
    largest = f"{jobs} on {plural(gpus, 'GPU')}" if smaller else f"on {plural(gpus, 'GPU')}"
    return ", ".join([largest, *(f"{jobs} on {gpus}" for gpus, jobs in smaller)])


def _slow_wall(plan: StepPlan, figures: Assignment) -> str:
    slow = show_time(figures.tail_wall_s)
    if plan.walls:
        return f"walls of {show_time(typical_wall_s(plan))}, and {show_time(slow_wall_s(plan))} when slow"
    wall = f"{slow} of tests"
    if plan.goal.count_setup:
        wall = f"{slow} with a slow set-up"
    if figures.wait_s:
        wall += f" and {show_time(figures.wait_s)} of waiting"
    return wall


def _notes(plan: StepPlan) -> list[str]:
    """The reason is left out, since it stands under the title."""
    once_each = dict.fromkeys(plan.notes)
    return [note for note in once_each if note and note != plan.reason]


def _facts(plan: StepPlan, form: Form) -> list[tuple[str, Text]]:
    facts: list[tuple[str, Text]] = [*_sharing_facts(plan)]
    if comparison := baseline.of_one_step(plan):
        facts.append(("vLLM's", comparison))
    if plan.gain:
        facts.append(("Gain", plan.gain))
    if floor := explain.floor(plan):
        name, seconds = floor
        facts.append(("Floor", [f"{show_time(seconds)}, ", code(name)]))
    facts.append(("Evidence", explain.evidence_line(plan)))
    if plan.choice and plan.choice.kept:
        facts.append(("Moved", "nothing; the present plan is kept"))

    # The other forms have these in sections.
    if form == "text":
        timeout = timeout_minutes(plan)
        if timeout != plan.step.timeout_minutes:
            facts.append(("Timeout", f"{plan.step.timeout_minutes or 'none'} -> {timeout} minutes"))
        moved = moves(plan)
        most = _MOVES_SHOWN[form]
        for move in moved[:most]:
            facts.append(("Moved", _move_words(move)))
        for line in and_more(moved, most):
            facts.append(("Moved", line.text))
    for note in _notes(plan):
        facts.append(("Note", note))
    return facts


def _sharing_facts(plan: StepPlan) -> list[tuple[str, str]]:
    shared = plan.assignment
    if shared is None or not plan.is_shared:
        return []
    order = f"a free shard takes the next of {plural(len(shared.claims), 'piece')} of work"
    if limited := sum(len(claim.allowed) < plan.count for claim in shared.claims):
        order += f"; {'sizes, ' if plan.smaller else ''}settings or costly fixtures keep {limited:,} to some shards"
    facts = [("Sharing", order)]
    if plan.with_guards:
        verdict = _unshared_verdict(shared, plan.with_guards)
        facts.append(("Unshared", f"{verdict}: {_forecast(plan.with_guards)}"))

    store = "`SHARDPLAN_SHARE` in the job; without it, each shard runs its planned units"
    if shared.without_store is None:
        return [*facts, ("Store", f"sharing needs {store}")]
    stated = "wall" if shared.chance is None else "chance"
    return [*facts, ("Store", f"the stated {stated} needs {store}: {_forecast(shared.without_store)}")]


def _unshared_verdict(shared: Assignment, unshared: Assignment) -> str:
    count = plural(len(unshared.shards), "shard")
    if unshared.failed and not shared.failed:
        return f"would miss the budget, at {count}"
    more = len(unshared.shards) - len(shared.shards)
    if more > 0:
        return f"would take {count}, {more} more"
    if more < 0 and not unshared.failed:
        return f"would do better, with {count}"
    return f"would give, at {count}"


def _forecast(figures: Assignment) -> str:
    wall = f"a slow wall of {show_time(figures.tail_wall_s)}"
    if figures.chance is None:
        return wall
    return f"{chance_words(figures.chance)}, {wall}"


def _setup_times(plan: StepPlan) -> str:
    forecast = plan.forecast
    measured = plan.evidence.setup
    if not forecast or not any(measured):
        return "Never measured."
    usual = show_time(forecast.typical_setup_s)
    slow = show_time(forecast.slow_setup_s)
    seen = f"{show_time(min(measured))} to {show_time(max(measured))}"
    return f"Usually {usual}, and {slow} when slow ({seen} in {plural(len(measured), 'job')})."


def _coverage(plan: StepPlan) -> str:
    """Says that every test runs exactly once, if counting the plan's units shows it."""
    if plan.count_only:
        return "The step picks its own tests by the index. That each runs once is not proved here."
    assert plan.assignment
    placed = sorted(chain.from_iterable(plan.assignment.shards))
    has_each_unit_once = placed == list(range(len(plan.units)))
    has_each_command = set(plan.shards_of) == set(plan.step.tests)
    if not (has_each_unit_once and has_each_command):
        return "NOT PROVED: some test has no shard, or has two."
    commands = plural(len(plan.step.tests), "test command")
    if plan.count == 1:
        return f"{commands} in one job, as written."

    if plan.cut:
        commands += f", cut into {plural(len(plan.units), 'unit')}"
    sizes = " + ".join(str(len(shard)) for shard in plan.assignment.shards)
    sentences = [f"{commands}, each on exactly one shard: {sizes} = {len(plan.units):,}."]
    if plan.is_shared:
        sentences.append("That is the plan. A shard skips a unit only on seeing that another shard has taken it.")
    if setup_count := len(plan.step.commands) - len(plan.step.tests):
        sentences.append(f"Set-up ({plural(setup_count, 'command')}) runs on every shard.")
    if plan.cut:
        sentences.append("A test that the plan does not know goes to one shard, by its name.")
    if plan.smaller:
        sentences.append("A skip on a smaller job fails it, unless a full-size run showed the same.")
    elif plan.planned:
        sentences.append("A wrong index or count exits 78 before any test.")
    return " ".join(sentences)


def _shard_of_each_unit(plan: StepPlan) -> dict[int, int]:
    assert plan.assignment
    shard_of = {}
    for index, shard in enumerate(plan.assignment.shards):
        for unit in shard:
            shard_of[unit] = index
    return shard_of


def moves(plan: StepPlan) -> list[Move]:
    """The units that the plan puts on another shard than they have today."""
    if not plan.choice or not plan.problem or not plan.problem.present:
        return []
    old = plan.problem.present
    new = _shard_of_each_unit(plan)
    moved = []
    for unit in plan.choice.moved:
        moved.append(Move(plan.units[unit].name, old[unit], new[unit]))
    return moved


def _move_words(move: Move) -> Text:
    return [code(move.unit), f": shard {move.old_shard} to {move.new_shard}"]


def _moves_section(plan: StepPlan, form: Form) -> list[Section]:
    moved = [_move_words(move) for move in moves(plan)]
    if not moved:
        return []
    title = f"{plural(len(moved), 'unit')} moved"
    return [Section(title, [Bullets(moved, _MOVES_SHOWN[form])], "closed")]
