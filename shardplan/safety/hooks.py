"""The repository's hooks, which run in every shard's job and see the index before the validator can hide it."""

from collections.abc import Iterator
from pathlib import Path

from shardplan.config import matches
from shardplan.model.step import Obstacle, Step
from shardplan.safety.advice import EVERY_SHARD, add_to_settings
from shardplan.safety.effects import effects_of_hook
from shardplan.safety.effects.scope import read_script

HOOKS_FOLDER = Path(".buildkite/hooks")
_BEFORE_THE_COMMANDS = ("environment", "pre-checkout", "checkout", "post-checkout", "pre-command")
_AFTER_THE_COMMANDS = ("post-command", "pre-artifact", "post-artifact", "pre-exit")


def hook_obstacles(step: Step) -> Iterator[Obstacle]:
    if not HOOKS_FOLDER.is_dir():
        return
    for name in (*_BEFORE_THE_COMMANDS, "command", *_AFTER_THE_COMMANDS):
        hook = HOOKS_FOLDER / name
        if hook.is_file() and not matches(hook.as_posix(), step.settings.setup) and (why := _why_unsafe(hook)):
            advice = add_to_settings(step, hook.as_posix(), EVERY_SHARD)
            yield Obstacle(step.line, f"the hook {hook} {why}. If that does no harm: {advice}")


def hook_reading_the_index() -> Path | None:
    for name in (*_BEFORE_THE_COMMANDS, "command"):
        hook = HOOKS_FOLDER / name
        if hook.is_file() and effects_of_hook(hook).reads_index:
            return hook
    return None


def _why_unsafe(hook: Path) -> str | None:
    if hook.name == "command":
        return "runs in place of the step's commands, so it may never run the guards"
    effects = effects_of_hook(hook)
    if effects.runs_tests:
        return "runs tests, which every shard would repeat"
    if hook.name in _BEFORE_THE_COMMANDS:
        if effects.reads_index:
            return f"reads the shard index, in {effects.reads_index}, before the step can hide it"
        if effects.unread_source:
            return f"sources {effects.unread_source}, which could not be read, and which would see the shard index"
        return None
    texts = (read_script(hook) or "", *effects.sourced)
    acts_on_the_result = any("BUILDKITE_COMMAND_EXIT_STATUS" in text for text in texts)
    if acts_on_the_result and (effects.doubt or effects.writes_outside):
        return "acts on the job's exit status, which would be that of one shard"
    return None
