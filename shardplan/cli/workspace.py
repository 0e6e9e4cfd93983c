"""Loads what the planning commands work on: settings, pipelines and history."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from shardplan.build import BuildGraph, BuildPlan, Today, load_fleet, plan_build
from shardplan.config import Settings, load_settings, with_flags, with_more_tests
from shardplan.errors import InputError
from shardplan.history import Exclusion, History, Importer, load_history, tests_seen_in_logs
from shardplan.model import Job, Step, Style
from shardplan.pipeline import Pipelines, PlanFiles, Rewrite, default_pipelines, find_pipelines, read_pipelines, rewrite
from shardplan.plan import Options, Planner, StepPlan, WriteOptions, goal_for, is_named, select, settle, targets_of
from shardplan.schema import did_you_mean
from shardplan.text import warn
from shardplan.verify import (
    Checked,
    check_steps,
    exposed_passwords,
    over_budget,
    partial_dependencies,
    planners_on_gpu_queues,
)


@dataclass(frozen=True)
class Planned:
    planner: Planner
    plans: list[StepPlan]
    build: BuildPlan | None = None

    @property
    def over_cap(self) -> bool:
        return bool(self.build and self.build.over_cap)


@dataclass
class Workspace:
    """Its fields are the options that the planning commands share."""

    pipelines: tuple[Path, ...] = ()
    steps: tuple[str, ...] = ()
    budget: float | None = None
    confidence: float | None = None
    margin: float | None = None
    max_shards: int | None = None
    shards: int | None = None
    timings: tuple[Path, ...] = ()
    exclude: tuple[Exclusion, ...] = ()
    take_over: bool = False
    fresh: bool = False
    no_interpolation: bool = False
    settings: Path | None = None
    fleet: Path | None = None
    max_gpus: int | None = None
    style: Style | None = None
    share: bool | None = None
    _history: History | None = field(default=None, init=False, repr=False)

    @cached_property
    def config(self) -> Settings:
        return with_flags(load_settings(self.settings), self.steps, style=self.style, share=self.share)

    @cached_property
    def paths(self) -> list[Path]:
        return find_pipelines(self.pipelines)

    @cached_property
    def read(self) -> Pipelines:
        pipelines = read_pipelines(self.paths, self.config)
        if not self.pipelines:
            keys = [step.key for step in pipelines.steps]
            for key in sorted(self.config.steps.keys() - set(keys)):
                warn(f"the settings name a step {key!r} that no pipeline has. {did_you_mean(key, keys)}")
        return pipelines

    @cached_property
    def to_plan(self) -> Pipelines:
        """The pipelines, with the roles that the history's logs give evidence of."""
        seen = tests_seen_in_logs(self.all_steps, self.history)
        return read_pipelines(self.paths, with_more_tests(self.config, seen)) if seen else self.read

    @property
    def all_steps(self) -> list[Step]:
        return self.read.steps

    @cached_property
    def local_steps(self) -> list[Step]:
        """The steps of the default pipelines, for the commands that can do without any."""
        try:
            return self.all_steps if self.pipelines or default_pipelines() else []
        except InputError as error:
            warn(f"going on without the pipelines here: {error}")
            return []

    @property
    def history(self) -> History:
        if self._history is None:
            self._history = self._load_history()
        return self._history

    @property
    def jobs(self) -> list[Job]:
        """The whole history at once. Planning goes through `history`, which reads one step at a time."""
        return self.history.jobs

    @jobs.setter
    def jobs(self, jobs: list[Job]) -> None:
        self._history = History(jobs, self._history.conflicts if self._history else None)

    def _load_history(self) -> History:
        steps = []
        if self.pipelines:
            steps = self.all_steps
        elif self.timings:
            steps = self.local_steps
        importer = Importer(steps=steps, settings=self.config, warn=warn)
        return load_history(self.timings, importer, self.exclusions)

    @property
    def exclusions(self) -> list[Exclusion]:
        return [*self.exclude, *map(Exclusion.parse, self.config.exclude)]

    @property
    def options(self) -> Options:
        return Options(self.budget, self.confidence, self.margin, self.max_shards, self.shards, self.steps, self.fresh)

    @property
    def dollar(self) -> str:
        return "$" if self.no_interpolation or not self.config.interpolation else "$$"

    @property
    def write_options(self) -> WriteOptions:
        """Those of `balance --write`."""
        return WriteOptions(self.dollar, take_over=self.take_over, over_budget_too=self.shards is not None)

    @property
    def has_goal(self) -> bool:
        steps = select(self.all_steps, self.steps)
        return self.shards is not None or not steps or any(goal_for(step, self.options).budget_s for step in steps)

    def planner(self, *, whole_build: bool = False) -> Planner:
        if not self.has_goal:
            raise InputError("no budget", hint="Pass --budget 20m or --shards N, or set `budget` in the settings.")
        return Planner(self.to_plan.steps, self.history, self.options, whole_build=whole_build)

    def plan(self, write_options: WriteOptions | None = None) -> Planned:
        """Plans each step alone, or all together where a fleet or a cap on GPUs is given."""
        fleet = load_fleet(self.fleet) if self.fleet else None
        together = bool(fleet or self.max_gpus)
        planner = self.planner(whole_build=together)
        build = plan_build(BuildGraph(planner, self.read.others, fleet), self.max_gpus) if together else None
        plans = [plan for plan in build.plans if plan.planned] if build else planner.plan_all()
        return Planned(planner, settle(plans, self.to_plan, write_options or self.write_options), build)

    def today(self, *, planner: Planner | None = None, with_optional: bool = False) -> Today:
        """The whole build, which needs no budget. `planner` is used if it has the evidence of every step."""
        fleet = load_fleet(self.fleet) if self.fleet else None
        if planner is None or len(planner.evidence) < len(self.all_steps):
            planner = Planner(self.to_plan.steps, self.history, self.options, whole_build=True)
        return Today(planner, self.read.others, fleet, self.max_gpus, with_optional)

    def rewrite(self, plans: Sequence[StepPlan], write_options: WriteOptions) -> list[Rewrite]:
        targets = targets_of(plans, write_options, PlanFiles())
        return rewrite(self.to_plan, targets, in_place=write_options.in_place)

    @property
    def rehearsal_options(self) -> WriteOptions:
        """For running plans without saving them, so that nothing but safety holds one back."""
        return replace(self.write_options, take_over=True, over_budget_too=True, inline_plans=True)

    def as_planned(self, plans: Sequence[StepPlan]) -> dict[str, Step]:
        """Each step, by key, as it would read once the plans were written. Nothing is saved."""
        rewrites = self.rewrite(settle(plans, self.to_plan, self.rehearsal_options), self.rehearsal_options)
        return {step.key: step for result in rewrites for step in result.after.steps}

    def check(self) -> Checked:
        # Files are read one by one, since two pipelines that are never uploaded together may share a key.
        files = [file for path in self.paths for file in read_pipelines([path], self.config).files]
        steps = [step for file in files for step in file.steps]
        checked = check_steps(steps, self.dollar)
        findings = [*checked.findings, *planners_on_gpu_queues(files, self.config), *partial_dependencies(files)]
        findings += exposed_passwords(files)
        if self.budget:
            if not any(self.history.records_of(step).outlines for step in steps):
                warn("there is no history to hold against the budget; run `shardplan fetch`, or pass --timings")
            findings += over_budget(Planner(steps, self.history, self.options))
        return replace(checked, findings=sorted(findings))

    def exit_code(self, plans: Sequence[StepPlan]) -> int:
        for plan in plans:
            has_no_plan = plan.status in ("no_history", "refused")
            if plan.status == "over_budget" or (has_no_plan and is_named(plan.step, self.steps)):
                return 1
        return 0
