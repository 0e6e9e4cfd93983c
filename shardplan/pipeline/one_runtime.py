"""Moves the runtime out of an upload's steps and into its `env`, so that it is sent once."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from shardplan.model import Target
from shardplan.pipeline import bundle, vllm
from shardplan.pipeline.fields import mapping, plugins_in
from shardplan.pipeline.joining import runtime_files
from shardplan.pipeline.runtime_lines import BUNDLE_VARIABLE, RUNTIME_VARIABLE

# Anywhere else in a command, the loader may be an argument that runs in another environment.
_AT_THE_START_OF_A_LINE = re.compile(rf"(?m)^([{{(] ?)?{BUNDLE_VARIABLE}=")
_ANYWHERE = re.compile(rf"{BUNDLE_VARIABLE}=")


def common_start_of(targets: Iterable[Target]) -> str:
    """The text with which all their bundles start, if they were given one runtime."""
    for target in targets:
        if target.frozen:
            return bundle.start_for(runtime_files(target.shared_features))
    return ""


def with_one_runtime(pipeline: dict[str, Any], start: str, dollar: str) -> dict[str, Any]:
    """A step keeps its own copy unless the pipeline's variables are seen to reach its commands."""
    name = RUNTIME_VARIABLE + hashlib.sha256(start.encode()).hexdigest()[:8].upper()

    def shortened(value: Any, loaders: re.Pattern[str]) -> Any:
        if isinstance(value, list):
            return [shortened(item, loaders) for item in value]
        for loader in reversed(list(loaders.finditer(value))) if isinstance(value, str) else []:
            if value.startswith(start, loader.end()):
                value = f"{value[: loader.end()]}{dollar}{{{name}:?}}{value[loader.end() + len(start) :]}"
        return value

    def without_it(step: Any) -> Any:
        if not isinstance(step, dict):
            return step
        if isinstance(step.get("steps"), list):
            return step | {"steps": list(map(without_it, step["steps"]))}
        plugins = plugins_in(step.get("plugins"))
        if any(plugin.is_container and not plugin.passes_everything for plugin in plugins):
            return step
        changed = {key: shortened(step[key], _AT_THE_START_OF_A_LINE) for key in step.keys() & {"command", "commands"}}
        env = mapping(step.get("env"))
        # In a pod, vLLM's AMD runner starts no container of its own.
        if vllm.JOINED_COMMANDS in env and any(plugin.short_name == "kubernetes" for plugin in plugins):
            changed["env"] = {**env, vllm.JOINED_COMMANDS: shortened(env[vllm.JOINED_COMMANDS], _ANYWHERE)}
        return step | changed

    steps = list(map(without_it, pipeline["steps"])) if start else pipeline["steps"]
    if steps == pipeline["steps"]:
        return pipeline
    return pipeline | {"env": {**mapping(pipeline.get("env")), name: start}, "steps": steps}
