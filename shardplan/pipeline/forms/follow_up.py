"""The commands of the follow-up job, which runs once when all of a step's shards have passed."""

import shlex

from shardplan.model import Step, Target
from shardplan.pipeline.forms import runtime_lines, sharding_for
from shardplan.pipeline.forms.guards.writing import in_subshell
from shardplan.pipeline.forms.preflight import is_managed
from shardplan.runtime.plans import COVERAGE_FOLDER

# The commands after this line are the ones that were moved out of the step.
MARKER = 'echo "+++ shardplan after all shards"'
_KEY_SUFFIX = "-after"


def follow_up_key(step_key: str) -> str:
    return step_key + _KEY_SUFFIX


def follow_up_commands(step: Step, target: Target) -> list[str]:
    """The step's set-up, with each measured test in its place to combine its coverage, and then what was moved."""
    work = target.follow_up
    assert work
    commands = []
    if work.combined:
        assert target.runtime
        commands.append(target.runtime.loader)
        for key in sharding_for(target).keys(step.key, target.count):
            quoted = shlex.quote(key).replace("$", target.dollar)
            commands.append(f'buildkite-agent artifact download "{COVERAGE_FOLDER}/*" . --step {quoted}')
    for command in step.commands:
        if command.role == "setup" and not is_managed(step, command):
            commands.append(command.text)
        elif command.id in work.combined:
            text = runtime_lines.with_combine(command.text, command.id, target.dollar, as_it_is=command.hides_path)
            commands.append(in_subshell(text))
    return [*commands, MARKER, *work.commands]


def has_the_steps_setup(step: Step) -> bool:
    """Whether the follow-up that is written still has the step's set-up commands, in order."""
    assert step.follow_up
    setup = [command.text for command in step.commands if command.role == "setup" and not is_managed(step, command)]
    copied = [text for text in step.follow_up.copied if not _is_for_coverage(text)]
    return copied == setup


def downloads_coverage(text: str) -> bool:
    return f'download "{COVERAGE_FOLDER}/*"' in text


def _is_for_coverage(text: str) -> bool:
    is_loader = runtime_lines.read_loader(text) is not None
    return is_loader or "shardplan_combine " in text or downloads_coverage(text)
