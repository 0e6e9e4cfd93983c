"""Buildkite's fields, each of which can be written in several ways."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardplan.config import as_list
from shardplan.model import Plugin, step_key_of, tags_in
from shardplan.yamltree import Node

Fields = Mapping[str, Any]

KEY_NAMES = ("key", "id", "identifier")
LABEL_NAMES = ("label", "name")
COMMAND_NAMES = ("commands", "command")
DEFAULTS = ("agents", "image", "checkout")
# The agent's variables that take a checkout away, each with the value that leaves it whole.
WHOLE_CHECKOUT = {"BUILDKITE_SKIP_CHECKOUT": "false", "BUILDKITE_GIT_SPARSE_CHECKOUT_PATHS": ""}
# The kind of step that each name stands for. Of a step's keys, the first that is here decides, as in the agent.
_KINDS = {
    **dict.fromkeys(["command", "commands", "plugins", "script"], "command"),
    **dict.fromkeys(["wait", "waiter"], "wait"),
    **dict.fromkeys(["block", "manual"], "block"),
    "input": "input",
    "trigger": "trigger",
}


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def whole_number(fields: Fields, name: str) -> int | None:
    text = str(fields.get(name))
    if text.isascii() and text.isdigit() and len(text) < 10:
        return int(text)
    return None


def label_of(fields: Fields) -> str:
    return str(fields.get("label") or fields.get("name") or "")


def explicit_key(fields: Fields) -> str:
    for name in KEY_NAMES:
        if fields.get(name) is not None:
            return str(fields[name])
    return ""


def written_keys(item: Node) -> list[str]:
    """Under any of the field's names."""
    return [value.real.text for name, value in item.merged().items() if name in KEY_NAMES]


def key_of(item: Node) -> str:
    nodes = item.merged()
    return explicit_key({name: nodes[name].data() for name in KEY_NAMES if name in nodes})


def agent_tags(agents: Any) -> dict[str, Any]:
    """`agents` is a mapping, or a list of `name=value`."""
    if isinstance(agents, list):
        return dict(tags_in(map(str, agents)))
    return mapping(agents)


def queue_of(fields: Fields) -> str:
    return str(agent_tags(fields.get("agents") or fields.get("agent_query_rules")).get("queue") or "")


def env_of(fields: Fields) -> dict[str, str]:
    return {name: _as_text(value) for name, value in mapping(fields.get("env")).items()}


def dependencies(fields: Fields) -> tuple[str, ...]:
    """To wait for a named job is to wait for its step."""
    return tuple(step_key_of(dependency_key(item)) for item in as_list(fields.get("depends_on") or []))


def dependency_keys(item: Node) -> list[str]:
    """As they are written, so a named job has its own."""
    written = item.merged().get("depends_on")
    return [dependency_key(each) for each in as_list(written.data() or [])] if written else []


def on_another_key(dependency: Any, key: str) -> Any:
    """An item of `depends_on` like this one, with any `allow_failure`, for another step."""
    return dependency | {"step": key} if isinstance(dependency, dict) else key


def dependency_key(item: Any) -> str:
    """An item of `depends_on` is a key, or a mapping that has the key as `step`."""
    return str(item.get("step") if isinstance(item, dict) else item)


def plugins_in(given: Any) -> tuple[Plugin, ...]:
    """`plugins` is a list of names and mappings, or one mapping."""
    found = []
    for item in as_list(given or []):
        if isinstance(item, dict):
            found += [Plugin(str(name), mapping(options)) for name, options in item.items()]
        else:
            found.append(Plugin(str(item), {}))
    return tuple(found)


def plugin_items(written: Any) -> list[Any]:
    """One item for each plugin, as it is written, however they are listed."""
    items: list[Any] = []
    for item in as_list(written or []):
        if isinstance(item, dict):
            items += [{name: options} for name, options in item.items()]
        else:
            items.append(item)
    return items


def is_ours(plugin: Plugin) -> bool:
    if re.search(r"(^|/)shardplan[^/]*/?(#.*)?$", plugin.name):
        return True
    # A vendored copy may have any name, so it is told by its options.
    is_vendored = plugin.name.startswith((".", "file:"))
    return is_vendored and bool(plugin.options.get("mode") or {"pipeline", "budget"} <= plugin.options.keys())


def checkout_of(top: Fields, fields: Fields) -> dict[str, Any]:
    """A step inherits each key that it leaves out, and each of the `flags`, but never `ssh_secret`."""
    inherited = {name: value for name, value in mapping(top.get("checkout")).items() if name != "ssh_secret"}
    own = mapping(fields.get("checkout"))
    if flags := mapping(inherited.get("flags")) | mapping(own.get("flags")):
        return inherited | own | {"flags": flags}
    return inherited | own


def with_defaults(fields: Fields, top: Fields) -> dict[str, Any]:
    """A command step's fields, with what it inherits of the pipeline's `DEFAULTS`."""
    merged = dict(fields)
    if "image" in top:
        merged.setdefault("image", top["image"])
    if own_agents := merged.pop("agent_query_rules", None):
        merged["agents"] = own_agents
    if "agents" in top:
        merged["agents"] = agent_tags(top["agents"]) | agent_tags(merged.get("agents"))
    if checkout := checkout_of(top, fields):
        merged["checkout"] = checkout
    return merged


def has_full_checkout(checkout: Fields, env: Mapping[str, str]) -> bool:
    """`checkout.skip` outranks its variable. A value that only the upload knows may be either."""
    skip = _as_text(checkout.get("skip")) or env.get("BUILDKITE_SKIP_CHECKOUT", "")
    is_sparse = checkout.get("sparse") or env.get("BUILDKITE_GIT_SPARSE_CHECKOUT_PATHS")
    return skip.lower() in ("", "false", "0") and not is_sparse and env.get("BUILDKITE_REPO") != ""


def may_fail_softly(fields: Fields) -> bool:
    """`soft_fail` is `true`, or a list of exit statuses."""
    return fields.get("soft_fail") not in (None, False, "false", [])


def artifact_paths_of(fields: Fields) -> tuple[str, ...]:
    """They are a list, or one text with `;` between them."""
    paths = []
    for item in as_list(fields.get("artifact_paths") or fields.get("artifacts") or []):
        paths += [path.strip() for path in str(item).split(";") if path.strip()]
    return tuple(paths)


def timeout_key(fields: Fields) -> str:
    """The name under which the step has its timeout, or would get one."""
    return "timeout" if "timeout" in fields and "timeout_in_minutes" not in fields else "timeout_in_minutes"


def has_commands(item: Node) -> bool:
    return bool(item.merged().keys() & set(COMMAND_NAMES))


def kind_of(item: Node) -> str:
    """A step names its kind in its `type`, by one of its keys, or as a bare word."""
    nodes = item.merged()
    if "type" in nodes and nodes["type"].real.text in _KINDS:
        return _KINDS[nodes["type"].real.text]
    return next((kind for name, kind in _KINDS.items() if name in nodes or name == item.real.text), "")


def is_barrier(item: Node) -> bool:
    """Whether the steps after this one wait for all those before it."""
    return kind_of(item) in ("wait", "block")


def steps_in(holder: Node) -> list[Node]:
    """The items of a pipeline or a group. A pipeline may also be a bare list."""
    return holder.merged().get("steps", holder).real.items


def all_steps(holder: Node) -> Iterator[Node]:
    """The steps of every kind, with groups and the steps in them."""
    for item in steps_in(holder):
        yield item
        yield from all_steps(item)


def fields_but_steps(holder: Node) -> Fields:
    return {key: value.data() for key, value in holder.merged().items() if key != "steps"}


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
