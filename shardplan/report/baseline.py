"""Our plans beside what vLLM's `automatic_shard` would make of the same steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardplan.plan import Assignment, StepPlan
from shardplan.quantities import chance_words, plural, show_chance, show_time
from shardplan.report.document import Block, Line, Row, Span, Table, Text, code, strong
from shardplan.report.figures import show_number

_RESTATED = "restated from its public description, not run"
_THEIR_CONFIDENCE = 0.8  # As measured in docs/internals/forecast.md.
_AT_THEIR_COST = f"--confidence {_THEIR_CONFIDENCE} --margin 0"


class _Total(NamedTuple):
    shards: int
    within_budget: int
    overruns: float  # How many of the steps are expected to miss the budget in one build.
    tail_wall_s: float
    gpu_minutes: float


def of_one_step(plan: StepPlan) -> str:
    theirs = plan.baseline
    if not theirs or not plan.step.other_sharder:
        return ""
    figures = [plural(len(theirs.shards), "shard"), f"a slow wall of {show_time(theirs.tail_wall_s)}"]
    if theirs.chance is not None:
        figures.insert(1, chance_words(theirs.chance))
    if plan.step.has_gpus:
        figures.append(f"{show_number(plan.gpu_minutes(theirs))} GPU-minutes")
    return f"automatic_shard gives {', '.join(figures)} ({_RESTATED})"


def as_json(plan: StepPlan) -> dict[str, float | None]:
    theirs = plan.baseline
    if theirs is None:
        return {"shards": plan.step.count, "chance": None, "tail_wall_s": None, "gpu_minutes": None}
    figures = {"chance": theirs.chance, "tail_wall_s": theirs.tail_wall_s, "gpu_minutes": plan.gpu_minutes(theirs)}
    return {"shards": len(theirs.shards), **figures}


def totals_as_json(plans: Sequence[StepPlan]) -> dict[str, Any] | None:
    compared = _compared(plans)
    if not compared:
        return None
    return {"steps": len(compared), **{name: total._asdict() for name, total in _totals(compared).items()}}


def totals(plans: Sequence[StepPlan]) -> list[Block]:
    compared = _compared(plans)
    if len(compared) < 2:
        return []
    found = _totals(compared)
    taken = sum(plan.writable for plan in compared)
    names = {
        "automatic_shard": "automatic_shard",
        "shardplan": "shardplan",
        "as_written": f"{taken:,} taken over",
    }
    has_a_budget = all(plan.goal.budget_s for plan in compared)
    rows = []
    for name, total in found.items():
        if name == "as_written" and taken in (0, len(compared)):
            continue
        cells: dict[str, Text | None] = {
            "": names[name],
            "jobs": f"{total.shards:,}",
            "within budget": f"{total.within_budget:,}" if has_a_budget else None,
            "overruns": show_number(total.overruns) if has_a_budget else None,
            "slow wall": show_time(total.tail_wall_s),
            "GPU-min": show_number(total.gpu_minutes),
        }
        rows.append(Row(cells))
    title: Text = [strong("Beside vLLM's automatic_shard"), f", {_RESTATED}, on {plural(len(compared), 'step')}:"]
    blocks: list[Block] = [Line(title), Table(rows, text=[""])]
    if has_a_budget:
        blocks += _price(found["as_written" if taken else "shardplan"], found["automatic_shard"], compared)
    return blocks


def _price(ours: _Total, theirs: _Total, plans: Sequence[StepPlan]) -> list[Line]:
    meaning = "Within budget is by the confidence and the margin. "
    lines = [Line(meaning + "Overruns are the steps that are expected to miss the budget in one build.")]
    if ours.shards > theirs.shards and theirs.gpu_minutes:
        jobs = f"{ours.shards / theirs.shards - 1:+.0%} jobs"
        minutes = f"{ours.gpu_minutes / theirs.gpu_minutes - 1:+.0%} GPU-minutes"
        price: list[str | Span] = [f"The price is {jobs} and {minutes}."]
        if any(plan.goal.confidence > _THEIR_CONFIDENCE or plan.goal.margin for plan in plans):
            price += [" Nearer their cost, with our balance: ", code(_AT_THEIR_COST), "."]
        if any(plan.follows and not plan.step.inherits_commands for plan in plans):
            price += [" With the setting ", code("mirror_parallelism"), ", some mirrors need not share a count."]
        lines.append(Line(price))
    return lines


def by_step(plans: Sequence[StepPlan]) -> Table | None:
    """Each cell has theirs, and then ours."""
    rows = []
    for plan in _compared(plans):
        assert plan.baseline and plan.assignment
        both = plan.baseline, plan.assignment
        cells: dict[str, Text] = {
            "step": code(plan.step.key),
            "shards": " / ".join(str(len(each.shards)) for each in both),
            "chance": " / ".join(show_chance(each.chance) for each in both),
            "slow wall": " / ".join(show_time(each.tail_wall_s) for each in both),
            "GPU-min": " / ".join(show_number(plan.gpu_minutes(each)) for each in both),
        }
        rows.append(Row(cells, remark=f"taken over: {plan.gain}" if plan.gain and not plan.follows else ""))
    return Table(rows, text=["step"]) if rows else None


def _compared(plans: Sequence[StepPlan]) -> list[StepPlan]:
    return [plan for plan in plans if plan.step.other_sharder and plan.baseline and plan.assignment]


def _totals(plans: Sequence[StepPlan]) -> dict[str, _Total]:
    """`as_written` has our plans where they would be written, and theirs elsewhere."""
    return {
        "automatic_shard": _total(plans, [plan.baseline for plan in plans]),
        "shardplan": _total(plans, [plan.assignment for plan in plans]),
        "as_written": _total(plans, [plan.assignment if plan.writable else plan.baseline for plan in plans]),
    }


def _total(plans: Sequence[StepPlan], figures: Sequence[Assignment | None]) -> _Total:
    pairs = [(plan, each) for plan, each in zip(plans, figures, strict=True) if each]
    return _Total(
        shards=sum(len(each.shards) for _, each in pairs),
        within_budget=sum(not each.failed for _, each in pairs),
        overruns=sum(1 - each.chance for _, each in pairs if each.chance is not None),
        tail_wall_s=max(each.tail_wall_s or 0 for _, each in pairs),
        gpu_minutes=sum(plan.gpu_minutes(each) or 0 for plan, each in pairs),
    )
