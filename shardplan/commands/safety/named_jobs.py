"""What would make named jobs unsafe, where guards are safe."""

import re
from collections.abc import Iterator

from shardplan.commands.effects import effects_of_hook
from shardplan.commands.effects.scope import read_script
from shardplan.commands.safety.advice import EVERY_SHARD, add_to_settings
from shardplan.commands.safety.hooks import HOOKS_FOLDER
from shardplan.commands.safety.index import conftests_of
from shardplan.config import matches
from shardplan.model import Command, Obstacle, Step

# Each job has a key and a label of its own, so whatever picks tests by the step's would pick others.
_STEPS_NAME = re.compile(r"BUILDKITE_(STEP_KEY|STEP_IDENTIFIER|LABEL)\b")


def named_job_obstacles(step: Step) -> Iterator[Obstacle]:
    if step.needs_index:
        return
    for line, what, text in _texts_that_run(step):
        if name := _STEPS_NAME.search(text):
            why = f"{what} reads {name[0]}, which is another in each named job"
            yield Obstacle(line, f"{why}; give it a variable of your own, or use `style: guards`")
    for hook in sorted(HOOKS_FOLDER.glob("*")):
        if hook.is_file() and not matches(hook.as_posix(), step.settings.setup):
            texts = [read_script(hook) or "", *effects_of_hook(hook).sourced]
            if name := _STEPS_NAME.search("\n".join(texts)):
                advice = add_to_settings(step, hook.as_posix(), EVERY_SHARD)
                why = f"the hook {hook} reads {name[0]}, which is another in each named job"
                yield Obstacle(step.line, f"{why}. If that does no harm: {advice}")
    for test in step.tests:
        if test.changes_shell and test is not step.commands[-1]:
            why = "changes the shell's state for the commands after it; put it all in ( )"
            yield Obstacle(test.line, f"`{test.text}` {why}")


def _texts_that_run(step: Step) -> Iterator[tuple[int, str, str]]:
    """Each with its line, and with what to call it."""
    yield step.line_of("env"), "`env`", "\n".join(step.env.values())
    for command in step.commands:
        yield command.line, f"`{command.text}`", "\n".join(_read_by(command))
    for test in step.tests:
        for conftest in conftests_of(test):
            yield test.line, str(conftest), read_script(conftest) or ""


def _read_by(command: Command) -> list[str]:
    return [command.text, *command.effects.sourced, *(file.text for file in command.effects.files_read)]
