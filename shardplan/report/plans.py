"""The plans of all steps, as `balance` shows them: a few steps in full, and many as a row each."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from shardplan.history import MeasuredBuild
from shardplan.model import Obstacle, Step
from shardplan.plan import (
    Assignment,
    Planner,
    StepPlan,
    explain,
    how_to_get_times,
    timeout_minutes,
    typical_wall_s,
    whole_units,
    written_shards,
)
from shardplan.quantities import plural, show_chance, show_time
from shardplan.report import baseline
from shardplan.report.document import (
    Block,
    Code,
    Form,
    Gap,
    IfRoom,
    Line,
    Report,
    Row,
    Section,
    Span,
    Table,
    Text,
    code,
    strong,
)
from shardplan.report.figures import before_to_after, minutes_heading, show_number
from shardplan.report.fleet import build_as_json, build_line
from shardplan.report.step import STATUS_STYLES, StepReport, moves, status_words

if TYPE_CHECKING:
    from shardplan.build import BuildPlan

MOST_STEPS_IN_FULL = 3  # More than this would not fit on a screen or two, so they get a row each.
_MOST_KEYS_NAMED = 3  # More steps with one reason are only counted, so that the reason stays in view.
_WORST_STATUS_FIRST = ["over_budget", "refused", "ok", "no_history"]
_NO_FIGURES = dict.fromkeys(["chance", "tail_wall_s", "gpu_minutes", "peak_gpus", "cost", "queue_wait_s"])


@dataclass
class PlansReport(Report):
    planner: Planner
    plans: Sequence[StepPlan]
    build: "BuildPlan | None" = None
    diff: str | None = None
    actual: Mapping[Step, Sequence[MeasuredBuild]] = field(default_factory=dict)

    @cached_property
    def steps(self) -> list[StepReport]:
        # A fleet may say that a step which states no GPUs has some.
        gpu_steps = self.build.placement.build.gpu_steps if self.build else frozenset()
        reports = []
        for plan in self.plans:
            on_gpus = plan.step.has_gpus or plan.step.key in gpu_steps
            actual = self.actual.get(plan.step, ())
            reports.append(StepReport(plan, self.planner, on_gpus, actual))
        return reports

    @cached_property
    def hints(self) -> list[str]:
        """What is said once, for all the steps that it concerns."""
        lines = how_to_get_times(self.plans)
        if any(doubt.answers for plan in self.plans for doubt in plan.doubts):
            lines.append("`shardplan init` asks about each doubt, proposes an answer, and writes the settings.")
        return lines

    def document(self, form: Form) -> list[Block]:
        build = [Line(build_line(self.build))] if self.build else []
        advice: list[Block] = list(map(Line, self.hints))
        if form == "text":
            blocks = _for_a_screen(self.steps)
            if beside := baseline.totals(self.plans):
                blocks += [Gap(), *beside]
            if advice:
                blocks += [Gap(), *advice]
            blocks += build
            if self.diff is not None:
                blocks += [Gap(), Code(self.diff) if self.diff else Line("No change to the pipelines.")]
            return blocks

        caveats = Line(" ".join(_caveats(self.steps)))
        blocks = [caveats, *build, *self._beside_the_baseline(), *_for_a_review(self.steps, form), *advice]
        if self.diff:
            change = Section("The change", [Code(self.diff, "diff")], "closed")
            blocks.append(IfRoom(lambda: change))
        return [Section(_totals_line(self.steps), blocks)]

    def _beside_the_baseline(self) -> list[Block]:
        blocks = baseline.totals(self.plans)
        if len(self.steps) > MOST_STEPS_IN_FULL and (table := baseline.by_step(self.plans)):
            section = Section("Each step: automatic_shard / shardplan", [table], "closed")
            blocks.append(IfRoom(lambda: section))
        return blocks

    def as_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {"steps": [_step_as_json(plan) for plan in self.plans]}
        if totals := baseline.totals_as_json(self.plans):
            result["totals"] = totals
        if self.hints:
            result["hint"] = "\n".join(self.hints)
        if self.diff is not None:
            result["diff"] = self.diff
        if self.build:
            result["build"] = build_as_json(self.build)
        return result


def tally(steps: Sequence[StepReport]) -> str:
    """Such as "5 steps: 4 ok, 1 refused"."""
    counts = Counter(step.plan.status for step in steps)
    parts = []
    for status in STATUS_STYLES:
        if status in counts:
            parts.append(f"{counts[status]} {status_words(status)}")
    return f"{plural(len(steps), 'step')}: {', '.join(parts)}"


def worst_first(steps: Sequence[StepReport]) -> list[StepReport]:
    """Orders by status, then by the lowest chance, then by the longest wall."""

    def rank(step: StepReport) -> tuple[int, float, float]:
        status = _WORST_STATUS_FIRST.index(step.plan.status)
        figures = step.plan.figures
        if not figures:
            return status, 0, 0
        return status, figures.chance or 0, -(figures.tail_wall_s or 0)

    return sorted(steps, key=rank)


def overview(steps: Sequence[StepReport], form: Form) -> Table:
    """On a page, each key links to `step-N`. Markdown has it for the steps that stay, so it shows them as they are."""
    minutes = minutes_heading(step.on_gpus for step in steps)
    rows = []
    for number, step in enumerate(steps, start=1):
        plan = step.after if form == "markdown" else step.plan
        figures = plan.figures
        link = f"#step-{number}" if form == "html" else ""
        cells: dict[str, Text | None] = {
            "step": Span(plan.step.key, is_code=True, url=link),
            "shards": str(len(figures.shards)) if figures else "-",
            "chance": show_chance(figures.chance) if figures else "-",
            "slow wall": show_time(figures.tail_wall_s) if figures else "-",
            minutes: step.minutes(figures).under(minutes) if figures else "-",
            "GPUs": str(plan.peak_gpus(figures)) if figures and step.on_gpus else None,
            "automatic_shard's": _their_figures(step.plan) if form == "text" else None,
            "status": _status(step.plan),
        }
        rows.append(Row(cells, remark=_why_it_stays(step.plan) if form == "markdown" else ""))
    return Table(rows, text=["step", "status"], wide_only=[minutes, "GPUs"])


def _their_figures(plan: StepPlan) -> str | None:
    theirs = plan.baseline
    if not theirs or not plan.step.other_sharder:
        return None
    minutes = show_number(plan.gpu_minutes(theirs))
    return f"{len(theirs.shards)}, {show_chance(theirs.chance)}, {show_time(theirs.tail_wall_s)}, {minutes}"


def _status(plan: StepPlan) -> Span:
    return Span(status_words(plan.status), STATUS_STYLES[plan.status])


def _why_it_stays(plan: StepPlan) -> str:
    sentences = list(plan.advice)
    is_held_back = plan.status in ("refused", "over_budget") or plan.count != plan.step.count
    if is_held_back and plan.reason:
        sentences.insert(0, plan.reason)
    return ". ".join(sentences)


def _needs_a_store(step_count: int) -> str:
    return f"The figures of {plural(step_count, 'step')} that would share work need `SHARDPLAN_SHARE` in the job."


def _for_a_screen(steps: Sequence[StepReport]) -> list[Block]:
    if not steps:
        return [Line("No command steps.")]
    if len(steps) <= MOST_STEPS_IN_FULL:
        return [step.section("text") for step in steps]

    plans = [step.plan for step in steps]
    blocks: list[Block] = [Line(tally(steps), "strong"), overview(steps, "text"), Gap()]
    keys_by_reason = defaultdict(list)
    for plan in plans:
        if plan.reason:
            keys_by_reason[plan.reason].append(plan.step.key)
    for reason, keys in keys_by_reason.items():
        named = ", ".join(keys)
        if len(keys) > _MOST_KEYS_NAMED:
            named = f"{len(keys)} steps"
        blocks.append(Line([strong(named), f": {reason}"]))
    for plan in plans:
        if plan.gain and not plan.follows:
            blocks.append(Line([strong(plan.step.key), f": taken over: {plan.gain}"]))
        for advice in plan.advice:
            blocks.append(Line([strong(plan.step.key), f": {advice}"]))
    if keys := [plan.step.key for plan in plans if plan.cut]:
        named = ", ".join(keys)
        blocks.append(Line([strong("These split a command: "), named]))
    if any(map(_their_figures, plans)):
        blocks.append(Line("automatic_shard's figures are its shards, chance, slow wall and GPU-minutes."))
    if shared := sum(plan.is_shared for plan in plans):
        blocks.append(Line(_needs_a_store(shared)))
    return [*blocks, Line("--step KEY shows one step in full.")]


def _for_a_review(steps: Sequence[StepReport], form: Form) -> list[Block]:
    """The steps that change come first. Of a few they are in full, and so is a lone step, since it was asked about."""
    blocks: list[Block] = []
    if len(steps) <= MOST_STEPS_IN_FULL:
        for step in sorted(steps, key=lambda step: not step.is_changed):
            blocks.append(step.section(form, is_open=step.is_changed or len(steps) == 1))
        return blocks

    steps = worst_first(steps)
    changed = [step for step in steps if step.is_changed]
    unchanged = [step for step in steps if not step.is_changed]
    if changed:
        blocks += [Line([strong("Changed:"), f" {tally(changed)}"]), _changes(changed)]
    # A step that stays as it is needs no more than its row, unless a build was given to hold against it.
    for step in changed + [step for step in unchanged if step.actual]:
        blocks.append(IfRoom(partial(step.section, form, is_open=False)))
    if unchanged:
        title: Text = [strong("Unchanged:"), f" {tally(unchanged)}"]
        blocks.append(Section(title, [overview(unchanged, form)], "closed"))
    return blocks


def _changes(steps: Sequence[StepReport]) -> Table:
    heading = minutes_heading(step.on_gpus for step in steps)
    rows = []
    for step in steps:
        versions = (step.before, step.after)
        figures = step.plan.figures
        cells: dict[str, Text] = {
            "step": code(step.plan.step.key),
            "jobs": before_to_after(*(f"{plan.count:,}" for plan in versions)),
            "wall": before_to_after(*(show_time(typical_wall_s(plan)) for plan in versions)),
            heading: before_to_after(*(step.minutes(plan.figures).under(heading) for plan in versions)),
            "chance": show_chance(figures.chance if figures else None),
            "status": _status(step.plan),
        }
        rows.append(Row(cells))
    return Table(rows, text=["step", "status"])


def _totals_line(steps: Sequence[StepReport]) -> str:
    """Such as "Jobs 1 → 4, wall 45.4m → 14.0m, GPU-minutes 182 → 195"."""
    before = _totals(steps, [step.before for step in steps])
    after = _totals(steps, [step.after for step in steps])
    changes = []
    for name in before:
        changes.append(f"{name} {before_to_after(before[name], after[name])}")
    line = ", ".join(changes)
    timed = sum(map(_is_timed, steps))
    if not timed:
        return f"{line}, with no times to forecast from"
    if timed < len(steps):
        line += f" ({timed:,} of {plural(len(steps), 'step')} timed)"
    return line


def _totals(steps: Sequence[StepReport], plans: Sequence[StepPlan]) -> dict[str, str]:
    """`plans` has a version of each step."""
    walls = []
    spent: dict[bool, float] = defaultdict(float)  # By whether it is on GPUs.
    for step, plan in zip(steps, plans, strict=True):
        if _is_timed(step):
            walls.append(typical_wall_s(plan) or 0)
            spent[step.on_gpus] += step.minutes(plan.figures).value or 0
    totals = {"Jobs": f"{sum(plan.count for plan in plans):,}"}
    if walls:
        totals["wall"] = show_time(max(walls))
    if True in spent:
        totals["GPU-minutes"] = show_number(spent[True])
    if False in spent:
        totals["job-minutes with no GPU" if True in spent else "job-minutes"] = show_number(spent[False])
    return totals


def _is_timed(step: StepReport) -> bool:
    """A step counts on both sides or on neither, so that the two can be compared."""
    return typical_wall_s(step.before) is not None and typical_wall_s(step.after) is not None


def _caveats(steps: Sequence[StepReport]) -> list[str]:
    """What a reader of the totals has to know."""
    sentences = []
    untimed = sum(not _is_timed(step) for step in steps)
    if untimed < len(steps) and len(steps) > 1:
        sentences.append("The wall is the slowest step's typical one, with no wait for an agent or for other steps.")
    if 0 < untimed < len(steps):
        left_out = plural(untimed, "step")
        sentences.append(f"The wall and the minutes leave out {left_out} with no times, which may well be slower.")
    held_back = [step.plan for step in steps if not step.plan.writable]
    if unwritten := sum(plan.count != plan.step.count for plan in held_back):
        sentences.append(f"The totals leave out the plan of {plural(unwritten, 'step')}, which would not be written.")
    if shared := sum(step.after.is_shared for step in steps):
        sentences.append(_needs_a_store(shared))
    if sharders := sorted({step.plan.step.other_sharder for step in steps} - {""}):
        sentences.append(f"Before has the shards of {' or '.join(sharders)}, by its public description.")
    return sentences


def _step_as_json(plan: StepPlan) -> dict[str, Any]:
    assignment = plan.assignment
    step = {
        "key": plan.step.key,
        "file": str(plan.step.path),
        "status": plan.status,
        "reason": plan.reason or None,
        **(_figures_as_json(plan, plan.figures) if plan.figures else _NO_FIGURES),
        "timeout_minutes": timeout_minutes(plan) if assignment else None,
        "shards": _shards_as_json(plan, assignment) if assignment else _shards_as_written(plan),
        "walls_s": plan.walls.test_s if plan.walls else None,
        "sweep": _sweep_as_json(plan),
        "needs_plugin": plan.needs_plugin,
        "moved": [{"unit": unit, "from": old, "to": new} for unit, old, new in moves(plan)],
        "notes": list(plan.notes),
        "doubts": list(map(_doubt_as_json, plan.doubts)),
    }
    if plan.step.other_sharder:
        step["automatic_shard"] = baseline.as_json(plan)
        step["taken_over"] = plan.writable and plan.is_sharded
        step["gain"] = plan.gain or None
    if plan.step.combinations:
        step["combinations"] = _combinations_as_json(plan)
    if assignment and plan.is_shared:
        step["order"] = [plan.units[unit].name for unit in assignment.order]
        step["guards"] = _count_as_json(plan, plan.with_guards) if plan.with_guards else None
        step["without_store"] = _count_as_json(plan, assignment.without_store) if assignment.without_store else None
    return step


def _combinations_as_json(plan: StepPlan) -> list[dict[str, Any]]:
    assert plan.step.matrix
    of_each = plan.assignment.combinations or [plan.assignment] if plan.assignment else []
    rows = []
    for combination, each, figures in zip_longest(plan.step.matrix.combinations, plan.step.combinations, of_each):
        rows.append(
            {
                "name": combination.name,
                "has_own_times": plan.forecast is not None and each not in plan.borrowing,
                "chance": figures and figures.chance,
                "test_s": figures and figures.test_s,
            }
        )
    return rows


def _doubt_as_json(doubt: Obstacle) -> dict[str, Any]:
    return {
        "line": doubt.line,
        "why": doubt.why,
        "evidence": [{"file": code.file, "line": code.line, "text": code.text} for code in doubt.evidence],
        "answers": [answer._asdict() for answer in doubt.answers],
        "proposal": doubt.proposal._asdict() if doubt.proposal else None,
    }


def _shards_as_json(plan: StepPlan, assignment: Assignment) -> list[dict[str, Any]]:
    return [
        {
            "index": index,
            "units": [plan.units[unit].name for unit in shard],
            "gpus": assignment.gpus[index] if assignment.gpus else plan.step.gpus,
            "test_s": assignment.test_s[index] if assignment.test_s else None,
        }
        for index, shard in enumerate(assignment.shards)
    ]


def _shards_as_written(plan: StepPlan) -> list[dict[str, Any]]:
    """A step that its walls alone were enough to judge keeps the shards that it has."""
    if not plan.walls or plan.status not in ("ok", "over_budget"):
        return []
    units = whole_units(plan.step)
    shards = written_shards(plan.step, units) or plan.walls.shards
    return _shards_as_json(replace(plan, units=units), Assignment(shards))


def _sweep_as_json(plan: StepPlan) -> list[dict[str, Any]]:
    if not plan.choice:
        return []
    rows = []
    for tried in plan.choice.sweep:
        rows.append({**_count_as_json(plan, tried), "verdict": explain.verdict(plan, tried)})
    return rows


def _count_as_json(plan: StepPlan, assignment: Assignment) -> dict[str, float | None]:
    return {"shards": len(assignment.shards), **_figures_as_json(plan, assignment)}


def _figures_as_json(plan: StepPlan, assignment: Assignment) -> dict[str, float | None]:
    return {
        "chance": assignment.chance,
        "tail_wall_s": assignment.tail_wall_s,
        "gpu_minutes": plan.gpu_minutes(assignment),
        "peak_gpus": plan.peak_gpus(assignment),
        "cost": plan.cost(assignment),
        "queue_wait_s": plan.queue_wait_s(assignment),
    }
