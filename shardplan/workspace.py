"""Loads what the planning commands work on: settings, pipelines and history."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shardplan.config import Settings, load_settings
from shardplan.dialects.reader import default_pipelines, find_pipelines, read_again, read_pipelines
from shardplan.emit.rewrite import Style, rewrite
from shardplan.errors import InputError
from shardplan.fleet.capacity import load_fleet
from shardplan.fleet.joint import BuildPlan, plan_build
from shardplan.formats.importer import Importer
from shardplan.history.exclusions import Exclusion, without
from shardplan.history.lanes import History
from shardplan.history.sources import load_timings
from shardplan.model.job import Job
from shardplan.model.plan import Options, StepPlan
from shardplan.model.step import Step
from shardplan.planning.planner import Planner, goal_for, select
from shardplan.report.output import warn
from shardplan.schema import did_you_mean
from shardplan.verify.check import Finding, check_steps, is_sharded
from shardplan.verify.coordination import planners_on_gpu_queues
from shardplan.verify.forecasts import over_budget
from shardplan.yamltext import tree as yaml_tree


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
    """Built from the options in `planning_options`."""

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

    @cached_property
    def config(self) -> Settings:
        return load_settings(self.settings)

    @cached_property
    def paths(self) -> list[Path]:
        return find_pipelines(self.pipelines)

    @cached_property
    def all_steps(self) -> list[Step]:
        steps = read_pipelines(self.paths, self.config)
        keys = [step.key for step in steps]
        for key in sorted(self.config.steps.keys() - set(keys)) if not self.pipelines else ():
            warn(f"the settings name a step {key!r} that no pipeline has. {did_you_mean(key, keys)}")
        return steps

    @cached_property
    def jobs(self) -> list[Job]:
        steps = self.all_steps if self.pipelines else self.local_steps if self.timings else []
        importer = Importer(steps=steps, settings=self.config, warn=warn)
        return without(load_timings(self.timings, importer), self.exclusions)

    @cached_property
    def local_steps(self) -> list[Step]:
        """The steps of the default pipelines, for the commands that can do without any."""
        try:
            return self.all_steps if self.pipelines or default_pipelines() else []
        except InputError as error:
            warn(f"going on without the pipelines here: {error}")
            return []

    @property
    def exclusions(self) -> list[Exclusion]:
        return [*self.exclude, *map(Exclusion.parse, self.config.exclude)]

    @property
    def options(self) -> Options:
        return Options(
            self.budget,
            self.confidence,
            self.margin,
            self.max_shards,
            self.shards,
            self.steps,
            self.take_over,
            self.fresh,
        )

    @property
    def dollar(self) -> str:
        return "$" if self.no_interpolation or not self.config.interpolation else "$$"

    @property
    def has_goal(self) -> bool:
        steps = select(self.all_steps, self.steps)
        return self.shards is not None or not steps or any(goal_for(step, self.options).budget_s for step in steps)

    def planner(self, *, whole_build: bool = False) -> Planner:
        if not self.has_goal:
            raise InputError("no budget", hint="Pass --budget 20m or --shards N, or set `budget` in the settings.")
        return Planner(self.all_steps, History(self.jobs), self.options, whole_build=whole_build)

    def plan(self) -> Planned:
        """Each step alone; or all together, where a fleet or a cap on GPUs is given."""
        fleet = load_fleet(self.fleet) if self.fleet else None
        planner = self.planner(whole_build=bool(fleet or self.max_gpus))
        if not fleet and not self.max_gpus:
            return Planned(planner, planner.plan_all())
        build = plan_build(planner, fleet, self.max_gpus)
        return Planned(planner, [plan for plan in build.plans if plan.planned], build)

    def as_planned(self, plans: list[StepPlan]) -> dict[Step, Step]:
        """Each step as it would read once the plans were written. Nothing is."""
        for plan in plans:
            plan.held_back = None
        found: dict[Step, Step] = {}
        for result in rewrite(
            self.all_steps, plans, self.config, Style(self.dollar, over_budget_too=True, inline_plans=True)
        ):
            before = [step for step in self.all_steps if step.document is result.document]
            after = read_again(yaml_tree.parse(result.text, result.document.path), self.config, before)
            found |= zip(before, after, strict=True)
        return found

    def check(self) -> tuple[list[Finding], int]:
        """The findings, and the number of sharded steps."""
        # File by file: two pipelines that are never uploaded together may share a key.
        steps = [step for path in self.paths for step in read_pipelines([path], self.config)]
        findings = [*check_steps(steps, self.dollar), *planners_on_gpu_queues(self.paths, self.config)]
        if self.budget:
            if not self.jobs:
                warn("there is no history to hold against the budget; run `shardplan fetch`, or pass --timings")
            findings += over_budget(Planner(steps, History(self.jobs), self.options))
        return sorted(findings), sum(map(is_sharded, steps))

    def exit_code(self, plans: list[StepPlan]) -> int:
        named = [plan for plan in plans if plan.step.key in self.steps or plan.step.label in self.steps]
        missed = any(plan.status == "over_budget" for plan in plans)
        return int(missed or any(plan.status in ("no_history", "refused") for plan in named))
