"""The follow-up job, which runs once when all of a step's shards have passed. It is read as a part of that step."""

import shlex
from typing import Any

from shardplan.commands import belongs_in_the_follow_up, shell
from shardplan.model import STORE, FollowUp, Step, Target, step_key_of, without_shard_number
from shardplan.pipeline import fields as field
from shardplan.pipeline import matrix, runtime_lines, sizes
from shardplan.pipeline.delivery import Delivery, is_our_artifact
from shardplan.pipeline.fields import Fields
from shardplan.pipeline.preflight import is_managed
from shardplan.pipeline.spelling import Dumped, as_written
from shardplan.runtime.plans import COVERAGE_FOLDER
from shardplan.yamltree import Node

# The commands after this line are the ones that were moved out of the step.
MARKER = 'echo "+++ shardplan after all shards"'

# The follow-up has its own of these, or must not have them. It gets every other field of the step.
_NOT_COPIED = frozenset(
    "label name key id identifier command commands parallelism depends_on allow_dependency_failure notify "
    "plugins env artifact_paths artifacts".split()
)
_VARIABLES_NOT_COPIED = (runtime_lines.BUNDLE_VARIABLE, STORE)
# Someone may well give the follow-up a cheaper agent, and planning changes the step's timeout and retries.
# So these stay as they are once the follow-up is written.
_KEPT_AS_EDITED = ("label", "agents", "timeout_in_minutes", "timeout", "retry")


def follow_up_key(step_key: str) -> str:
    return f"{step_key}-after"


def has_the_steps_setup(step: Step) -> bool:
    return not (step.follow_up and step.follow_up.stale.endswith("set-up"))


def downloads_coverage(text: str) -> bool:
    return f'download "{COVERAGE_FOLDER}/*"' in text


def follow_up_data(
    step: Step, target: Target, delivery: Delivery | None, fields: Fields, present: Fields
) -> dict[str, Any]:
    """The step that a target's follow-up work needs. `fields` are the step's, and `present` any that it has today."""
    assert target.follow_up
    label = without_shard_number(step.label).strip() or step.key
    data: dict[str, Any] = {"label": f"{label} (after all shards)", "key": follow_up_key(step.key)}
    data["depends_on"] = Dumped(target.keys_for(step.key)) if target.is_named_jobs else step.key
    data |= {name: value for name, value in fields.items() if name not in _NOT_COPIED}

    env = {name: value for name, value in field.mapping(fields.get("env")).items() if name not in _VARIABLES_NOT_COPIED}
    if target.follow_up.combined and delivery and delivery.bundle_in_env:
        env[runtime_lines.BUNDLE_VARIABLE] = delivery.bundle_in_env
    optional = {
        "env": env,
        "plugins": _plugins(fields, present, target.follow_up.plugins),
        "artifact_paths": [path for path in step.artifact_paths if not is_our_artifact(path)],
    }
    data |= {name: value for name, value in optional.items() if value}
    data["commands"] = _commands(step, target, delivery)

    if present:
        data |= {name: present[name] for name in _KEPT_AS_EDITED if name in present}
        for name in {"timeout_in_minutes", "timeout", "retry"} - present.keys():
            data.pop(name, None)
    return data


def plugins_named(plugins: Any, names: tuple[str, ...]) -> list[Any]:
    return [item for item in field.plugin_items(plugins) if field.plugins_in(item)[0].name in names]


def _plugins(fields: Fields, present: Fields, moved: tuple[str, ...]) -> list[Any]:
    """Copies of those that stay in the step, and then those that leave it now, or have left it before."""
    copies = []
    for item in field.plugin_items(fields.get("plugins")):
        (plugin,) = field.plugins_in(item)
        if plugin.name not in moved and not plugin.needs_tests:
            copies.append(item)
    return copies + plugins_named(fields.get("plugins"), moved) + plugins_named(present.get("plugins"), moved)


def _commands(step: Step, target: Target, delivery: Delivery | None) -> list[str]:
    """The step's set-up, with each measured test in its place to combine its coverage, and then what was moved."""
    work = target.follow_up
    assert work
    commands = []
    if work.combined:
        assert delivery
        commands.append(delivery.loader)
        for key in target.keys_for(step.key):
            quoted = shlex.quote(key).replace("$", target.dollar)
            commands.append(f'buildkite-agent artifact download "{COVERAGE_FOLDER}/*" . --step {quoted}')
    for command in step.commands:
        if command.role == "setup" and not is_managed(step, command):
            commands.append(command.text)
        elif command.id in work.combined:
            text = runtime_lines.with_combine(command.text, command.id, target.dollar, as_it_is=command.hides_path)
            commands.append(shell.in_subshell(text))
    return [*commands, MARKER, *work.commands]


def follow_ups_in(items: list[Node]) -> dict[str, Node]:
    """The follow-up steps in a list of steps, by key."""
    found = {}
    for item in items:
        nodes = item.merged()
        if "key" in nodes and "commands" in nodes and MARKER in _command_texts(item):
            found[nodes["key"].real.text] = item
    return found


def read_follow_up(node: Node, step: Step, step_node: Node, full_size: sizes.Values, root: Node) -> FollowUp:
    texts = _command_texts(node)
    at = texts.index(MARKER)
    in_the_step = {plugin.short_name for plugin in step.plugins}
    moved = []
    for plugin in field.plugins_in(node.data().get("plugins")):
        if belongs_in_the_follow_up(step, plugin) and plugin.short_name not in in_the_step:
            moved.append(plugin.name)
    fields = matrix.unsharded(sizes.with_values(step_node.data(), full_size), step.matrix)
    own = node.data()
    if step.matrix and "matrix" in own:
        fields["matrix"] = matrix.without_shards(step_node, step.matrix)
        own["matrix"] = as_written(node.merged()["matrix"])
    if lacking := _what_it_lacks(step, fields, own, texts[:at]):
        stale = f"its follow-up job no longer has the step's {lacking}"
    else:
        stale = _dependent_that_does_not_wait(node, step, root)
    return FollowUp(node.line, tuple(texts[:at]), tuple(texts[at + 1 :]), tuple(moved), stale)


def _what_it_lacks(step: Step, fields: Fields, own: Fields, copied: list[str]) -> str:
    setup = [command.text for command in step.commands if command.role == "setup" and not is_managed(step, command)]
    if [text for text in copied if not _is_for_coverage(text)] != setup:
        return "set-up"
    for name in sorted((own.keys() | fields.keys()) - _NOT_COPIED - set(_KEPT_AS_EDITED)):
        if own.get(name) != fields.get(name):
            return f"`{name}`"
    ignored = dict.fromkeys(_VARIABLES_NOT_COPIED, "")
    if field.env_of(own) | ignored != field.env_of(fields) | ignored:
        return "`env`"
    own_plugins = field.plugins_in(own.get("plugins"))
    if any(plugin not in own_plugins and not plugin.needs_tests for plugin in step.plugins):
        return "`plugins`"
    return ""


def _is_for_coverage(text: str) -> bool:
    is_loader = runtime_lines.read_loader(text) is not None
    return is_loader or "shardplan_combine " in text or downloads_coverage(text)


def _dependent_that_does_not_wait(node: Node, step: Step, root: Node) -> str:
    for item in field.all_steps(root):
        keys = set(map(step_key_of, field.dependency_keys(item)))
        if item is not node and step.key in keys and follow_up_key(step.key) not in keys:
            return f"the step at line {item.line} waits for it, but not for its follow-up job"
    return ""


def _command_texts(node: Node) -> list[str]:
    return [item.real.text.strip() for item in node.merged()["commands"].real.items]
