"""What the user asked for: which steps to plan, for what goal, and how the plans would be written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.model import RecordedGoal, Step
from shardplan.plan.packing import Goal
from shardplan.schema import did_you_mean


@dataclass(frozen=True)
class OwnBudget:
    """The settings that give one step a budget of its own."""

    budget_s: float
    max_shards: int | None = None


@dataclass(frozen=True)
class Options:
    """How to plan. None leaves the choice to the settings."""

    budget_s: float | None = None
    confidence: float | None = None
    margin: float | None = None
    max_shards: int | None = None
    shards: int | None = None
    steps: tuple[str, ...] = ()
    fresh: bool = False
    recorded: bool = False  # What no flag or setting says is taken from the goal that a generated step records.
    tried: Mapping[str, OwnBudget] = field(default_factory=dict)  # By step key. It plans as if the settings had these.


@dataclass(frozen=True)
class WriteOptions:
    """How plans would be written. Planning needs them too, since some plans cannot be written."""

    dollar: str = "$$"  # What reaches the job's shell as `$`.
    keeps_dollars: bool = False  # A step that was written for `--no-interpolation` stays so.
    is_asked_for: bool = False  # The plans are about to be written, or shown as a diff.
    take_over: bool = False  # Steps that another sharder owns may be written.
    only_where_better: bool = False  # Such a step is written only if its plan beats that sharder's.
    over_budget_too: bool = False
    inline_plans: bool | None = None  # Frozen plans travel in the step, not in files. None keeps each step as it is.
    in_place: bool = True  # False means that the pipeline files, and the plans that they name, stay as they are.
    one_runtime: bool = False  # All inline steps get the same one, so that an upload need hold it only once.
    adds_audits: bool = False  # An audit step will depend on each sharded step.
    pins_counts: bool = False  # A fleet has settled the counts, so the steps record them beside their budgets.


def select(steps: Sequence[Step], names: Sequence[str]) -> list[Step]:
    """The steps with these keys or labels, or all. Naming one of the steps that share a count takes them all."""
    if not names:
        return list(steps)
    heads: set[Step] = set()
    for name in names:
        named = [step for step in steps if step.key == name] or [step for step in steps if step.label == name]
        if not named:
            files = {step.path for step in steps}
            place = files.pop() if len(files) == 1 else None
            raise InputError(f"no step {name!r}", place=place, hint=did_you_mean(name, (step.key for step in steps)))
        heads.update(step.head for step in named)
    return [step for step in steps if step.head in heads]


def is_named(step: Step, names: Sequence[str]) -> bool:
    return step.key in names or step.label in names


def goal_for(step: Step, options: Options) -> Goal:
    """A step's own setting outranks a flag, unless `--step` names the step. Both outrank the goal that it records."""
    recorded = standing_goal(step, options) or RecordedGoal()

    def chosen(name: str, flag: float | None, as_recorded: float | None) -> float | None:
        setting: float | None = getattr(step.settings, name)
        setting_outranks = name in step.settings.own and not is_named(step, options.steps)
        if flag is not None and not setting_outranks:
            return flag
        return setting if as_recorded is None or name in step.settings.given else as_recorded

    keeps_its_count = step.settings.budget is None
    goal = Goal(
        budget_s=chosen("budget", options.budget_s, recorded.budget_s),
        confidence=chosen("confidence", options.confidence, recorded.confidence) or 0.0,
        margin=chosen("margin", options.margin, recorded.margin) or 0.0,
        max_shards=int(chosen("max_shards", options.max_shards, recorded.max_shards) or 1),
        shards=options.shards or (recorded.shards if keeps_its_count else None),
        count_setup=step.settings.budget_includes_setup,
        at_once=step.scheduling.concurrency,
    )
    if tried := options.tried.get(step.key):
        return replace(goal, budget_s=tried.budget_s, max_shards=tried.max_shards or goal.max_shards)
    return goal


def standing_goal(step: Step, options: Options) -> RecordedGoal | None:
    """The step's own goal, where that counts. `--budget` or `--shards` states a new one in full."""
    if not options.recorded or options.budget_s or options.shards:
        return None
    return step.standing_goal


def as_recorded(goal: Goal) -> RecordedGoal:
    """With only the values that are no default, and that matter."""
    if goal.budget_s is None:
        return RecordedGoal(shards=goal.shards)
    default = Goal(None)
    return RecordedGoal(
        goal.budget_s,
        goal.shards,
        confidence=None if goal.confidence == default.confidence else goal.confidence,
        margin=None if goal.margin == default.margin else goal.margin,
        max_shards=None if goal.shards or goal.max_shards == default.max_shards else goal.max_shards,
    )


def goal_for_names(settings: Settings, options: Options) -> Goal:
    """For names that belong to no step. A flag outranks the top-level settings."""
    return Goal(
        budget_s=options.budget_s,
        confidence=settings.confidence if options.confidence is None else options.confidence,
        margin=settings.margin if options.margin is None else options.margin,
        max_shards=options.max_shards or settings.max_shards,
        shards=options.shards,
    )
