"""What a plugin that runs a step's commands, or runs in place of them, means for the step."""

import re
from dataclasses import replace

from shardplan.commands import is_named_like_a_test_runner
from shardplan.model import Obstacle, Step
from shardplan.pipeline.reading import fields as field
from shardplan.pipeline.reading.containers import Container, has_container
from shardplan.yamltree import Node

_SETS_ERREXIT = re.compile(r"set( .*)? (-[a-z]*e|-o errexit)")


def plugin_may_run_tests(node: Node) -> bool:
    if "plugins" not in node.merged():
        return False
    plugins = field.plugins_in(node.merged()["plugins"].data())
    if any(map(field.is_ours, plugins)):
        return False
    return has_container(node) or any(map(is_named_like_a_test_runner, plugins))


def why_unseen(step: Step, container: Container | None) -> Obstacle:
    for plugin in filter(is_named_like_a_test_runner, step.plugins):
        return Obstacle(step.line_of("plugins"), f"it has no command, and what {plugin.name} runs cannot be read")
    why = "its container has no command here, and the image's default cannot be read; give the step a `command`"
    return Obstacle(container.line if container else step.line, why)


def in_container(step: Step, container: Container) -> Step:
    """The step, with the limits that come from how its container runs the commands."""
    if container.command:
        why = "that job cannot be made from a command in a plugin's options; make it the step's own `command`"
        step = step.with_limits(no_follow_up=Obstacle(container.line, why))
    if container.no_guards:
        return step.with_limits(no_guards=Obstacle(container.line, container.no_guards))
    if container.stops_at_failure:
        return step
    for command in step.commands[:-1]:
        if _SETS_ERREXIT.match(command.text):
            break
        if command.role == "test":
            why = f"its container's shell would go on after `{command.text}` fails; give that shell `-e`"
            return replace(step, stops_at_failure=False).with_limits(no_guards=Obstacle(command.line, why))
    return step
