"""The rules on the repository's hooks, which run in every shard's job and see the index before the step can hide it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from shardplan.commands.advice import answers
from shardplan.commands.scope import UNKNOWN
from shardplan.commands.texts import remembered
from shardplan.commands.walk import effects_of_hook
from shardplan.config import matches
from shardplan.model import Effects, Obstacle, Step

_FOLDER = Path(".buildkite/hooks")
_BEFORE_THE_COMMANDS = ("environment", "pre-checkout", "checkout", "post-checkout", "pre-command")
_AFTER_THE_COMMANDS = ("post-command", "pre-artifact", "post-artifact", "pre-exit")
_LISTS_VARIABLES = r"(env|printenv|set|export( -p)?|declare -[px]+|compgen -[ev])\s*"
# The list goes into a substitution, a loop or a file, and not just to the log.
_SAVES_THE_ENVIRONMENT = re.compile(
    rf"(\$\(|<\(|`)\s*{_LISTS_VARIABLES}[|)`]"
    rf"|(^|[;&])\s*{_LISTS_VARIABLES}(\|[^\n]*?)?(>(?![>&]|\s*/dev/)|\|\s*(tee|while|xargs)\b)",
    re.MULTILINE,
)
_PICKS_A_STEP = re.compile(r"(\bcase |\[ |\btest )[^\n;]*BUILDKITE_(STEP_KEY|LABEL)")
_BASH_ENV = "BASH_ENV"


def unsafe_hooks(step: Step) -> Iterator[Obstacle]:
    for path, why in _unsafe_hooks():
        yield from unless_vouched_for(step, path, why)


@remembered
def _unsafe_hooks() -> list[tuple[Path, str]]:
    hooks = read_hooks([*_BEFORE_THE_COMMANDS, "command", *_AFTER_THE_COMMANDS])
    return [(path, why) for path, effects in hooks if (why := _why_unsafe(path.name, effects))]


def startup_files(step: Step) -> Iterator[Obstacle]:
    """Every bash script first runs the file that BASH_ENV names, which may turn any command into another."""
    lines = [command.line for command in step.commands if re.search(rf"\b{_BASH_ENV}=\S", command.text)]
    if step.env.get(_BASH_ENV):
        lines.insert(0, step.line_of("env"))
    if lines and _BASH_ENV not in step.settings.setup:
        why = f"{_BASH_ENV} can change what any script runs"
        yield Obstacle(lines[0], why, answers=answers(_BASH_ENV, "setup"), condition="If it only prepares")


def unless_vouched_for(step: Step, hook: Path, why: str) -> Iterator[Obstacle]:
    if not matches(hook.as_posix(), step.settings.setup):
        settling = answers(hook.as_posix(), "setup")
        yield Obstacle(step.line, f"the hook {hook} {why}", answers=settling, condition="If that does no harm")


def read_hooks(names: Iterable[str] = ()) -> list[tuple[Path, Effects]]:
    """Those of these names that exist, or with no names all. A hook's own text is the first that it has `sourced`."""
    return _read_hooks(*names)


@remembered
def _read_hooks(*names: str) -> list[tuple[Path, Effects]]:
    if not _FOLDER.is_dir():
        return []
    paths = [_FOLDER / name for name in names] or sorted(_FOLDER.iterdir())
    return [(path, effects_of_hook(path)) for path in paths if path.is_file()]


def a_hook_reads_the_index() -> bool:
    """Only one that runs before the commands, or in their place, could pick their tests."""
    return any(effects.reads_index for _, effects in read_hooks([*_BEFORE_THE_COMMANDS, "command"]))


def as_hooks_leave_it(env: Mapping[str, str]) -> dict[str, str]:
    """The step's `env`, in which a variable that a hook sets anew has no known value."""
    left = dict(env)
    if env:
        for _, effects in read_hooks(_BEFORE_THE_COMMANDS):
            assigned = re.findall(r"(\w+)\+?=", "\n".join(effects.sourced))
            left |= dict.fromkeys(env.keys() & assigned, UNKNOWN)
    return left


def _why_unsafe(name: str, effects: Effects) -> str | None:
    if name == "command":
        return "runs in place of the step's commands, so it may never run the guards"
    if not effects.sourced:
        return "is too large or no text, so it could not be read"
    if effects.runs_tests:
        return "runs tests, which every shard would repeat"

    if name in _BEFORE_THE_COMMANDS:
        if effects.reads_index:
            return f"reads the shard index, in {effects.reads_index}, before the step can hide it"
        if effects.unread_source:
            return f"sources {effects.unread_source}, which could not be read, and which would see the shard index"
        if any(map(_SAVES_THE_ENVIRONMENT.search, effects.sourced)):
            return "saves a list of the job's variables, from which a test could learn the shard index"
    elif effects.doubt or effects.writes_outside:
        if any(map(_PICKS_A_STEP.search, effects.sourced)):
            return "may act once for a certain step, which each shard would repeat"
        if any("BUILDKITE_COMMAND_EXIT_STATUS" in text for text in effects.sourced):
            return "acts on the job's exit status, which would be that of one shard"
    return None
