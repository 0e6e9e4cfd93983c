"""Recognises the follow-up steps that were written for sharded steps. They are read as parts of those steps."""

from collections.abc import Iterator

from shardplan.commands import is_listed, needs_tests, serves_one_job, short_name
from shardplan.model import STORE, FollowUp, Step
from shardplan.pipeline.forms.follow_up import MARKER, follow_up_key
from shardplan.pipeline.forms.runtime_lines import BUNDLE_VARIABLE
from shardplan.pipeline.reading import fields as field
from shardplan.yamltree import Node

# The follow-up has its own of these, or must not have them. It gets every other field of the step.
NOT_COPIED = frozenset(
    "label name key id identifier command commands parallelism depends_on allow_dependency_failure notify "
    "plugins env artifact_paths artifacts".split()
)
VARIABLES_NOT_COPIED = (BUNDLE_VARIABLE, STORE)
# Someone may well give the follow-up a cheaper agent, and planning changes the step's timeout and retries.
# So these stay as they are once the follow-up is written.
KEPT_AS_EDITED = ("label", "agents", "timeout_in_minutes", "timeout", "retry")


def all_steps(holder: Node) -> Iterator[Node]:
    """The steps of every kind in a pipeline or a group, with groups and the steps in them."""
    for item in holder.merged().get("steps", holder).real.items:
        yield item
        if "steps" in item.merged():
            yield from all_steps(item)


def waits_for(item: Node) -> tuple[str, ...]:
    written = item.merged().get("depends_on")
    return field.dependencies({"depends_on": written.data()}) if written else ()


def follow_ups_in(listed: Node) -> dict[str, Node]:
    """The follow-up steps in a list of steps, by key."""
    found = {}
    for item in listed.real.items:
        nodes = item.merged()
        if "key" in nodes and "commands" in nodes and MARKER in _command_texts(item):
            found[nodes["key"].real.text] = item
    return found


def read_follow_up(node: Node, step: Step, step_node: Node, root: Node) -> FollowUp:
    texts = _command_texts(node)
    at = texts.index(MARKER)
    in_the_step = {short_name(plugin) for plugin in step.plugins}
    moved = []
    for plugin in field.plugins_in(node.data().get("plugins")):
        may_publish = not serves_one_job(plugin) or is_listed(plugin, step.settings.after)
        if may_publish and short_name(plugin) not in in_the_step:
            moved.append(plugin.name)
    stale = _field_that_differs(node, step, step_node) or _dependent_that_does_not_wait(node, step, root)
    return FollowUp(node.line, tuple(texts[:at]), tuple(texts[at + 1 :]), tuple(moved), stale)


def _field_that_differs(node: Node, step: Step, step_node: Node) -> str:
    own = node.data()
    steps = step_node.data()
    differing = []
    for name in sorted((own.keys() | steps.keys()) - NOT_COPIED - set(KEPT_AS_EDITED)):
        if own.get(name) != steps.get(name):
            differing.append(name)
    ignored = dict.fromkeys(VARIABLES_NOT_COPIED, "")
    if field.env_of(own) | ignored != field.env_of(steps) | ignored:
        differing.append("env")
    own_plugins = field.plugins_in(own.get("plugins"))
    if any(plugin not in own_plugins and not needs_tests(plugin) for plugin in step.plugins):
        differing.append("plugins")
    return f"its follow-up job no longer has the step's `{differing[0]}`" if differing else ""


def _dependent_that_does_not_wait(node: Node, step: Step, root: Node) -> str:
    for item in all_steps(root):
        keys = waits_for(item)
        if item is not node and step.key in keys and follow_up_key(step.key) not in keys:
            return f"the step at line {item.line} waits for it, but not for its follow-up job"
    return ""


def _command_texts(node: Node) -> list[str]:
    return [item.real.text.strip() for item in node.merged()["commands"].real.items]
