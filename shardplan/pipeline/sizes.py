"""Makes a named job smaller than its step, and reads it back at full size.

A size changes a few values, each at a *path* of keys. The job's first commands say what a full-size job has there, so
the step can be read back even where all its jobs are smaller and their comments are lost.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

from shardplan.commands import calls_in
from shardplan.config import matches
from shardplan.model import Size, Step
from shardplan.pipeline import fields as field
from shardplan.pipeline import vllm
from shardplan.pipeline.draft import Draft, Edited, Wanted
from shardplan.pipeline.fields import Fields
from shardplan.pipeline.spelling import Dumped
from shardplan.yamltree import Node

_OF_THE_MACHINE = frozenset(
    "agents plugins env image cache secrets gpu priority retry concurrency concurrency_group concurrency_method".split()
)
_LISTS_OF_VARIABLES = frozenset({"environment", "env", "envFrom"})
_COUNTS_GPUS = re.compile(r"gpus|[\w.]+/gpu")

KeyPath = tuple[str, ...]
Values = dict[KeyPath, Any]  # None stands for a key that is absent.


def with_sizes(step: Step) -> Step:
    """With those of the settings' sizes that are smaller than it, and that some unit may fit."""
    settings = step.settings
    if not settings.needs_gpus or step.parent or why_one_size(step):
        return step
    sizes = {}
    for gpus, fields in sorted(settings.sizes.items()):
        if min(settings.needs_gpus.values()) <= gpus < step.gpus:
            sizes[gpus] = Size(fields, field.queue_of(fields), str(fields.get("device") or ""))
    return replace(step, sizes=sizes)


def why_one_size(step: Step) -> str:
    """Why none of its jobs can be smaller, whatever the sizes."""
    if step.matrix:
        return "a matrix step's jobs are all of one size"
    if step.settings.shards_itself:
        return "it shards itself, so any job may get any test"
    if step.limits.not_posix:
        return "a Windows job cannot be watched for skips"
    for text in (command.text for command in step.commands if command.role == "setup"):
        if "pytest()" in text or (calls_in(text) and matches(text, step.settings.setup)):
            return f"a smaller job runs only the pytest of its tests, and `{text}` is set-up"
    if step.stated_gpus is None:
        return f"its own number of GPUs is not known; set steps.{step.key}.gpus"
    return ""


def values_of_size(step: Step, fields: Fields, gpus: int) -> Values:
    """What a job of this size has, where a full-size one with these fields differs."""
    wanted = dict(step.sizes[gpus].fields)
    if "agents" in wanted and any(isinstance(each.get("agents"), list) for each in (fields, wanted)):
        tags = field.agent_tags(fields.get("agents")) | field.agent_tags(wanted.pop("agents"))
        return {("agents",): [f"{name}={value}" for name, value in tags.items()], **dict(_changes(fields, wanted))}
    if step.dialect == vllm.NAME:
        wanted |= vllm.keeping_mirrors_whole(step, fields, wanted)
    return dict(_changes(fields, wanted))


def why_not_asked_for(step: Step, fields: Fields, gpus: int) -> str:
    """Why the size's keys would not make this step's job smaller, or not safely."""
    wanted = step.sizes[gpus].fields
    own = {plugin.name for plugin in step.plugins}
    for plugin in field.plugins_in(wanted.get("plugins")):
        if plugin.name not in own:
            return f"names the plugin {plugin.name}, which the step lacks; spell it as the step does"
        if {"command", "args"} & plugin.options.keys():
            return f"sets the command of {plugin.name}; keep the options that ask for GPUs"
        if any(_LISTS_OF_VARIABLES.intersection(path) for path, _ in _leaves(plugin.options)):
            return f"would replace the variables that {plugin.name} passes in; put them under the size's own `env`"
    if not isinstance(wanted.get("agents", {}), dict | list):
        return "gives `agents` no tag; write it as `{queue: NAME}`"
    if names := sorted(wanted.keys() - _OF_THE_MACHINE - vllm.OWN_KEYS):
        return f"sets `{names[0]}`, which does not choose a job's machine; give such keys as `agents` or `plugins`"
    if all(value_at(fields, path) == value for path, value in _changes({}, wanted)):
        return "asks for just what the step does; give the keys that make a job smaller"
    return _why_other_gpus(step, fields, gpus) or vllm.why_not_a_size(step, fields, wanted, gpus)


def _why_other_gpus(step: Step, fields: Fields, gpus: int) -> str:
    """A plugin may ask for GPUs in several places, as a pod does in its requests and its limits."""
    smaller = with_values(fields, values_of_size(step, fields, gpus))
    for plugin in field.plugins_in(smaller.get("plugins")):
        for path, value in _leaves(plugin.options):
            if path and _COUNTS_GPUS.fullmatch(path[-1]) and str(value).isdecimal() and int(value) not in (0, gpus):
                return f"leaves {plugin.name} with `{'.'.join(path)}: {value}`; set that to {gpus}"
    return ""


def _leaves(data: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if not data or not isinstance(data, Mapping | list):
        yield path, data
        return
    for name, value in data.items() if isinstance(data, Mapping) else enumerate(data):
        yield from _leaves(value, (*path, str(name)))


def _changes(present: Any, wanted: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Mappings are merged, and so are lists of them: plugins by their names, and any others by their places."""
    if path == ("plugins",):
        wanted = {plugin.name: dict(plugin.options) for plugin in field.plugins_in(wanted)}
    elif _are_mappings(wanted) and _are_mappings(present) and len(wanted) <= len(present):
        wanted = {str(at): item for at, item in enumerate(wanted)}
    if isinstance(wanted, dict) and isinstance(present, dict | list | None):
        for name, value in wanted.items():
            yield from _changes(value_at(present, (name,)), value, (*path, name))
    elif present != wanted:
        yield path, wanted


def _are_mappings(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def value_at(data: Any, path: KeyPath) -> Any:
    for name in path:
        if isinstance(data, list) and name.isdecimal():
            data = data[int(name)] if int(name) < len(data) else None
        else:
            data = _holder_of(data, name).get(name)
    return data


def _holder_of(data: Any, name: str) -> dict[str, Any]:
    """The mapping itself, or in a list of plugins the one with this name."""
    if isinstance(data, list):
        return next((item for item in data if isinstance(item, dict) and name in item), {})
    return data if isinstance(data, dict) else {}


def with_values(data: Any, values: Values) -> Any:
    data = deepcopy(data)
    for path, value in values.items():
        data = _with_value(data, path, value)
    return data


def _with_value(data: Any, path: KeyPath, value: Any) -> Any:
    """A mapping that only a size made goes with its last key."""
    if not path:
        return value
    name, rest = path[0], path[1:]
    if isinstance(data, list) and name.isdecimal():
        return [_with_value(item, rest, value) or {} if str(at) == name else item for at, item in enumerate(data)]
    if isinstance(data, list):
        items = [{name: None} if item == name else item for item in data]  # A plugin may have had no options.
        return [_with_value(item, path, value) or name if name in field.mapping(item) else item for item in items]
    mapping = dict(field.mapping(data))
    mapping[name] = _with_value(mapping.get(name), rest, value)
    if mapping[name] is None:
        del mapping[name]
    return mapping or None


def as_words(values: Values) -> tuple[str, ...]:
    """Such as `agents/queue=gpu-4`. No shell, upload or generator changes them."""
    words = []
    for path, value in values.items():
        is_plain = isinstance(value, str) and _value_in(value) == value
        text = "" if value is None else value if is_plain else json.dumps(value, separators=(",", ":"), default=str)
        words.append("/".join(quote(name, safe="#") for name in path) + "=" + quote(text, safe="/"))
    return tuple(words)


def values_in(words: Iterable[str]) -> Values:
    values: Values = {}
    for word in words:
        path, _, text = word.partition("=")
        values[tuple(map(unquote, path.split("/")))] = _value_in(unquote(text))
    return values


def _value_in(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text or None


def put_values(draft: Draft, job: Node, values: Mapping[KeyPath, Any], *, before: str) -> None:
    for path, value in values.items():
        _put(draft, job, path, value, before)


def _put(draft: Draft, mapping: Node, path: KeyPath, value: Any, before: str = "") -> None:
    """It edits no more than the one value, where that is written in place."""
    name, rest = path[0], path[1:]
    present = draft.own(mapping).get(name, mapping.merged().get(name))
    wanted = _with_value(draft.data(present), rest, value)
    if wanted is None:
        draft.remove(mapping, name)
    elif rest and name in draft.own(mapping) and (inner := _written_in_place(draft, present, rest)):
        _put(draft, *inner, value)
    else:
        draft.set(mapping, name, wanted if isinstance(wanted, str | int) else Dumped(wanted), before=before)


def _written_in_place(draft: Draft, value: Wanted, path: KeyPath) -> tuple[Node, KeyPath] | None:
    """The mapping that the path enters next, and the path from there. Any that an anchor shares is left alone."""
    items = value.content if isinstance(value, Edited) else value.items if isinstance(value, Node) else None
    if isinstance(items, list | tuple) and items:
        for at, item in enumerate(items):
            if path[0] == str(at) and path[1:]:
                return _written_in_place(draft, item, path[1:])
            if path[0] in field.mapping(draft.data(item)):
                return _written_in_place(draft, item, path)
    if isinstance(value, Node) and value.kind == "map" and not value.first_reuse():
        return value, path
    return None
