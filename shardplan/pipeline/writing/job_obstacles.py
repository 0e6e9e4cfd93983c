"""What would break once a step's key gave way to those of its named jobs, or theirs to others."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from shardplan.config import as_list
from shardplan.model import Step, step_key_of
from shardplan.pipeline.forms.follow_up import follow_up_key
from shardplan.pipeline.reading.dependents import dependents_of, steps_within
from shardplan.pipeline.reading.fields import mapping
from shardplan.pipeline.reading.job_groups import key_of
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.yamltext.items import nodes_within

_VALID_KEY = re.compile(r"[\w:-]{1,100}", re.ASCII)
_USE_GUARDS = "or use `style: guards`"


def why_not_with_keys(step: Step, keys: Sequence[str], files: Sequence[PipelineFile]) -> str | None:
    """`keys` are those of the Buildkite steps that it is to be written as."""
    if not step.jobs and len(keys) == 1:
        return None
    file = next(file for file in files if file.path == step.path)
    reasons = [*_dependents_elsewhere(step, keys, files), *_uses_of_its_key(step, keys, files)]
    if len(keys) > 1:
        reasons += _faults_of_the_step(step, keys, file)
        reasons += _taken_keys(step, keys, files)
    return reasons[0] if reasons else None


def _dependents_elsewhere(step: Step, keys: Sequence[str], files: Sequence[PipelineFile]) -> Iterator[str]:
    """Each file is written alone, and a key that a generator derives is not written anywhere."""
    for dependent in dependents_of(step, files):
        is_editable = dependent.file.path == step.path and all(step_key_of(key) == step.key for key in dependent.keys)
        if not is_editable and set(dependent.keys) != set(keys):
            place = f"{dependent.file.path}:{dependent.line}"
            yield f"{place} waits for it; put `depends_on: [{', '.join(keys)}]` there in place of {dependent.keys[0]}"


def _uses_of_its_key(step: Step, keys: Sequence[str], files: Sequence[PipelineFile]) -> Iterator[str]:
    """As in `buildkite-agent artifact download --step KEY`, or the artifacts plugin's `step`."""
    going = "|".join(re.escape(key) for key in step.keys if key not in keys)
    if not going:
        return
    in_a_command = re.compile(rf"""--step[= ]+["']?({going})(?![\w:-])""")
    for file in files:
        if step.key not in file.document.text:
            continue
        for holder in steps_within(file):
            nodes = holder.merged()
            if key_of(holder) == follow_up_key(step.key):
                continue
            commands = nodes.get("commands") or nodes.get("command")
            texts = [node.real.text for node in nodes_within(commands.real)] if commands else []
            named = _steps_named_in(nodes["plugins"].data()) if "plugins" in nodes else []
            if any(map(in_a_command.search, texts)) or any(re.fullmatch(going, name) for name in named):
                yield f"{file.path}:{holder.line} names a key that would go; name {', '.join(keys)} there, or no step"


def _steps_named_in(plugins: Any) -> list[str]:
    named = []
    for item in as_list(plugins):
        for name, options in mapping(item).items():
            if "artifacts" in name and "step" in mapping(options):
                named.append(str(options["step"]))
    return named


def _faults_of_the_step(step: Step, keys: Sequence[str], file: PipelineFile) -> Iterator[str]:
    place = f"{step.path}:{step.line}"
    source = file.sources[step.key]
    if not all(map(_VALID_KEY.fullmatch, keys)):
        yield f"{place}: Buildkite would refuse the key {keys[-1]}; give the step a short, plain `key`"
    if source.commands_key not in ("command", "commands"):
        yield f"{place}: its commands are in a plugin's options; move them to `commands`, {_USE_GUARDS}"
    for notice in map(mapping, as_list(source.fields.get("notify") or [])):
        if mapping(notice.get("github_commit_status")).get("context") or mapping(notice.get("github_check")):
            why = "each job would set the same GitHub status, so a green one could replace a red one"
            yield f"{step.path}:{step.line_of('notify')}: {why}; move `notify` to a group round it, {_USE_GUARDS}"


def _taken_keys(step: Step, keys: Sequence[str], files: Sequence[PipelineFile]) -> Iterator[str]:
    new_keys = set(keys) - set(step.keys)
    for file in files:
        if any(key in file.document.text for key in new_keys):
            for node in steps_within(file):
                if key_of(node) in new_keys:
                    yield f"one of its jobs needs the key {key_of(node)}, which {file.path}:{node.line} has"
