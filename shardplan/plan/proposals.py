"""Proposes `needs_gpus` from what a step's test files declare, and works out what that would save."""

import glob
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from shardplan.commands import Declared, declared_gpus, may_be_read_for_gpus
from shardplan.config import matches_path
from shardplan.history import gather
from shardplan.pipeline import why_one_size, with_sizes
from shardplan.plan.parts import Parts
from shardplan.plan.planner import Planner
from shardplan.plan.sizes import can_be_watched
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.steps import plan_step, refused_if_unsafe
from shardplan.plan.suite import Suite
from shardplan.plan.what_if import least_budget_s
from shardplan.progress import track

_LEAST_SAVING = 0.01  # A smaller fraction of the step's GPU-minutes is not worth a setting.


@dataclass(frozen=True)
class Proposal:
    step: str  # Its key.
    gpus: int  # The step's own.
    files: Mapping[str, Declared]  # Those that declare fewer, as their commands spell them.
    file_count: int  # Of all its test files.
    missing_sizes: tuple[int, ...]  # The jobs that it takes to exist, since `sizes` has none that fits.
    gpu_minutes: float | None = None  # What it saves in a build, for the same goal. None with no times.

    @property
    def needs_gpus(self) -> dict[str, int]:
        return {glob.escape(file): declared.gpus for file, declared in self.files.items()}


def proposals_for(plans: Iterable[StepPlan], planner: Planner) -> list[Proposal]:
    """The largest saving comes first. A step that is seen to save nothing has none."""
    plans = [plan for plan in plans if plan.step.gpus > 1 and not plan.step.parent and not why_one_size(plan.step)]
    found: list[Proposal] = []
    for plan in track(plans, "Reading test files for their GPUs"):
        proposal = _proposal_for(plan)
        if proposal and plan.forecast and plan.assignment:
            proposal = _with_its_saving(proposal, plan, planner)
        found += filter(None, [proposal])
    return sorted(found, key=lambda proposal: -(proposal.gpu_minutes or 0))


def _proposal_for(plan: StepPlan) -> Proposal | None:
    """A file that two commands run gets one only if both leave its GPUs to it."""
    step = plan.step
    declared: dict[str, Declared | None] = {}
    for command, times in plan.evidence.times.items():
        is_read = can_be_watched(command) and may_be_read_for_gpus(step, command)
        for file in Parts(command, times).files:
            own = declared_gpus(command.folder.locate(file)) if is_read else None
            declared[file] = own if declared.get(file, own) == own else None
    files = {}
    for file, own in declared.items():
        if own and own.gpus < step.gpus and not matches_path([file], list(step.settings.needs_gpus)):
            files[file] = own
    if not files:
        return None
    needs = sorted({own.gpus for own in files.values()})
    missing = [need for need in needs if not any(need <= gpus < step.gpus for gpus in step.settings.sizes)]
    return Proposal(step.key, step.gpus, files, len(declared), tuple(missing))


def _with_its_saving(proposal: Proposal, plan: StepPlan, planner: Planner) -> Proposal | None:
    """A step with no goal is held to the wall that it has."""
    assert plan.assignment
    settings = plan.step.settings
    # This plan is never written, so a size that is missing needs no keys.
    sizes = {gpus: settings.sizes.get(gpus, {}) for gpus in (*proposal.missing_sizes, *settings.sizes)}
    settings = settings.model_copy(update={"needs_gpus": settings.needs_gpus | proposal.needs_gpus, "sizes": sizes})
    step = with_sizes(replace(plan.step, settings=settings))
    goal = plan.goal if plan.planned else replace(plan.goal, budget_s=least_budget_s(plan), shards=None)
    suite = Suite(step, gather(step, plan.evidence.records), planner.suite(plan.step).queue)
    sized = refused_if_unsafe(plan_step(suite, goal, fresh=True))
    before = plan.gpu_minutes(plan.assignment) or 0
    after = sized.gpu_minutes(sized.assignment) if sized.assignment and sized.smaller else None
    if after is None or after > before * (1 - _LEAST_SAVING):
        return None
    used = tuple(gpus for gpus in proposal.missing_sizes if gpus in sized.smaller.values())
    return replace(proposal, missing_sizes=used, gpu_minutes=before - after)
