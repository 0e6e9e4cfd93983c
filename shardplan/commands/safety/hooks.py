"""The repository's hooks, which run in every shard's job and see the index before the validator can hide it."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from shardplan.commands.effects import effects_of_hook
from shardplan.commands.effects.scope import UNKNOWN, read_script
from shardplan.commands.safety.advice import EVERY_SHARD, add_to_settings
from shardplan.config import matches
from shardplan.model import Obstacle, Step

HOOKS_FOLDER = Path(".buildkite/hooks")
_BEFORE_THE_COMMANDS = ("environment", "pre-checkout", "checkout", "post-checkout", "pre-command")
_AFTER_THE_COMMANDS = ("post-command", "pre-artifact", "post-artifact", "pre-exit")
_LISTS_VARIABLES = r"(env|printenv|set|export( -p)?|declare -[px]+|compgen -[ev])\s*"
# The list goes into a substitution, a loop or a file, and not just to the log.
_SAVES_THE_ENVIRONMENT = re.compile(
    rf"(\$\(|<\(|`)\s*{_LISTS_VARIABLES}[|)`]"
    rf"|(^|[;&])\s*{_LISTS_VARIABLES}(\|[^\n]*?)?(>(?![>&]|\s*/dev/)|\|\s*(tee|while|xargs)\b)",
    re.MULTILINE,
)
_BASH_ENV = "BASH_ENV"
_SETS_BASH_ENV = re.compile(rf"\b{_BASH_ENV}=\S")
_PICKS_A_STEP = re.compile(r"(\bcase |\[ |\btest )[^\n;]*BUILDKITE_(STEP_KEY|LABEL)")


def hook_obstacles(step: Step) -> Iterator[Obstacle]:
    if not HOOKS_FOLDER.is_dir():
        return
    for name in (*_BEFORE_THE_COMMANDS, "command", *_AFTER_THE_COMMANDS):
        hook = HOOKS_FOLDER / name
        if hook.is_file() and not matches(hook.as_posix(), step.settings.setup) and (why := _why_unsafe(hook)):
            advice = add_to_settings(step, hook.as_posix(), EVERY_SHARD)
            yield Obstacle(step.line, f"the hook {hook} {why}. If that does no harm: {advice}")


def startup_file_obstacles(step: Step) -> Iterator[Obstacle]:
    """Every bash script first runs the file that BASH_ENV names, which may turn any command into another."""
    lines = [command.line for command in step.commands if _SETS_BASH_ENV.search(command.text)]
    if step.env.get(_BASH_ENV):
        lines.insert(0, step.line_of("env"))
    if lines and _BASH_ENV not in step.settings.setup:
        advice = add_to_settings(step, _BASH_ENV, EVERY_SHARD)
        yield Obstacle(lines[0], f"{_BASH_ENV} can change what any script runs. If it only prepares: {advice}")


def hook_reading_the_index() -> Path | None:
    for name in (*_BEFORE_THE_COMMANDS, "command"):
        hook = HOOKS_FOLDER / name
        if hook.is_file() and effects_of_hook(hook).reads_index:
            return hook
    return None


def as_hooks_leave_it(env: Mapping[str, str]) -> Mapping[str, str]:
    """The step's `env`, in which a variable that a hook sets anew has no known value."""
    if not env or not HOOKS_FOLDER.is_dir():
        return env
    left = dict(env)
    for name in _BEFORE_THE_COMMANDS:
        hook = HOOKS_FOLDER / name
        if not hook.is_file():
            continue
        for text in effects_of_hook(hook).sourced:
            left |= dict.fromkeys(env.keys() & re.findall(r"(\w+)\+?=", text), UNKNOWN)
    return left


def _why_unsafe(hook: Path) -> str | None:
    if hook.name == "command":
        return "runs in place of the step's commands, so it may never run the guards"
    effects = effects_of_hook(hook)
    if effects.runs_tests:
        return "runs tests, which every shard would repeat"
    texts = (read_script(hook) or "", *effects.sourced)
    if hook.name in _BEFORE_THE_COMMANDS:
        if effects.reads_index:
            return f"reads the shard index, in {effects.reads_index}, before the step can hide it"
        if effects.unread_source:
            return f"sources {effects.unread_source}, which could not be read, and which would see the shard index"
        if any(map(_SAVES_THE_ENVIRONMENT.search, texts)):
            return "saves a list of the job's variables, from which a test could learn the shard index"
        return None
    if any(map(_PICKS_A_STEP.search, texts)) and (effects.doubt or effects.writes_outside):
        return "may act once for a certain step, which each shard would repeat"
    acts_on_the_result = any("BUILDKITE_COMMAND_EXIT_STATUS" in text for text in texts)
    if acts_on_the_result and (effects.doubt or effects.writes_outside):
        return "acts on the job's exit status, which would be that of one shard"
    return None
