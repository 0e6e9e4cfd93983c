"""The fields that a step gets for the runtime: the bundle in its `env`, and the artifacts that the runtime writes."""

import re

from shardplan.model import Step, Target
from shardplan.pipeline.forms.runtime_lines import BUNDLE_VARIABLE
from shardplan.pipeline.reading.fields import mapping
from shardplan.pipeline.reading.source import StepSource
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.yamltext.dump import as_written
from shardplan.runtime.plans import COVERAGE_FOLDER


def is_our_artifact(path: object) -> bool:
    return bool(re.fullmatch(rf"{COVERAGE_FOLDER}/\*\*/\*|.*-shard\*(\.\w+)?", str(path)))


def edit_artifacts(editor: Editor, step: Step, source: StepSource, target: Target) -> None:
    wanted = target.runtime.artifacts if target.runtime else ()
    if not wanted and not any(test.plan_reference or test.effects.runs_exec for test in step.commands):
        return
    editor.edit_list(
        source.node,
        "artifacts" if "artifacts" in source.fields else "artifact_paths",
        add=[path for path in wanted if path not in step.artifact_paths],
        is_removed=lambda path: is_our_artifact(path) and path not in wanted,
        before=source.commands_key,
    )


def edit_bundle(editor: Editor, source: StepSource, target: Target) -> None:
    wanted = target.runtime.bundle_in_env if target.runtime else None
    if mapping(source.fields.get("env")).get(BUNDLE_VARIABLE) != wanted:
        set_variable(editor, source, BUNDLE_VARIABLE, wanted)


def set_variable(editor: Editor, source: StepSource, name: str, value: str | None) -> None:
    """Sets a variable in the step's own `env`. None removes it."""
    written = source.node.merged().get("env")
    is_own = written is not None and "env" in source.node.real.entries and written.kind == "map"
    if written and is_own and value:
        editor.set(written, name, value, before="")
    elif written and is_own and len(written.entries) == 1:
        editor.remove(source.node, "env")
    elif written and is_own:
        editor.remove(written, name)
    else:
        # An `env` that other steps share is overridden, with all that it holds.
        env = mapping(as_written(written)) if written else {}
        env.pop(name, None)
        if value:
            env[name] = value
        editor.set_written(source.node, "env", env, before=source.commands_key)
