"""Writes the follow-up step, and makes whatever waited for the sharded step wait for it too."""

from collections.abc import Sequence
from typing import Any

from shardplan.commands import needs_tests
from shardplan.config import as_list
from shardplan.model import Step, Target, without_shard_number
from shardplan.pipeline.forms.follow_up import follow_up_commands, follow_up_key
from shardplan.pipeline.forms.runtime_lines import BUNDLE_VARIABLE
from shardplan.pipeline.reading import fields as field
from shardplan.pipeline.reading.follow_ups import KEPT_AS_EDITED, NOT_COPIED, VARIABLES_NOT_COPIED, all_steps, waits_for
from shardplan.pipeline.reading.source import StepSource
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.writing.runtime import is_our_artifact
from shardplan.pipeline.yamltext.dump import as_written
from shardplan.yamltree import Node


def follow_up_data(step: Step, source: StepSource, target: Target) -> dict[str, Any]:
    """The follow-up step, from the step as it stands before any edit."""
    assert target.follow_up
    fields = as_written(source.node)
    label = without_shard_number(step.label).strip() or step.key
    data: dict[str, Any] = {"label": f"{label} (after all shards)", "key": follow_up_key(step.key)}
    data["depends_on"] = step.key
    data |= {name: value for name, value in fields.items() if name not in NOT_COPIED}
    if env := _env(fields, target):
        data["env"] = env
    if plugins := _plugins(fields, source, target):
        data["plugins"] = plugins
    if artifacts := [path for path in step.artifact_paths if not is_our_artifact(path)]:
        data["artifact_paths"] = artifacts
    data["commands"] = follow_up_commands(step, target)
    if source.follow_up:
        present = as_written(source.follow_up)
        data |= {name: present[name] for name in KEPT_AS_EDITED if name in present}
        for name in {"timeout_in_minutes", "timeout", "retry"} - present.keys():
            data.pop(name, None)
    return data


def move_plugins(editor: Editor, source: StepSource, leaving: tuple[str, ...], returning: tuple[str, ...]) -> None:
    """Takes the plugins of these names out of the step, or gives it back those that its follow-up has."""

    def is_leaving(item: Any) -> bool:
        return all(plugin.name in leaving for plugin in field.plugins_in(item))

    node = source.node.real
    returned = _moved_plugins(source.follow_up, returning)
    written = as_list(as_written(node).get("plugins") or [])
    items = _plugin_items(written)
    staying = [item for item in items if not is_leaving(item)]
    if items != written and staying and staying != items:
        # Several plugins share one mapping, so the field is written anew.
        editor.set_written(node, "plugins", staying + returned, before=source.commands_key)
    else:
        editor.edit_list(node, "plugins", add=returned, is_removed=is_leaving, before=source.commands_key)


def conflict_with_other_steps(step: Step, files: Sequence[PipelineFile], *, has_follow_up: bool) -> str | None:
    """Why the step cannot gain, keep or lose its follow-up. Only the step's own file is edited."""
    key = follow_up_key(step.key)
    for file in files:
        assert file.document.root
        own = file.sources[step.key].follow_up if file.path == step.path else None
        for item in all_steps(file.document.root):
            place = f"{file.path}:{item.line}"
            nodes = item.merged()
            has_the_key = any(nodes[name].real.text == key for name in field.KEY_NAMES if name in nodes)
            if has_follow_up and has_the_key and item is not own:
                return f"its follow-up job needs the key {key}, which the step at {place} has"
            keys = waits_for(item) if file.path != step.path else ()
            if has_follow_up and step.key in keys and key not in keys:
                return f"a step in another file waits for it; add {key} to `depends_on` at {place}"
            if not has_follow_up and key in keys:
                return f"its follow-up job would go; remove {key} from `depends_on` at {place}"
    return None


def _moved_plugins(holder: Node | None, names: tuple[str, ...]) -> list[Any]:
    """Those of a step's plugins that have these names, as they are written."""
    written = as_written(holder).get("plugins") if holder else None
    return [item for item in _plugin_items(written) if field.plugins_in(item)[0].name in names]


def set_follow_up(editor: Editor, source: StepSource, data: dict[str, Any] | None) -> None:
    """Adds, replaces or, with no data, removes the follow-up step."""
    if source.follow_up and as_written(source.follow_up) == data:
        return
    if source.follow_up:
        editor.remove_item(source.follow_up)
    if data:
        editor.insert_after(source.node, data)


def edit_dependents(editor: Editor, file: PipelineFile, key: str, *, has_follow_up: bool) -> None:
    own_key = follow_up_key(key)
    assert file.document.root
    for node in all_steps(file.document.root):
        if node is file.sources[key].follow_up or "depends_on" not in node.merged():
            continue
        present = {field.dependency_key(item): item for item in as_list(as_written(node.merged()["depends_on"]) or [])}
        if not has_follow_up:
            editor.edit_list(node, "depends_on", add=[], is_removed=lambda item: field.dependency_key(item) == own_key)
        elif key in present and own_key not in present:
            added = on_another_key(present[key], own_key)
            editor.edit_list(node, "depends_on", add=[added], is_removed=lambda item: False)


def on_another_key(dependency: Any, key: str) -> Any:
    """An item of `depends_on` like this one, with any `allow_failure`, for another step."""
    return dependency | {"step": key} if isinstance(dependency, dict) else key


def _env(fields: dict[str, Any], target: Target) -> dict[str, Any]:
    env = {name: value for name, value in field.mapping(fields.get("env")).items() if name not in VARIABLES_NOT_COPIED}
    if target.follow_up and target.follow_up.combined and target.runtime and target.runtime.bundle_in_env:
        env[BUNDLE_VARIABLE] = target.runtime.bundle_in_env
    return env


def _plugins(fields: dict[str, Any], source: StepSource, target: Target) -> list[Any]:
    assert target.follow_up
    names = target.follow_up.plugins
    staying = []
    for item in _plugin_items(fields.get("plugins")):
        plugin = field.plugins_in(item)[0]
        if plugin.name not in names and not needs_tests(plugin):
            staying.append(item)
    return staying + _moved_plugins(source.node, names) + _moved_plugins(source.follow_up, names)


def _plugin_items(written: Any) -> list[Any]:
    """One item for each plugin, however they are listed."""
    items: list[Any] = []
    for item in as_list(written or []):
        if isinstance(item, dict):
            items += [{name: options} for name, options in item.items()]
        else:
            items.append(item)
    return items
