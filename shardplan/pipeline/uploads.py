"""What the Buildkite plugin must know of a pipeline that is being uploaded, and of its own step.

A generator may have changed the form of the steps that it made from our source files.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardplan import yamltree as tree
from shardplan.config import Settings
from shardplan.model import MATRIX_TOKEN, JobName, Step, step_key_of, without_shard_number
from shardplan.pipeline import fields as field
from shardplan.pipeline.fields import key_of, mapping
from shardplan.pipeline.guards import VALIDATOR_MESSAGE
from shardplan.pipeline.job_script import scripts_of
from shardplan.pipeline.matrix import job_count, without_shard_in
from shardplan.pipeline.spelling import as_written, dump
from shardplan.pipeline.steps import Keys, PipelineFile, read_file
from shardplan.yamltree import Node

_NAME = Path("the generator's upload")


@dataclass(frozen=True)
class OwnStep:
    """A step that runs shardplan's own plugin. It has no commands, so it is no `Step`."""

    line: int
    key: str
    label: str
    options: Mapping[str, Any]
    surroundings: Mapping[str, Any]  # Its fields as they are written, with the pipeline's own.

    @property
    def queue(self) -> str:
        return field.queue_of(self.surroundings)


def own_steps(root: Node) -> Iterator[OwnStep]:
    for node in field.all_steps(root):
        written = node.merged().get("plugins")
        for plugin in filter(field.is_ours, field.plugins_in(written and written.data())):
            top = {name: as_written(value) for name, value in root.merged().items() if name != "steps"}
            fields = field.with_defaults(as_written(node), top)
            surroundings = top | fields | {"env": mapping(top.get("env")) | mapping(fields.get("env"))}
            yield OwnStep(node.line, key_of(node), field.label_of(node.data()), plugin.options, surroundings)


def read_upload(text: str) -> PipelineFile:
    return read_file(tree.parse(text, _NAME, allow_repeats=True), Settings(), Keys())


def as_yaml(fields: dict[str, Any]) -> str:
    """For another program. Unlike JSON, it keeps which values were written with no quotes."""
    return dump(fields, for_a_program=True)


def step_from_text(text: str) -> dict[str, Any]:
    root = tree.parse(text, _NAME).root
    return mapping(root and as_written(root))


def marks_of(step: Step) -> list[str]:
    """What stays of a sharded step's text under any generator: its validator's words, and its test commands'."""
    marks = [f"{VALIDATOR_MESSAGE} {step.count} shards"]
    for command in step.tests:
        # A command that is cut may have been edited for the runtime, but it has its id beside it.
        marks.append(command.id if command.plan_reference else command.text)
    return list(map(_letters_and_digits, marks))


def text_to_find_marks_in(step: Step, upload: PipelineFile) -> str:
    """Every field of the step, since a generator may move its commands into a variable or a plugin's options."""
    return _letters_and_digits(_all_text(upload.sources[step.key].fields))


def _all_text(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    return " ".join(map(_all_text, value)) if isinstance(value, list) else str(value)


def _letters_and_digits(text: str) -> str:
    """A generator may change quotes, escapes and blanks."""
    return re.sub(r"\W+", "", text)


def can_be_waited_for(step: Step, upload: PipelineFile) -> bool:
    """An audit finds named jobs by their keys, which the generator must have left in their form."""
    nodes = upload.sources[step.key].nodes
    if step.jobs:
        return {job.name.key for job in step.jobs} == set(map(key_of, nodes))
    return key_of(nodes[0]) in (step.key, "")


def scripts_for_the_audit(step: Step) -> list[list[str]]:
    """The commands of each named job, or else the step's. A job that only launches a container does not log them."""
    scripts = []
    for script in scripts_of([step]):
        # The loader is large, and the audit has no use for it.
        scripts.append(["true" if entry.loader else entry.text for entry in script.entries])
    return scripts


def step_with(key: str, count: int, scripts: list[list[str]], settings: Settings) -> Step:
    """The step that `scripts_for_the_audit` gave these scripts of."""
    if len(scripts) == 1:
        steps = [{"key": key, "parallelism": count, "commands": scripts[0]}]
    else:
        steps = [{"key": JobName(key, shard, count).key, "commands": script} for shard, script in enumerate(scripts)]
    step = read_file(tree.parse(dump({"steps": steps}), _NAME), settings, Keys()).steps[0]
    return replace(step, key=key)  # A mirror's named jobs call themselves by their step's key.


def fingerprint(upload: PipelineFile) -> str:
    """It is the same for two uploads of the same steps, however each was sharded."""
    names = set()
    for step in _all_but_groups(upload.root):
        # A step that has no key and no label is known by all that it holds.
        label = MATRIX_TOKEN.sub("", without_shard_in(without_shard_number(field.label_of(mapping(step)))))
        name = step_key_of(field.explicit_key(mapping(step))) or label
        names.add(json.dumps(name or step, default=str))
    return hashlib.sha256("\n".join(sorted(names)).encode()).hexdigest()[:16]


def count_jobs(text: str) -> int:
    root = tree.parse(text, Path("the upload"), allow_repeats=True).root
    assert root
    steps = [mapping(as_written(item)) for item in field.all_steps(root) if "steps" not in item.merged()]
    return sum(field.whole_number(step, "parallelism") or job_count(step.get("matrix")) for step in steps)


def _all_but_groups(root: Node) -> list[Any]:
    return [item.data() for item in field.all_steps(root) if "steps" not in item.merged()]
