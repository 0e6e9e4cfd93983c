"""The options that commands share, and what they name: the settings, the pipelines and the history.

`build` and `verify` are imported where they are used, so that a plain `balance` does not wait for them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shardplan.cli.options import DURATION, FRACTION, PATH, Parsed, stacked
from shardplan.config import MAX_SHARDS, STORE_PATH, Settings, load_settings, with_flags, with_more_tests
from shardplan.errors import InputError
from shardplan.history import Exclusion, History, Importer, load_history
from shardplan.model import Job, Step, Style
from shardplan.pipeline import Pipelines, Rewrite, default_pipelines, find_pipelines, read_pipelines, rewrite
from shardplan.plan import Options, Planner, StepPlan, WriteOptions, goal_for, is_named, select, settle, targets_of
from shardplan.schema import did_you_mean
from shardplan.text import warn

if TYPE_CHECKING:
    from shardplan.build import Build, BuildPlan
    from shardplan.verify import Checked

SHARD_COUNT = click.IntRange(1, MAX_SHARDS)

folder_option = click.option(
    "--timings", "folder", type=PATH, default=STORE_PATH, show_default=True, help="The history's folder."
)
# Each of the rest reaches its command under the name of a field of `Workspace`.
pipelines_argument = click.argument("pipelines", nargs=-1, type=PATH, metavar="[PIPELINE]...")
step_option = click.option("--step", "steps", multiple=True, metavar="KEY", help="Only this step. Repeatable.")
settings_option = click.option("--settings", type=PATH, help="Settings file.  [default: .buildkite/shardplan.yml]")
timings_option = click.option(
    "--timings",
    type=PATH,
    multiple=True,
    help="A history folder, or any file that `import` reads. Repeatable.  [default: timing_data]",
)
exclude_option = click.option(
    "--exclude",
    type=Parsed("rule", Exclusion.parse),
    multiple=True,
    help="Leave out builds: build=N, build=N..M, branch=GLOB or env.NAME=VALUE. Repeatable.",
)
history_options = stacked(timings_option, exclude_option, settings_option)
fleet_option = click.option("--fleet", type=PATH, help="A fleet file: the queues, their agents and their GPUs.")
capacity_options = stacked(
    fleet_option,
    click.option("--max-gpus", type=click.IntRange(1), help="Most GPUs that the build may hold at once."),
)
interpolation_option = click.option(
    "--no-interpolation", is_flag=True, help="The pipeline is uploaded with --no-interpolation, so it takes $, not $$."
)
strictness_options = stacked(
    click.option("--confidence", type=FRACTION, help="Chance that all shards meet the budget.  [default: 0.9]"),
    click.option("--margin", type=FRACTION, help="Part of the budget kept free on a slow set-up.  [default: 5%]"),
)
goal_options = stacked(
    click.option("--budget", type=DURATION, help="Wall time for each step, such as 20m."),
    strictness_options,
    click.option("--max-shards", type=SHARD_COUNT, help="Most shards for a step.  [default: 16]"),
    click.option("--shards", type=SHARD_COUNT, help="Use this many shards. 1 restores the plain step."),
)
planning_options = stacked(
    pipelines_argument,
    step_option,
    goal_options,
    history_options,
    click.option("--take-over", is_flag=True, help="Opt steps out of vLLM's automatic_shard when writing them."),
    click.option(
        "--style",
        type=click.Choice(["guards", "jobs"]),
        help="One parallel step, or a named step for each shard.  [default: as the step is, or guards]",
    ),
    click.option(
        "--share/--no-share",
        default=None,
        help="Let a free shard take the next test as the build runs.  [default: as the step is, or no]",
    ),
    click.option("--fresh", is_flag=True, help="Plan anew, whichever shard runs a test today."),
    interpolation_option,
)


@dataclass(frozen=True)
class Planned:
    planner: Planner
    plans: list[StepPlan]
    build: "BuildPlan | None" = None


@dataclass
class Workspace:
    """It reads each thing once, and only if it is asked for."""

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
    recorded_goals: bool = False  # With no other goal, a generated step is planned for the one that it records.

    def __post_init__(self) -> None:
        if self.style == "jobs" and self.share:
            hint = "Give one of them: shards that share work are one parallel step."
            raise InputError("--style jobs and --share rule each other out", hint=hint)

    @cached_property
    def config(self) -> Settings:
        return with_flags(load_settings(self.settings), self.steps, style=self.style, share=self.share)

    @cached_property
    def paths(self) -> list[Path]:
        if not self.pipelines and self._default_paths:
            return self._default_paths
        return find_pipelines(self.pipelines, self.config)

    @cached_property
    def _default_paths(self) -> list[Path]:
        return default_pipelines(self.config)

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
        seen = self.history.tests_seen_in_logs(self.all_steps)
        return read_pipelines(self.paths, with_more_tests(self.config, seen)) if seen else self.read

    @property
    def all_steps(self) -> list[Step]:
        return self.read.steps

    @cached_property
    def local_steps(self) -> list[Step]:
        """The steps of the default pipelines, for the commands that can do without any."""
        try:
            return self.all_steps if self.pipelines or self._default_paths else []
        except InputError as error:
            warn(f"going on without the pipelines here: {error}")
            return []

    @cached_property
    def history(self) -> History:
        steps = []
        if self.pipelines:
            steps = self.all_steps
        elif self.timings:
            steps = self.local_steps
        return load_history(self.timings, Importer(steps=steps, settings=self.config, warn=warn), self.exclusions)

    @property
    def jobs(self) -> list[Job]:
        """The whole history at once. Planning goes through `history`, which reads one step at a time."""
        return self.history.jobs

    @property
    def exclusions(self) -> list[Exclusion]:
        return [*self.exclude, *map(Exclusion.parse, self.config.exclude)]

    @property
    def options(self) -> Options:
        goal = self.budget, self.confidence, self.margin, self.max_shards, self.shards
        return Options(*goal, self.steps, self.fresh, recorded=self.recorded_goals)

    @property
    def dollar(self) -> str:
        return "$" if self.no_interpolation or not self.config.interpolation else "$$"

    @property
    def write_options(self) -> WriteOptions:
        """Those of `balance --write`."""
        return WriteOptions(
            self.dollar,
            keeps_dollars=self.recorded_goals and not (self.budget or self.shards),
            take_over=self.take_over,
            only_where_better=not (self.shards or self.steps),
            over_budget_too=self.shards is not None,
            pins_counts=bool(self.fleet or self.max_gpus),
        )

    @property
    def rehearsal_options(self) -> WriteOptions:
        """For running plans without saving them, so that nothing but safety holds one back."""
        return replace(
            self.write_options, take_over=True, only_where_better=False, over_budget_too=True, inline_plans=True
        )

    @property
    def has_goal(self) -> bool:
        steps = select(self.all_steps, self.steps)
        return self.shards is not None or not steps or any(map(self._has_a_goal, steps))

    def _has_a_goal(self, step: Step) -> bool:
        goal = goal_for(step, self.options)
        return bool(goal.budget_s or goal.shards)

    def planner(self, *, whole_build: bool = False) -> Planner:
        return Planner(self.to_plan.steps, self.history, self.options, whole_build=whole_build)

    def plan(self, write_options: WriteOptions | None = None) -> Planned:
        """Plans each step alone, or all together where a fleet or a cap on GPUs is given."""
        if not self.has_goal:
            raise InputError("no budget", hint="Pass --budget 20m or --shards N, or set `budget` in the settings.")
        if self.fleet or self.max_gpus:
            from shardplan.build import plan_build

            planner = self.planner(whole_build=True)
            build = plan_build(self.build(planner))
            plans = planner.with_baselines([plan for plan in build.plans if plan.planned])
        else:
            planner = self.planner()
            build = None
            plans = planner.plan_all()
            if not (self.budget or self.shards or self.steps or any(step.settings.budget for step in planner.steps)):
                # Only the steps' own goals are known, so nothing was asked of the other steps.
                asked = {plan.step.head for plan in plans if self._has_a_goal(plan.step)}
                plans = [plan for plan in plans if plan.step.head in asked]
            if self.shards == 1 and not self.steps:
                plans = _without_needless_refusals(plans)
        return Planned(planner, settle(plans, self.to_plan, write_options or self.write_options), build)

    def build(self, planner: Planner | None = None, *, with_optional: bool = True) -> "Build":
        """All steps together, which needs no budget. `planner` is used if it has the evidence of every step."""
        from shardplan.build import Build, load_fleet

        self.read.require_one_build()
        fleet = load_fleet(self.fleet) if self.fleet else None
        if planner is None or len(planner.evidence) < len(self.all_steps):
            planner = self.planner(whole_build=True)
        return Build(planner, self.read.others, fleet, self.max_gpus, with_optional)

    def rewrite(self, plans: Sequence[StepPlan], write_options: WriteOptions) -> list[Rewrite]:
        return rewrite(self.to_plan, targets_of(plans, write_options), in_place=write_options.in_place)

    def to_write(self, planned: Planned, write_options: WriteOptions) -> list[StepPlan]:
        """The plans, and for each generated step whose plan is not to be written, one that places its new tests."""
        plans = planned.planner.with_upkeep(planned.plans)
        return plans if plans == planned.plans else settle(plans, self.to_plan, write_options)

    def as_planned(self, plans: Sequence[StepPlan]) -> dict[str, Step]:
        """Each step, by key, as it would read once the plans were written. Nothing is saved."""
        rewrites = self.rewrite(settle(plans, self.to_plan, self.rehearsal_options), self.rehearsal_options)
        return {step.key: step for result in rewrites for step in result.after.steps}

    def check(self) -> "Checked":
        from shardplan.verify import check, with_arguments

        checked = check(self.paths, self.config, self.dollar, self.options, lambda: self.history)
        arguments = list(map(str, self.pipelines))
        arguments += ["--settings", str(self.settings)] if self.settings else []
        arguments += ["--no-interpolation"] if self.no_interpolation else []
        for path in self.timings:
            arguments += ["--timings", str(path)]
        for exclusion in self.exclude:
            arguments += ["--exclude", f"{exclusion.field}={exclusion.pattern}"]
        return with_arguments(checked, arguments)

    def exit_code(self, plans: Sequence[StepPlan], build: "BuildPlan | None" = None) -> int:
        for plan in plans:
            has_no_plan = plan.status in ("no_history", "refused")
            if plan.status == "over_budget" or (has_no_plan and is_named(plan.step, self.steps)):
                return 1
        return int(bool(build and build.placement.over_cap))


def _without_needless_refusals(plans: list[StepPlan]) -> list[StepPlan]:
    """Where shards are taken off, it is no news that a step which has none could get none."""
    of_note = {plan.step.head for plan in plans if plan.status != "refused" or plan.step.is_sharded}
    return [plan for plan in plans if plan.step.head in of_note] or plans
