"""Jobs, wall and GPU-minutes of all the steps together, before and after the plans are written."""

from collections.abc import Sequence
from typing import NamedTuple

from shardplan.build import typical_wall_s
from shardplan.plan import StepPlan
from shardplan.quantities import plural, show_time
from shardplan.report.sharing import needs_a_store
from shardplan.report.step_report import StepReport
from shardplan.report.summary import show_number


class _Totals(NamedTuple):
    jobs: str
    wall: str
    gpu_minutes: str


def totals_line(reports: Sequence[StepReport]) -> str:
    """Such as "Jobs 1 → 4, wall 45.4m → 14.0m, GPU-minutes 182 → 195"."""
    timed = [report for report in reports if _is_timed(report)]
    before = _totals([report.before for report in reports], [report.before for report in timed])
    after = _totals([report.after for report in reports], [report.after for report in timed])
    jobs, wall, gpu_minutes = map(_change, before, after)
    if not timed:
        return f"Jobs {jobs}, with no times for wall or GPU-minutes"
    line = f"Jobs {jobs}, wall {wall}, GPU-minutes {gpu_minutes}"
    if len(timed) < len(reports):
        line += f" ({len(timed):,} of {plural(len(reports), 'step')} timed)"
    return line


def caveats(reports: Sequence[StepReport]) -> list[str]:
    """What a reader of the totals has to know."""
    sentences = []
    untimed = [report for report in reports if not _is_timed(report)]
    if len(untimed) < len(reports) and len(reports) > 1:
        sentences.append("The wall is the slowest step's typical one, with no wait for an agent or for other steps.")
    if 0 < len(untimed) < len(reports):
        steps = plural(len(untimed), "step")
        sentences.append(f"Wall and GPU-minutes leave out {steps} with no times, which may well be slower.")
    if unwritten := [report for report in reports if _has_an_unwritten_plan(report)]:
        steps = plural(len(unwritten), "step")
        sentences.append(f"The totals leave out the plan of {steps}, which would not be written.")
    if shared := sum(report.after.is_shared for report in reports):
        sentences.append(needs_a_store(shared))
    if sharders := sorted({report.plan.step.other_sharder for report in reports} - {""}):
        sentences.append(f"Before is each step as it is written, with no shards from {' or '.join(sharders)}.")
    return sentences


def change_row(report: StepReport) -> list[str]:
    """The step's jobs, wall and GPU-minutes, each before and after."""
    before = _totals([report.before], [report.before])
    after = _totals([report.after], [report.after])
    return list(map(_change, before, after))


def _is_timed(report: StepReport) -> bool:
    """A step counts on both sides or on neither, so that the two can be compared."""
    return typical_wall_s(report.before) is not None and typical_wall_s(report.after) is not None


def _has_an_unwritten_plan(report: StepReport) -> bool:
    return not report.plan.writable and report.plan.count != report.plan.step.count


def _totals(plans: Sequence[StepPlan], timed: Sequence[StepPlan]) -> _Totals:
    walls = []
    gpu_minutes = []
    for plan in timed:
        if plan.figures and (wall_s := typical_wall_s(plan)) is not None:
            walls.append(wall_s)
            gpu_minutes.append(plan.gpu_minutes(plan.figures) or 0)
    return _Totals(
        jobs=f"{sum(plan.count for plan in plans):,}",
        wall=show_time(max(walls, default=None)),
        gpu_minutes=show_number(sum(gpu_minutes) if walls else None),
    )


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} → {after}"
