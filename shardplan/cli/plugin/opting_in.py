"""Which steps `mode: generate` plans."""

from shardplan.cli.workspace import Workspace
from shardplan.model import Step, families

# A step opts in by having one of these settings of its own. The others describe a step, and ask for nothing.
_ASKS_FOR_SHARDS = frozenset({"budget", "confidence", "margin", "max_shards", "shards_itself", "style", "share"})
_GOAL_OPTIONS = ("budget", "confidence", "margin", "max_shards")

HOW_TO_OPT_IN = (
    "Give a step a `budget` under `steps` in the settings, name it in the plugin's `step`, "
    "or set `automatic_shard: true` on it."
)


def narrow_to_opted_in(workspace: Workspace) -> None:
    """Leaves `workspace.steps` with the steps to plan, which may be none. If it names some, only those are planned."""
    if workspace.steps:
        return
    # An option outranks the own setting of a step that is named, so the options become the settings' defaults.
    defaults = {}
    for name in _GOAL_OPTIONS:
        if getattr(workspace, name) is not None:
            defaults[name] = getattr(workspace, name)
            setattr(workspace, name, None)
    workspace.config = workspace.config.model_copy(update=defaults)
    by_head = families(workspace.all_steps)
    workspace.steps = tuple(head.key for head, family in by_head.items() if _opts_in(family))


def _opts_in(family: list[Step]) -> bool:
    """A mirror shares its step's count, so its own `automatic_shard` cannot opt that step in."""
    return bool(family[0].other_sharder) or any(map(_asks_for_shards, family))


def _asks_for_shards(step: Step) -> bool:
    """A setting that turns something off, such as `shards_itself: false`, does not ask."""
    return any(getattr(step.settings, name) is not False for name in step.settings.own & _ASKS_FOR_SHARDS)
