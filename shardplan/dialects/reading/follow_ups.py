"""Recognises the follow-up steps that were written for sharded steps. They are read as parts of those steps."""

from shardplan.dialects.reading.fields import plugins_in
from shardplan.model.step import FollowUp, Step
from shardplan.safety.plugins import serves_one_job, short_name
from shardplan.sharding.follow_up import MARKER
from shardplan.yamltext.tree import Node


def follow_ups_in(listed: Node) -> dict[str, Node]:
    """The follow-up steps in a list of steps, by key."""
    found = {}
    for item in listed.real.items:
        nodes = item.merged()
        if "key" in nodes and "commands" in nodes and MARKER in _command_texts(item):
            found[nodes["key"].real.text] = item
    return found


def read_follow_up(node: Node, step: Step) -> FollowUp:
    texts = _command_texts(node)
    at = texts.index(MARKER)
    in_the_step = {short_name(plugin) for plugin in step.plugins}
    moved = []
    for plugin in plugins_in(node.data().get("plugins")):
        if not serves_one_job(plugin) and short_name(plugin) not in in_the_step:
            moved.append(plugin.name)
    return FollowUp(node.line, tuple(texts[:at]), tuple(texts[at + 1 :]), tuple(moved))


def _command_texts(node: Node) -> list[str]:
    return [item.real.text.strip() for item in node.merged()["commands"].real.items]
